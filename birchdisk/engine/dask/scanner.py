"""Running a pass on Dask: a task for each partition, and a fixed tree of merges."""

from collections.abc import Iterator
from contextlib import contextmanager

from birchdisk.collectors.passes import Pass, Total
from birchdisk.data.report import DaskFacts
from birchdisk.engine.dask.connection import Connection, connect
from birchdisk.engine.dask.dispatch import Dispatcher
from birchdisk.engine.dask.partitions import default_rows, partition
from birchdisk.engine.dask.work import Work
from birchdisk.engine.job import Job
from birchdisk.system.progress import Progress


class DaskScanner:
    def __init__(
        self,
        job: Job,
        connection: Connection,
        parts_folder: str | None,
        progress: Progress,
    ) -> None:
        self._connection, self._n_partitions = connection, len(_partitions(job))
        self._parts_folder, self._progress = parts_folder, progress
        self._peak_bytes = 0

    @property
    def facts(self) -> DaskFacts:
        workers, partitions = self._connection.most_workers, self._n_partitions
        return {"workers": workers, "partitions": partitions, "worker_peak_bytes": self._peak_bytes}

    def run(self, scan: Pass[Total], job: Job) -> Total:
        """`job` is the one that this was made for, or a part of it."""
        settings = job.settings
        threads, spill_dir = settings.given.get("threads"), settings.run.spill_dir
        work = Work(scan, job.source, job.plan, threads, spill_dir, self._parts_folder)
        with self._progress.phase(scan.phase, job.source.n_rows):
            outcome = Dispatcher(work, self._connection, self._progress).run(_partitions(job))
        self._peak_bytes = max(self._peak_bytes, outcome.peak_bytes)
        return outcome.total


@contextmanager
def dask_scanner(job: Job, parts_folder: str | None, progress: Progress) -> Iterator[DaskScanner]:
    with connect(job.settings, len(_partitions(job)), progress) as connection:
        yield DaskScanner(job, connection, parts_folder, progress)


def _partitions(job: Job) -> list[range]:
    source, given_rows = job.source, job.settings.run.partition_rows
    rows_each = given_rows or default_rows(source.n_rows, len(source.features))
    return partition(source.n_rows, source.boundaries(), rows_each)
