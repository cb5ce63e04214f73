"""How far from its center a cluster reaches, for judging rows that it was not fitted to."""

import math
from typing import NamedTuple, Self

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq, pooled
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.quantiles import quantiles_by_label
from birchdisk.model.model import Model
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# The paper's 2 would flag 1.8% of a clean normal cluster in two dimensions; this flags 0.2%.
OUTLIER_RADII = 2.5
# Fewer rows than this say little of where the next ones will fall.
FEW_ROWS = 10
_CONCENTRATION_STEPS = 3
_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2**17  # enough for a quantile, in a megabyte


class Balls(NamedTuple):
    """A center and a radius for each of a model's prototypes, in the prepared space."""

    centers: Floats
    radii: Floats

    @classmethod
    def of_clusters(cls, model: Model, threads: ThreadPool) -> Self:
        """The clusters as they label rows. One of few rows reaches as far as its neighbor."""
        centers, radii = model.clusters.prototypes.points, labeling_radii(model)
        if not model.clusters.is_round:
            return cls(centers, radii)
        few = model.sizes < FEW_ROWS * model.summary.row_weight
        if few.any():
            small = CFTable.of(centers[few])
            neighbor = two_nearest(centers, small.table, threads).second
            gaps = np.linalg.norm(small.mean - centers[neighbor], axis=1)
            radii[few] = np.maximum(radii[few], gaps)
        return cls(centers, radii)

    @classmethod
    def of_cores(cls, model: Model, threads: ThreadPool) -> Self:
        """Each cluster without its far rows, which drag its center and swell its radius.

        The concentration steps of least trimmed squares: move to the mean of the nearer half.
        """
        whole, entries, k = cls.of_clusters(model, threads), model.summary.entries, model.n_clusters
        if not model.clusters.is_round:  # its far rows are in no prototype
            return whole
        labels = two_nearest(whole.centers, entries.table, threads).best
        cores = CFTable.of(whole.centers)
        for reach in (*[1.0] * _CONCENTRATION_STEPS, OUTLIER_RADII):
            spread_sq = distances_sq(entries, labels, cores) + entries.radius**2
            medians_sq = quantiles_by_label(spread_sq, entries.weight, labels, k, 0.5)
            is_near = spread_sq <= reach**2 * medians_sq[labels]
            cores = pooled(entries, np.where(is_near, labels, k).astype(np.int32), k + 1)[:k]
        known = cores.weight >= FEW_ROWS * entries.row_weight
        return cls(
            np.where(known[:, None], cores.mean, whole.centers),
            np.where(known, floored_radii(model, cores.radius), whole.radii),
        )

    def assign(self, entries: CFTable, threads: ThreadPool) -> tuple[Ids, Floats]:
        """Each entry's nearest ball, and the root mean square distance of its rows, in radii."""
        best, _, distance_sq = two_nearest(self.centers, entries.table, threads)
        return best, np.sqrt(distance_sq + entries.radius**2) / np.maximum(self.radii[best], 1e-150)


def labeling_radii(model: Model) -> Floats:
    """For each prototype. A row is an outlier beyond `OUTLIER_RADII` of them."""
    return (
        floored_radii(model, model.radii)
        if model.clusters.is_round
        else model.clusters.prototypes.radii
    )


def floored_radii(model: Model, radii: Floats) -> Floats:
    """A cluster of few rows, or of one repeated row, has no spread to judge other rows by."""
    rounding = 1e-12 * np.abs(model.clusters.centers).max(axis=1)
    floor = np.maximum(least_radius(model.sizes, radii), rounding)
    has_spread = (radii > rounding) & (model.sizes >= FEW_ROWS * model.summary.row_weight)
    return np.where(has_spread, radii, np.maximum(radii, floor))


def reach_in_radii(n_features: int) -> float:
    """With more features, a cluster's rows lie more nearly one radius from its center."""
    return min(max(1 + 3 / math.sqrt(n_features), 1.25), OUTLIER_RADII)


def sample_by_weight(entries: CFTable, weights: Floats) -> Ids:
    """Positions spread evenly over the weight, so that each stands for as many rows."""
    n = min(max(_SAMPLE_CELLS // entries.n_features, 50), _SAMPLE_ROWS)
    return systematic_sample(weights, n).astype(np.int32)


def typical_radius(sizes: Floats, radii: Floats) -> float:
    return float(np.sqrt((sizes * radii**2).sum() / sizes.sum()))


def least_radius(sizes: Floats, radii: Floats) -> float:
    """What a group with little spread of its own is taken to have."""
    return typical_radius(sizes, radii) / 4


def surprise(n_hits: float, n_trials: float, chance: float) -> float:
    """Chernoff's bound: so many hits have a probability of at most exp(-surprise)."""
    share = min(n_hits / n_trials, 1.0)
    if share <= chance:
        return 0.0
    sides = ((share, max(chance, 1e-300)), (1 - share, 1 - chance))
    return n_trials * sum(float(seen * np.log(seen / usual)) for seen, usual in sides if seen)
