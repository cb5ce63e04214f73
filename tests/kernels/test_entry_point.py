import os
import sys
import threading
import time

import numpy as np
import pytest

from birchdisk.kernels import kmeans, linkage, nearest, profile

TABLE = np.array([[0.0, 1, 0], [3, 1, 0]])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "table",
    [
        TABLE.astype("f4"),
        TABLE.astype("i8"),
        TABLE.astype(TABLE.dtype.newbyteorder()),
        np.asfortranarray(TABLE),
        np.ones((4, 3))[::2],
        TABLE.ravel(),
        read_only(TABLE),
        TABLE.tolist(),
        None,
    ],
)
def test_an_array_of_another_kind_is_refused(table):
    with pytest.raises(TypeError, match="join: table must be a writable C-ordered 2-dim"):
        linkage.join(table, 0, 1)


@pytest.mark.parametrize("rest", [(0,), (0, 1, 1), (0, 1.0), (0, None), (0, 2**63)])
def test_other_numbers_or_counts_of_arguments_are_refused(rest):
    table = TABLE.copy()
    with pytest.raises(TypeError, match="other"):
        linkage.join(table, *rest)
    assert np.array_equal(table, TABLE)


def test_the_members_of_a_tuple_are_checked():
    centers = nearest.Centers(np.ones((1, 2)), np.ones((1, 3, nearest.TILE)), np.ones(2), 1.0)
    with pytest.raises(TypeError, match=r"tiles must be .* float32"):
        nearest.fill_tiles(centers, np.zeros(1, np.int32))
    with pytest.raises(TypeError, match=r"centers must be \(exact, tiles"):
        nearest.fill_tiles(np.ones(4), np.zeros(1, np.int32))


def test_numpys_numbers_and_subclasses_pass_and_results_are_pythons():
    found = linkage.nearest_feature(TABLE.view(np.memmap), np.int32(0), np.int64(-1), 0)
    assert found == (1, 9.0) and [*map(type, found)] == [int, float]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_may_be_read_only_and_of_either_precision(dtype):
    rows, sums, missing = read_only(TABLE.astype(dtype)), np.zeros((1, 3)), np.zeros((1, 3))
    arguments = rows, np.empty(0, np.int64), np.empty(0), np.zeros(2, np.int32), sums, missing
    counts = [sys.getrefcount(one) for one in (rows, sums, np.ndarray)]
    assert profile.sum_cells(*arguments) is None
    assert sums.tolist() == [[3, 2, 0]]
    assert [sys.getrefcount(one) for one in (rows, sums, np.ndarray)] == counts


def test_python_runs_while_a_kernel_does():
    table, labels, pooled = np.ones((2**20, 3)), np.zeros(2**20, np.int32), np.zeros((1, 3))
    deadline, seen = time.monotonic() + 30, threading.Event()

    def pool():
        while not seen.is_set() and time.monotonic() < deadline:
            kmeans.pool(table, labels, pooled)

    worker = threading.Thread(target=pool)
    worker.start()
    while worker.is_alive():
        if 0 < pooled[0, 1] < len(table):  # a weight that only a running kernel shows
            seen.set()
    assert seen.is_set()


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="is for .ci/check_bounds")
def test_the_bounds_check_raises():
    with pytest.raises(IndexError, match=r"linkage\.join: an index is out of bounds"):
        linkage.join(np.ones((2, 3)), 0, 2)
