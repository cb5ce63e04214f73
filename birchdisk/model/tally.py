"""What labeling has seen: sums for each cluster."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.cf_table import SCATTER, WEIGHT, CFTable
from birchdisk.data.prepare.preparation import Preparation, SkippedRows

if TYPE_CHECKING:
    from birchdisk.model.clusters import Clusters


@dataclass
class Tally:
    """Tallies of separate runs of rows add up."""

    sums: Floats  # (2k, width + 2) offsets from each center: ordinary rows, then outliers
    counts: Indices  # (2k,) rows
    skip_counts: Indices  # by cause, as in `SkippedRows`
    n_weighted: Indices  # (1,) rows with a weight above 0
    audited: Indices  # (2,) rows checked by an exact search, and those that were labeled right

    @classmethod
    def none(cls, k: int, preparation: Preparation) -> Self:
        return cls(
            np.zeros((2 * k, preparation.width + 2)),
            np.zeros(2 * k, np.int64),
            SkippedRows.none(len(preparation.features)).counts,
            np.zeros(1, np.int64),
            np.zeros(2, np.int64),
        )

    def absorb(self, other: Self) -> None:
        for name, array in vars(self).items():
            array += getattr(other, name)

    @property
    def skipped(self) -> SkippedRows:
        return SkippedRows(self.skip_counts)

    @property
    def n_clustered(self) -> int:
        return int(self.counts.sum())

    @property
    def n_outliers(self) -> int:
        return int(self.counts[1::2].sum())

    def of_clusters(self, clusters: "Clusters") -> Self:
        """The tally of the clusters, from this one of their prototypes."""
        if clusters.is_round:
            return self
        prototypes, centers = clusters.prototypes, clusters.centers
        sums = np.zeros((len(centers), 2, self.sums.shape[1]))
        counts = np.zeros((len(centers), 2), np.int64)
        for cluster, center in enumerate(centers):
            is_own = prototypes.owners == cluster
            own = self.sums.reshape(len(is_own), 2, -1)[is_own]
            shifts, weights = prototypes.points[is_own] - center, own[..., WEIGHT].T
            sums[cluster], counts[cluster] = own.sum(0), self.counts.reshape(-1, 2)[is_own].sum(0)
            sums[cluster, :, :WEIGHT] += weights @ shifts
            sums[cluster, :, SCATTER] += 2 * np.einsum("ikj,ij->k", own[..., :WEIGHT], shifts)
            sums[cluster, :, SCATTER] += weights @ np.einsum("ij,ij->i", shifts, shifts)
        return replace(self, sums=np.concatenate(sums), counts=counts.ravel())

    def clusters(self, centers: Floats, with_outliers: bool) -> CFTable:
        """The features of the rows as labeled. An empty cluster stays at its center."""
        sums = self.sums[::2] + self.sums[1::2] if with_outliers else self.sums[::2].copy()
        row_weight = self.sums[:, WEIGHT].sum() / self.n_weighted[0] if self.n_weighted[0] else 1.0
        return CFTable(as_features(sums, centers), row_weight)


def as_features(sums: Floats, origins: Floats) -> Floats:
    """Turn sums of offsets from the `origins` into clustering features, in place."""
    weight, offset = sums[:, WEIGHT], sums[:, :WEIGHT]
    offset /= np.where(weight > 0, weight, 1)[:, None]
    scatter = sums[:, SCATTER] - weight * np.einsum("ij,ij->i", offset, offset)
    sums[:, SCATTER] = np.maximum(scatter, 0)
    offset += origins
    return sums
