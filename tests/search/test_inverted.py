import numpy as np
import pytest

from birchdisk.search.cells import cells_of, regrouped
from birchdisk.search.flat import FlatIndex
from birchdisk.search.inverted import InvertedIndex
from birchdisk.system.threads import ONE_THREAD, ThreadPool
from tests.support.reference import pair_distances_sq


def rows_and_centers(n_dimensions):
    random = np.random.default_rng(0)
    points = random.normal(size=(4003, n_dimensions)) @ random.normal(size=(n_dimensions, 70))
    return points[:3000], points[3000:]


@pytest.mark.parametrize("itemsize", [None, 1, 2])
@pytest.mark.parametrize("recall", [0.9, 0.98])
def test_it_reaches_its_recall_in_few_cells_with_true_distances(itemsize, recall):
    rows, centers = rows_and_centers(8)
    index, gaps = InvertedIndex(centers, itemsize, recall), pair_distances_sq(rows, centers)
    found, found_sq = index.ranked(rows, 5, ONE_THREAD)
    assert (found[:, 0] == gaps.argmin(axis=1)).mean() > 1 - 1.5 * (1 - recall)
    assert index.n_probes <= 30  # of over 60
    np.testing.assert_allclose(found_sq, np.take_along_axis(gaps, found, 1))
    assert (np.diff(found_sq) > 0).all()
    np.testing.assert_allclose(index.audit(rows[:50], ONE_THREAD), gaps[:50].min(axis=1))


@pytest.mark.parametrize("itemsize", [None, 1])
def test_long_lists_are_whole_and_the_same_for_any_threads(itemsize):
    rows, centers = rows_and_centers(3)
    found = InvertedIndex(centers, itemsize).ranked(rows, 150, ONE_THREAD)[0]
    assert np.diff(np.sort(found)).all()
    with ThreadPool(3) as threads:
        assert (InvertedIndex(centers, itemsize).ranked(rows, 150, threads)[0] == found).all()


def test_it_searches_everywhere_if_cells_tell_little():
    points = np.random.default_rng(0).normal(size=(2000, 300))
    found = InvertedIndex(points[:600], 1).nearest(points[600:], ONE_THREAD)[0]
    assert (found == pair_distances_sq(points[600:], points[:600]).argmin(axis=1)).all()


def test_cells_keep_separate_groups_apart():
    groups = np.random.default_rng(0).permutation(np.arange(128) // 16)
    cells = cells_of(np.outer(groups, [3.0, -1, 2]) + 1e6, 16)
    assert sorted(cells.order) == list(range(128))
    assert not np.ptp(groups[cells.order].reshape(-1, 16), axis=1).any()


def test_regrouping_tightens_the_cells_and_keeps_every_center_even_if_all_tie():
    def error(centers, cells):
        return ((centers[cells.order] - cells.pivots.repeat(16, axis=0)[:1003]) ** 2).sum()

    _, centers = rows_and_centers(8)
    halved = cells_of(centers, 16)
    cells = regrouped(centers, halved, 16, 1, ONE_THREAD)
    assert error(centers, cells) < error(centers, halved)
    tied = np.ones_like(centers)
    for one in (cells, regrouped(tied, cells_of(tied, 16), 16, 1, ONE_THREAD)):
        assert sorted(one.order) == list(range(1003))


def test_rare_separate_clusters_are_not_given_up_for_the_common_ones():
    random = np.random.default_rng(0)
    centers, shares = 3 * random.normal(size=(600, 96)), 1 / np.arange(1, 601) ** 1.5
    labels = random.choice(600, 4000, p=shares / shares.sum())
    noise = random.normal(size=(4000, 96))
    found_sq = InvertedIndex(centers, 1).nearest(centers[labels] + noise, ONE_THREAD)[1]
    assert found_sq.sum() < 1.01 * (noise**2).sum()


@pytest.mark.parametrize("itemsize", [None, 1])
def test_misses_that_no_trial_has_seen_are_found_by_their_distance(itemsize):
    random = np.random.default_rng(0)
    centers = random.normal(size=(1200, 96))
    index = InvertedIndex(centers, itemsize)
    index.calibration[0] = 2048  # trials, with no miss among them
    rows = centers + 0.3 * random.normal(size=centers.shape)
    probed = index._calibrated(rows, 0, ONE_THREAD).estimated(rows, 1, ONE_THREAD)[0]
    assert (probed[:, 0] != np.arange(1200)).any()
    assert (index.nearest(rows, ONE_THREAD)[0] == np.arange(1200)).all()
    assert (index.top(rows, 4)[:, 0] == np.arange(1200)).all()


def test_candidates_follow_rows_that_grow_harder_to_place():
    random = np.random.default_rng(0)
    centers, recalls = random.normal(size=(1000, 96)), []
    index, exact = InvertedIndex(centers, 1), FlatIndex(centers)
    for noise in (0.05, *[2] * 7):
        rows = centers[random.integers(1000, size=4096)] + noise * random.normal(size=(4096, 96))
        recalls.append((index.top(rows, 4)[:, 0] == exact.assign(rows).best).mean())
    assert recalls[1] < 0.9 < 0.95 < recalls[-1]
