"""A quicker exact search among many centers of many features, by products of small integers."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows, Singles, aligned_zeros
from birchdisk.kernels import rounding
from birchdisk.kernels.target import instruction_set
from birchdisk.search.flat import origin_and_scale
from birchdisk.search.index import Index, Nearest, as_table
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# Below these numbers of features, centers and values, quantizing costs more than it saves.
MIN_ROUNDED_FEATURES, _MIN_CENTERS, _MIN_VALUES = 64, 64, 2**15
_MIN_RANKED = 512  # centers, from which it lists the nearest few more quickly at any width
_ROWS_PER_TILE, _MAX_BATCH_VALUES = 16, 2**17  # of the rows that share each read of a tile
# A thread holds a bound for each center and each of those rows, and a few lists of centers.
_MAX_CENTERS, _CENTER_BYTES = 2**16, 6 * _ROWS_PER_TILE + 8
# A center that rounding cannot rule out costs as much as about 30 that it can. So each size of
# integer allows a share of such pairs: bytes a smaller one, as they save only a part of the work.
_MAX_CLOSE_PAIRS = {1: 0.004, 2: 0.02}
_N_TRIED = 32, 128  # one center in 16, within these limits


def quantizable_to(centers: Floats, top: int = 1) -> int | None:
    """The bytes of the narrowest integers that tell most centers apart, if rounding pays at all.

    None do in a tight group that lies far from the rest.
    """
    k, n_features = centers.shape
    is_wide = (
        k >= _MIN_CENTERS and n_features >= MIN_ROUNDED_FEATURES and centers.size >= _MIN_VALUES
    )
    if not (is_wide or (top > 2 and k >= _MIN_RANKED)):
        return None
    if k > _MAX_CENTERS or instruction_set() not in ("x86-64-v3", "x86-64-v4"):
        return None
    n_tried = min(max(k // 16, _N_TRIED[0]), _N_TRIED[1])
    tried = np.ascontiguousarray(centers[np.linspace(0, k - 1, n_tried).astype(int)], np.float64)
    origin, scale = origin_and_scale(tried)
    tried = (tried - origin) * scale
    products = np.einsum("id,jd->ij", tried, tried)
    lengths_sq, largest = products.diagonal(), np.abs(tried).max(axis=1)
    gaps_sq, lengths = lengths_sq[:, None] + lengths_sq - 2 * products, np.sqrt(lengths_sq)
    chunk_lengths = lengths * min(4 * rounding.CHUNK_WORDS / n_features, 1) ** 0.5
    byte_units = np.maximum(largest / rounding.LARGEST_BYTE, chunk_lengths / rounding.LONGEST_CHUNK)
    for itemsize, units in ((1, byte_units), (2, lengths / rounding.LONGEST)):
        # Twice the kernel's allowance for rounding errors, which are uniform within a unit.
        error_bound = 8 * lengths * units * (n_features / 12) ** 0.5
        n_close = np.count_nonzero(gaps_sq <= error_bound) - n_tried
        if n_close <= _MAX_CLOSE_PAIRS[itemsize] * n_tried**2:
            return itemsize if is_wide else 2
    return None


def scratch_bytes(k: int, n_features: int) -> int:
    """The most that each thread holds for this index, on any processor."""
    return (
        min(k, _MAX_CENTERS)
        * _CENTER_BYTES
        * (n_features >= MIN_ROUNDED_FEATURES or k >= _MIN_RANKED)
    )


class QuantizedIndex(Index):
    """Labels and `ranked` are exact. The next nearest, and the rest of `top`, are as rounded."""

    def __init__(self, centers: Floats, itemsize: int, order: Ids | None = None) -> None:
        """`order` lays the centers out in tiles."""
        exact = as_table(centers)
        n_words = -(-exact.shape[1] * itemsize // 4)
        self._rounding = rounding.Rounding(*origin_and_scale(exact), n_words, itemsize == 1)
        order = np.arange(len(exact), dtype=np.int32) if order is None else order
        tiles = self._tiles(exact, order)
        none = kernels.quantized.Pivots(exact[:0], tiles[:0], tiles[:0], exact[0], tiles[0, 0])
        self.centers = kernels.quantized.Centers(exact, order, tiles, none, self._rounding)

    def assign(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
        return Nearest.of(*self._visit(rows, 2, 1, threads)[:2])

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        return self._visit(rows, m, self._n_sure(m), threads)[0]

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        return self._visit(rows, m, m, threads)[:2]

    def _n_sure(self, m: int) -> int:
        """Narrow rows round too coarsely to tell near centers apart, and are cheap to measure."""
        return m if len(self._rounding.origin) < MIN_ROUNDED_FEATURES else 1

    def _visit(
        self,
        rows: Rows,
        m: int,
        n_exact: int,
        threads: ThreadPool,
        n_probes: int = _MAX_CENTERS,
        prunes: bool = False,
    ) -> tuple[Ids, Floats, float]:
        """Run `kernels.quantized.rank`. Also returns the share of the tiles that a row visited."""
        (k, n_features), (n_tiles, _, lanes) = self.centers.exact.shape, self.centers.tiles.shape
        m, n_exact, n_visits = min(m, k), min(n_exact, k), []
        found, distances_sq = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        n_probes = min(max(n_probes, m // lanes + 1 + (m > 1)), n_tiles)
        if prunes:  # a guess, by which the scratch and the pieces are sized
            n_probes = n_tiles // 8 + 1

        def rank(piece: slice) -> None:
            scratch = self._scratch(piece.stop - piece.start, m, n_probes, prunes)
            given = n_exact, n_probes, prunes, scratch, found[piece], distances_sq[piece]
            n_visits.append(kernels.quantized.rank(self.centers, rows[piece], *given))

        threads.for_slices(rank, len(rows), (n_probes * lanes + 128) * (n_features + 4 * m) // 4)
        return found, distances_sq, sum(n_visits) / max(len(rows) * n_tiles, 1)

    def _tiles(self, points: Floats, order: Ids) -> Singles:
        n_lines, lanes = kernels.tiles.n_lines(self._rounding), kernels.quantized.LANES
        tiles = aligned_zeros((-(-len(points) // lanes), n_lines, lanes))
        scratch = np.empty(points.shape[1], np.float32), np.zeros(n_lines, np.float32)
        kernels.quantized.fill_tiles(points, order, self._rounding, *scratch, tiles)
        return tiles

    def _scratch(
        self, n_rows: int, m: int, n_probes: int, prunes: bool
    ) -> "kernels.quantized.Scratch":
        (n_tiles, n_lines, lanes), n_features = self.centers.tiles.shape, len(self._rounding.origin)
        most_rows = max(_MAX_BATCH_VALUES // n_features, _ROWS_PER_TILE)
        n_rows = min(n_rows, _ROWS_PER_TILE * n_tiles // n_probes, most_rows)
        n_rows += -n_rows % (group := kernels.quantized.GROUP)
        rounded, step = np.zeros((n_rows, n_lines), np.float32), n_probes | 1
        n_visits = n_rows * step + (n_spare := group * n_tiles if prunes else 0)

        def batch(n_rows: int, step: int, n_spare: int, n_least: int) -> "kernels.quantized.Batch":
            bounds = aligned_zeros((n_rows * step + n_spare, lanes))
            bounds[step - 1 :: step] = np.inf  # where an odd step leaves a place unvisited
            least = aligned_zeros((n_rows, n_least * lanes))
            return kernels.quantized.Batch(rounded, bounds.ravel(), least)

        return kernels.quantized.Scratch(
            # Among twice as many lanes as m, the m least bounds seldom share one.
            batch(n_rows, step, n_spare, 1 << (2 * m // lanes).bit_length()),
            batch(group, len(self.centers.pivots.tiles) | 1, 0, 1),
            np.arange(n_rows + 1, dtype=np.int32) * step,  # these suit a visit to every tile
            np.empty(n_visits, np.int32),
            np.arange(n_visits, dtype=np.int32) % step,
            np.empty(n_visits, np.int32),
            np.full(n_tiles, -1, np.int32),
            np.empty(n_features, np.float32),
            np.empty((n_tiles + 2) * lanes, np.int32),
            np.empty((n_tiles + 2) * lanes, np.float32),
        )
