"""The sizes of a search for duplicates: its buckets, its samples, its memory and its disk."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

from birchdisk.curation.buckets import (
    MAX_BUCKETS,
    MAX_CENTER_VALUES,
    MAX_HOMES,
    MAX_STAND_INS,
    TRAINING_ROWS,
    Router,
)
from birchdisk.curation.drawing import piece_rows
from birchdisk.curation.matching import MAX_VISITS
from birchdisk.data.source import block_rows
from birchdisk.scratch.bucket_files import record_bytes
from birchdisk.scratch.matches_file import MATCH
from birchdisk.scratch.sample_file import RecordType

# So many rows measure a recall of 0.995 to about 0.003. A longer run repays a surer calibration.
_MIN_AUDITED, _AUDITED_PER_BUCKET = 2048, 3
_MAX_AUDITED_VALUES = 2**23
_BUCKETS_PER_ROOT = 1.5  # then finding a row's buckets costs about as much as searching them
# All pairs are compared if one side has no more rows than this, or in so many multiplications.
_FEW_ROWS, _FEW_PRODUCTS = 2 * _MIN_AUDITED, 2**36
_ROWS_PER_LIST = 8  # of a piece of a reference, or most lanes of its tiles would be empty
_VISIT_BYTES, _SEARCHED_VISIT_BYTES = 20, 64  # held for a whole run of queries; and for a piece
_MAX_RUN_VISITS = 2**30  # so that their places, and those of the lanes, fit an int32
_STATE_BYTES = 96  # of a query: its number, what it has found, and their copies


@dataclass(frozen=True)
class DedupPlan:
    """Nothing that decides the result depends on the memory."""

    kind: RecordType
    n_rows: int
    n_reference: int  # 0 if the input is compared with itself

    @property
    def piece_rows(self) -> int:
        return min(piece_rows(self.kind.n_features), max(self.n_rows, self.n_reference))

    @property
    def n_audited(self) -> int:
        wanted = max(_MIN_AUDITED, _AUDITED_PER_BUCKET * self.n_buckets)
        return min(wanted, _MAX_AUDITED_VALUES // self.kind.n_features, self.n_rows)

    @property
    def n_buckets(self) -> int:
        width, n_other = self.kind.n_features, self.n_reference or self.n_rows
        n_fewer = min(self.n_rows, n_other)
        if n_fewer <= _FEW_ROWS or self.n_rows * n_other * (width + 32) <= _FEW_PRODUCTS:
            return 1
        most = self.piece_rows // _ROWS_PER_LIST if self.n_reference else MAX_BUCKETS
        return min(int(_BUCKETS_PER_ROOT * math.sqrt(n_fewer)), MAX_CENTER_VALUES // width, most)

    @property
    def n_drawn(self) -> int:
        n_training = TRAINING_ROWS * self.n_buckets * (self.n_buckets > 1)
        return min(self.n_audited + n_training, self.n_rows)

    @property
    def least_bytes(self) -> int:
        """With room for a run of one block, or else for training the centers and the visits."""
        width = self.kind.n_features
        rounded_bytes = 2 * width + width // 16 + 24  # at most
        pairs = 3 * self.n_audited * record_bytes(self.kind)
        pairs += 4 * min(self.n_audited, MAX_STAND_INS) * 8 * width
        training = max(3 * self.n_buckets * 8 * width, pairs) if self.n_buckets > 1 else 0
        n_rows = min(block_rows(width), self.n_rows)
        return max(
            self._run_bytes(n_rows, 2 * MAX_HOMES, rounded_bytes),
            self._held_bytes(rounded_bytes) + training,
        )

    def run_rows(self, spare_bytes: int, router: Router, rounded_bytes: int) -> int:
        """The rows that are decided at a time, in what the budget has beyond `least_bytes`."""
        needs = partial(self._run_bytes, n_visits=router.n_visits, rounded_bytes=rounded_bytes)
        sizes = range(
            1,
            min(self.n_rows, _MAX_RUN_VISITS // router.n_visits) + block_rows(self.kind.n_features),
        )
        return max(bisect_right(sizes, spare_bytes + self.least_bytes, key=needs), 1)

    def _held_bytes(self, rounded_bytes: int) -> int:
        """The centers, the audited rows, and the results of some visits."""
        centers = self.n_buckets * (8 * self.kind.n_features + rounded_bytes)
        audit = 2 * self.n_audited * (record_bytes(self.kind) + rounded_bytes)
        return centers + audit + MAX_VISITS * _SEARCHED_VISIT_BYTES

    def _run_bytes(self, n_rows: int, n_visits: int, rounded_bytes: int) -> int:
        """A run is searched for in pieces of other rows, and then in lists of its own."""
        row_bytes, listed_bytes = record_bytes(self.kind), MAX_HOMES * (rounded_bytes + 28)
        # The blocks of a reference are held until they have been joined.
        piece = self.piece_rows * (row_bytes * (2 if self.n_reference else 1) + listed_bytes)
        own_lists = 0 if self.n_reference else n_rows * listed_bytes
        queries = n_rows * (row_bytes + rounded_bytes + _STATE_BYTES + n_visits * _VISIT_BYTES)
        return self._held_bytes(rounded_bytes) + queries + max(piece, own_lists)

    def n_products(self, router: Router) -> float:
        """The multiplications of all the comparisons, if no row is a duplicate."""
        n_pairs = self.n_rows * (self.n_reference or self.n_rows / 2)
        share = router.n_visits * router.n_homes / router.n_buckets
        return n_pairs * share * (self.kind.n_features + 8)

    @property
    def scratch_bytes(self) -> int:
        """The most that goes to the disk, which is if no row is a duplicate."""
        n_stored = 0 if self.n_reference else MAX_HOMES * self.n_rows
        return (n_stored + self.n_drawn) * record_bytes(self.kind) + self.n_rows * MATCH.itemsize
