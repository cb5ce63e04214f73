"""What a pass over the input must provide, so that one loop can run it, here or on Dask."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from birchdisk.data.preparation import Preparation
from birchdisk.data.source import Block
from birchdisk.scratch.checkpoints import Facts, Snapshot
from birchdisk.system.threads import ThreadPool

Total = TypeVar("Total")
SavedArrays = Mapping[str, Iterator[np.ndarray]]


class ScanContext(NamedTuple):
    rows: range  # all of the input, or one Dask partition
    threads: ThreadPool
    temp_folder: Path | None
    resources: ExitStack  # closed when the scan ends, however it does


class Pass(ABC, Generic[Total]):
    """Adds up blocks of rows into a total. Until it is started, it can be pickled."""

    saves_its_end = False  # whether a finished pass is worth a checkpoint

    def __init__(self, phase: str, preparation: Preparation, stage: str = "") -> None:
        """`phase` names it in the progress and the report, and `stage` among the checkpoints."""
        self.phase, self.preparation, self.stage = phase, preparation, stage or phase

    def prepare(self, block: Block, first_row: int) -> Any:
        """What `add` will be given. This runs on the reading thread, so it changes nothing."""
        return self.preparation.apply(block, first_row)

    def status(self) -> dict[str, float]:
        """Figures to show beside the progress."""
        return {}

    @abstractmethod
    def start(self, context: ScanContext) -> None: ...

    @abstractmethod
    def add(self, prepared: Any, first_row: int) -> None: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        """Go on from a snapshot. False, with nothing changed, if that is not possible."""

    @abstractmethod
    def finish(self) -> Total: ...

    @abstractmethod
    def merge(self, totals: Iterable[Total], context: ScanContext) -> Total:
        """The total of consecutive partitions. Take them one at a time, to hold only one."""
