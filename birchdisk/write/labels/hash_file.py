"""The hashes of input files' rows, in a temporary file, for files whose labels do not have them."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Indices
from birchdisk.data.source import ReadingPlan
from birchdisk.read import InputSource
from birchdisk.read.columns import kept
from birchdisk.read.part import TEXT, Column, Part
from birchdisk.write.labels.row_hashes import Range, add_columns, hash_features, widest

_PIECE_ROWS = 2**16


class HashFile:
    """The file has no name, so the system removes it however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(prefix="hashes-", dir=folder)  # noqa: SIM115
        self._n_rows = 0
        self.ranges: dict[tuple[str, str], Range] = {}  # of the columns so far, by path and name

    def add(
        self, source: InputSource, reading: ReadingPlan | None, names: Collection[str]
    ) -> dict[str, range]:
        """Hash the named columns and, given a `reading`, the features. Returns the files' rows."""
        start, places = self._n_rows, {}
        self._n_rows += source.n_rows
        self._file.truncate(8 * self._n_rows)
        at = start
        for block in source.blocks(reading, range(source.n_rows)) if reading else ():
            at = self._write(at, hash_features(block))
        for part in source.parts:
            places[part.file.path] = range(start, start + part.n_rows)
            for column in _columns(part, names):  # one at a time, since any may hold long texts
                at, ranges = start, []
                for (array,) in kept.read_kept(part, [column], 0, part.n_rows):
                    hashes = self._read(at, len(array))
                    ranges += add_columns(hashes, {column.name: array})
                    at = self._write(at, hashes)
                self.ranges[part.file.path, column.name] = widest(ranges or [(0, 0)])
            start += part.n_rows
        return places

    def pieces(self, place: range) -> Iterator[Indices]:
        for start in place[::_PIECE_ROWS]:
            yield self._read(start, min(_PIECE_ROWS, place.stop - start))

    def close(self) -> None:
        self._file.raw.close()  # which drops buffered hashes, that a full disk would refuse

    def _read(self, at: int, n_rows: int) -> Indices:
        self._file.seek(8 * at, os.SEEK_SET)
        self._file.readinto((hashes := np.zeros(n_rows, np.int64)).data)
        return hashes

    def _write(self, at: int, hashes: Indices) -> int:
        self._file.seek(8 * at, os.SEEK_SET)
        self._file.write(hashes.data)
        return at + len(hashes)


def column_bytes(source: InputSource, names: Collection[str]) -> int:
    """The memory for hashing the costliest of these columns."""
    costs = (kept.cost(part, [column]) for part in source.parts for column in _columns(part, names))
    return max((cost.resident_bytes + cost.excess_bytes for cost in costs), default=0)


def _columns(part: Part, names: Collection[str]) -> list[Column]:
    """Those of the named columns that the file has."""
    columns = {key: Column(key, pa.string(), TEXT) for key, _ in part.file.partition}
    columns |= {column.name: column for column in part.columns}
    return [column for name, column in columns.items() if name in names and column.type is not None]
