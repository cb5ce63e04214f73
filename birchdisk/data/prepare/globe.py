"""Places on the Earth, for the haversine metric.

They are clustered as points in space, in kilometers, where the date line and the poles are nothing
special. The straight chord between two points ranks distances as the arc over the surface does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from birchdisk.data.arrays import Floats, Indices, Rows, Singles
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.coordinates import coordinate_axes
from birchdisk.data.prepare.space import Space
from birchdisk.errors import InputError

EARTH_RADIUS = 6371.0088  # the mean radius, in km
KM_PER_DEGREE = EARTH_RADIUS * np.pi / 180
# Longitudes run from -180 to 180 in most data, and from 0 to 360 in that of climate and oceans.
_RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}
# A leaf entry's radius is taken from its mean, below the surface, so it is half of a chord.
# The variance criterion bounds no length.
_LENGTHS_IN_A_CHORD = {"diameter": 1, "radius": 2}


@dataclass(frozen=True)
class Globe(Space):
    """Maps two features in degrees onto three axes, and a point back to the place above it."""

    name, metric = "globe", "haversine"
    is_flat, takes_coordinates, n_temporaries = False, True, 2
    coordinate_axes: Indices  # of the latitude, then the longitude, among the features

    @classmethod
    def of(cls, features: Sequence[str]) -> Self:
        return cls(np.array(coordinate_axes(features)))

    @staticmethod
    def width(n_features: int) -> int:
        return 3

    @staticmethod
    def bound(length: float, criterion: str) -> float:
        if not (n := _LENGTHS_IN_A_CHORD.get(criterion)):
            return length
        angle = min(n * length / EARTH_RADIUS, np.pi)
        return float(2 * EARTH_RADIUS * np.sin(angle / 2) / n)

    @staticmethod
    def shown_bound(length: float, criterion: str) -> float:
        """Invert `bound`, and round off the last digits, which the round trip changes."""
        n = _LENGTHS_IN_A_CHORD.get(criterion)
        return float(f"{_arcs(n * length) / n:.12g}") if n else length

    @property
    def latitude(self) -> int:
        return int(self.coordinate_axes[0])

    @property
    def longitude(self) -> int:
        return int(self.coordinate_axes[1])

    def apply(self, rows: Rows) -> Rows:
        north, east = (np.radians(rows[:, at], dtype=np.float64) for at in self.coordinate_axes)
        from_axis = EARTH_RADIUS * np.cos(north)
        axes = from_axis * np.cos(east), from_axis * np.sin(east), EARTH_RADIUS * np.sin(north)
        return np.column_stack(axes)

    def invert(self, points: Floats) -> Floats:
        (x, y, z), places = np.moveaxis(points, -1, 0), np.empty((*points.shape[:-1], 2))
        places[..., self.latitude] = np.degrees(np.arctan2(z, np.hypot(x, y)))
        places[..., self.longitude] = np.degrees(np.arctan2(y, x))
        return places

    def lengths(self, distances: Any) -> Any:
        return _arcs(distances)

    def single_lengths(self, distances_sq: Floats) -> Singles:
        # Half the world away, an arc needs all the digits of its chord.
        return _arcs(np.sqrt(distances_sq)).astype(np.float32)

    def centers_and_radii(self, clusters: CFTable) -> tuple[Floats, Floats]:
        centers = np.asarray(self.apply(self.invert(clusters.mean)), np.float64)  # above the means
        return centers, np.hypot(clusters.radius, np.linalg.norm(centers - clusters.mean, axis=1))

    def shown_radii(self, clusters: CFTable) -> Floats:
        return _arcs(self.centers_and_radii(clusters)[1])

    def sse(self, clusters: CFTable) -> float:
        return float(clusters.weight @ self.shown_radii(clusters) ** 2)

    def differences(self, values: Floats, origins: Floats) -> Floats:
        """Subtract places in degrees, with longitudes going the short way around."""
        found = values - origins
        found[..., self.longitude] = nearest_turn(found[..., self.longitude], 0)
        return found

    def offsets(self, points: Floats, origins: Floats) -> Floats:
        """Each point's kilometers north and east of its origin, in the features' order."""
        places, starts = self.invert(points), self.invert(origins)
        degrees, middle = places - starts, (places + starts)[..., self.latitude] / 2
        east = nearest_turn(degrees[..., self.longitude], 0)
        degrees[..., self.longitude] = east * np.cos(np.radians(middle))
        return degrees * KM_PER_DEGREE

    def refuse_out_of_range(self, rows: Rows, first_row: int, features: Sequence[str]) -> None:
        for axis, (kind, (low, high)) in zip(self.coordinate_axes, _RANGES.items(), strict=True):
            if len(wrong := _outside(rows[:, axis], kind)):
                swapped = zip(self.coordinate_axes[::-1], _RANGES, strict=True)
                remedy = (
                    "Give degrees, and a null where the place is unknown."
                    if any(len(_outside(rows[:, at], other)) for at, other in swapped)
                    else "The two columns may be swapped: unless their names tell which is which, "
                    "the latitude comes first, in --columns or in an array."
                )
                raise InputError(
                    f"Row {first_row + wrong[0]:,} has {rows[wrong[0], axis]!s} in "
                    f"{features[axis]!r}, but a {kind} is from {low} to {high}. {remedy}"
                )


def _outside(degrees: Rows, kind: str) -> Indices:
    """The positions of the values out of range. An infinite one counts as missing."""
    low, high = _RANGES[kind]
    found = np.flatnonzero((degrees < low) | (degrees > high))
    return found[np.isfinite(degrees[found])]


def _arcs(chords: Any) -> Any:
    """The great-circle distances between points that are so far apart in a straight line."""
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / (2 * EARTH_RADIUS), 1))


def nearest_turn(longitudes: Any, reference: Any) -> Any:
    """The same longitudes, within 180 degrees of `reference`: beside 179, -179 is 181."""
    return longitudes - 360 * np.round((longitudes - reference) / 360)


def middle_longitude(longitudes: Floats) -> float:
    """The middle for a map or an axis whose edges are in the widest gap between these."""
    ordered = np.sort(longitudes % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    return float(nearest_turn(ordered[gaps.argmax()] + gaps.max() / 2 + 180, 0))
