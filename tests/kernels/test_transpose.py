import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.data.source import Copied
from birchdisk.kernels.transpose import copy_to_rows


@settings(max_examples=100)
@given(st.integers(5, 40), st.integers(5, 30), st.integers(0, 9), st.sampled_from(["f4", "f8"]))
def test_the_kernel_copies_what_numpy_would_and_nothing_more(n_rows, width, skip, dtype):
    values = np.arange(width * (n_rows + 20), dtype=dtype).reshape(width, -1).T
    block = np.full((n_rows + 2, width + skip + 1), -1, dtype)
    expected = block.copy()
    copied = copy_to_rows(block[1:-1], skip, values, 2 * skip)
    assert copied is (Copied.ALL_IN_RANGE if min(n_rows, width) >= 8 else Copied.NOTHING)
    if copied is not Copied.NOTHING:
        expected[1:-1, skip:-1] = values[2 * skip :][:n_rows]
    np.testing.assert_array_equal(block, expected)


@settings(max_examples=100)
@given(
    st.tuples(st.integers(0, 18), st.integers(0, 10)),
    st.sampled_from([np.nan, np.inf, -np.inf, 2e100, -2e100]),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from("CF"),
)
def test_one_cell_out_of_range_is_noticed_wherever_it_is(place, cell, dtype, order):
    values = np.full((19, 11), -3e38, dtype, order=order)
    block = np.empty(values.shape, dtype)
    assert copy_to_rows(block, 0, values, 0) is Copied.ALL_IN_RANGE
    with np.errstate(over="ignore"):
        values[place] = cell
    assert copy_to_rows(block, 0, values, 0) is Copied.ALL
    np.testing.assert_array_equal(block, values)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 5), st.integers(0, 3))
def test_whole_rows_are_copied_from_any_address(n_rows, width, first_row, misalignment):
    cells = np.arange((first_row + n_rows + 1) * width, dtype="f4")
    content = bytes(misalignment) + cells.tobytes()  # as after the levels of a Parquet page
    values = np.frombuffer(content, "f4", offset=misalignment).reshape(-1, width)
    block = np.full((n_rows + 2, width), -1, "f4")
    expected = block.copy()
    expected[1:-1] = values[first_row:-1]
    assert copy_to_rows(block[1:-1], 0, values, first_row) is Copied.ALL_IN_RANGE
    np.testing.assert_array_equal(block, expected)
