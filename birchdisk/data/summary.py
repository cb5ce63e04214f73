"""What one scan leaves: the leaf entries and the outliers, with how they came about."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import page_out, paged


@dataclass
class History:
    """Figures of a scan, for the report."""

    height: int = 0
    rebuilds: int = 0
    written: int = 0  # features that went to the spill file
    reabsorbed: int = 0  # those that came back into the tree
    trace: list[dict[str, Any]] = field(default_factory=list)

    def count_in(self, other: Self) -> None:
        """Add the counters of a scan whose summary is merged into this one's."""
        self.rebuilds += other.rebuilds
        self.written += other.written
        self.reabsorbed += other.reabsorbed


@dataclass(frozen=True)
class Summary:
    entries: CFTable
    outliers: CFTable
    threshold_sq: float
    n_rows: int  # with a weight above 0
    history: History = field(default_factory=History)
    design_effect: float = 1.0  # of the weights: how many rows tell as much as one of even weight

    def __post_init__(self) -> None:
        for name in ("entries", "outliers"):
            object.__setattr__(self, name, CFTable(getattr(self, name).table, self.row_weight))

    @property
    def row_weight(self) -> float:
        """The weight of an average row."""
        return self.weight / self.n_rows if self.n_rows and self.weight else 1.0

    @property
    def n_entries(self) -> int:
        """Outliers included."""
        return len(self.entries) + len(self.outliers)

    @property
    def features(self) -> CFTable:
        """The entries, and then the outliers."""
        return self.entries.joined(self.outliers)

    @cached_property
    def weight(self) -> float:
        return float(self.entries.weight.sum() + self.outliers.weight.sum())

    def paged(self, folder: Path | None) -> Self:
        """The summary with its large tables in temporary files."""
        entries, outliers = (paged(one.table, folder) for one in (self.entries, self.outliers))
        summary = copy(self)  # `replace` would read them all back, to sum their weights
        object.__setattr__(summary, "entries", CFTable(entries, self.row_weight))
        object.__setattr__(summary, "outliers", CFTable(outliers, self.row_weight))
        return summary

    def page_out(self) -> None:
        page_out(self.entries.table)
        page_out(self.outliers.table)

    def faded(self, factor: float) -> Self:
        """The summary with every weight multiplied by `factor`."""
        if factor == 1:
            return self

        def fade(features: CFTable) -> CFTable:
            faded = CFTable.of(features.mean, features.weight * factor, features.scatter * factor)
            # What is left of a millionth of a row only takes up room.
            return faded[faded.weight > 1e-6 * self.row_weight]

        return replace(
            self,
            entries=fade(self.entries),
            outliers=fade(self.outliers),
            n_rows=round(self.n_rows * factor),
        )
