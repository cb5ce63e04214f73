"""Hartigan's k-means over rows that come a block at a time, each among its few nearest clusters."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ThreadPool

_PIECE_CELLS = 2**16  # converted to float32 at a time, to avoid a second float64 table


class Hartigan:
    """Keeps `clusters` up to date, in place, as their rows move."""

    def __init__(self, clusters: CFTable, cosine: bool, size_penalty: float) -> None:
        """Each row's error is multiplied by its cluster's weight to the power `size_penalty`."""
        mean = clusters.mean
        # Moved and scaled, so that float32 holds the differences between rows of any magnitude.
        origin = mean[clusters.weight.argmax()].copy()
        scale = 1 / max(float(np.sqrt(clusters.scatter.sum() / clusters.weight.sum())), 1e-150)
        means, step = np.empty(mean.shape, np.float32), _PIECE_CELLS // len(origin) + 1
        with np.errstate(over="ignore"):
            for first in range(0, len(mean), step):
                means[first : first + step] = (mean[first : first + step] - origin) * scale
        norms_sq = np.einsum("ij,ij->i", mean, mean)
        totals, prices = clusters.weight.copy(), clusters.weight**size_penalty
        self._state = kernels.hartigan.State(
            clusters.table, means, totals, norms_sq, prices, size_penalty, origin, scale, cosine
        )

    def improve(
        self, rows: Rows, weights: Floats, candidates: Ids, slack: float, threads: ThreadPool
    ) -> int:
        """Move each row to its best candidate, which becomes its first. Returns how many moved.

        Threads only propose moves, and one makes them, so their number changes nothing.
        """
        proposals, width = np.empty(len(rows), np.int32), candidates.shape[1]

        def propose(piece: slice) -> None:
            scratch = np.empty(rows.shape[1] + width + kernels.hartigan.GROUP, np.float32)
            moving = rows[piece], weights[piece], candidates[piece]
            kernels.hartigan.propose(self._state, *moving, slack, scratch, proposals[piece])

        threads.for_slices(propose, len(rows), 4 * width * (rows.shape[1] + 32))
        before = candidates[:, 0].copy()
        kernels.hartigan.move(self._state, rows, weights, candidates, slack, proposals)
        return int(np.count_nonzero(candidates[:, 0] != before))
