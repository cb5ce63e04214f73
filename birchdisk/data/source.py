"""What the engine knows of an input: a numbered run of rows, read a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from birchdisk.data.arrays import Floats, Indices, Rows
from birchdisk.data.components import Components


class Copied(Enum):
    """What a quick copy has done."""

    NOTHING = auto()
    ALL = auto()
    ALL_IN_RANGE = auto()  # and it saw no missing or overlarge cell


# Called with the rows to fill, the first column to fill, the values, and their first row to take.
# Storage imports no kernel, so the engine brings one.
QuickCopy = Callable[[NDArray[Any], int, NDArray[Any], int], Copied]


class Block(NamedTuple):
    rows: Rows  # (n, n_features): C order, native, maybe read-only; null is NaN
    weights: Floats | None  # (n,); null is NaN
    is_in_range: bool = False  # if it is known that no cell of the rows is missing or too large
    hashes: Indices | None = None  # of the rows as stored, if they were projected


@dataclass(frozen=True)
class ReadingPlan:
    block_rows: int
    n_bytes: int = 0  # resident while reading
    # For each part that is too wide to read directly: how many read units go to disk at a time.
    staged_units: dict[int, int] = field(default_factory=dict)
    staging_dir: Path | None = None
    quick_copy: QuickCopy | None = None


class Source(Protocol):
    n_rows: int
    features: tuple[str, ...]  # one name for each column of a block
    itemsize: int  # 4 only if float32 holds every value exactly

    def plan_reading(self, block_rows: int, available_bytes: int) -> ReadingPlan:
        """The fastest way that fits; if none does, the one that needs the least."""

    def blocks(self, plan: ReadingPlan, rows: range) -> Iterator[Block]:
        """Blocks of exactly `plan.block_rows`, but for the last. None changes while it is held."""

    def boundaries(self) -> list[int]:
        """The rows, from 0 on and short of `n_rows`, at which reading starts cheaply."""
        return [0]

    def locations(self, rows: range) -> list[str]:
        """The files that a worker must see to read these rows."""
        return []


class Transform:
    """What is done to an input's rows as they are read. This one does nothing."""

    changes_rows = standardizes = False
    components: Components | None = None  # for a model to keep, once the source is prepared

    def settled_options(self, scale: str) -> dict[str, Any]:
        """The options that follow from the transform, given `--scale`."""
        return {}

    def held_bytes(self) -> int:
        """What it holds for the whole run."""
        return 0

    def preparing_bytes(self, available_bytes: int) -> int:
        """What preparing the source needs, when nothing else is held yet."""
        return 0

    def centers(self, rows: Rows) -> Rows:
        """Transform starting centers, which are given in the input's columns."""
        return rows


def block_rows(n_features: int) -> int:
    """Rows in a block. It depends on the width alone, so that file layout changes no result."""
    return max(min(2**16, 2**20 // n_features), 32)
