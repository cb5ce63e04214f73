import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.search.flat import FlatIndex
from birchdisk.search.grid import GridIndex
from birchdisk.system.threads import ThreadPool
from tests.support.reference import pair_distances_sq


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    width=st.sampled_from([1, 2, 7, 8, 13, 130]),
    k=st.sampled_from([1, 2, 5, 67, 300]),
    offset=st.sampled_from([0, 1e4, 1e9, 1e14]),
    scale=st.sampled_from([1e-25, 1, 1e20]),
    far_group=st.sampled_from([0, 1e3, 1e12]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_every_label_is_the_nearest_center_by_float64_brute_force(
    seed, width, k, offset, scale, far_group, dtype
):
    random = np.random.default_rng(seed)
    centers = random.normal(size=(k, width))
    centers[::3] += far_group
    a, b = centers[random.integers(k, size=(2, 100))]
    # Rows all but midway between two centers are where float32 goes wrong.
    near_ties = (a + b) / 2 + 1e-9 * (a - b) * random.normal(size=(100, 1))
    wild = random.normal(size=(3, width)) * 1e17
    rows = np.vstack([near_ties, a + random.normal(size=a.shape), wild])
    rows, centers = ((rows + offset) * scale).astype(dtype), (centers + offset) * scale

    found = FlatIndex(centers).assign(rows)
    gaps = pair_distances_sq(rows.astype(np.float64), centers)
    np.testing.assert_allclose(gaps[np.arange(len(rows)), found.best], gaps.min(axis=1), rtol=1e-13)
    np.testing.assert_allclose(found.distance_sq, gaps.min(axis=1), rtol=1e-13)


def test_threads_find_the_two_nearest_centers():
    random = np.random.default_rng(0)
    rows, centers = random.normal(size=(20_001, 4)), random.normal(size=(101, 4))
    with ThreadPool(3) as threads:
        found = FlatIndex(centers).assign(rows, threads)
    ranked = pair_distances_sq(rows, centers).argsort(axis=1)
    assert (found.best == ranked[:, 0]).all()
    assert (found.second == ranked[:, 1]).mean() > 0.999


@pytest.mark.parametrize(("k", "m"), [(1, 3), (7, 7), (203, 16)])
def test_top_ranks_the_nearest_centers(k, m):
    random = np.random.default_rng(0)
    rows, centers = random.normal(size=(3001, 9)) + 1e6, random.normal(size=(k, 9)) + 1e6
    with ThreadPool(2) as threads:
        found = FlatIndex(centers).top(rows, m, threads)
    gaps = pair_distances_sq(rows, centers)
    np.testing.assert_allclose(np.take_along_axis(gaps, found, 1), np.sort(gaps)[:, :m], atol=1e-4)


@pytest.mark.parametrize("far_group", [0, 1e4, 1e12])
def test_ranking_is_exact_where_float32_is_not(far_group):
    random = np.random.default_rng(0)
    centers = random.normal(size=(90, 5))
    centers[::3] += far_group
    rows = centers[random.integers(90, size=300)] + random.normal(size=(300, 5))
    rows[0] = 1e40
    _, distances_sq = FlatIndex(centers).ranked(rows, 4, ThreadPool())
    expected = np.sort(pair_distances_sq(rows, centers))[:, :4]
    np.testing.assert_allclose(distances_sq, expected, rtol=1e-13)


@pytest.mark.parametrize(("k", "offset", "grain"), [(1, 0, 1), (40, 0, 1), (300, 1e12, 1e-3)])
def test_the_grid_gives_the_labels_of_a_full_search(k, offset, grain):
    random = np.random.default_rng(0)
    # Whole numbers put many rows on the borders between centers, and heavy tails off the grid.
    centers, rows = (
        (random.standard_t(2, (n, 2)) * 9 / grain).round() * grain + offset for n in (k, 50_000)
    )
    grid = GridIndex(centers, ThreadPool()).nearest(rows, ThreadPool())
    np.testing.assert_array_equal(grid, FlatIndex(centers).nearest(rows, ThreadPool()))


def test_rows_whose_scaled_squares_all_but_overflow_get_their_nearest_center():
    random = np.random.default_rng(0)
    for _ in range(60):
        index = FlatIndex(centers := random.normal(size=(3, 4)))
        directions = random.normal(size=(200, 4))
        lengths = 2.0**64 / index.centers.scale * (1 - random.uniform(0, 2e-7, (200, 1)))
        rows = (
            index.centers.origin
            + directions / np.linalg.norm(directions, axis=1)[:, None] * lengths
        )
        least_sq = pair_distances_sq(rows, centers).min(axis=1)
        np.testing.assert_allclose(index.assign(rows).distance_sq, least_sq, rtol=1e-13)
