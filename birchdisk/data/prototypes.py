"""The points that rows are labeled by, and the hierarchy that density clusters come from."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Ids


class Prototypes(NamedTuple):
    """A row gets the cluster of its nearest one. A round cluster has only its center."""

    points: Floats  # in the prepared space
    radii: Floats  # how far from its point a usual row lies
    sizes: Floats  # weights
    owners: Ids  # the position of each one's cluster
    typical: Flags  # whether it is in the denser half of its cluster

    @classmethod
    def of_round(cls, centers: Floats, radii: Floats, sizes: Floats) -> "Prototypes":
        k = len(centers)
        return cls(centers, radii, sizes, np.arange(k, dtype=np.int32), np.ones(k, np.bool_))


class ClusterTree(NamedTuple):
    """The clusters of all densities. Two siblings are adjacent, and the root is last.

    A level is a distance within which rows count as linked: the lower, the denser.
    """

    parents: Ids  # -1 for the root
    sizes: Floats  # weights, at birth
    births: Floats  # the level at which each parts from its sibling
    deaths: Floats  # the level at which it splits in turn, or loses its last rows
    owners: Ids  # the position of the model's cluster that it is, or is within; else -1
