"""A threshold for leaves, or a largest diameter, is kept however many entries that takes."""

import re

import numpy as np
import pytest

import birchdisk
from birchdisk import BudgetError, InputError
from birchdisk.algorithms.summarizer import Summarizer
from tests.support.tables import clusters, labels, same_partition, write, write_vectors

LIMITS = [{"max_diameter": 0.1}, {"k": "leaves", "threshold": 0.05}]


def near_duplicates(n_groups, width=8):
    """Rows of which every twentieth has a close copy just after it, and each row's group."""
    random = np.random.default_rng(0)
    groups = np.sort(np.r_[np.arange(n_groups), np.arange(0, n_groups, 20)])
    jitter = random.normal(0, 1e-4, (len(groups), width))
    return random.normal(size=(n_groups, width))[groups] + jitter, groups


def test_near_duplicates_are_grouped_and_nothing_else_is(tmp_path):
    rows, groups = near_duplicates(6000)  # more than a new tree has room for
    birchdisk.cluster(write(tmp_path / "in", rows), tmp_path / "out", max_diameter=0.1)
    assert same_partition(labels(tmp_path / "out"), groups)


@pytest.mark.parametrize(
    ("criterion", "n_first", "n_new"), [("variance", 4200, 300), ("diameter", 300, 4000)]
)
def test_a_threshold_for_leaves_never_rises_not_even_in_an_update(
    tmp_path, criterion, n_first, n_new
):
    """The tree must grow in the first run, or in the update."""
    rows = np.sort(np.random.default_rng(0).normal(size=(n_first + n_new, 3)), axis=0) * 1e3
    options = {"k": "leaves", "threshold": 1e-3, "criterion": criterion}
    write(tmp_path / "in/1", rows[:n_first])
    birchdisk.cluster(tmp_path / "in", tmp_path / "out", **options)
    write(tmp_path / "in/2", rows[n_first:])
    result = birchdisk.update(tmp_path / "out", tmp_path / "in", tmp_path / "next", max_drift=1)
    assert result.report["tree"]["threshold"] == pytest.approx(1e-3)
    assert len(result.model.summary.entries) == len(rows) and not result.report["notes"]


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_that_does_not_fit_stops_with_the_budget_that_would_do(tmp_path, limit):
    rows = np.random.default_rng(0).normal(size=(3000, 256))
    arguments = write_vectors(tmp_path / "in", rows), tmp_path / "out"
    with pytest.raises(BudgetError, match=r"keeping about [23],\d+ groups within --") as refusal:
        birchdisk.cluster(*arguments, memory="330MiB", **limit)
    memory = re.search(r"needs --memory (\w+)", str(refusal.value))[1]
    assert birchdisk.cluster(*arguments, memory=memory, **limit).n_clusters == len(rows)


@pytest.mark.parametrize("limit", LIMITS)
def test_a_tree_of_a_given_size_does_not_grow_and_the_run_says_so(tmp_path, limit):
    source = write(tmp_path / "in", near_duplicates(2000)[0])
    report = birchdisk.cluster(source, tmp_path / "out", tree_memory="100KiB", **limit).report
    assert report["tree"]["peak_bytes"] <= 100 * 1024 and "--tree-memory" in report["notes"][0]


def test_recluster_refuses_a_diameter_that_the_summary_is_too_coarse_for(tmp_path):
    birchdisk.cluster(write(tmp_path / "in", near_duplicates(20_000)[0]), tmp_path / "out", k=3)
    with pytest.raises(InputError, match="birchdisk cluster --max-diameter"):
        birchdisk.recluster(tmp_path / "out", tmp_path / "again", max_diameter=0.1)


def test_a_grown_tree_resumes(tmp_path, monkeypatch):
    def add_until_interrupted(summarizer, *block):
        if summarizer.n_rows:
            raise KeyboardInterrupt
        add_rows(summarizer, *block)

    add_rows, rows = Summarizer.add_rows, np.random.default_rng(0).integers(70, size=(70_000, 2))
    source, options = write(tmp_path / "in", rows), {"k": "leaves", "threshold": 0.01}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Summarizer, "add_rows", add_until_interrupted)
        birchdisk.cluster(source, tmp_path / "out", checkpoint_seconds=0, **options)
    result = birchdisk.cluster(source, tmp_path / "out", resume=True, **options)
    birchdisk.cluster(source, tmp_path / "straight", **options)
    assert result.report["checkpoints"]["resumed"] == {"summarize": 65_536}
    assert (labels(tmp_path / "out") == labels(tmp_path / "straight")).all()
    assert clusters(tmp_path / "out")["radius"].max() <= 0.01


@pytest.mark.parametrize("limit", LIMITS)
def test_a_stray_row_is_not_given_another_rows_cluster(tmp_path, limit):
    random = np.random.default_rng(0)
    rows = np.r_[random.normal(size=(500, 2)), random.uniform(-300, 300, (8, 2))]
    result = birchdisk.cluster(write(tmp_path / "in", rows), tmp_path / "out", **limit)
    assert len(set(labels(result.output)[-8:])) == 8
    assert labels(result.output, "distance").max() < 0.2
    excluding = birchdisk.cluster(rows, outliers="exclude", **limit)
    assert excluding.n_clusters <= result.n_clusters - 8
