"""Prepared rows that know their positions in the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Flags, Indices, Rows
from birchdisk.data.prepare.preparation import Prepared

Buckets = NDArray[np.int16]  # for each row its nearest buckets, in order


@dataclass(frozen=True)
class NumberedRows:
    rows: Rows  # there may be further columns after the features
    numbers: Indices

    @classmethod
    def of(cls, block: Prepared, first_row: int, dtype: np.dtype) -> Self:
        positions = block.raw_positions(np.arange(len(block.rows)))
        return cls(np.asarray(block.rows, dtype), first_row + positions)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows, numbers = [part.rows for part in parts], [part.numbers for part in parts]
        return parts[0] if len(parts) == 1 else cls(np.concatenate(rows), np.concatenate(numbers))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Flags | Indices | slice) -> Self:
        return type(self)(self.rows[which], self.numbers[which])

    def in_one_bucket(self) -> Buckets:
        """Buckets under which a search is exact."""
        return np.zeros((len(self), 1), np.int16)
