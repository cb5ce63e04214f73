import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.data.source import Copied
from birchdisk.kernels.transpose import copy_transposing


@settings(max_examples=100)
@given(st.integers(5, 40), st.integers(5, 30), st.integers(0, 9), st.sampled_from(["f4", "f8"]))
def test_the_kernel_copies_what_numpy_would_and_nothing_more(n_rows, width, skip, dtype):
    values = np.arange(width * (n_rows + 20), dtype=dtype).reshape(width, -1).T
    block = np.full((n_rows + 2, width + skip + 1), -1, dtype)
    expected = block.copy()
    copied = copy_transposing(block[1:-1], skip, values, 2 * skip)
    assert copied is (Copied.ALL_IN_RANGE if min(n_rows, width) >= 8 else Copied.NOTHING)
    if copied is not Copied.NOTHING:
        expected[1:-1, skip:-1] = values[2 * skip :][:n_rows]
    np.testing.assert_array_equal(block, expected)


@settings(max_examples=100)
@given(
    st.tuples(st.integers(0, 18), st.integers(0, 10)),
    st.sampled_from([np.nan, np.inf, -np.inf, 2e100, -2e100]),
    st.sampled_from(["f4", "f8"]),
)
def test_one_cell_out_of_range_is_noticed_wherever_it_is(place, cell, dtype):
    values = np.full((19, 11), -3e38, dtype, order="F")
    block = np.empty(values.shape, dtype)
    assert copy_transposing(block, 0, values, 0) is Copied.ALL_IN_RANGE
    with np.errstate(over="ignore"):
        values[place] = cell
    assert copy_transposing(block, 0, values, 0) is Copied.ALL
    np.testing.assert_array_equal(block, values)
