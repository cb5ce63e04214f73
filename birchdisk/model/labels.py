"""What is known of a block of labeled rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Ids, Singles

if TYPE_CHECKING:
    from birchdisk.model.clusters import Clusters


@dataclass
class Labels:
    """The labels of one block's usable rows."""

    clusters: "Clusters"
    ranked: Ids  # (n, top or 1): the nearest prototypes, the nearest first
    ranked_sq: Floats  # their squared distances
    audited: tuple[int, int] = (0, 0)  # rows checked by an exact search, and those found right
    # After a vote: each row's prototype and its squared distance. `ranked` then lists centers.
    voted: tuple[Ids, Floats] | None = None
    probability: Singles | None = None  # of its cluster, under a mixture
    # The tally sets these two, as it judges the rows.
    score: Singles = field(init=False)
    outlier: Flags = field(init=False)

    def column(self, name: str) -> np.ndarray:
        parents = self.clusters.parent_columns
        return parents[name].take(self.position) if name in parents else getattr(self, name)

    @cached_property
    def prototype(self) -> Ids:
        return self.voted[0] if self.voted else self.ranked[:, 0].ravel()

    @cached_property
    def distance_sq(self) -> Floats:
        """From each row's prototype."""
        return self.voted[1] if self.voted else self.shown_sq

    @cached_property
    def shown_sq(self) -> Floats:
        """The square of the `distance` that users are given."""
        return self.ranked_sq[:, 0].ravel()

    @cached_property
    def position(self) -> Ids:
        """Where each row's cluster is among the `clusters`."""
        return self.clusters.owners_of(self.prototype)

    @property
    def cluster(self) -> Ids:
        return self.clusters.ids_of(self.position)

    @property
    def distance(self) -> Singles:
        return self.clusters.space.single_lengths(self.shown_sq)

    @property
    def nearest(self) -> Ids:
        return self.clusters.ids_of(
            self.ranked if self.voted else self.clusters.owners_of(self.ranked)
        )

    @property
    def nearest_distances(self) -> Singles:
        return self.clusters.space.single_lengths(self.ranked_sq)
