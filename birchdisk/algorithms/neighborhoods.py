"""Scoring rows by the distance to a measure (Chazal, Cohen-Steiner and Mérigot, 2011).

That is a row's root mean square distance to the nearest tenth of all the rows. Finding its own
tenth would take too long, so it gets the best of a few that are chosen beforehand, each known by
its mean and its variance: the k-PDTM of Brécheteau and Levrard (2020).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import pooled, pooled_all
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Floats, Ids, Rows, Singles, aligned_zeros
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import page_out
from birchdisk.data.source import block_rows
from birchdisk.search.index import as_table, measured
from birchdisk.system.threads import ONE_THREAD, ThreadPool

_SHARE = 0.1
# On tables with known anomalies, twice as many of either gain under 0.005 in ROC AUC.
_N_NEIGHBORHOODS, _N_STEPS = 16, 3
_MAX_DRAWN = 1024  # entries
_SCALED_EXTENT = 2.0**20  # which leaves float32 room for the squares of far rows and of near ones


@dataclass(frozen=True)
class Neighborhoods:
    """Each holds a tenth of the rows, and has a weight of 1, so its scatter is its variance."""

    features: CFTable  # in `units`
    units: Floats  # in which each feature is measured

    @classmethod
    def of(cls, entries: CFTable, units: Floats | None = None) -> Self:
        """Move them to where they give the least mean square score. `entries` are in `units`."""
        n_drawn = min(_MAX_DRAWN, block_rows(entries.n_features))
        drawn = entries[systematic_sample(entries.weight, n_drawn)]
        page_out(entries.table)
        drawn.scatter[:] /= drawn.weight
        drawn.weight[:] = 1
        places = drawn.mean[np.linspace(0, n_drawn - 1, 2 * _N_NEIGHBORHOODS + 1, dtype=int)[1::2]]
        for _ in range(_N_STEPS):
            best = _best(_around(places, drawn), drawn.table)
            served = pooled(drawn, best, len(places))
            places[served.weight > 0] = served.mean[served.weight > 0]
        return cls(_around(places, drawn), np.ones(entries.n_features) if units is None else units)

    def best_means(self, rows: Rows) -> Floats:
        """For each of a few rows, the mean of the neighborhood that gives its score."""
        return self.features.mean[_best(self.features, rows / self.units)] * self.units

    def scores(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Singles:
        scores, width = np.empty(len(rows), np.float32), self.features.n_features

        def score(piece: slice) -> None:
            panel = aligned_zeros((width + 1, kernels.nearest.PANEL))
            kernels.score.score_rows(*self._tiled, rows[piece], panel, scores[piece])

        threads.for_slices(score, len(rows), 2 * _N_NEIGHBORHOODS * (width + 2))
        return scores

    @cached_property
    def _tiled(self) -> tuple["kernels.nearest.Centers", Singles, Singles]:
        """The first three arguments of the kernel."""
        means, variances = np.ascontiguousarray(self.features.mean), self.features.scatter
        origin = np.sort(means, axis=0)[len(means) // 2].copy()
        extent = max(np.abs(means - origin).max(), variances.max() ** 0.5) or 1.0
        scale = _SCALED_EXTENT / float(extent)
        offsets, variances = (means - origin) * scale, variances * scale * scale
        products = _tiles(-2 * offsets / self.units, (offsets**2).sum(axis=1) + variances)
        centers = kernels.nearest.Centers(means, products, origin * self.units, scale)
        return centers, _tiles(offsets, variances), (1 / self.units).astype(np.float32)


def _tiles(vectors: Floats, constants: Floats) -> Singles:
    lines = np.column_stack([vectors, constants]).astype(np.float32)
    return lines.reshape(-1, kernels.nearest.TILE, lines.shape[1]).transpose(0, 2, 1).copy()


def _around(places: Floats, drawn: CFTable) -> CFTable:
    """The nearest tenth of the entries, which all have one weight, to each place."""
    size = round(_SHARE * len(drawn))
    spreads_sq = measured(as_table(places), drawn.table).T + drawn.scatter
    nearest = np.argpartition(spreads_sq, size, axis=1)[:, :size]
    features = CFTable(np.concatenate([pooled_all(drawn[members]).table for members in nearest]))
    features.reweight(1 / size)
    return features


def _best(neighborhoods: CFTable, rows: Rows) -> Ids:
    squares = measured(as_table(neighborhoods.mean), rows) + neighborhoods.scatter
    return squares.argmin(axis=1).astype(np.int32)
