"""What a collector must provide, so that a scan can feed it, save it, and run it on Dask."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from birchdisk.data.prepare.preparation import Prepared
from birchdisk.data.source import Block
from birchdisk.model.labels import Labels
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.system.threads import ThreadPool

Result = TypeVar("Result")
Totals = TypeVar("Totals", bound=tuple[Any, ...])


class ScanContext(NamedTuple):
    rows: range  # all of the input, or one Dask partition; none while partitions are merged
    threads: ThreadPool
    temp_folder: Path | None
    resources: ExitStack  # closed when the scan ends, however it does


@dataclass
class Batch:
    """One block of rows, with what a scan has learned of it so far."""

    first_row: int
    block: Block
    prepared: Prepared = field(init=False)  # if the scan has a preparation
    labels: Labels = field(init=False)  # once a `TallyCollector` has had the batch


class Collector(ABC, Generic[Result]):
    """Adds up batches, or the results of consecutive partitions. It pickles until it starts."""

    @abstractmethod
    def start(self, context: ScanContext) -> None: ...

    def prepare(self, batch: Batch) -> None:
        """Do work for `add` in advance. This runs on the reading thread, a few batches ahead."""

    @abstractmethod
    def add(self, batch: Batch) -> None: ...

    @abstractmethod
    def merge(self, result: Result) -> None: ...

    @abstractmethod
    def result(self) -> Result: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def can_restore(self, facts: Facts) -> bool:
        """Whether the files that a snapshot relies on are still whole."""
        return True

    @abstractmethod
    def restore(self, facts: Facts, arrays: SavedArrays) -> None: ...

    def status(self) -> dict[str, float]:
        """Figures to show beside the progress."""
        return {}


class ArrayCollector(Collector[Totals]):
    """A collector whose state is `totals`: dataclasses of arrays, each with an `absorb`."""

    totals: Totals

    def merge(self, result: Totals) -> None:
        for own, other in zip(self.totals, result, strict=True):
            if own is not None:
                own.absorb(other)

    def result(self) -> Totals:
        return self.totals

    def snapshot(self) -> Snapshot:
        return {}, {key: [getattr(total, name)] for key, total, name in self._arrays()}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        for key, total, name in self._arrays():
            setattr(total, name, next(arrays[key]))

    def _arrays(self) -> Iterator[tuple[str, Any, str]]:
        """Each array's name in a checkpoint, its owner, and its name there."""
        for at, total in enumerate(filter(is_dataclass, self.totals)):
            yield from ((f"{at}.{name}", total, name) for name in list(vars(total)))
