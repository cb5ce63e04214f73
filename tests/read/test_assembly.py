import numpy as np

from birchdisk.data.source import Copied
from birchdisk.read.blocks.assembly import assemble
from birchdisk.read.part import PlacedValues

ROWS = np.arange(200.0).reshape(100, 2)


def blocks(quick_copy=None):
    pieces = ([PlacedValues(0, ROWS[at : at + 7])] for at in range(0, 100, 7))
    return assemble(pieces, 100, 10, 2, ROWS.dtype, quick_copy)


def test_a_block_is_not_overwritten_while_any_view_of_it_lives():
    views = [block.rows[3:].T[1] for block in blocks()]
    np.testing.assert_array_equal(views, ROWS[:, 1].reshape(10, 10)[:, 3:])


def test_the_memory_of_a_block_that_is_gone_is_used_again():
    addresses, others = set(), []
    for block in blocks():
        addresses.add(block.rows.ctypes.data)
        others.append(np.empty_like(block.rows))  # which would take any memory that was freed
    assert len(addresses) == 2


def test_a_block_is_known_to_be_in_range_only_if_every_copy_into_it_says_so():
    def quick_copy(rows, position, values, first_row):
        rows[:] = values[first_row:][: len(rows)]
        return {14: Copied.ALL, 56: Copied.NOTHING}.get(rows[0, 0] / 2, Copied.ALL_IN_RANGE)

    doubtful = [at for at, block in enumerate(blocks(quick_copy)) if not block.is_in_range]
    assert doubtful == [1, 5]
