"""Sampled rows on disk. A record is a prepared row, then its weight as a float64."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.source import block_rows
from birchdisk.filesystem import locations

_WEIGHT_BYTES = 8
_MAX_BLOCK_ROWS = 2**14  # since a narrow row's candidates take more than the row
_CHECKED_BYTES = 2**20  # at a time


class RecordType(NamedTuple):
    n_features: int
    itemsize: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"<f{self.itemsize}")

    def empty(self, n_records: int) -> Rows:
        return np.empty((n_records, self.n_features + _WEIGHT_BYTES // self.itemsize), self.dtype)

    def pack(self, rows: Rows, weights: Floats | float) -> Rows:
        records = self.empty(len(rows))
        records[:, : self.n_features] = rows
        self.weights(records)[:] = weights
        return records

    def weights(self, records: Rows) -> Floats:
        """A view."""
        return records[:, self.n_features :].view("<f8")[:, 0]


class SampleWriter:
    """Nothing is synced, which would slow the scan. `holds` finds out what a crash has lost."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        # What an earlier attempt left is written over with the same records, to the same end.
        path.touch()
        self._path, self._file = path, resources.enter_context(path.open("r+b"))
        self._n_bytes = self._checksum = 0

    def append(self, records: np.ndarray) -> None:
        self._file.write(records.data)
        self._n_bytes += records.nbytes
        self._checksum = _summed(records, self._checksum)

    def save(self) -> tuple[int, int]:
        self._file.flush()
        return self._n_bytes, self._checksum

    def holds(self, n_bytes: int, checksum: int) -> bool:
        """Whether the file still has what `save` said that it had."""
        found = 0
        if self._path.stat().st_size < n_bytes:
            return False
        with self._path.open("rb") as file:
            for start in range(0, n_bytes, _CHECKED_BYTES):
                content = file.read(min(_CHECKED_BYTES, n_bytes - start))
                found = _summed(np.frombuffer(content, np.uint8), found)
        return found == checksum

    def resume(self, n_bytes: int, checksum: int) -> None:
        self._n_bytes, self._checksum = self._file.seek(n_bytes), checksum


class Sample(NamedTuple):
    """The sampled rows of an input, in order."""

    record_type: RecordType
    files: Sequence[str]  # paths or URLs
    share: float  # of the input's rows

    @property
    def n_rows(self) -> int:
        found = filter(None, map(locations.look_up, self.files))
        return sum(entry.n_bytes for entry in found) // self.record_type.empty(1).nbytes

    def thinned(self, step: int, path: Path) -> "Sample":
        """Every so many records, in a local file: at `path`, if a copy is needed."""
        if step == 1 and not any(map(locations.is_url, self.files)):
            return self
        with path.open("wb") as file:
            position = 0
            for block in self.blocks():
                file.write(block[-position % step :: step].copy().data)
                position += len(block)
        return Sample(self.record_type, [str(path)], self.share / step)

    def weighted_blocks(self) -> Iterator[tuple[Rows, Floats]]:
        """Blocks of records, each with the weight of the input's rows that it stands for."""
        return ((one, self.record_type.weights(one) / self.share) for one in self.blocks())

    def blocks(self) -> Iterator[Rows]:
        """Blocks of records, whose sizes do not depend on where the files end."""
        n_rows = min(block_rows(self.record_type.n_features), _MAX_BLOCK_ROWS)
        block, n_filled = self.record_type.empty(n_rows), 0
        for location in self.files:
            with locations.open_binary(location) as file:
                while (n_filled := n_filled + _read_into(file, block, n_filled)) == block.nbytes:
                    yield block
                    block, n_filled = self.record_type.empty(n_rows), 0
        if n_filled:
            yield block[: n_filled // block[0].nbytes]


def _read_into(file: BinaryIO, block: Rows, start: int) -> int:
    """Fill the block from byte `start` on, as far as the file goes."""
    return file.readinto(block.reshape(-1).view(np.uint8)[start:].data)  # type: ignore[attr-defined]


def _summed(content: np.ndarray, checksum: int) -> int:
    """A sum of words: it shows lost pages, at a tenth of the cost of a CRC."""
    return (checksum + int(content.reshape(-1).view(np.uint32).sum(dtype=np.uint32))) % 2**32
