"""A quicker exact search among many centers of many features, by products of small integers."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows, aligned_zeros
from birchdisk.kernels.target import instruction_set
from birchdisk.search.flat import origin_and_scale
from birchdisk.search.index import Index, Nearest
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# With fewer, rounding a row and ranking its scores cost more than the product saves.
_LEAST_FEATURES, _LEAST_CENTERS, _LEAST_CELLS = 64, 64, 2**15
# A thread holds a bound for each center and each row of a batch, and a list of centers.
_MOST_CENTERS, _CENTER_BYTES = 2**16, 4 * 16 + 4
# A center that rounding cannot rule out costs as much as about 30 that it can.
_MOST_CLOSE_PAIRS, _N_PROBED = 0.02, 32


def quantizable_to(centers: Floats) -> int | None:
    """The bytes of the narrowest integers that tell most centers apart, if rounding pays at all.

    None do in a tight group that lies far from the rest.
    """
    k, n_features = centers.shape
    if k < _LEAST_CENTERS or n_features < _LEAST_FEATURES or centers.size < _LEAST_CELLS:
        return None
    if k > _MOST_CENTERS or instruction_set() not in ("x86-64-v3", "x86-64-v4"):
        return None
    probed = centers[np.linspace(0, k - 1, _N_PROBED).astype(int)]
    origin, scale = origin_and_scale(probed)
    probed = (probed - origin) * scale
    products = np.einsum("id,jd->ij", probed, probed)
    lengths_sq, largest = products.diagonal(), np.abs(probed).max(axis=1)
    gaps_sq, lengths = lengths_sq[:, None] + lengths_sq - 2 * products, np.sqrt(lengths_sq)
    byte_units, short_units = (
        largest / kernels.quantized.LARGEST_BYTE,
        lengths / kernels.quantized.LONGEST,
    )
    for itemsize, units in ((1, byte_units), (2, short_units)):
        # Twice the kernel's allowance for rounding errors, which are uniform within a unit.
        blur = 8 * lengths * units * (n_features / 12) ** 0.5
        if np.count_nonzero(gaps_sq <= blur) - _N_PROBED <= _MOST_CLOSE_PAIRS * _N_PROBED**2:
            return itemsize
    return None


def scratch_bytes(k: int, n_features: int) -> int:
    """The most that each thread holds for this index, on any processor."""
    return min(k, _MOST_CENTERS) * _CENTER_BYTES * (n_features >= _LEAST_FEATURES)


class QuantizedIndex(Index):
    """Labels and `ranked` are exact. The next nearest, and the rest of `top`, are as rounded."""

    def __init__(self, centers: Floats, itemsize: int) -> None:
        exact = np.require(centers, np.float64, ["C", "W"])
        (k, n_features), lanes = exact.shape, kernels.quantized.LANES
        step = kernels.quantized.WORDS_PER_STEP
        n_words = -(-n_features * itemsize // (4 * step)) * step
        tiles = aligned_zeros((-(-k // lanes), n_words + kernels.quantized.N_FACTS, lanes))
        self.centers = kernels.nearest.Centers(exact, tiles, *origin_and_scale(exact))
        kernels.quantized.fill_tiles(self.centers, self._scratch(1))

    def assign(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
        two, two_sq = self._rank(rows, 2, 1, threads)
        return Nearest(two[:, 0].copy(), two[:, -1].copy(), two_sq[:, 0].copy())

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        best, distance_sq = self._rank(rows, 1, 1, threads)
        return best.ravel(), distance_sq.ravel()

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        return self._rank(rows, m, 1, threads)[0]

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        return self._rank(rows, m, m, threads)

    def _rank(self, rows: Rows, m: int, n_exact: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        k, n_features = self.centers.exact.shape
        m, n_exact = min(m, k), min(n_exact, k)
        found, distances_sq = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))

        def rank(piece: slice) -> None:
            scratch = self._scratch(piece.stop - piece.start)
            results = found[piece], distances_sq[piece]
            kernels.quantized.rank(self.centers, rows[piece], n_exact, scratch, *results)

        threads.for_slices(rank, len(rows), (k + 128) * (n_features + 4 * m) // 4)
        return found, distances_sq

    def _scratch(self, n_rows: int) -> "kernels.quantized.Scratch":
        n_tiles, n_lines, lanes = self.centers.tiles.shape
        n_rows = min(n_rows + -n_rows % 4, kernels.quantized.BATCH)  # they go four at a time
        return kernels.quantized.Scratch(
            np.empty(len(self.centers.origin), np.float32),
            np.zeros((n_rows, n_lines), np.float32),
            aligned_zeros((n_rows, (n_tiles + 1) * lanes)),
            np.empty(n_tiles * lanes + 1, np.int32),
        )
