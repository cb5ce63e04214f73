import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk.engine.dask.partitions import default_rows, fold, partition
from birchdisk.engine.plan import MERGE_FAN_IN


@given(st.lists(st.integers(1, 500), min_size=1, max_size=40), st.integers(1, 2000))
def test_partitions_hold_every_row_once_and_in_order(stripes, rows_each):
    *boundaries, n_rows = itertools.accumulate(stripes, initial=0)
    partitions = partition(n_rows, boundaries, rows_each)
    assert all(partitions)
    assert list(itertools.chain(*partitions)) == list(range(n_rows))


def test_partitions_are_runs_of_row_groups_and_a_huge_one_is_split():
    assert partition(100, range(0, 100, 10), 31) == [
        range(30), range(30, 60), range(60, 90), range(90, 100),
    ]  # fmt: skip
    assert partition(100, [0], 25) == [range(first, first + 25) for first in range(0, 100, 25)]


def test_a_terabyte_has_about_a_thousand_partitions_and_a_small_input_one():
    n_rows = 10**12 // (16 * 4)
    assert 900 < n_rows / default_rows(n_rows, 16) < 1000
    assert default_rows(10_000, 16) > 10_000


@pytest.mark.parametrize("n", [1, 2, 5, 17, 1000])
def test_a_merge_takes_a_few_neighbors_in_order(n):
    def merge(group):
        assert 1 < len(group) <= MERGE_FAN_IN
        return list(itertools.chain(*group))

    assert fold([[i] for i in range(n)], merge) == list(range(n))
