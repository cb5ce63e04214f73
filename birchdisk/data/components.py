"""What a model knows of its sparse or very wide input: how rows are weighted, and their axes.

Rows are projected as they are read, so a model's features are the components, and nothing above
the reader holds a wide row. `algorithms/components.py` learns and applies them.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Flags, Floats, Ids, Singles

MAX_COLUMNS = 2**15  # that get a part in the axes: those that vary most
_PREFIX = "input_"  # of the arrays in model.h5


class Recipe(NamedTuple):
    """All that is settled before any row is read."""

    width: int
    n_components: int  # 0 if rows are only weighted
    counts: str | None = None  # as `--counts`
    # Rows are taken at length 1, and not centered, which keeps their cosines. That is latent
    # semantic analysis (Deerwester et al., 1990).
    by_direction: bool = False
    standardizes: bool = False
    has_markers: bool = False  # whether a column by itself tells a reader something

    @property
    def n_features(self) -> int:
        return self.n_components or self.width

    @property
    def n_bytes(self) -> int:
        """What its components hold, besides the columns' names."""
        return 12 * self.width + min(self.width, MAX_COLUMNS) * (8 * self.n_components + 20)


@dataclass(frozen=True)
class Components:
    recipe: Recipe
    names: NDArray[np.uint8]  # of the input's columns in UTF-8, each ended by a NUL; or empty
    had_counts: Flags  # one flag: whether the sample held only whole numbers, from 0 on
    idf: Floats  # of each of the input's columns, under `--counts tfidf`
    columns: Ids  # those that the axes pass through; the next three have a line for each
    origin: Floats
    deviations: Floats  # 1, unless they are standardized
    axes: Singles  # orthonormal columns, the most important first

    @cached_property
    def slots(self) -> Ids:
        """The line of each of the input's columns in `axes`, or -1."""
        slots = np.full(self.recipe.width, -1, np.int32)
        slots[self.columns] = np.arange(len(self.columns))
        return slots

    @cached_property
    def affine_map(self) -> tuple[Singles, Floats]:
        """A weighted row's components are its product with the first, plus the second."""
        table = self.axes
        if self.recipe.standardizes:
            table = (table / self.deviations[:, None]).astype(np.float32)
        return table, -np.einsum("i,ij->j", self.origin, table)

    @property
    def column_names(self) -> list[str]:
        return self.names.tobytes().decode().split("\0")[:-1]

    def offsets(self, points: Floats) -> NDArray[np.floating]:
        """How far points lie from the origin in each of `columns`, in its deviations."""
        return points.astype(np.float32) @ self.axes.T if self.recipe.n_components else points

    def invert(self, points: Floats) -> Floats:
        """Points in the input's columns, weighted as the rows were."""
        rows = np.zeros((len(points), self.recipe.width))
        rows[:, self.columns] = self.origin + self.offsets(points) * self.deviations
        return rows

    def markers(self, offset: Floats, most: int) -> Ids:
        """The input's columns that rise most along an offset between two points, the best first."""
        rises = self.offsets(offset[None])[0]
        best = np.argpartition(-rises, most)[:most] if len(rises) > most else np.arange(len(rises))
        best = best[np.lexsort((best, -rises[best]))]
        return self.columns[best[rises[best] > 0]]

    def converted(self, points: Floats, other: Self) -> Floats:
        """Points along the axes of `other`, which has the same input, along these."""
        if not (self.axes.size and other.axes.size):
            return points
        (table, shift), lines = self.affine_map, self.slots[other.columns]
        table = np.where(lines[:, None] >= 0, table[lines], 0)
        rotation = (other.axes * other.deviations[:, None].astype(np.float32)).T @ table
        return points @ rotation + np.einsum("i,ij->j", other.origin, table) + shift

    def parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {_PREFIX + part.name: getattr(self, part.name) for part in fields(self)[1:]}
        return self.recipe._asdict(), arrays

    @classmethod
    def from_parts(cls, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(Recipe(**facts), *(arrays[_PREFIX + part.name] for part in fields(cls)[1:]))


def packed_names(names: list[str]) -> NDArray[np.uint8]:
    return np.frombuffer("".join(name + "\0" for name in names).encode(), np.uint8)
