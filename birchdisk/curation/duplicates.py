"""Finding each row's match: an earlier row that is kept, or a row of a reference.

A first scan draws a sample, and a second searches all rows for its matches. Those pairs decide how
many buckets a row visits. The last scan takes as many rows at a time as the memory holds.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birchdisk.collectors.collector import Batch
from birchdisk.collectors.scan import Scan
from birchdisk.curation.buckets import MOST_HOMES, Router, calibrated, trained_centers
from birchdisk.curation.dedup_plan import DedupPlan
from birchdisk.curation.drawing import draw, numbered
from birchdisk.curation.matching import NO_MATCH, InvertedLists, Queries, Radius
from birchdisk.curation.search_collector import SearchCollector, Searched
from birchdisk.data.arrays import Flags, Floats, Indices, Rows
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.data.preparation import Preparation
from birchdisk.engine.job import PRODUCTS_PER_MINUTE, Job
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.scanner import Scanner
from birchdisk.scratch.bucket_files import BucketFiles
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.scratch.matches_file import MATCH, MatchesFile
from birchdisk.scratch.sample_file import Sample
from birchdisk.system.threads import read_ahead

_STAGE = "compare"
# Among rows that may be copies, a search ends after so many matches. Each counts in both homes.
_ENOUGH_MATCHES = 16 * MOST_HOMES
_NOTABLE_MINUTES = 5
_DASK_COPIES = 4  # of the rows that are sent to the workers, while they are pickled and received


class Audit(NamedTuple):
    """What an exact search has found for a sample of the rows."""

    rows: Indices
    partners: Indices  # each one's nearest earlier row, kept or not; NO_MATCH for the first
    distances_sq: Floats
    should_go: Flags  # whether it matches an earlier row that is kept, or one of the reference


class Duplicates(NamedTuple):
    matches: MatchesFile
    audit: Audit
    router: Router
    n_skipped: int
    n_scans: int  # of the input and the reference together


@dataclass(frozen=True)
class Search:
    job: Job
    plan: DedupPlan
    preparation: Preparation
    radius_sq: float
    spare_bytes: int  # of the budget, beyond the plan's least

    @property
    def reference(self) -> Job | None:
        return self.job.reference


def find_duplicates(
    search: Search, runtime: Runtime, folder: Path, resources: ExitStack
) -> Duplicates:
    plan, preparation, threads = search.plan, search.preparation, runtime.threads
    sample, n_skipped = draw(
        search.job, runtime, preparation, plan.kind, plan.n_drawn / plan.n_rows, folder
    )
    step = -(-max(sample.n_rows, 1) // plan.n_audited)
    empty = NumberedRows(np.empty((0, preparation.width), plan.kind.dtype), np.empty(0, np.int64))
    audited = NumberedRows.joined([empty, *_every(sample, step, held_out=True)])
    radius = Radius.for_rows_like(audited.rows, search.radius_sq)
    exact = _exact_search(search, runtime, audited, radius)

    def training_rows() -> Iterator[Rows]:
        return (piece.rows for piece in _every(sample, step, held_out=False))

    with runtime.progress.phase("cluster"):
        router, space = Router(np.zeros((1, preparation.width))), preparation.space
        if plan.n_buckets > 1 and step > 1:
            centers = trained_centers(training_rows, plan.n_buckets, radius, space, threads)
            # An exact copy is found in any case, and so says nothing of the visits needed.
            has_partner = (exact.matches != NO_MATCH) & (exact.partners != audited.rows).any(axis=1)
            pairs = audited.rows[has_partner], exact.partners[has_partner]
            router = calibrated(centers, pairs, radius, space, threads)
    if (minutes := plan.n_products(router) / PRODUCTS_PER_MINUTE) > _NOTABLE_MINUTES:
        runtime.progress.say(
            f"each row visits {router.n_visits:,} of {router.n_buckets:,} buckets, which takes up "
            f"to {minutes:,.0f} minutes of processor time; a stricter threshold needs fewer"
        )
    should_go = exact.distances_sq <= radius.squared
    # Within the input, a match counts only if it is kept, which the comparison has yet to show.
    suspects = empty if search.reference else audited[should_go]
    comparison = _Comparison(search, runtime, router, radius, suspects, folder, resources)
    comparison.run()
    if not search.reference:
        kept_matches = comparison.suspects.found.matches
        should_go = np.isin(audited.numbers, suspects.numbers[kept_matches != NO_MATCH])
    audit = Audit(audited.numbers, exact.matches, exact.distances_sq, should_go)
    return Duplicates(comparison.matches, audit, router, n_skipped, comparison.n_scans)


def _every(sample: Sample, step: int, held_out: bool) -> Iterator[NumberedRows]:
    """Every so many of the sampled rows, or all the others."""
    position = 0
    for piece in numbered(sample):
        yield piece[(np.arange(position, position + len(piece)) % step == 0) == held_out]
        position += len(piece)


def _exact_search(
    search: Search, runtime: Runtime, audited: NumberedRows, radius: Radius
) -> Searched:
    searching = SearchCollector(
        audited,
        audited.in_one_bucket(),
        Router(np.zeros((1, 0))),
        radius,
        piece_rows=0,
        only_earlier=search.reference is None,
        n_wanted=_ENOUGH_MATCHES,
        finds_beyond=True,
    )
    scan = Scan("audit", [searching], search.preparation, saves_its_end=True)
    return runtime.scan(scan, search.reference or search.job).of(searching)


class _Comparison:
    """Decides the rows a run at a time. The kept ones wait in buckets on disk for later runs."""

    def __init__(
        self,
        search: Search,
        runtime: Runtime,
        router: Router,
        radius: Radius,
        suspects: NumberedRows,
        folder: Path,
        resources: ExitStack,
    ) -> None:
        self._search, self._runtime, self._router, self._radius = search, runtime, router, radius
        plan, threads = search.plan, runtime.threads
        n_records = 0 if search.reference else router.n_homes * plan.n_rows
        self._kept = BucketFiles(
            folder, plan.kind, router.n_buckets, n_records, plan.piece_rows, resources
        )
        self.matches, self.n_scans = MatchesFile(folder, resources), 3
        self._writers = [self.matches.writer, *self._kept.writers]
        # The audited rows that match some earlier row. Each is compared with all kept rows too.
        self.suspects = Queries(
            suspects, suspects.in_one_bucket(), radius, threads, only_earlier=True, n_wanted=1
        )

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
            # The scans of a reference show their own progress.
            nullcontext() if search.reference else runtime.progress.phase(_STAGE, n_rows, position),
        ):
            while position < n_rows:
                run = range(position, min(position + n_each * block_rows, n_rows))
                self._decide(run, *self._routed(islice(batches, n_each), len(run)))
                position = run.stop
                if checkpoints.due:
                    checkpoints.save(_STAGE, self._snapshot, position)

    def _most_run_rows(self) -> int:
        search = self._search
        most = search.plan.run_rows(search.spare_bytes, self._router, self._radius.rounded_bytes)
        return max(most // _DASK_COPIES, 1) if search.reference and self._runtime.dask else most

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
        if reference := self._search.reference:
            matches, distances_sq = self._against(reference, run, rows, buckets)
        else:
            matches, distances_sq = self._among_kept(run, rows, buckets)
            self._runtime.progress.advance(len(run))
        records, have_one = np.zeros(len(run), MATCH), matches != NO_MATCH
        records["row"], places = -1, rows.numbers[have_one] - run.start
        records["row"][places] = matches[have_one]
        records["distance_sq"][places] = distances_sq[have_one]
        self.matches.writer.append(records)

    def _against(
        self, reference: Job, run: range, rows: NumberedRows, buckets: Buckets
    ) -> tuple[Indices, Floats]:
        searching = SearchCollector(
            rows,
            buckets,
            self._router,
            self._radius,
            self._search.plan.piece_rows,
            only_earlier=False,
            n_wanted=_ENOUGH_MATCHES,
        )
        scan = Scan(_STAGE, [searching], self._search.preparation, f"rows-{run.start}-{run.stop}")
        self.n_scans += 1
        return self._runtime.scan(scan, reference).of(searching)[:2]

    def _among_kept(
        self, run: range, rows: NumberedRows, buckets: Buckets
    ) -> tuple[Indices, Floats]:
        router, threads, plan = self._router, self._runtime.threads, self._search.plan
        queries = Queries(rows, buckets, self._radius, threads, only_earlier=True)
        if run.start:
            self._search_earlier_runs(queries)
        queries.match_among_themselves(router.n_buckets, router.n_homes)
        are_kept = queries.found.matches == NO_MATCH
        for start in range(0, len(rows) if len(self.suspects.rows) else 0, plan.piece_rows):
            piece = slice(start, start + plan.piece_rows)
            self.suspects.search_all(rows[piece][are_kept[piece]])
        if run.stop < plan.n_rows:
            self._kept.append(rows, buckets[:, : router.n_homes], are_kept)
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

    def _snapshot(self) -> Snapshot:
        ends = [writer.save() for writer in self._writers]
        facts = {"ends": ends, "n_scans": self.n_scans}
        return facts, {name: [array] for name, array in self.suspects.found._asdict().items()}

    def _restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        saved = list(zip(self._writers, facts["ends"], strict=True))
        if not all(writer.holds(*end) for writer, end in saved):
            return False
        for writer, end in saved:
            writer.resume(*end)
        for name, array in self.suspects.found._asdict().items():
            array[:] = next(arrays[name])
        self.n_scans = facts["n_scans"]
        return True
