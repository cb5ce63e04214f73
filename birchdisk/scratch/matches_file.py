"""Each row's match, on disk in the order of the rows."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from birchdisk.scratch.sample_file import SampleWriter

MATCH = np.dtype([("row", "<i8"), ("distance_sq", "<f8")])  # the row is -1 if there is none
_PIECE_ROWS = 2**17


class MatchesFile:
    def __init__(self, folder: Path, resources: ExitStack) -> None:
        self._path = folder / "matches"
        self.writer = SampleWriter(self._path, resources)

    def __len__(self) -> int:
        return self.writer.save()[0] // MATCH.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        n_rows = min(stop, len(self)) - start
        return np.fromfile(self._path, MATCH, n_rows, offset=start * MATCH.itemsize)

    def duplicates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that have a match, and their records, a piece at a time."""
        for start in range(0, len(self), _PIECE_ROWS):
            records = self.read(start, start + _PIECE_ROWS)
            places = np.flatnonzero(records["row"] >= 0)
            yield start + places, records[places]
