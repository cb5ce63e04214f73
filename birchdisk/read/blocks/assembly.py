"""Copying decoded pieces of any length into row-major blocks of an exact length."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.source import Block, Copied, QuickCopy
from birchdisk.read.part import Piece
from birchdisk.system.memory import keep_freed_memory


def assemble(
    pieces: Iterable[Piece],
    n_rows: int,
    block_rows: int,
    width: int,
    dtype: np.dtype[Any],
    quick_copy: QuickCopy | None = None,
) -> Iterator[Block]:
    """The `n_rows` rows of `pieces`, copied once into new arrays."""
    block, filled, is_in_range = None, 0, True
    new_blocks = _recycled(min(block_rows, n_rows) * width, dtype)
    for piece in pieces:
        used, length = 0, len(piece[0].values)
        while used < length:
            if block is None:
                block, filled = next(new_blocks)[: n_rows * width].reshape(-1, width), 0
                n_rows -= len(block)
            n = min(length - used, len(block) - filled)
            for position, values in piece:
                rows = block[filled : filled + n]
                copied = quick_copy(rows, position, values, used) if quick_copy else Copied.NOTHING
                is_in_range &= copied is Copied.ALL_IN_RANGE
                if copied is Copied.NOTHING:
                    rows[:, position : position + values.shape[1]] = values[used : used + n]
            used += n
            filled += n
            if filled == len(block):
                yield Block(block, None, is_in_range)
                block, is_in_range = None, True


def _recycled(n_cells: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Yield arrays that reuse the memory of collected ones, which saves a page fault a page."""
    keep_freed_memory(n_cells * dtype.itemsize)  # only temporaries are freed, never blocks
    spare: list[memoryview] = []
    while True:
        memory = spare.pop() if spare else np.empty(n_cells, dtype).data
        # Over a memoryview, this array is the `base` of all its views, so it outlives them.
        cells = np.frombuffer(memory, dtype)
        weakref.finalize(cells, spare.append, memory)
        yield cells
        del cells
