"""Dividing space into buckets of about equally many rows, so that most pairs are never compared.

A row has its homes in its two nearest buckets, and visits a few more. Two homes need a third of
the comparisons that one does for the same recall, since a border seldom parts a pair from both.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.curation.matching import NO_MATCH, Queries, Radius
from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.data.prepare.space import Space
from birchdisk.search import index_for
from birchdisk.search.index import Index
from birchdisk.system.threads import ThreadPool

MAX_HOMES = 2
MAX_BUCKETS, MAX_CENTER_VALUES = 2**15 - 1, 2**23
TRAINING_ROWS = 32  # for each bucket. More, or more steps, hardly lower the visits needed.
_LLOYD_STEPS = 2
WANTED_RECALL = 0.99
# The misses among the pairs must be this far below what that recall would give: 93% confidence.
_DEVIATIONS, _MIN_PAIRS = 1.5, 400
# A row's first match may itself be dropped, and its kept one lie farther. This halves the misses.
_MARGIN = 1.4
MAX_STAND_INS = 2048
_DRAWING_STEPS = 3  # since each return to a curved space changes the distance a little
_MAX_RANKED = 2**18  # buckets of all the rows in a piece


@dataclass
class Router:
    """Finds each row's nearest buckets. It pickles without its index."""

    centers: Floats
    n_visits: int = 1
    _index: Index | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_index": None}

    @property
    def n_buckets(self) -> int:
        return len(self.centers)

    @property
    def n_homes(self) -> int:
        return min(MAX_HOMES, self.n_visits)

    def nearest(self, rows: Rows, m: int, threads: ThreadPool) -> Buckets:
        buckets, step = np.zeros((len(rows), m), np.int16), _MAX_RANKED // m
        for start in range(0, len(rows) if self.n_buckets > 1 else 0, step):
            self._index = self._index or index_for(self.centers, top=2 * MAX_HOMES)
            buckets[start : start + step] = self._index.top(rows[start : start + step], m, threads)
        return buckets


def trained_centers(
    sample: Callable[[], Iterator[Rows]],
    n_buckets: int,
    radius: Radius,
    space: Space,
    threads: ThreadPool,
) -> Floats:
    """A few of Lloyd's steps from sampled rows, so that dense regions get many centers."""
    centers = _seeds(sample, n_buckets, radius, threads)
    for _ in range(_LLOYD_STEPS):
        index, sums, sizes = index_for(centers), np.zeros_like(centers), np.zeros(len(centers))
        for rows in sample():
            present, labels = np.unique(index.nearest(rows, threads)[0], return_inverse=True)
            own = pooled(CFTable.of(rows), labels.astype(np.int32), len(present))
            sums[present] += own.linear_sum
            sizes[present] += own.weight
        centers = _on_surface(sums[sizes > 0] / sizes[sizes > 0, None], space)
    return centers


def _seeds(
    sample: Callable[[], Iterator[Rows]], n: int, radius: Radius, threads: ThreadPool
) -> Floats:
    """About `n` rows of which no two match. Or a row with many copies would get many buckets."""
    seeds: list[Rows] = []
    for offset in range(TRAINING_ROWS):
        rows = np.vstack([*seeds, *(block[offset::TRAINING_ROWS].copy() for block in sample())])
        tried = NumberedRows(rows, np.arange(len(rows)))
        queries = Queries(tried, tried.in_one_bucket(), radius, threads, only_earlier=True)
        queries.match_among_themselves(1, 1)
        seeds = [rows[queries.found.matches == NO_MATCH][:n]]
        if 4 * len(seeds[0]) >= 3 * n:
            break
    return seeds[0].astype(np.float64)


def calibrated(
    centers: Floats, pairs: tuple[Rows, Rows], radius: Radius, space: Space, threads: ThreadPool
) -> Router:
    """A router with the fewest visits that find 99% of matches, as `pairs` show with confidence.

    Each pair is a sampled row with its first match or, if it has none, with its nearest row.
    """
    rows, partners = pairs
    are_matches = _lengths_sq(partners - rows) <= radius.squared
    margin = 1.0
    if are_matches.sum() >= _MIN_PAIRS:
        rows, partners, margin = rows[are_matches], partners[are_matches], _MARGIN
    else:  # the others stand in for matches, drawn in to the radius, where one is hardest to find
        some = slice(None, None, len(rows) // (MAX_STAND_INS + 1) + 1)
        rows, partners = rows[some].astype(np.float64), partners[some]
        are_matches = are_matches[some]
        for _ in range(_DRAWING_STEPS):
            shares = np.sqrt(radius.squared / np.maximum(_lengths_sq(partners - rows), 1e-300))
            shares[are_matches] = 1
            partners = _on_surface(rows + (partners - rows) * shares[:, None], space)
    router, expected = Router(centers, MAX_HOMES), (1 - WANTED_RECALL) * len(rows)
    homes = router.nearest(partners, min(MAX_HOMES, len(centers)), threads)
    # With more visits than this, comparing all pairs costs little more.
    while len(rows) and 2 * MAX_HOMES * router.n_visits <= len(centers):
        visited = router.nearest(rows, router.n_visits, threads)
        missed = ~(visited[:, :, None] == homes[:, None]).any(axis=(1, 2))
        if missed.sum() <= max(expected - _DEVIATIONS * expected**0.5, 0):
            return replace(router, n_visits=math.ceil(margin * router.n_visits))
        router.n_visits += max(router.n_visits // 5, 1)
    return Router(centers[:1])


def _lengths_sq(offsets: Rows) -> Floats:
    return np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64)


def _on_surface(points: Floats, space: Space) -> Floats:
    return space.centers_and_radii(CFTable.of(points))[0]
