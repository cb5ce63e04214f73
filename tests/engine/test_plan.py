import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import birchdisk
from birchdisk.data.source import ReadingPlan
from birchdisk.engine.plan import Workload, make_plan
from birchdisk.errors import BudgetError
from birchdisk.options.settings import Settings
from birchdisk.text import MIB
from tests.support.tables import write_vectors


def plan_of(width, **options):
    def plan_reading(rows, available_bytes):
        return ReadingPlan(rows, 90 * MIB if available_bytes >= 90 * MIB else 40 * MIB)

    source = SimpleNamespace(features=range(width), n_rows=10**7, itemsize=4)
    source.plan_reading = plan_reading
    return make_plan(source, Workload(10**7, writer_bytes=20 * MIB), Settings(options))


@given(
    width=st.sampled_from([2, 128, 768]),
    budget=st.integers(285, 480),
    threads=st.sampled_from([1, 3, 8, 64]),
    options=st.sampled_from([{"n_clusters": 20}, {"n_clusters": 1000, "top": 3}]),
)
def test_threads_change_no_tree_and_stay_within_the_budget(width, budget, threads, options):
    try:
        usual = plan_of(width, memory=budget * MIB, threads=2, **options)
    except BudgetError:
        assume(False)
    plan = plan_of(width, memory=budget * MIB, threads=threads, **options)
    assert plan.shape == usual.shape and sum(plan.parts.values()) <= budget * MIB
    n_running = plan.threads(threads)
    assert n_running >= min(threads, 2)
    assert plan.parts["threads"] >= n_running * usual.parts["threads"] / 2


def test_the_reader_makes_room_for_threads_before_any_is_given_up():
    budget = sum(plan_of(2, n_clusters=20, threads=2).parts.values())
    assert plan_of(2, n_clusters=20, threads=64, memory=max(budget, 285 * MIB)).threads(64) == 64


def test_a_shrunk_tree_is_noted_with_a_budget_that_spares_it(tmp_path):
    rows = np.random.default_rng(0).normal(size=(2100, 1500)).astype(np.float32)
    path = write_vectors(tmp_path / "in", rows)

    def report_of(memory):
        options = {"memory": memory, "refine": 0, "overwrite": True}
        return birchdisk.cluster(path, tmp_path / "out", n_clusters=200, **options).report

    with pytest.raises(BudgetError) as refusal:
        report_of("200MiB")
    tight = report_of(refusal.value.needed_bytes)
    (budget,) = re.findall(r"shrunk.*--memory (\w+)", " ".join(tight["notes"]))
    ample = report_of(budget)
    assert tight["tree"]["capacity"] < ample["tree"]["capacity"] == 2048
    assert "shrunk" not in " ".join(ample["notes"])
