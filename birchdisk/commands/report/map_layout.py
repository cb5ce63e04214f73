"""The clusters and the leaf entries on a plane, for the map."""

import colorsys
from dataclasses import dataclass, field, replace

import numpy as np

from birchdisk.commands import drawing
from birchdisk.commands.report.findings import Findings, mean_of
from birchdisk.commands.report.layout import as_circles, principal_directions, tsne
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.prepare.globe import KM_PER_DEGREE, Globe, middle_longitude, nearest_turn

_TRUE_LATITUDES = -80, 80  # nearer a pole, a map that is true to scale would be too narrow to read
_TAIL = 0.01  # of the rows, on each side, that may be left out of view
_MAX_ELONGATION = 12  # beyond which the axes get scales of their own


@dataclass(frozen=True)
class Projected:
    """Everything of a table, in the units of two axes."""

    entries: Floats  # (n, 2)
    outliers: Floats  # (n, 2)
    centers: Floats  # (k, 2)
    radii: Floats  # (k, 2) along each axis
    stretch: Floats  # (2,) units of each axis for a unit of radius
    titles: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Plane(Projected):
    """What is drawn. Its clusters are those of `Findings.shown`, in that order."""

    view: Floats  # (2, 2) the ends of each axis, before any zooming
    aspect: float | None  # the view's height for its width, if the axes have one scale
    colors: list[str]
    neighbors: Indices  # (k, any) the nearest other clusters
    owners: Ids = field(default_factory=lambda: np.empty(0, np.int32))  # of the entries
    weights: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def n_beyond(self) -> int:
        """The number of clusters that are out of view."""
        return int((self.centers != self.centers.clip(*self.view.T)).any(axis=1).sum())


def plane_of(findings: Findings) -> Plane:
    if findings.has_vectors:
        return _by_neighbors(findings)
    flat, shown, (entries, owners, _) = _projected(findings), findings.shown, findings.dots
    if findings.model.clusters.is_round:
        along_axes = zip(flat.centers.T, flat.radii.T, strict=True)
        ends = np.array([_ends(*axis, findings.sizes) for axis in along_axes])
    else:
        places = _middle_entries(flat.entries, owners, flat.centers)
        flat = replace(flat, centers=places, radii=np.zeros_like(places))
        ends = np.column_stack([flat.entries.min(axis=0), flat.entries.max(axis=0)])
    is_line = len(findings.model.features) == 1
    if is_line:
        ends[1] = 0, findings.sizes.max()
    spans = np.ptp(ends, axis=1)
    spans = np.where(spans > 0, spans, (spans / flat.stretch).max() * flat.stretch / 4)
    spans = np.where(spans > 1e-12 * np.abs(ends[:, 0]), spans, np.abs(ends[:, 0]) / 10 + 1)
    width, height = spans / flat.stretch
    has_one_scale = not is_line and 1 / _MAX_ELONGATION < height / width < _MAX_ELONGATION
    return Plane(
        **vars(replace(flat, centers=flat.centers[shown], radii=flat.radii[shown])),
        view=ends.mean(axis=1)[:, None] + np.outer(spans, (-0.54, 0.54)),
        aspect=float(height / width) if has_one_scale else None,
        colors=list(map(drawing.color, findings.model.ids[shown].tolist())),
        neighbors=np.empty((len(shown), 0), int),
        owners=owners,
        weights=entries.weight,
    )


def _by_neighbors(findings: Findings) -> Plane:
    """A circle for each cluster of vectors, with no axes."""
    clusters, shown = findings.model.clusters, findings.shown
    points = clusters.centers[shown].astype(np.float64)
    if not clusters.space.keeps_magnitudes:  # a loose cluster's mean is shorter, and so near all
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    places, neighbors = tsne(points / (np.abs(points).max() or 1))
    centers, radii = as_circles(places, findings.sizes[shown])
    radii, nothing = np.outer(radii, (1, 1)), np.empty((0, 2))
    view = np.column_stack([(centers - radii).min(axis=0), (centers + radii).max(axis=0)])
    width, height = np.ptp(view, axis=1)
    families = findings.parents[-1][shown] if findings.parents else np.arange(len(shown))
    return Plane(
        *(nothing, nothing, centers, radii, np.ones(2), ()),
        view=view,
        aspect=float(height / width),
        colors=_colors_around(centers, families),
        neighbors=neighbors,
    )


