"""Deciding each row of an input in order, as many at a time as the memory holds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birchdisk.collectors.collector import Batch
from birchdisk.collectors.scan import Scan
from birchdisk.curation.buckets import MAX_HOMES, Router
from birchdisk.curation.dedup_plan import DedupPlan
from birchdisk.curation.matching import NO_MATCH, InvertedLists, Queries, Radius
from birchdisk.curation.search_collector import SearchCollector
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.engine.job import Job
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.scanner import Scanner
from birchdisk.scratch.bucket_files import BucketFiles
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.scratch.matches_file import MATCH, MatchesFile
from birchdisk.system.threads import read_ahead

_STAGE = "compare"
# Among rows that may be copies, a search ends after so many matches. Each counts in both homes.
ENOUGH_MATCHES = 16 * MAX_HOMES
_DASK_COPIES = 4  # of the rows that are sent to the workers, while they are pickled and received


@dataclass(frozen=True)
class Search:
    job: Job
    plan: DedupPlan
    preparation: Preparation
    radius_sq: float
    spare_bytes: int  # of the budget, beyond the plan's least


class Setup(NamedTuple):
    """What a comparison goes by, once the sample has settled it."""

    search: Search
    runtime: Runtime
    router: Router
    radius: Radius


class Comparison(ABC):
    """Reads the input a run of rows at a time, and writes down each row's match."""

    def __init__(self, setup: Setup, folder: Path, resources: ExitStack) -> None:
        self._search, self._runtime, self._router, self._radius = setup
        self.matches, self.n_scans = MatchesFile(folder, resources), 3
        self._writers = [self.matches.writer]
        self._saved_arrays: dict[str, np.ndarray] = {}

    @abstractmethod
    def _match(self, run: range, rows: NumberedRows, buckets: Buckets) -> tuple[Indices, Floats]:
        """Return each row's match and its squared distance."""

    def _progress(self, position: int) -> AbstractContextManager[None]:
        return nullcontext()

    def run(self) -> None:
        search, runtime, checkpoints = self._search, self._runtime, self._runtime.checkpoints
        job, n_rows = search.job, search.plan.n_rows
        checkpoints.resume(_STAGE, self._restore)
        position, most = len(self.matches), self._most_run_rows()
        block_rows = min(most, job.plan.reading.block_rows)
        n_blocks = math.ceil((n_rows - position) / block_rows)
        n_runs = max(math.ceil(n_blocks / (most // block_rows)), 1)
        n_each = math.ceil(n_blocks / n_runs)  # runs of one size
        plan = replace(job.plan, reading=replace(job.plan.reading, block_rows=block_rows))
        scanner = Scanner(job.source, plan, runtime.threads, runtime.temp_folder)
        scan = Scan(_STAGE, [], search.preparation)
        with (
            closing(scanner.batches(scan, range(position, n_rows))) as batches,
            self._progress(position),
        ):
            while position < n_rows:
                run = range(position, min(position + n_each * block_rows, n_rows))
                self._decide(run, *self._routed(islice(batches, n_each), len(run)))
                position = run.stop
                if checkpoints.due:
                    checkpoints.save(_STAGE, self._snapshot, position)

    def _most_run_rows(self) -> int:
        search = self._search
        return search.plan.run_rows(search.spare_bytes, self._router, self._radius.rounded_bytes)

    def _routed(self, batches: Iterator[Batch], most: int) -> tuple[NumberedRows, Buckets]:
        """The usable rows of these batches, and the buckets that each visits."""
        kind, router, threads = self._search.plan.kind, self._router, self._runtime.threads
        rows, numbers = np.empty((most, kind.n_features), kind.dtype), np.empty(most, np.int64)
        buckets, n = np.empty((most, router.n_visits), np.int16), 0
        with closing(read_ahead(batches, self._search.job.plan.read_ahead, threads)) as coming:
            for batch in coming:
                block = NumberedRows.of(batch.prepared, batch.first_row, kind.dtype)
                at = slice(n, n := n + len(block))
                rows[at], numbers[at] = block.rows, block.numbers
                buckets[at] = router.nearest(block.rows, router.n_visits, threads)
        return NumberedRows(rows, numbers)[:n], buckets[:n]

    def _decide(self, run: range, rows: NumberedRows, buckets: Buckets) -> None:
        matches, distances_sq = self._match(run, rows, buckets)
        records, have_one = np.zeros(len(run), MATCH), matches != NO_MATCH
        records["row"], places = -1, rows.numbers[have_one] - run.start
        records["row"][places] = matches[have_one]
        records["distance_sq"][places] = distances_sq[have_one]
        self.matches.writer.append(records)

    def _snapshot(self) -> Snapshot:
        ends = [writer.save() for writer in self._writers]
        facts = {"ends": ends, "n_scans": self.n_scans}
        return facts, {name: [array] for name, array in self._saved_arrays.items()}

    def _restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        saved = list(zip(self._writers, facts["ends"], strict=True))
        if not all(writer.holds(*end) for writer, end in saved):
            return False
        for writer, end in saved:
            writer.resume(*end)
        for name, array in self._saved_arrays.items():
            array[:] = next(arrays[name])
        self.n_scans = facts["n_scans"]
        return True


class AgainstReference(Comparison):
    """Scans the reference once for each run. Those scans show their own progress."""

    def _most_run_rows(self) -> int:
        return max(super()._most_run_rows() // (_DASK_COPIES if self._runtime.dask else 1), 1)

    def _match(self, run: range, rows: NumberedRows, buckets: Buckets) -> tuple[Indices, Floats]:
        reference = self._search.job.reference
        assert reference
        searching = SearchCollector(
            rows,
            buckets,
            self._router,
            self._radius,
            self._search.plan.piece_rows,
            only_earlier=False,
            n_wanted=ENOUGH_MATCHES,
        )
        scan = Scan(_STAGE, [searching], self._search.preparation, f"rows-{run.start}-{run.stop}")
        self.n_scans += 1
        return self._runtime.scan(scan, reference).of(searching)[:2]


class AmongKept(Comparison):
    """Compares each run with the rows kept so far, which wait in buckets on disk."""

    def __init__(
        self, setup: Setup, folder: Path, resources: ExitStack, suspects: NumberedRows
    ) -> None:
        """`suspects` are audited rows that match some earlier row. Each meets every kept row."""
        super().__init__(setup, folder, resources)
        search, runtime, router, radius = setup
        plan, n_records = search.plan, router.n_homes * search.plan.n_rows
        self._kept = BucketFiles(
            folder, plan.kind, router.n_buckets, n_records, plan.piece_rows, resources
        )
        self._suspects = Queries(
            suspects,
            suspects.in_one_bucket(),
            radius,
            runtime.threads,
            only_earlier=True,
            n_wanted=1,
        )
        self._writers += self._kept.writers
        self._saved_arrays = self._suspects.found._asdict()

    def confirmed_suspects(self) -> Indices:
        """Return the numbers of the suspects that match a kept row."""
        return self._suspects.numbers[self._suspects.found.matches != NO_MATCH]

    def _progress(self, position: int) -> AbstractContextManager[None]:
        return self._runtime.progress.phase(_STAGE, self._search.plan.n_rows, position)

    def _match(self, run: range, rows: NumberedRows, buckets: Buckets) -> tuple[Indices, Floats]:
        router, threads, plan = self._router, self._runtime.threads, self._search.plan
        queries = Queries(rows, buckets, self._radius, threads, only_earlier=True)
        if run.start:
            self._search_earlier_runs(queries)
        queries.match_among_themselves(router.n_buckets, router.n_homes)
        are_kept = queries.found.matches == NO_MATCH
        for start in range(0, len(rows) if len(self._suspects.rows) else 0, plan.piece_rows):
            piece = slice(start, start + plan.piece_rows)
            self._suspects.search_all(rows[piece][are_kept[piece]])
        if run.stop < plan.n_rows:
            self._kept.append(rows, buckets[:, : router.n_homes], are_kept)
        self._runtime.progress.advance(len(run))
        return queries.found.matches, queries.found.distances_sq

    def _search_earlier_runs(self, queries: Queries) -> None:
        visitors, visited = queries.visits()
        ends = np.searchsorted(visited, self._kept.edges)
        for at in np.flatnonzero(np.diff(ends)).tolist():
            own = slice(ends[at], ends[at + 1])
            for rows, homes in self._kept.pieces(at):
                lists = InvertedLists(rows, homes, self._router.n_buckets, self._radius)
                queries.search(
                    lists.with_all_rows(self._runtime.threads), visitors[own], visited[own]
                )
