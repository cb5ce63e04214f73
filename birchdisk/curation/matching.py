"""Searching inverted lists of rows for matches: rows within a radius of a query."""

from typing import NamedTuple, Self

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Ids, Indices, Rows, aligned_zeros
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.kernels.rounding import Rounding
from birchdisk.search.flat import origin_and_scale
from birchdisk.search.quantized import quantizable_to
from birchdisk.system.threads import ThreadPool

NO_MATCH = np.iinfo(np.int64).max
ALL_MATCHES = np.iinfo(np.int32).max
MAX_VISITS = 2**17  # whose results are held at a time
_ROUNDING_WORK = 60  # for each value, in the multiplications that a thread pool counts


class Radius(NamedTuple):
    """What makes a match, and how rows are rounded to rule most of them out."""

    squared: float
    rounding: Rounding

    @classmethod
    def for_rows_like(cls, rows: Rows, squared: float) -> Self:
        points = np.array(rows[:: len(rows) // 512 + 1], np.float64)
        if not len(points):  # any rounding gives the same matches
            points = np.eye(2, rows.shape[1])
        itemsize = quantizable_to(points) or 2
        n_words = -(-points.shape[1] * itemsize // 4)
        return cls(float(squared), Rounding(*origin_and_scale(points), n_words, itemsize == 1))

    def on_leading(self, n_features: int) -> Self:
        """Rule pairs out by fewer features, which give a lower bound, and so the same matches."""
        origin, _, _, has_bytes = self.rounding
        n_words = -(-n_features // (4 if has_bytes else 2))
        rounding = self.rounding._replace(origin=origin[:n_features], n_words=n_words)
        return self._replace(rounding=rounding)

    @property
    def rounded_bytes(self) -> int:
        return 4 * kernels.tiles.n_lines(self.rounding)


class InvertedLists:
    """Rows by bucket. It starts empty, with room for each row in each of its `homes`."""

    def __init__(self, of: NumberedRows, homes: Buckets, n_buckets: int, radius: Radius) -> None:
        self.rows, self.homes, lanes = of.rows, homes, kernels.tiles.LANES
        sizes = np.bincount(homes.ravel(), minlength=n_buckets)
        starts, n_lines = sizes.cumsum() - sizes, kernels.tiles.n_lines(radius.rounding)
        tiles = aligned_zeros((homes.size // lanes + 1, n_lines, lanes))
        members = np.empty(homes.size, np.int32)
        self.lists = kernels.matching.Lists(
            tiles, members, starts, starts.copy(), of.numbers, radius.rounding
        )

    def with_all_rows(self, threads: ThreadPool) -> Self:
        homes, lists = self.homes.ravel(), self.lists
        lists.members[:] = np.argsort(homes, kind="stable") // self.homes.shape[1]
        lists.ends[:] = np.r_[lists.starts[1:], len(homes)]
        self.fill(np.arange(len(homes)), threads)
        return self

    def fill(self, lanes: Indices, threads: ThreadPool) -> None:
        """Round the members of these lanes into the tiles."""
        width, n_lines = len(self.lists.rounding.origin), self.lists.tiles.shape[1]

        def fill_piece(piece: slice) -> None:
            scratch = np.empty(width, np.float32), np.zeros(n_lines, np.float32)
            kernels.matching.fill_lanes(self.rows, self.lists, lanes[piece], *scratch)

        threads.for_slices(fill_piece, len(lanes), _ROUNDING_WORK * (width + 16))


class Queries:
    """Rows in search of their nearest match, in the `buckets` that each visits.

    A query's search ends after `n_wanted` matches, so that many copies cost no more than a few.
    """

    def __init__(
        self,
        of: NumberedRows,
        buckets: Buckets,
        radius: Radius,
        threads: ThreadPool,
        *,
        only_earlier: bool,
        n_wanted: int = ALL_MATCHES,
        finds_beyond: bool = False,
    ) -> None:
        """With `finds_beyond`, a query without a match gets the nearest row, however far."""
        self.rows, self.numbers, n, rounding = of.rows, of.numbers, len(of), radius.rounding
        self.buckets, self.radius, self._threads = buckets, radius, threads
        self._before = of.numbers if only_earlier else np.full(n, NO_MATCH)
        self.found = kernels.matching.Found(
            np.full(n, NO_MATCH),
            np.full(n, np.inf if finds_beyond else radius.squared),
            np.full(n, n_wanted, np.int32),
        )
        self._rounded = np.zeros((n, kernels.tiles.n_lines(rounding)), np.float32)

        def round_piece(piece: slice) -> None:
            offsets = np.empty(len(rounding.origin), np.float32)
            kernels.matching.round_rows(self.rows[piece], rounding, offsets, self._rounded[piece])

        threads.for_slices(round_piece, n, _ROUNDING_WORK * len(rounding.origin))

    def visits(self, run: slice = slice(0, None)) -> tuple[Ids, Buckets]:
        """The query and the bucket of each visit by this run of queries, ordered by bucket."""
        buckets = self.buckets[run].ravel()
        order = np.argsort(buckets, kind="stable")
        buckets = buckets[order]
        order //= self.buckets.shape[1]
        order += run.start
        return order.astype(np.int32), buckets

    def search(self, among: InvertedLists, queries: Ids, buckets: Buckets) -> None:
        """Make these visits."""
        lists = among.lists
        sizes, least = lists.ends - lists.starts, lists.numbers.min(initial=NO_MATCH)
        # All these visits start alike, so that how they are cut into pieces changes nothing.
        n_wanted = self.found.n_wanted[queries]
        for start in range(0, len(queries), MAX_VISITS):
            own, visited, asked = (
                one[start : start + MAX_VISITS] for one in (queries, buckets, n_wanted)
            )
            if (useful := (sizes[visited] > 0) & (asked > 0) & (self._before[own] > least)).any():
                visited = visited[useful]
                self._search(among, own[useful], visited, asked[useful], int(sizes[visited].mean()))

    def search_all(self, rows: NumberedRows) -> None:
        """Compare every query with every one of these rows. The queries have one bucket."""
        lists = InvertedLists(rows, rows.in_one_bucket(), 1, self.radius)
        self.search(lists.with_all_rows(self._threads), *self.visits())

    def _search(
        self, among: InvertedLists, queries: Ids, buckets: Buckets, asked: Ids, size: int
    ) -> None:
        matching = kernels.matching
        found = matching.Found(
            self.found.matches[queries], self.found.distances_sq[queries], asked.copy()
        )
        shared = self._before, self._rounded, self.radius.squared

        def search_piece(piece: slice) -> None:
            visits = matching.Visits(queries[piece], buckets[piece], *shared)
            own = matching.Found._make(one[piece] for one in found)
            matching.search(among.rows, among.lists, self.rows, visits, own)

        self._threads.for_slices(search_piece, len(queries), (size + 32) * self.rows.shape[1])
        matching.keep_nearest(queries, found, asked, self.found)

    def match_among_themselves(self, n_buckets: int, n_homes: int) -> None:
        """Go through the rows in order, and compare each with the earlier ones that have no match.

        All threads compare a run with those before it, and one thread settles the run itself.
        """
        own = NumberedRows(self.rows, self.numbers)
        kept = InvertedLists(own, self.buckets[:, :n_homes], n_buckets, self.radius)
        # Long enough for each bucket to get several visits, and so each read of a tile.
        n_rows, step = len(self.rows), max(4 * n_buckets, 256)
        lanes = np.empty(step * n_homes, np.int64)
        for start in range(0, n_rows, step):
            self.search(kept, *self.visits(slice(start, start + step)))
            run, firsts = np.arange(start, min(start + step, n_rows)), kept.lists.ends.copy()
            n_lanes = kernels.matching.admit(
                self.rows, kept.lists, self.buckets, n_homes, self.found, run, firsts, lanes
            )
            kept.fill(np.sort(lanes[:n_lanes]), self._threads)
