"""The sample of its rows that a model keeps, to know what is usual."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices, Rows
from birchdisk.data.prepare.preparation import Preparation, Prepared
from birchdisk.data.source import Block, block_rows

_MAX_ROWS = 8192  # which place the 99th percentile to about a tenth of a percent
# In place of a file's number: a row of a Python object, and one that was made up from a summary.
NO_FILE, MADE_UP = -1, -2


def sample_size(n_features: int) -> int:
    return min(_MAX_ROWS, block_rows(n_features))


@dataclass(frozen=True)
class RowSample:
    rows: Rows  # as read, with any missing cells
    weights: Floats  # as read, or 1
    counts: Floats  # how many of the model's rows each stands for
    files: Indices  # the number of each one's file

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Flags | Indices) -> Self:
        return type(self)(*(array[which] for array in vars(self).values()))

    def joined(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def faded(self, factor: float) -> Self:
        return replace(self, counts=self.counts * factor)

    def prepared(self, preparation: Preparation) -> tuple[Self, Prepared]:
        """The rows that count in a model, and the same in the space that is clustered."""
        if preparation.missing == "error":  # which need not have held when they were drawn
            preparation = replace(preparation, missing="skip")
        weights = np.where(self.weights > 0, self.weights, np.nan)
        block = preparation.apply(Block(self.rows, weights))
        return self if block.usable is None else self[block.usable], block

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"sample_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        names = [f"sample_{name}" for name in cls.__annotations__]
        return cls(*(arrays[name] for name in names)) if names[0] in arrays else None
