"""Rows on disk by bucket. Each file has a run of buckets, and is only ever appended to."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np

from birchdisk.data.arrays import Flags, Indices, Rows
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.scratch.sample_file import RecordType, SampleWriter

_MAX_FILES = 128  # all are open at once
_TAIL_BYTES = 16  # after a record's row: its number and its bucket


def record_bytes(record_type: RecordType) -> int:
    return record_type.n_features * record_type.itemsize + _TAIL_BYTES


class BucketFiles:
    """Holds up to `n_records`, and reads or writes `piece_rows` of them at a time."""

    def __init__(
        self,
        folder: Path,
        record_type: RecordType,
        n_buckets: int,
        n_records: int,
        piece_rows: int,
        resources: ExitStack,
    ) -> None:
        n_files = min(2 * n_records // piece_rows + 1, n_buckets, _MAX_FILES)
        self.edges = np.arange(n_files + 1) * n_buckets // n_files  # each file's first bucket
        self._type, self._piece_rows = record_type, piece_rows
        self._paths = [folder / f"buckets-{at}" for at in range(n_files)]
        self.writers: Sequence[SampleWriter] = [SampleWriter(p, resources) for p in self._paths]

    def append(self, rows: NumberedRows, homes: Buckets, which: Flags | None = None) -> None:
        """Add each of the rows, or those that `which` marks, to each of its homes."""
        chosen = np.arange(len(rows)) if which is None else np.flatnonzero(which)
        buckets = homes[chosen].ravel()
        order, width = np.argsort(buckets, kind="stable"), self._type.n_features
        ends = np.searchsorted(buckets[order], self.edges)
        for writer, (first, end) in zip(self.writers, pairwise(ends), strict=True):
            for start in range(first, end, self._piece_rows // 8 + 1):  # so that it stays in cache
                at = order[start : min(start + self._piece_rows // 8 + 1, end)]
                taken, records = rows[chosen[at // homes.shape[1]]], self._empty(len(at))
                records[:, :width] = taken.rows[:, :width]
                self._tails(records)[:] = np.stack([taken.numbers, buckets[at]], axis=1)
                writer.append(records)

    def pieces(self, at: int) -> Iterator[tuple[NumberedRows, Buckets]]:
        """The rows of one file, each with its bucket. The next piece overwrites the last."""
        n_records = self.writers[at].save()[0] // record_bytes(self._type)
        buffer = self._empty(min(self._piece_rows, n_records))
        with self._paths[at].open("rb") as file:
            for start in range(0, n_records, self._piece_rows):
                records = buffer[: n_records - start]
                file.readinto(records.data)
                numbers, buckets = self._tails(records).T
                yield NumberedRows(records, numbers.copy()), buckets.astype(np.int16)[:, None]

    def _empty(self, n_records: int) -> Rows:
        width = record_bytes(self._type) // self._type.itemsize
        return np.empty((n_records, width), self._type.dtype)

    def _tails(self, records: Rows) -> Indices:
        return records[:, self._type.n_features :].view("<i8")
