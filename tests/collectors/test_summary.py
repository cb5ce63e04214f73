import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.summarizer import Summarizer
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.collectors.collector import ScanContext
from birchdisk.collectors.summary import SummaryCollector
from birchdisk.data.prepare.preparation import SkippedRows
from birchdisk.options.settings import Settings, parse_options
from birchdisk.system.threads import ThreadPool
from tests.support import reference
from tests.support.tables import blobs
from tests.support.tree_check import check_tree


def noisy(seed, width=2):
    random = np.random.default_rng(seed)
    rows = np.vstack([blobs(6000, width, 5, 5, seed)[0], random.uniform(-300, 300, (400, width))])
    return random.permutation(rows)


def summarizer_of(shape, options):
    tree = Settings(parse_options(options)).tree
    return Summarizer(shape, tree, ThreadPool(), spills=options.get("outliers") != "off")


def summarize(rows, shape, **options):
    with summarizer_of(shape, options) as summarizer:
        summarizer.add_rows(rows)
        return summarizer.finish()


def assert_holds_exactly(summary, rows):
    features = summary.entries.joined(summary.outliers)
    total = pooled(features, np.zeros(len(features), np.int32), 1)
    assert total.weight[0] == summary.n_rows == len(rows)
    np.testing.assert_allclose(total.mean[0], rows.mean(axis=0), atol=1e-9)
    assert total.scatter[0] == pytest.approx(reference.scatter(rows))


options = st.fixed_dictionaries(
    {
        "criterion": st.sampled_from(["variance", "radius", "diameter"]),
        "distance": st.sampled_from(["d0", "d1", "d2", "d3", "d4"]),
        "delay_split": st.booleans(),
        "merge_refinement": st.booleans(),
        "outliers": st.sampled_from(["exclude", "exclude", "off"]),
        "spill_limit": st.sampled_from([0, 200, 2000, 2**20]),
    }
)
shapes = st.builds(
    TreeShape,
    st.sampled_from([1, 2, 9]),
    st.integers(16, 150),
    *[st.sampled_from([2, 3, 8, 32])] * 2,
)


@settings(max_examples=120)
@given(st.integers(0, 1000), shapes, options, st.booleans())
def test_every_row_is_in_the_tree_or_the_spill_file(seed, shape, options, ordered):
    rows = noisy(seed, shape.n_features)
    rows = rows[np.argsort(rows[:, 0])] if ordered else rows
    with summarizer_of(shape, options) as summarizer:
        for start in range(0, len(rows), 1600):
            summarizer.add_rows(rows[start : start + 1600])
            check_tree(summarizer.tree)
            files = (summarizer.outliers, summarizer.delayed)
            on_disk = sum(piece[:, -2].sum() for file in files for piece in file.pieces())
            assert summarizer.tree.entries().weight.sum() + on_disk == start + 1600
            assert sum(map(len, files)) * shape.feature_bytes <= options["spill_limit"]
        summary = summarizer.finish()
    assert_holds_exactly(summary, rows)
    assert len(summary.entries) <= shape.capacity
    thresholds = [step["threshold"] for step in summary.history.trace]
    assert thresholds == sorted(thresholds)


def test_noise_is_spilled_and_some_of_it_is_reabsorbed():
    summary = summarize(noisy(0), TreeShape(2, 200))
    assert summary.history.written > summary.history.reabsorbed > 0
    assert 350 < summary.outliers.weight.sum() < 420
    assert np.abs(summary.entries.mean).max() < 40


def test_with_outliers_off_nothing_is_spilled():
    summary = summarize(noisy(0), TreeShape(2, 200), outliers="off", delay_split=True)
    assert summary.history.rebuilds and not summary.history.written and not len(summary.outliers)


@pytest.mark.parametrize("width", [2, 32])
def test_a_small_far_cluster_comes_back_from_the_spill_file(width):
    random = np.random.default_rng(0)
    far = random.normal(5000, 30, (60, width))
    rows = random.permutation(np.vstack([blobs(100_000, width, 5, 5)[0], far]))
    summary = summarize(rows, TreeShape(width, 300))
    assert summary.history.written
    assert summary.entries.weight[summary.entries.mean[:, 0] > 1000].sum() == 60


def test_sorted_clusters_in_many_dimensions_do_not_swallow_one_another():
    random = np.random.default_rng(0)
    centers, sigmas = random.normal(size=(20, 128)), np.tile([1.5, 0.5], 10)
    rows = np.vstack(
        [random.normal(c, s, (3000, 128)) for c, s in zip(centers, sigmas, strict=True)]
    )
    entries = summarize(rows, TreeShape(128, 300)).entries
    near = reference.pair_distances_sq(centers, entries.mean) < 40
    assert (near @ entries.weight).min() > 2000


def test_combined_summaries_hold_all_rows_within_one_tree():
    rows, shape = noisy(1), TreeShape(2, 100)
    parts = [summarize(part, shape) for part in np.array_split(rows, 7)]
    with ExitStack() as resources:
        merging = SummaryCollector(2, shape, Settings({}))
        merging.start(ScanContext(range(0), ThreadPool(), None, resources))
        for part in parts:
            merging.merge((part, SkippedRows.none(2)))
        summary, _ = merging.result()
    assert summary.history.rebuilds > sum(part.history.rebuilds for part in parts)
    assert_holds_exactly(summary, rows)
    assert len(summary.entries) <= shape.capacity


@pytest.mark.parametrize("width", [2, 40])
def test_a_rebuild_stays_within_the_bytes_that_the_shape_allows_it(width):
    shape = TreeShape(width, 20_000)
    with summarizer_of(shape, {}) as summarizer:
        summarizer.add_rows(np.random.default_rng(0).normal(size=(15_000, width)))
        tracemalloc.start()
        summarizer._make_room()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 0 < peak <= shape.peak_bytes - shape.array_bytes
