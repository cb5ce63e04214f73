"""Agglomerating clustering features by nearest-neighbor chains, in linear memory."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Ids
from birchdisk.data.cf_table import WEIGHT, CFTable

# Merged features are dropped from the table when only this share is left, to shorten each search.
_COMPACT_BELOW = 0.9


class Dendrogram:
    """Every merge of Ward's method or of average linkage, to be cut at a k or a diameter."""

    def __init__(self, features: CFTable, measure: int | None = None) -> None:
        """Merge by `measure`, a distance in `kernels.features`. The default is Ward's, D4."""
        table = features.table.copy()
        measure = kernels.features.D4 if measure is None else measure
        self._n_entries = len(table)
        merges: list[tuple[float, float, int, int]] = []  # height, squared diameter, the pair
        # Rounding must not put a merge below those that made its parts.
        height, diameter_sq = [0.0] * len(table), [0.0] * len(table)
        chain, positions = [0], list(range(len(table)))
        while (n_left := self._n_entries - len(merges)) > 1:
            if n_left < _COMPACT_BELOW * len(table):
                alive = np.flatnonzero(table[:, WEIGHT])
                chain = np.searchsorted(alive, chain).tolist()
                table, positions = table[alive], [positions[place] for place in alive.tolist()]
            previous = chain[-2] if len(chain) > 1 else -1
            closest, cost = kernels.linkage.nearest_feature(table, chain[-1], previous, measure)
            if closest != previous:
                chain.append(closest)
                continue
            survivor, other = sorted((chain.pop(), chain.pop()))
            joined_sq = kernels.linkage.join(table, survivor, other)
            chain = chain or [survivor]
            survivor, other = positions[survivor], positions[other]
            height[survivor] = max(cost, height[survivor], height[other])
            diameter_sq[survivor] = max(joined_sq, diameter_sq[survivor], diameter_sq[other])
            merges.append((height[survivor], diameter_sq[survivor], survivor, other))
        self._merges = sorted(merges, key=lambda merge: merge[0])

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The merges, cheapest first. A cluster is named by the position of its first feature."""
        return [(survivor, other) for _, _, survivor, other in self._merges]

    @property
    def heights(self) -> list[float]:
        """The cost of each merge, cheapest first."""
        return [merge[0] for merge in self._merges]

    def cut_to(self, k: int) -> Ids:
        """Label the features after the cheapest merges that leave k clusters."""
        return self._labels(self._merges[: max(self._n_entries - k, 0)])

    def cut_at(self, diameter: float) -> Ids:
        """Label the features after every merge whose union and parts are within `diameter`."""
        return self._labels([merge for merge in self._merges if merge[1] <= diameter**2])

    def _labels(self, merges: list[tuple[float, float, int, int]]) -> Ids:
        root = np.arange(self._n_entries)
        for _, _, survivor, other in reversed(merges):
            root[other] = root[survivor]
        return (np.cumsum(root == np.arange(len(root))) - 1)[root].astype(np.int32)
