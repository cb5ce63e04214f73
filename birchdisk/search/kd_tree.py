"""A quicker exact search among many centers of few features: a k-d tree, with lists of neighbors.

A row descends to a leaf, and is compared with the centers nearest to that leaf. Only where the
triangle inequality leaves room for a nearer one does the search backtrack.
"""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows, aligned_zeros
from birchdisk.search.flat import FlatIndex
from birchdisk.system.threads import ThreadPool

_LEAF_SIZE = 8


class KDIndex(FlatIndex):
    def __init__(self, centers: Floats, threads: ThreadPool) -> None:
        super().__init__(centers)
        centers, lanes = self.centers.exact, kernels.kd_tree.LANES
        depth = ((len(centers) - 1) // _LEAF_SIZE).bit_length()
        # Some centers are repeated, so that every node of a level has as many.
        n_slots = _LEAF_SIZE << depth
        members = (np.arange(n_slots) * len(centers) // n_slots).astype(np.int32)[None]
        axes, cuts = np.zeros(1 << depth, np.int32), np.zeros(1 << depth)
        boxes = np.zeros((2 << depth, 2 * centers.shape[1]))
        for level in range(depth + 1):
            nodes, points = slice(1 << level, 2 << level), centers[members]
            low, high = points.min(axis=1), points.max(axis=1)
            boxes[nodes] = np.hstack([low, high])
            if level < depth:
                axes[nodes] = (high - low).argmax(axis=1)
                values = centers[members, axes[nodes, None]]
                order, half = np.argsort(values, kind="stable"), members.shape[1] // 2
                cuts[nodes] = np.take_along_axis(values, order[:, half - 1 : half + 1], 1).mean(1)
                members = np.take_along_axis(members, order, 1).reshape(-1, half)
        pivots = (low + high) / 2
        ranked, distances_sq = self.ranked(pivots, lanes + 1, threads)
        neighbors, scales = ranked[:, :-1].copy(), np.sqrt(distances_sq[:, -1:])
        # Where so many centers coincide, a scale of 0 makes them all tie.
        scales = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        offsets = aligned_zeros((len(pivots), centers.shape[1], lanes))
        for axis, values in enumerate(centers.T):
            offsets[:, axis] = (values[neighbors] - pivots[:, axis, None]) * scales
        masks = np.diag(np.full(lanes, np.inf, np.float32))
        self._tree = kernels.kd_tree.Tree(
            centers,
            axes,
            cuts,
            boxes,
            members,
            np.hstack([pivots, scales]),
            neighbors,
            offsets,
            masks,
        )

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        best, distance_sq = np.empty(len(rows), np.int32), np.empty(len(rows))

        def search(piece: slice) -> None:
            kernels.kd_tree.nearest(self._tree, rows[piece], best[piece], distance_sq[piece])

        threads.for_slices(search, len(rows), 1000)
        return best, distance_sq
