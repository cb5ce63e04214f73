"""An exact search that compares each row with every center."""

from collections.abc import Callable

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Indices, Rows, Singles, aligned_zeros
from birchdisk.search.index import Index, Nearest, as_table, measured
from birchdisk.system.threads import ONE_THREAD, ThreadPool
from birchdisk.text import MIB

# Centers are scaled to this extent, so that their squares neither overflow nor vanish in float32.
_SCALED_EXTENT = 2.0**40
_SPARE_CANDIDATES = 5  # ranked beyond those asked for, so that a near-tie rarely needs a search
# From these sizes on, near-ties are common and costly to settle one by one, while ranking a few
# candidates costs no more than a plain search.
_RANKS_FROM_CENTERS, _RANKS_FROM_FEATURES = 2048, 64
RANKING_BYTES = 4 * MIB  # the scratch of one thread


class FlatIndex(Index):
    def __init__(self, centers: Floats, order: Ids | None = None) -> None:
        """`centers` may be kept, not copied. `order` lays them out in tiles, with -1 for a gap."""
        exact = as_table(centers)
        k, n_features = exact.shape
        self._ranks = order is not None or (
            k >= _RANKS_FROM_CENTERS and n_features >= _RANKS_FROM_FEATURES
        )
        self._order = in_whole_tiles(np.arange(k)) if order is None else order
        tile = kernels.nearest.TILE
        tiles = np.empty((len(self._order) // tile, n_features + 1, tile), np.float32)
        self.centers = kernels.nearest.Centers(exact, tiles, *origin_and_scale(exact))
        kernels.nearest.fill_tiles(self.centers, self._order)

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        if self._ranks:
            return super().nearest(rows, threads)
        best, _, distance_sq = self.assign(rows, threads)
        return best, distance_sq

    def assign(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
        if self._ranks:
            return super().assign(rows, threads)
        k, n_features = self.centers.exact.shape
        n = len(rows)
        found = Nearest(np.empty(n, np.int32), np.empty(n, np.int32), np.empty(n))

        def assign_piece(piece: slice) -> None:
            panel = aligned_zeros((n_features + kernels.nearest.N_RESULTS, kernels.nearest.PANEL))
            kernels.nearest.nearest(
                self.centers, rows[piece], panel, *(part[piece] for part in found)
            )

        threads.for_slices(assign_piece, n, (k + 32) * (n_features + 4))
        return found

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        found = np.empty((len(rows), m := min(m, len(self.centers.exact))), np.int32)

        def rank(piece: slice) -> None:
            points = self._scaled(rows[piece])
            found[piece] = self._centers_in(self._shortlist(rows[piece], points, m))

        self._in_pieces(rank, len(rows), m, threads)
        return found

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        k, n_features = self.centers.exact.shape
        m, width = min(m, k), min(m + m // 8 + _SPARE_CANDIDATES, k)
        found, distances_sq = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        everyone = np.arange(k, dtype=np.int32)[None]

        def rank(piece: slice) -> None:
            points = self._scaled(rows[piece])
            lists = self._shortlist(rows[piece], points, width)
            found[piece], distances_sq[piece] = self._closest(
                rows[piece], self._centers_in(lists), m
            )
            # As in kernels.nearest._score_panel. These scores lack |x|^2, so each is off by at most
            # (d + 3) eps (2 |x| |c| + |c|^2), and two by (d + 3) eps (10 |x|^2 + 6 r^2).
            with np.errstate(over="ignore", invalid="ignore"):
                radii_sq = distances_sq[piece, -1] * self.centers.scale * self.centers.scale
                error = 10.0 * np.einsum("ij,ij->i", points, points) + 6 * radii_sq
                gap = lists[:, -2] - lists[:, 2 * m - 2]
                sure = np.isfinite(gap) & (gap > (n_features + 4) * 2.0**-24 * error + 1e-35)
            for at in piece.start + np.flatnonzero(~sure):
                row = rows[at : at + 1]
                rivals = everyone[measured(self.centers.exact, row) <= distances_sq[at, -1]]
                found[at], distances_sq[at] = self._closest(row, rivals[None], m)

        def rank_all(piece: slice) -> None:
            candidates = everyone.repeat(len(found[piece]), axis=0)
            found[piece], distances_sq[piece] = self._closest(rows[piece], candidates, m)

        self._in_pieces(rank if width < k else rank_all, len(rows), width, threads)
        return found, distances_sq

    def _shortlist(self, rows: Rows, points: Singles, width: int) -> Singles:
        """For each row, `width` pairs of a score and a place. `points` are the rows, scaled."""
        lists = empty_lists(len(points), width)
        ends, tile_ends = np.array([len(points)]), np.array([len(self.centers.tiles)])
        self._score(points, np.arange(len(points)), ends, tile_ends, lists)
        return lists

    def _score(
        self, points: Singles, positions: Indices, ends: Indices, tile_ends: Indices, lists: Singles
    ) -> None:
        panel = aligned_zeros((points.shape[1] + lists.shape[1], kernels.nearest.PANEL))
        kernels.nearest.shortlist(
            self.centers.tiles, points, positions, ends, tile_ends, panel, lists
        )

    def _scaled(self, rows: Rows) -> Singles:
        origin, scale = self.centers.origin, self.centers.scale
        points = np.empty((len(rows), len(origin)), np.float32)
        step = 2**15 // len(origin) + 1  # so that the float64 offsets stay in the processor's cache
        with np.errstate(over="ignore"):
            for start in range(0, len(rows), step):
                offsets = rows[start : start + step, : len(origin)] - origin
                np.multiply(offsets, scale, out=points[start : start + step], casting="same_kind")
        return points

    def _centers_in(self, lists: Singles) -> Ids:
        return np.maximum(self._order, 0).take(lists[:, 1::2].astype(np.intp))

    def _closest(self, rows: Rows, candidates: Ids, m: int) -> tuple[Ids, Floats]:
        """The `m` nearest of each row's candidates, by float64 distances."""
        distances_sq = measured(self.centers.exact, rows, candidates)
        kept = np.arange(len(rows))[:, None], np.argsort(distances_sq, kind="stable")[:, :m]
        return candidates[kept], distances_sq[kept]

    def _row_cells(self, width: int) -> int:
        """The scratch that ranking takes for a row, in float32 values."""
        return len(self.centers.origin) + 12 * width

    def _in_pieces(
        self, task: Callable[[slice], None], n_rows: int, width: int, threads: ThreadPool
    ) -> None:
        k, n_features = self.centers.exact.shape
        step = RANKING_BYTES // 4 // self._row_cells(width) + 1

        def run(share: slice) -> None:
            for start in range(share.start, share.stop, step):
                task(slice(start, min(start + step, share.stop)))

        threads.for_slices(run, n_rows, (k + 32) * (n_features + 4 * width))


def origin_and_scale(centers: Floats) -> tuple[Floats, float]:
    """The origin is a median: one far center would shift a mean, and cost the rest precision."""
    (sample := centers[:: len(centers) // 16 + 1].copy()).sort(axis=0)
    origin = sample[len(sample) // 2].copy()
    return origin, _SCALED_EXTENT / max(kernels.nearest.extent(centers, origin), 1e-150)


def in_whole_tiles(centers: Indices) -> Ids:
    """These centers' numbers, padded with -1."""
    padded = np.full(len(centers) + -len(centers) % kernels.nearest.TILE, -1, np.int32)
    padded[: len(centers)] = centers
    return padded


def empty_lists(n_rows: int, width: int) -> Singles:
    lists = np.full((n_rows, 2 * width), np.inf, np.float32)
    lists[:, 1::2] = np.arange(width)  # what a row keeps if its scores overflow
    return lists
