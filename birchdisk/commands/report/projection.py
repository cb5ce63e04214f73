"""The clusters and the leaf entries on a plane."""

from typing import NamedTuple

import numpy as np

from birchdisk.commands.drawing import label
from birchdisk.commands.report.findings import Findings, mean_of
from birchdisk.data.arrays import Floats
from birchdisk.data.globe import KM_PER_DEGREE, Globe, middle_longitude, nearest_turn

_TRIAL_DIRECTIONS, _ITERATIONS = 8, 12
_TRUE_LATITUDES = -80, 80  # nearer a pole, a map that is true to scale would be too narrow to read


class Plane(NamedTuple):
    entries: Floats  # (n, 2)
    outliers: Floats  # (n, 2)
    centers: Floats  # (k, 2)
    radii: Floats  # (k, 2) along each axis, in its units
    stretch: Floats  # (2,) units of each axis for a unit of radius
    titles: tuple[str, ...]
    bounds: Floats | None = None  # (2, 2) the ends of each axis, if the plane is a map of the globe

    def clipped(self, view: Floats) -> Floats:
        return view if self.bounds is None else view.clip(self.bounds[:, :1], self.bounds[:, 1:])


def plane_of(findings: Findings) -> Plane:
    """Choose the map's axes: two features in their units, or else two principal components."""
    entries, owners, outliers = findings.dots
    names = findings.model.features
    if globe := findings.model.preparation.globe:
        return _map_of(findings, globe)
    if len(names) == 2 and not findings.model.preparation.logged_columns:
        flat, far = findings.to_input_units(entries.mean), findings.to_input_units(outliers.mean)
        titles = tuple(map(label, names))
        radii = np.outer(findings.radii, findings.scale)
        return Plane(flat, far, findings.centers, radii, findings.scale, titles)

    mean = mean_of(entries)
    offsets = entries.mean - mean
    directions = _principal_directions(offsets, entries.weight)
    flat = offsets @ directions
    centers = findings.model.preparation.to_space(findings.centers)
    centers = (centers - mean) @ directions
    # Full radii would cover the plane. An entry's own scatter is taken as even in all directions.
    k = len(centers)
    in_plane = entries.weight * ((flat - centers[owners]) ** 2).sum(axis=1)
    in_space = entries.weight * ((entries.mean - findings.model.clusters.centers[owners]) ** 2).sum(
        axis=1
    )
    seen = np.bincount(owners, in_plane + 2 / len(names) * entries.scatter, k)
    whole = np.bincount(owners, in_space + entries.scatter, k)
    radii = findings.radii * np.sqrt(np.minimum(seen / np.where(whole > 0, whole, np.inf), 1))

    total = entries.weight @ (offsets**2).sum(axis=1) + entries.scatter.sum()
    shares = entries.weight @ flat**2 / (total or 1)
    titles = tuple(_title(i + 1, directions[:, i], shares[i], names) for i in range(2))
    far = (outliers.mean - mean) @ directions
    return Plane(flat, far, centers, np.outer(radii, (1, 1)), np.ones(2), titles)


def _map_of(findings: Findings, globe: Globe) -> Plane:
    """Longitude against latitude (equirectangular), true to scale at the rows' middle latitude."""
    (entries, _, outliers), axes = findings.dots, [globe.longitude, globe.latitude]
    flat, far = (globe.invert(t.mean)[:, axes] for t in (entries, outliers))
    centers, middle = findings.centers[:, axes], middle_longitude(flat[:, 0])
    for places in (flat, far, centers):
        places[:, 0] = nearest_turn(places[:, 0], middle)

    def degrees_per_km(latitudes: Floats) -> Floats:
        widths = np.cos(np.radians(latitudes))
        return np.stack([1 / widths, np.ones_like(widths)], axis=-1) / KM_PER_DEGREE

    radii = np.minimum(findings.radii[:, None] * degrees_per_km(centers[:, 1]), 180)
    stretch = degrees_per_km(np.average(flat[:, 1], weights=entries.weight).clip(*_TRUE_LATITUDES))
    titles = tuple(label(findings.model.features[axis]) for axis in axes)
    bounds = np.array([[middle - 180, middle + 180], [-90, 90]])
    return Plane(flat, far, centers, radii, stretch, titles, bounds)


def _principal_directions(offsets: Floats, weights: Floats) -> Floats:
    """Find two principal axes by subspace iteration, which needs no covariance matrix."""
    weighted = offsets / (np.abs(offsets).max() or 1) * np.sqrt(weights / weights.sum())[:, None]
    basis = np.random.default_rng(0).normal(size=(offsets.shape[1], _TRIAL_DIRECTIONS))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(weighted.T @ (weighted @ basis)).Q
    reduced = weighted @ basis
    directions = basis @ np.linalg.eigh(reduced.T @ reduced).eigenvectors[:, :-3:-1]
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])


def _title(number: int, direction: Floats, share: float, names: tuple[str, ...]) -> str:
    title = f"component {number}: {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the variance"
    leading = [i for i in np.argsort(-np.abs(direction))[:2] if direction[i] ** 2 > 0.15]
    parts = [f"{'more' if direction[i] > 0 else 'less'} {label(names[i], 24)}" for i in leading]
    return f"{title}\n({', '.join(parts)})" if parts else title
