"""The spaces that rows are clustered in: one for each `--metric`.

Everything is clustered by straight-line distance. Another metric maps rows onto a surface on which
that ranks distances alike, and says how to bring means and lengths back to the user.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from birchdisk.data.arrays import Floats, Rows, Singles
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.steps import Step


@dataclass(frozen=True)
class Space(Step):
    """Euclidean space, which leaves rows as they are. Any other is a preparation's last step."""

    metric: ClassVar[str] = "euclidean"
    is_flat: ClassVar[bool] = True  # so that its axes can be scaled, and a mean is a center
    keeps_magnitudes: ClassVar[bool] = True  # so that a point can be given in the input's units
    takes_coordinates: ClassVar[bool] = False  # a latitude and a longitude, and not its own axes
    n_temporaries: ClassVar[int] = 0  # float64 copies of a block that `apply` makes

    @classmethod
    def of(cls, features: Sequence[str]) -> Self:
        return cls()

    @staticmethod
    def width(n_features: int) -> int:
        return n_features

    @staticmethod
    def holds_singles(width: int) -> bool:
        """Whether prepared rows are float32, whatever the input."""
        return False

    @staticmethod
    def bound(length: float, criterion: str) -> float:
        """A user's limit on a group's radius or diameter, as the tree measures it."""
        return length

    @staticmethod
    def shown_bound(length: float, criterion: str) -> float:
        """The inverse of `bound`."""
        return length

    def apply(self, rows: Rows) -> Rows:
        return rows

    def invert(self, points: Floats) -> Floats:
        return points

    def refuse_out_of_range(self, rows: Rows, first_row: int, features: Sequence[str]) -> None:
        """Raise InputError for a row, as read, that has no place in this space."""

    def lengths(self, distances: Any) -> Any:
        """Straight-line distances, as users are given them."""
        return distances

    def single_lengths(self, distances_sq: Floats) -> Singles:
        with np.errstate(over="ignore"):
            return np.sqrt(distances_sq, out=np.empty(distances_sq.shape, np.float32))

    def offsets(self, points: Floats, origins: Floats) -> Floats:
        """From prepared origins to prepared points, along each feature, in prepared units."""
        return points - origins

    def differences(self, values: Floats, origins: Floats) -> Floats:
        """`values - origins`, in the input's units."""
        return values - origins

    def centers_and_radii(self, clusters: CFTable) -> tuple[Floats, Floats]:
        """The centers to label by, and the root mean square distance of the rows from them."""
        return clusters.mean.copy(), clusters.radius

    def clusters_at(self, centers: Floats, weights: Floats, radii: Floats) -> CFTable:
        """The inverse of `centers_and_radii`."""
        return CFTable.of(centers, weights, weights * radii**2)

    def shown_radii(self, clusters: CFTable) -> Floats:
        return clusters.radius

    def sse(self, clusters: CFTable) -> float:
        return float(clusters.scatter.sum())


@dataclass(frozen=True)
class Sphere(Space):
    """Directions, for the cosine metric. A row's length is lost, so its inverse is a direction."""

    name, metric = "unit length", "cosine"
    is_flat, keeps_magnitudes, n_temporaries = False, False, 1

    @staticmethod
    def holds_singles(width: int) -> bool:
        return width >= 64  # float32 is ample for a wide unit vector

    def apply(self, rows: Rows) -> Rows:
        return unit_rows(rows)

    def invert(self, points: Floats) -> Floats:
        return unit_rows(points)

    def centers_and_radii(self, clusters: CFTable) -> tuple[Floats, Floats]:
        lengths = np.sqrt(np.einsum("ij,ij->i", clusters.mean, clusters.mean))
        return unit_rows(clusters.mean), np.hypot(clusters.radius, (lengths > 0) - lengths)

    def clusters_at(self, centers: Floats, weights: Floats, radii: Floats) -> CFTable:
        clusters, spread = super().clusters_at(centers, weights, radii), np.minimum(radii**2, 2)
        clusters.mean[:] *= (1 - spread / 2)[:, None]
        clusters.scatter[:] *= 1 - spread / 4
        return clusters


def unit_rows(rows: Rows) -> Floats:
    """Each row at length 1; a zero row stays zero."""
    unit = np.array(rows, np.float64, order="C")
    length = np.sqrt(np.einsum("ij,ij->i", unit, unit))
    unit /= np.where(length > 0, length, np.inf)[:, None]
    return unit
