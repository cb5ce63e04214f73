"""What is known of a labeled row, and the columns that the labels file has for it.

A new column is a line in `COLUMNS`, and the attribute of `Labels` that has its name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Ids, Singles

if TYPE_CHECKING:
    from birchdisk.model.clusters import Clusters


class LabelColumn(NamedTuple):
    name: str
    dtype: type
    if_skipped: float  # its value in a row that got no cluster
    is_ranking: bool = False  # a list of `--top` values, and absent without that option


COLUMNS = (
    LabelColumn("cluster", np.int32, -1),
    LabelColumn("distance", np.float32, np.nan),
    LabelColumn("outlier", np.bool_, False),
    LabelColumn("score", np.float32, np.nan),
    LabelColumn("nearest", np.int32, -1, is_ranking=True),
    LabelColumn("nearest_distances", np.float32, np.nan, is_ranking=True),
)


PROBABILITY = LabelColumn("probability", np.float32, np.nan)


def label_columns(top: int, optional: Sequence[LabelColumn] = ()) -> list[LabelColumn]:
    return [column for column in COLUMNS if top or not column.is_ranking] + list(optional)


def parent_names(n_levels: int) -> list[str]:
    return [f"parent_{level + 1}" for level in range(n_levels)]


def optional_columns(has_probabilities: bool, n_levels: int) -> tuple[LabelColumn, ...]:
    """Those that only some models give."""
    parents = (LabelColumn(name, np.int32, -1) for name in parent_names(n_levels))
    return (PROBABILITY, *parents) if has_probabilities else tuple(parents)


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
