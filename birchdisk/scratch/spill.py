"""The spill file: fixed-size records of 64-bit numbers on disk."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

PIECE_BYTES = 2**19


class SpillFile:
    """The file has no name, so the system removes it however the process ends."""

    def __init__(self, folder: Path | None, width: int, dtype: type = np.float64) -> None:
        self._folder, self._width, self._dtype = folder, width, dtype
        self._file = tempfile.TemporaryFile(prefix="spill-", dir=folder)  # noqa: SIM115
        self._n_records = 0

    def __len__(self) -> int:
        return self._n_records

    def append(self, records: np.ndarray) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(records.tobytes())
        self._n_records += len(records)

    def pieces(self) -> Iterator[np.ndarray]:
        """The records, a bounded and writable piece at a time."""
        step = max(PIECE_BYTES // (8 * self._width), 1)
        for start in range(0, self._n_records, step):
            piece: np.ndarray = np.empty(
                (min(step, self._n_records - start), self._width), self._dtype
            )
            self._file.seek(start * 8 * self._width)
            if self._file.readinto(piece.data) != piece.nbytes:
                raise OSError("the spill file is shorter than what was written to it")
            yield piece

    def drain(self) -> Iterator[np.ndarray]:
        """Empty the file, yielding what it held. Records may be appended meanwhile."""
        held = SpillFile(self._folder, self._width, self._dtype)
        held._file, self._file = self._file, held._file
        held._n_records, self._n_records = self._n_records, 0
        try:
            yield from held.pieces()
        finally:
            held.close()

    def close(self) -> None:
        # Closing the descriptor first drops buffered records, which a full disk would refuse.
        self._file.raw.close()
