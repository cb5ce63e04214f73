"""Running a scan on Dask: one step for each partition, and a fixed tree of merges."""

from collections.abc import Iterator
from contextlib import contextmanager

from birchdisk.collectors.scan import Results, Scan
from birchdisk.data.report import DaskFacts
from birchdisk.engine.dask.connection import Connection, connect
from birchdisk.engine.dask.dispatch import Dispatcher
from birchdisk.engine.dask.partitions import default_rows, partition
from birchdisk.engine.dask.work import Work
from birchdisk.engine.job import Task
from birchdisk.system.progress import Progress


class DaskScanner:
    def __init__(
        self, task: Task, connection: Connection, parts_folder: str, progress: Progress
    ) -> None:
        self._connection, self._n_partitions = connection, len(_partitions(task))
        self.parts_folder, self._progress = parts_folder, progress
        self._peak_bytes = 0

    @property
    def facts(self) -> DaskFacts:
        workers, partitions = self._connection.most_workers, self._n_partitions
        return {"workers": workers, "partitions": partitions, "worker_peak_bytes": self._peak_bytes}

    def run(self, scan: Scan, task: Task) -> Results:
        """`task` is the one that this was made for, or a part of it."""
        settings = task.settings
        threads, spill_dir = settings.given.get("threads"), settings.run.spill_dir
        work = Work(scan, task.source, task.plan, threads, spill_dir, self.parts_folder)
        with self._progress.phase(scan.phase, task.source.n_rows):
            outcome = Dispatcher(work, self._connection, self._progress).run(_partitions(task))
        self._peak_bytes = max(self._peak_bytes, outcome.peak_bytes)
        return outcome.results


@contextmanager
def dask_scanner(task: Task, parts_folder: str, progress: Progress) -> Iterator[DaskScanner]:
    with connect(task.settings, len(_partitions(task)), progress) as connection:
        yield DaskScanner(task, connection, parts_folder, progress)


def _partitions(task: Task) -> list[range]:
    source, given_rows = task.source, task.settings.run.partition_rows
    rows_each = given_rows or default_rows(source.n_rows, len(source.features))
    return partition(source.n_rows, source.boundaries(), rows_each)
