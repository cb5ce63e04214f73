"""Choosing many rows that cover the rest: greedy facility location, a bucket at a time.

Each bucket's rows are picked in order of how much they lower the sum of squared distances to the
nearest pick. The sample is the picks with the largest gains, from whichever buckets.
"""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birchdisk.curation.buckets import (
    MAX_BUCKETS,
    MAX_CENTER_VALUES,
    TRAINING_ROWS,
    trained_centers,
)
from birchdisk.curation.drawing import draw, numbered, piece_rows
from birchdisk.curation.equal_parts import ROW_BYTES, Chosen
from birchdisk.curation.facility_location import MAX_GROUP_ROWS, Bucket, Picks
from birchdisk.curation.matching import Queries, Radius
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.prepare.space import Space
from birchdisk.engine.job import Job
from birchdisk.engine.runtime import Runtime
from birchdisk.scratch.bucket_files import BucketFiles, record_bytes
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.scratch.sample_file import RecordType, Sample
from birchdisk.search import index_for
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

_POOL_FACTOR = 256  # rows that are looked at for each that is chosen
_BUCKET_ROWS, _MIN_PICKS_EACH = 512, 4
_RECALL = 0.9  # of a row's nearest bucket. One that is almost as near covers it as well.
_STAGE = "choose"


class CoveragePlan(NamedTuple):
    kind: RecordType
    n_rows: int
    n: int  # to choose

    @property
    def n_pooled(self) -> int:
        return min(_POOL_FACTOR * self.n, self.n_rows)

    @property
    def n_buckets(self) -> int:
        most = min(MAX_BUCKETS, MAX_CENTER_VALUES // self.kind.n_features)
        return max(min(self.n_pooled // _BUCKET_ROWS, self.n // _MIN_PICKS_EACH, most), 1)

    @property
    def piece_rows(self) -> int:
        return min(piece_rows(self.kind.n_features), self.n_pooled)

    @property
    def thread_bytes(self) -> int:
        n_rows = min(MAX_GROUP_ROWS, self.piece_rows)
        return n_rows * (4 * n_rows + 4 * record_bytes(self.kind))

    @property
    def fixed_bytes(self) -> int:
        centers = self.n_buckets * 8 * self.kind.n_features
        picking = 2 * self.piece_rows * record_bytes(self.kind) + self.n * ROW_BYTES
        return centers + max(3 * centers, picking)  # training comes first

    @property
    def scratch_bytes(self) -> int:
        n_training = min(2 * TRAINING_ROWS * self.n_buckets, self.n_pooled)
        return (2 * self.n_pooled + n_training) * record_bytes(self.kind)


def covering_rows(
    job: Job, runtime: Runtime, preparation: Preparation, plan: CoveragePlan, folder: Path
) -> Chosen:
    drawing = partial(draw, job, runtime, preparation, plan.kind, folder=folder)
    pool, n_skipped = drawing(plan.n_pooled / plan.n_rows)
    if pool.share < 1 and pool.n_rows < 2 * plan.n:  # nearly all rows are skipped
        pool = drawing(min(plan.n_pooled / max(plan.n_rows - n_skipped, 1), 1), stage="redraw")[0]
    picks = Picks.joined([])
    if n_pooled := pool.n_rows:
        with runtime.progress.phase("cluster"):
            step = max(n_pooled // (TRAINING_ROWS * plan.n_buckets), 1)
            training = pool.thinned(step, folder / "training")
            centers, buckets = _buckets(training, plan, preparation.space, runtime.threads)
        with ExitStack() as resources:
            files = BucketFiles(
                folder, plan.kind, len(centers), n_pooled, plan.piece_rows, resources
            )
            with runtime.progress.phase("divide", n_pooled):
                index = index_for(centers, 0, runtime.threads, approximate=True, recall=_RECALL)
                for piece in numbered(pool):
                    files.append(piece, index.top(piece.rows, 1, runtime.threads).astype(np.int16))
                    runtime.progress.advance(len(piece))
            picks = _Picking(plan, buckets, runtime).best_of(files, n_pooled)
    # Skipped rows are taken only if the others are too few.
    n_lacking = plan.n - len(picks.rows)
    others = np.setdiff1d(np.arange(plan.n if n_lacking else 0), picks.rows)[:n_lacking]
    order = np.argsort(rows := np.r_[picks.rows, others])
    buckets = np.r_[picks.buckets, np.full(n_lacking, -1, np.int32)]
    return Chosen(rows[order], {"cluster": buckets[order]}, n_skipped)


def _buckets(
    training: Sample, plan: CoveragePlan, space: Space, threads: ThreadPool
) -> tuple[Floats, list[Bucket]]:
    """Train the centers. A first pick gains its center's distance from the earlier ones."""
    radius = Radius.for_rows_like(next(numbered(training)).rows, 0)
    centers = trained_centers(
        lambda: (piece.rows for piece in numbered(training)), plan.n_buckets, radius, space, threads
    )
    own = NumberedRows(centers, np.arange(len(centers)))
    gaps = Queries(own, own.in_one_bucket(), radius, threads, only_earlier=True, finds_beyond=True)
    gaps.search_all(own)
    return centers, [Bucket(*pair) for pair in enumerate(gaps.found.distances_sq.tolist())]


class _Picking:
    """Goes through the buckets, and holds the picks with the largest gains so far."""

    def __init__(self, plan: CoveragePlan, buckets: list[Bucket], runtime: Runtime) -> None:
        self._plan, self._buckets, self._runtime = plan, buckets, runtime
        self._held, self._least_gain, self._n_files = list[Picks](), 0.0, 0

    @one_blas_thread()
    def best_of(self, files: BucketFiles, n_rows: int) -> Picks:
        checkpoints, progress = self._runtime.checkpoints, self._runtime.progress
        n_done = (checkpoints.resume(_STAGE, self._restore) or {"row": 0})["row"]
        with progress.phase(_STAGE, n_rows, n_done):
            while self._n_files < len(files.writers):
                for piece, homes in files.pieces(self._n_files):
                    self._pick(piece, homes)
                    progress.advance(len(piece))
                    n_done += len(piece)
                self._n_files += 1
                if checkpoints.due:
                    checkpoints.save(_STAGE, self._snapshot, n_done)
        return self._best()

    def _pick(self, piece: NumberedRows, homes: Buckets) -> None:
        rows = piece.rows[:, : self._plan.kind.n_features]
        order = np.argsort(homes[:, 0], kind="stable")

        def pick_bucket(members: Indices) -> Picks:
            bucket = self._buckets[homes[members[0], 0]]
            return bucket.pick(rows, piece.numbers, members, self._least_gain)

        by_bucket = np.split(order, np.flatnonzero(np.diff(homes[order, 0])) + 1)
        self._held.append(Picks.joined(self._runtime.threads.map(pick_bucket, by_bucket)))
        if sum(len(picks.rows) for picks in self._held) > math.ceil(1.25 * self._plan.n):
            self._best()

    def _best(self) -> Picks:
        joined, self._held = Picks.joined(self._held), []
        self._held = [best := joined.best(self._plan.n)]
        self._least_gain = best.gains[-1] if len(best.rows) == self._plan.n else 0.0
        return best

    def _snapshot(self) -> Snapshot:
        arrays = self._best()._asdict()
        return {"n_files": self._n_files}, {name: [array] for name, array in arrays.items()}

    def _restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        self._held = [Picks._make(next(arrays[name]) for name in Picks._fields)]
        self._n_files = facts["n_files"]
        return True
