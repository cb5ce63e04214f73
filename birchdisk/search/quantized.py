"""A quicker exact search among many centers of many features, by products in 16 bits."""

import math

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows, aligned_zeros
from birchdisk.kernels.target import instruction_set
from birchdisk.search.flat import origin_and_scale
from birchdisk.search.index import Index, Nearest
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# With fewer, rounding a row and ranking its scores cost more than the product saves.
_LEAST_FEATURES, _LEAST_CENTERS, _LEAST_CELLS = 64, 64, 2**15
# A thread holds a score for each center and each row of a panel, which has at most 32.
_MOST_CENTERS, _SCORE_BYTES = 2**15, 4 * 32
# A center that 16 bits cannot rule out costs as much as about 16 that they can.
_MOST_CLOSE_PAIRS, _N_PROBED = 0.02, 32


def pays_to_quantize(centers: Floats) -> bool:
    k, n_features = centers.shape
    return (
        (k >= _LEAST_CENTERS and n_features >= _LEAST_FEATURES and centers.size >= _LEAST_CELLS)
        and k <= _MOST_CENTERS
        and instruction_set() in ("x86-64-v3", "x86-64-v4")
        and _are_distinct(centers)
    )


def scratch_bytes(k: int, n_features: int) -> int:
    """The most that each thread holds for this index, on any processor."""
    return min(k, _MOST_CENTERS) * _SCORE_BYTES * (n_features >= _LEAST_FEATURES)


def _are_distinct(centers: Floats) -> bool:
    """Whether 16 bits tell most centers apart. They cannot in a tight group far from the rest."""
    probed = centers[np.linspace(0, len(centers) - 1, _N_PROBED).astype(int)]
    origin, scale = origin_and_scale(probed)
    probed = (probed - origin) * scale
    products = np.einsum("id,jd->ij", probed, probed)
    lengths_sq = products.diagonal()
    # Twice the kernel's bound on the rounding error.
    blur = 8 * math.sqrt(centers.shape[1]) / kernels.quantized.LENGTH * lengths_sq
    n_close = np.count_nonzero(lengths_sq[:, None] + lengths_sq - 2 * products <= blur) - _N_PROBED
    return bool(n_close <= _MOST_CLOSE_PAIRS * _N_PROBED**2)


class QuantizedIndex(Index):
    """Labels and `ranked` are exact. The next nearest, and the rest of `top`, are to 16 bits.

    Each value of its tiles holds two 16-bit integers.
    """

    def __init__(self, centers: Floats) -> None:
        exact = np.require(centers, np.float64, ["C", "W"])
        (k, n_features), tile = exact.shape, kernels.nearest.TILE
        step = kernels.quantized.PAIRS_PER_STEP
        self._n_pairs = -(-n_features // (2 * step)) * step
        tiles = np.zeros((-(-k // tile), self._n_pairs + 2, tile), np.float32)
        self.centers = kernels.nearest.Centers(exact, tiles, *origin_and_scale(exact))
        kernels.quantized.fill_tiles(self.centers, np.zeros(2 * self._n_pairs, np.int16))

    def assign(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
        two, two_sq = self._rank(rows, 2, 1, threads)
        return Nearest(two[:, 0].copy(), two[:, -1].copy(), two_sq[:, 0].copy())

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        return self._rank(rows, m, 1, threads)[0]

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        return self._rank(rows, m, m, threads)

    def _rank(self, rows: Rows, m: int, n_exact: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        k, n_features = self.centers.exact.shape
        m, n_exact = min(m, k), min(n_exact, k)
        found, distances_sq = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        n_lines = self._n_pairs + len(self.centers.tiles) * kernels.nearest.TILE + 2 * m + 2

        def rank(piece: slice) -> None:
            shorts = np.zeros(2 * self._n_pairs, np.int16)
            scratch = aligned_zeros((n_lines, kernels.nearest.PANEL))
            results = found[piece], distances_sq[piece]
            kernels.quantized.rank(self.centers, rows[piece], n_exact, shorts, scratch, *results)

        threads.for_slices(rank, len(rows), (k + 32) * (n_features + 4 * m) // 2)
        return found, distances_sq
