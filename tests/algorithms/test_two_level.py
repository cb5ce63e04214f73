from types import SimpleNamespace

import numpy as np
import pytest

import birchdisk
from birchdisk.algorithms import two_level
from birchdisk.algorithms.two_level import cluster_in_cells
from birchdisk.data import paging
from birchdisk.data.cf_table import CFTable
from birchdisk.engine.plan import Workload, make_plan
from birchdisk.options.settings import Settings
from birchdisk.system.threads import ThreadPool


def test_each_cell_gets_the_clusters_that_it_needs():
    random = np.random.default_rng(0)
    centers = random.normal(size=(300, 256)) * 10
    rows = np.repeat(centers, random.integers(1, 12, 300), axis=0)
    features = CFTable.of(random.permutation(rows + random.normal(size=rows.shape)))
    found = [cluster_in_cells(features[:99], features[99:], 300, 0, ThreadPool(n)) for n in (1, 3)]
    np.testing.assert_array_equal(found[0].table, found[1].table)
    assert len(found[0]) == 300
    assert found[0].weight.sum() == len(rows)
    assert found[0].scatter.sum() < 1.02 * (len(rows) - 300) * 256


def test_equal_features_still_divide_into_cells():
    features = CFTable.of(np.ones((700, 512)))
    assert cluster_in_cells(features, features[:0], 5, 0, ThreadPool()).weight.sum() == 700


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_paged_summary_changes_no_result(tmp_path, monkeypatch, metric):
    rows = np.random.default_rng(0).standard_t(2, size=(3000, 8))
    options = {"n_clusters": 50, "metric": metric, "checkpoint_seconds": 0, "progress": False}
    monkeypatch.setattr(two_level, "_MAX_FLAT_EFFORT", 0)
    held = birchdisk.cluster(rows, tmp_path / "held", **options)
    monkeypatch.setattr(paging, "PAGED_FROM_BYTES", 1)
    paged = birchdisk.cluster(rows, tmp_path / "paged", **options)
    assert (paged.labels, paged.clusters) == (held.labels, held.clusters)
    for part in ("entries", "outliers"):
        stored, expected = (getattr(birchdisk.load(r.output).summary, part) for r in (paged, held))
        np.testing.assert_array_equal(stored.table, expected.table)
    assert paged.report["quality"] == held.report["quality"]


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "approximate": True}])
def test_a_gibibyte_allows_30000_clusters_of_768_features(options):
    source = SimpleNamespace(features=range(768), n_rows=10**7, itemsize=4)
    source.plan_reading = lambda rows, _: SimpleNamespace(n_bytes=40 * 2**20)
    settings = Settings({"n_clusters": 30_000, "memory": 2**30, "threads": 2} | options)
    plan = make_plan(source, Workload(10**7, writer_bytes=30 * 2**20), settings)
    assert plan.shape.capacity > 50_000
