"""What the steps of a job have to tell its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class RunFacts:
    notes: Sequence[str] = ()
    scans: int = 0
    built_tree: bool = False
    n_skipped: int = 0  # of the rows that were summarized
    k_choice: dict[str, Any] | None = None
    refinements: int = 0
    drift: dict[str, Any] = field(default_factory=dict)  # of the new rows, from an earlier model

    def plus(self, notes: Sequence[str] = (), scans: int = 0) -> Self:
        return replace(self, notes=[*self.notes, *notes], scans=self.scans + scans)
