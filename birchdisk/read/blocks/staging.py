"""Reading a part whose columns do not fit in memory side by side.

A row group, or a row of chunks, goes to an unnamed temporary file a few columns at a time, and
comes back by rows. Nothing is decoded twice, and the file is reused for the next rows.
"""

import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from birchdisk.read.blocks.assembly import assemble
from birchdisk.read.part import ColumnSpan, Part, Piece, PlacedValues, ReadCost, side_by_side
from birchdisk.text import MIB

_TRANSFER_BYTES = 2 * MIB
_MIN_STAGED_BYTES = 64 * MIB  # smaller row groups are staged together
_STAGING_BYTES = 4 * _TRANSFER_BYTES
_STAGED_UNITS_BYTES = 32 * MIB  # more columns at a time than this are no faster


def plan_part(part: Part, units: list[list[ColumnSpan]], available_bytes: int) -> tuple[int, int]:
    """How many units to read at once, and the bytes that takes. Fewer than all are staged."""
    quick = part.cost(units, quick=True)
    if part.is_remote:  # staging is quicker than a request for every page
        plan = _fastest_plan(quick, available_bytes)
        if plan[1] <= available_bytes:
            return plan
    elif quick.total_bytes() <= available_bytes // 2:  # the rest is for reading ahead
        return len(units), quick.total_bytes()
    return _fastest_plan(part.cost(units), available_bytes)


def _fastest_plan(cost: ReadCost, available_bytes: int) -> tuple[int, int]:
    """Read all units at once if they fit, or if staging would not take less."""
    n_units, direct_bytes = len(cost.unit_bytes), cost.total_bytes()
    if direct_bytes <= available_bytes:
        return n_units, direct_bytes
    room_bytes = min(available_bytes - _STAGING_BYTES, cost.fixed_bytes + _STAGED_UNITS_BYTES)
    at_once = max(1, bisect_right(range(1, n_units), room_bytes, key=cost.total_bytes))
    staged_bytes = _STAGING_BYTES + cost.total_bytes(at_once)
    return (at_once, staged_bytes) if staged_bytes < direct_bytes else (n_units, direct_bytes)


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
        if edge < stop and (edge - edges[-1]) * row_bytes >= _MIN_STAGED_BYTES:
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
