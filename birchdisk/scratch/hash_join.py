"""Bringing equal hashes together in bounded memory, as a Grace hash join does."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Flags, Indices
from birchdisk.scratch.spill import SpillFile

MAX_HELD_RECORDS = 2**17  # which take about 16 MiB while they are sorted and judged
_BUCKET_BITS = 5
RowMask: TypeAlias = pa.BooleanArray  # a bit for each row


class Counts(NamedTuple):
    """How often each hash occurs in each file that has it, sorted by hash and then by file."""

    files: Indices
    counts: Indices
    groups: Indices  # numbers the distinct hashes from 0

    def total(self, values: Indices | Flags) -> Indices:
        """For each line, the sum of `values` over all the lines with its hash."""
        return np.bincount(self.groups, values).astype(np.int64)[self.groups]

    def total_before(self) -> Indices:
        """For each line, how often its hash occurs in files with lower numbers."""
        running = np.cumsum(self.counts) - self.counts
        return running - running[np.flatnonzero(np.diff(self.groups, prepend=-1))][self.groups]


def count_hashes(runs: Iterable[tuple[int, Indices]], folder: Path | None) -> Iterator[Counts]:
    """Count runs of hashes, each with its file's number. No hash is in two of the results."""

    def records() -> Iterator[Indices]:
        for file, hashes in runs:
            distinct, counts = np.unique(hashes, return_counts=True)
            yield np.column_stack([distinct, np.full(len(distinct), file), counts])

    return map(_counts, _buckets(records(), folder, 0))


def unmatched_rows(
    runs: Iterable[Indices], n_rows: int, others: Iterable[Indices], folder: Path | None
) -> RowMask:
    """Which of the rows with these `runs` of hashes are left, once each other row has taken one."""

    def records() -> Iterator[Indices]:
        # Positions stand where the files' numbers do, so the others sort first.
        for hashes in others:
            yield np.column_stack([hashes, np.full_like(hashes, -1), np.ones_like(hashes)])
        start = 0
        for hashes in runs:
            positions = np.arange(start, start := start + len(hashes))
            yield np.column_stack([hashes, positions, np.ones_like(hashes)])

    bits = np.zeros(n_rows // 8 + 1, np.uint8)
    for lines in map(_counts, _buckets(records(), folder, 0)):
        n_others = lines.total(lines.counts * (lines.files < 0))
        left = lines.files[lines.total_before() >= 2 * n_others]
        np.bitwise_or.at(bits, left // 8, (1 << left % 8).astype(np.uint8))
    return pa.Array.from_buffers(pa.bool_(), n_rows, [None, pa.py_buffer(bits)])


def _counts(table: Indices) -> Counts:
    hashes, files, counts = table.T
    return Counts(files, counts, np.cumsum(np.diff(hashes, prepend=hashes[0]) != 0))


def _buckets(records: Iterator[Indices], folder: Path | None, shift: int) -> Iterator[Indices]:
    """The records in sorted tables. If they are too many for one, they are divided on disk."""
    held, n_held = [], 0
    for table in records:
        held.append(table)
        # Once every bit has been used, the hashes are equal, and leave one record for each file.
        if (n_held := n_held + len(table)) > MAX_HELD_RECORDS and shift >= 64:
            held, n_held = [_merged(held)], 0
        elif n_held > MAX_HELD_RECORDS:
            break
    else:
        if any(map(len, held)):
            yield _merged(held)
        return
    with ExitStack() as files:
        spills = [
            files.enter_context(closing(SpillFile(folder, 3, np.int64)))
            for _ in range(2**_BUCKET_BITS)
        ]
        for table in records:  # which may be tiny, and each distribution writes to every spill
            if n_held > MAX_HELD_RECORDS:
                _distribute(np.concatenate(held), spills, shift)
                held, n_held = [], 0
            held.append(table)
            n_held += len(table)
        _distribute(np.concatenate(held), spills, shift)
        held.clear()
        for spill in spills:
            yield from _buckets(spill.drain(), folder, shift + _BUCKET_BITS)


def _distribute(table: Indices, spills: list[SpillFile], shift: int) -> None:
    buckets = ((table[:, 0] >> shift) & (len(spills) - 1)).astype(np.uint8)
    ends = np.cumsum(np.bincount(buckets, minlength=len(spills)))
    pieces = np.split(table.take(np.argsort(buckets, kind="stable"), axis=0), ends[:-1])
    for spill, piece in zip(spills, pieces, strict=True):
        spill.append(piece)


def _merged(tables: list[Indices]) -> Indices:
    """Sorted by hash and file, with one record for each pair."""
    table = np.concatenate(tables)
    table = table.take(np.lexsort((table[:, 1], table[:, 0])), axis=0)
    starts = np.flatnonzero(np.append(True, (table[1:, :2] != table[:-1, :2]).any(axis=1)))
    merged = table.take(starts, axis=0)
    merged[:, 2] = np.add.reduceat(table[:, 2], starts)
    return merged
