"""Reading a part whose columns do not fit in memory side by side.

A row group, or a row of chunks, goes to an unnamed temporary file a few columns at a time, and
comes back by rows. Nothing is decoded twice, and the file is reused for the next rows.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from birchdisk.read.assembly import assemble
from birchdisk.read.part import ColumnSpan, Part, Piece, PlacedValues, side_by_side
from birchdisk.text import MIB

_TRANSFER_BYTES = 2 * MIB
_LEAST_STAGED_BYTES = 64 * MIB  # smaller row groups are staged together
STAGING_BYTES = 4 * _TRANSFER_BYTES


def read_staged(
    part: Part,
    groups: Sequence[Sequence[ColumnSpan]],
    start: int,
    stop: int,
    dtype: np.dtype[Any],
    folder: Path | None,
) -> Iterator[Piece]:
    row_bytes = dtype.itemsize * sum(span.width for group in groups for span in group)
    edges = [start]
    for edge in part.boundaries():
        if edge < stop and (edge - edges[-1]) * row_bytes >= _LEAST_STAGED_BYTES:
            edges.append(edge)
    packed = [side_by_side(group) for group in groups]
    widths = [sum(span.width for span in group) for group in groups]
    runs = [_runs(group) for group in groups]
    piece_rows = max(1, _TRANSFER_BYTES // row_bytes)
    with tempfile.TemporaryFile(dir=folder) as file, part.reader() as read:
        for first, last in pairwise([*edges, stop]):
            file.seek(0)
            offsets = []
            for spans, width in zip(packed, widths, strict=True):
                offsets.append(file.tell())
                block_rows = max(1, _TRANSFER_BYTES // (width * dtype.itemsize))
                pieces = read(spans, first, last)
                for block in assemble(pieces, last - first, block_rows, width, dtype):
                    file.write(block.rows.data)
            for at in range(0, last - first, piece_rows):
                n_rows = min(piece_rows, last - first - at)
                piece = []
                for offset, width, group_runs in zip(offsets, widths, runs, strict=True):
                    file.seek(offset + at * width * dtype.itemsize)
                    rows = _read_rows(file, n_rows, width, dtype)
                    piece += [
                        PlacedValues(position, rows[:, columns]) for position, columns in group_runs
                    ]
                yield piece


def _read_rows(file: IO[bytes], n_rows: int, width: int, dtype: np.dtype[Any]) -> Any:
    return np.frombuffer(file.read(n_rows * width * dtype.itemsize), dtype).reshape(n_rows, width)


def _runs(group: Sequence[ColumnSpan]) -> list[tuple[int, slice]]:
    """Each run of staged columns that are neighbors in a block too, with its position there."""
    runs: list[tuple[int, slice]] = []
    for span, packed in zip(group, side_by_side(group), strict=True):
        position, first = span.position, packed.position
        if runs and runs[-1][0] - runs[-1][1].start == position - first:
            position, earlier = runs.pop()
            first = earlier.start
        runs.append((position, slice(first, packed.position + span.width)))
    return runs
