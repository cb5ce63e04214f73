"""One pass over the rows, as a list of collectors that act as one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, Result, ScanContext
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.source import Block
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot


class Results(dict[str, Any]):
    """What each collector of a scan has gathered, by the name of its class."""

    def of(self, collector: Collector[Result]) -> Result:
        return self[_name(collector)]


@dataclass(frozen=True)
class Scan:
    phase: str  # its name in the progress and in the report
    collectors: Sequence[Collector[Any]]  # each batch goes to them in this order
    preparation: Preparation | None = None
    stage: str = ""  # its name among the checkpoints, if a phase has several scans
    saves_its_end: bool = False  # for a result that the next scan needs in order to resume

    def __post_init__(self) -> None:
        assert len(set(map(_name, self.collectors))) == len(self.collectors), "two of one class"

    def start(self, context: ScanContext) -> None:
        for collector in self.collectors:
            collector.start(context)

    def prepare(self, block: Block, first_row: int) -> Batch:
        batch = Batch(first_row, block)
        if self.preparation:
            batch.prepared = self.preparation.apply(block, first_row)
        for collector in self.collectors:
            collector.prepare(batch)
        return batch

    def add(self, batch: Batch) -> None:
        for collector in self.collectors:
            collector.add(batch)

    def status(self) -> dict[str, float]:
        return {name: value for one in self.collectors for name, value in one.status().items()}

    def results(self) -> Results:
        return Results({_name(collector): collector.result() for collector in self.collectors})

    def merged(self, partitions: Iterable[Results], context: ScanContext) -> Results:
        """The results of consecutive partitions as one. Only one of them is held at a time."""
        self.start(context)
        for results in partitions:
            for collector in self.collectors:
                collector.merge(results.of(collector))
        return self.results()

    def snapshot(self) -> Snapshot:
        facts: Facts = {}
        arrays: dict[str, Iterable[np.ndarray]] = {}
        for collector in self.collectors:
            facts[name := _name(collector)], own = collector.snapshot()
            arrays |= {f"{name}.{key}": pieces for key, pieces in own.items()}
        return facts, arrays

    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        """Go on from a snapshot. False, with nothing changed, if some collector cannot."""
        if not all(one.can_restore(facts[_name(one)]) for one in self.collectors):
            return False
        for collector in self.collectors:
            prefix = f"{_name(collector)}."
            own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            collector.restore(facts[_name(collector)], own)
        return True


def _name(collector: Collector[Any]) -> str:
    return type(collector).__name__
