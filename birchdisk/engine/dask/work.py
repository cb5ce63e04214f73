"""What a worker does for a scan: scan one partition, or merge the outcomes of a few."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from birchdisk.collectors.collector import ScanContext
from birchdisk.collectors.scan import Results, Scan
from birchdisk.data.source import Source
from birchdisk.engine.plan import Plan
from birchdisk.engine.scanner import Scanner
from birchdisk.errors import BirchdiskError, InputError
from birchdisk.filesystem import locations
from birchdisk.system.memory import peak_resident_bytes
from birchdisk.system.threads import ThreadPool


class Outcome(NamedTuple):
    results: Results  # of one or more partitions
    peak_bytes: int  # the most that any of the workers has held


@dataclass(frozen=True)
class Work:
    scan: Scan
    source: Source
    plan: Plan
    threads: int | None  # by default, as many as the worker has
    spill_dir: str | None  # by default, the worker's own temporary folder
    parts_folder: str  # where the labels go, in the last scan

    def run(self, rows: range, worker_threads: int) -> Outcome:
        self._check_visible(rows)
        with self._pool(worker_threads) as threads:
            results = Scanner(self.source, self.plan, threads, self._temp_folder).run(
                self.scan, rows
            )
        return Outcome(results, peak_resident_bytes())

    def merge(self, outcomes: Iterable[Outcome], worker_threads: int) -> Outcome:
        peaks = []

        def partitions() -> Iterator[Results]:
            for outcome in outcomes:
                peaks.append(outcome.peak_bytes)
                yield outcome.results

        with self._pool(worker_threads) as threads, ExitStack() as resources:
            context = ScanContext(range(0), threads, self._temp_folder, resources)
            results = self.scan.merged(partitions(), context)
        return Outcome(results, max(*peaks, peak_resident_bytes()))

    def _pool(self, worker_threads: int) -> ThreadPool:
        return ThreadPool(self.plan.threads(self.threads or worker_threads))

    @property
    def _temp_folder(self) -> Path | None:
        return Path(self.spill_dir) if self.spill_dir else None

    def _check_visible(self, rows: range) -> None:
        """Every scan checks the labels' folder too, so that the last is not the first to fail."""
        worker = f"The Dask worker on {socket.gethostname()}"
        try:
            unseen = [path for path in self.source.locations(rows) if not locations.look_up(path)]
            has_folder = locations.look_up(self.parts_folder)
        except OSError as error:
            raise BirchdiskError(
                f"{worker} cannot reach the input or OUT: {error}. Check that the storage is up, "
                "and that every worker has the endpoint, credentials and permissions for it."
            ) from error
        if unseen:
            raise InputError(
                f"{worker} cannot see {unseen[0]}. Put the input where every worker finds it "
                "under that name: on a shared file system, or in object storage. The copy of a "
                "CSV file or an object needs OUT on such a file system, or --spill-dir for a URL."
            )
        if not has_folder:
            raise InputError(
                f"{worker} cannot see {self.parts_folder}, where the labels go. Give -o a place "
                "that every worker can write: on a shared file system, or in object storage."
            )
        if (folder := self.spill_dir) and not locations.look_up(folder):
            raise InputError(
                f"{worker} has no --spill-dir {folder}. Make it there, or leave the option out."
            )