def _colors_around(places: Floats, families: np.ndarray) -> list[str]:
    """Give each family a hue, in their order around the middle of the map."""
    _, families = np.unique(families, return_inverse=True)
    x, y = (np.bincount(families, axis) for axis in (places - places.mean(axis=0)).T)
    ranks = np.arctan2(y, x).argsort().argsort()
    # Neighboring hues are hard to tell apart, so every other one is darker.
    colors = [colorsys.hls_to_rgb(at / len(ranks), 0.54 - at % 2 * 0.14, 0.56) for at in ranks]
    return ["#" + bytes(round(255 * part) for part in colors[at]).hex() for at in families]


def _ends(centers: Floats, radii: Floats, sizes: Floats) -> tuple[float, float]:
    """Choose an axis's ends to show every cluster, but for small ones that lie very far out."""
    lows, highs = centers - 1.8 * radii, centers + 1.8 * radii
    low = np.quantile(lows, _TAIL, weights=sizes, method="inverted_cdf")
    high = np.quantile(highs, 1 - _TAIL, weights=sizes, method="inverted_cdf")
    near = (centers >= low - 2 * (high - low)) & (centers <= high + 2 * (high - low))
    near |= high == low
    return lows[near].min(), highs[near].max()


def _middle_entries(places: Floats, owners: Ids, centers: Floats) -> Floats:
    """Find a place on each cluster for its label. The center of a ring is not on the ring."""
    middles = centers.copy()
    for at in np.unique(owners):
        own = places[owners == at]
        middles[at] = own[np.hypot(*(own - np.median(own, axis=0)).T).argmin()]
    return middles


def _projected(findings: Findings) -> Projected:
    """Choose the axes: one or two features in their units, or else two principal components."""
    entries, owners, outliers = findings.dots
    names, preparation = findings.model.features, findings.model.preparation
    if preparation.globe:
        return _map_of(findings, preparation.globe)
    if len(names) > 2 or (len(names) == 2 and preparation.logged_columns):
        return _by_components(findings)
    flat, far = findings.to_input_units(entries.mean), findings.to_input_units(outliers.mean)
    scale = preparation.without_unit_length().unit_sizes(mean_of(entries))
    centers, radii = findings.centers, np.outer(findings.radii, scale)
    if len(names) == 1:  # each cluster lies at the height of its size
        flat, centers = np.c_[flat, findings.sizes[owners]], np.c_[centers, findings.sizes]
        far, radii = (np.pad(column, [(0, 0), (0, 1)]) for column in (far, radii))
        scale, names = np.r_[scale, 1], (*names, "rows in the cluster")
    return Projected(flat, far, centers, radii, scale, tuple(map(drawing.label, names)))


def _by_components(findings: Findings) -> Projected:
    (entries, owners, outliers), names = findings.dots, findings.model.features
    mean = mean_of(entries)
    offsets = entries.mean - mean
    directions = principal_directions(offsets, entries.weight)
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
    return Projected(flat, far, centers, np.outer(radii, (1, 1)), np.ones(2), titles)


def _map_of(findings: Findings, globe: Globe) -> Projected:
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
    titles = tuple(drawing.label(findings.model.features[axis]) for axis in axes)
    return Projected(flat, far, centers, radii, stretch, titles)


def _title(number: int, direction: Floats, share: float, names: tuple[str, ...]) -> str:
    title = f"component {number}: {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the variance"
    leading = [i for i in np.argsort(-np.abs(direction))[:2] if direction[i] ** 2 > 0.15]
    parts = [
        f"{'more' if direction[i] > 0 else 'less'} {drawing.label(names[i], 24)}" for i in leading
    ]
    return f"{title} ({', '.join(parts)})" if parts else title
