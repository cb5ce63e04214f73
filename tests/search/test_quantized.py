import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.kernels import rounding
from birchdisk.search import index_for, quantized
from birchdisk.search.cells import CellIndex
from birchdisk.search.quantized import QuantizedIndex
from birchdisk.system.threads import ONE_THREAD, ThreadPool
from tests.support.reference import pair_distances_sq


def pruned(centers, itemsize, rows):
    index = CellIndex(centers, itemsize, ONE_THREAD)
    index._measure_gaps(ONE_THREAD)
    return index._visit(rows, 1, 1, ONE_THREAD, prunes=True)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    width=st.sampled_from([1, 7, 33, 130]),
    k=st.sampled_from([1, 2, 5, 67, 161]),
    offset=st.sampled_from([0, 1e4, 1e9]),
    scale=st.sampled_from([1e-25, 1, 1e20]),
    far_group=st.sampled_from([0, 30, 1e3, 1e12]),
    itemsize=st.sampled_from([1, 2]),
    dtype=st.sampled_from([np.float32, np.float64]),
    m=st.sampled_from([4, 17]),
)
def test_labels_and_rankings_are_those_of_float64_brute_force(
    seed, width, k, offset, scale, far_group, itemsize, dtype, m
):
    random = np.random.default_rng(seed)
    centers = random.normal(size=(k, width))
    centers[::3] += far_group
    a, b = centers[random.integers(k, size=(2, 50))]
    near_ties = (a + b) / 2 + 1e-6 * (a - b) * random.normal(size=(50, 1))
    wild = random.normal(size=(3, width)) * [[1e4], [1e10], [1e17]]
    on_an_axis = np.eye(width)[:2] * 50  # one integer then holds the whole length
    rows = np.vstack([near_ties, a + random.normal(size=a.shape), wild, on_an_axis, centers])
    rows, centers = ((rows + offset) * scale).astype(dtype), (centers + offset) * scale

    index, gaps = (
        QuantizedIndex(centers, itemsize),
        pair_distances_sq(rows.astype(np.float64), centers),
    )
    least = np.sort(gaps)[:, :m]
    found, found_sq = index.ranked(rows, m, ONE_THREAD)
    np.testing.assert_allclose(found_sq, least, rtol=1e-13)
    np.testing.assert_allclose(np.take_along_axis(gaps, found, 1), least, rtol=1e-13)
    np.testing.assert_allclose(index.nearest(rows, ONE_THREAD)[1], least[:, 0], rtol=1e-13)
    top = index.top(rows, m)
    np.testing.assert_allclose(gaps[np.arange(len(rows)), top[:, 0]], least[:, 0], rtol=1e-13)
    assert np.diff(np.sort(top)).all()
    np.testing.assert_allclose(pruned(centers, itemsize, rows)[1], least[:, :1], rtol=1e-13)


@pytest.mark.parametrize("itemsize", [1, 2])
@pytest.mark.parametrize(("spread", "noise"), [(8, 0), (8, 3), (8, 30), (0, 1)])
def test_pruning_changes_no_label_and_spares_most_cells_of_separate_groups(itemsize, spread, noise):
    random = np.random.default_rng(0)
    centers = spread * random.normal(size=(30, 70)).repeat(23, axis=0) + random.normal(
        size=(690, 70)
    )
    centers[1::50] = centers[::50]  # ties go to the first
    rows = centers[random.integers(690, size=1001)] + noise * random.normal(size=(1001, 70))
    found, _, visited = pruned(centers, itemsize, rows)
    assert (found[:, 0] == pair_distances_sq(rows, centers).argmin(axis=1)).all()
    assert visited < 0.3 or noise > spread
    with ThreadPool(3) as threads:
        index = CellIndex(centers, itemsize, threads)
        for _ in range(3):  # before it prunes, while it does, and once it has given up
            assert (index.nearest(rows, threads)[0] == found[:, 0]).all()
    assert (index._n_resting > 0) == (spread == 0)


@pytest.mark.parametrize("itemsize", [1, 2])
def test_rounding_that_all_falls_one_way_changes_no_label(itemsize):
    # The row's 256 small values each round down by almost a half, which favors the wrong center.
    largest = [rounding.LARGEST_BYTE, rounding.LARGEST_SHORT][itemsize - 1]
    row = np.array([[largest, *[0.49] * 256]])
    centers = np.zeros((5, 257))
    centers[:2, 0], centers[0, 1:], centers[1, 1:] = largest, 1.45, -1
    assert QuantizedIndex(centers, itemsize).nearest(row, ONE_THREAD)[0] == [0]


@pytest.mark.parametrize("itemsize", [1, 2])
def test_the_largest_products_do_not_overflow_and_ties_go_to_the_first_center(itemsize):
    signs = np.sign(np.random.default_rng(0).normal(size=(40, 4096)))
    signs[:2] = [[1], [-1]]
    centers = np.vstack([signs, signs, np.zeros((90, 4096))])  # the zeros are the origin
    found, distances_sq = QuantizedIndex(centers, itemsize).ranked(signs, 60, ONE_THREAD)
    gaps = pair_distances_sq(signs, centers)
    np.testing.assert_array_equal(found, gaps.argsort(kind="stable")[:, :60])
    np.testing.assert_array_equal(distances_sq, np.sort(gaps)[:, :60])


def test_chunks_that_all_round_up_do_not_overflow():
    # Most values are a little over 15.5 units, so the rounded chunk is nearly as long as can be.
    center = np.tile([*[15.51] * 127, 7.0], 3)
    centers = np.vstack([center, -center, np.zeros((5, len(center)))])
    assert QuantizedIndex(centers, 1).nearest(centers[:2], ONE_THREAD)[0].tolist() == [0, 1]


@pytest.mark.parametrize(("itemsize", "least_recall"), [(1, 0.9), (2, 0.995)])
def test_candidates_are_nearly_exact_and_the_same_for_any_threads(itemsize, least_recall):
    random = np.random.default_rng(0)
    rows, centers = random.normal(size=(3001, 65)), random.normal(size=(203, 65))
    with ThreadPool(3) as threads:
        found = QuantizedIndex(centers, itemsize).top(rows, 10, threads)
    np.testing.assert_array_equal(found, QuantizedIndex(centers, itemsize).top(rows, 10))
    nearest = pair_distances_sq(rows, centers).argsort()[:, None, :10]
    assert (found[:, :, None] == nearest).any(axis=2).mean() > least_recall


@pytest.mark.parametrize(("far_group", "itemsize"), [(0, 1), (30, 2), (1e3, None)])
def test_centers_get_the_narrowest_integers_that_tell_them_apart(far_group, itemsize, monkeypatch):
    monkeypatch.setattr(quantized, "instruction_set", lambda: "x86-64-v3")
    centers = np.random.default_rng(0).normal(size=(300, 128))
    centers[::3] += far_group
    assert quantized.quantizable_to(centers) == itemsize
    assert isinstance(index_for(centers), QuantizedIndex) == bool(itemsize)
