import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from birchdisk.search.kd_tree import KDIndex
from birchdisk.system.threads import ONE_THREAD


@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(40, 700), st.booleans())
def test_it_finds_the_first_of_the_nearest_centers(seed, width, k, on_a_grid):
    random = np.random.default_rng(seed)
    centers, rows = random.standard_cauchy((k, width)), 3 * random.standard_cauchy((600, width))
    if on_a_grid:  # so that many are equally near
        centers, rows = centers.round(), rows.round().astype(np.float32)
    best, distances_sq = KDIndex(centers, ONE_THREAD).nearest(rows, ONE_THREAD)
    expected = cdist(rows, centers, "sqeuclidean")
    assert np.array_equal(best, expected.argmin(axis=1))
    assert np.allclose(distances_sq, expected.min(axis=1), rtol=1e-12, atol=0)
