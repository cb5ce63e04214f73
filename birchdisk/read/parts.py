"""The parts of an input, laid end to end as one numbered run of rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, repeat

import numpy as np

from birchdisk.data.arrays import Indices, Rows
from birchdisk.read.blocks.assembly import assemble
from birchdisk.read.part import Part, Piece, overlaps

ReadPart = Callable[[Part, int, int], Iterator[Piece]]


class Parts(list[Part]):
    """The parts that have rows, with the means to find the input's rows in them."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(parts)
        self.starts = list(accumulate((part.n_rows for part in parts), initial=0))

    def spans(self, start: int, stop: int) -> Iterator[tuple[Part, int, int]]:
        """Each part that holds some of these rows, and which rows of its own they are."""
        return ((self[at], first, end) for at, first, end in overlaps(self.starts, start, stop))

    def holding(self, rows: Indices) -> Iterator[tuple[Part, Indices]]:
        """Each part that has some of these rows, which ascend, and their numbers in it."""
        by_part = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        for part, start, own in zip(self, self.starts, by_part, strict=False):
            if len(own):
                yield part, own - start

    def assembled(self, read: ReadPart, rows: range, block_rows: int, width: int) -> Iterator[Rows]:
        """These rows in blocks of float64, from the pieces that `read` gives for each part."""
        if not width:
            return repeat(np.empty((block_rows, 0)))
        pieces = (piece for span in self.spans(rows.start, rows.stop) for piece in read(*span))
        blocks = assemble(pieces, len(rows), block_rows, width, np.dtype("f8"))
        return (block.rows for block in blocks)
