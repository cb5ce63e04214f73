"""The paper's picture: a circle for each cluster, with its row count, over the leaf entries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import MultipleLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from birchdisk.commands import drawing
from birchdisk.commands.report.findings import MOST_LISTED, Findings
from birchdisk.commands.report.name_tags import NameTags
from birchdisk.commands.report.projection import Plane, plane_of
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.globe import nearest_turn
from birchdisk.text import count, numeral

_MOST_CIRCLES, MOST_DOTS = 3000, 30_000
_MOST_NUDGED, _MOST_NAMED, _NAMED_AMONG_MANY = 20, 150, 25
_TAIL = 0.01  # of the rows, on each side, that may be left out of view
_MOST_ELONGATION = 12  # beyond which the axes get scales of their own
_WIDE_DEGREES = 120


class Map(NamedTuple):
    figure: Figure
    n_drawn: int
    n_beyond: int  # clusters whose centers are out of view
    n_named: int
    same_scale: bool
    n_outliers_shown: int  # of the entries that were set aside
    close_ups: Sequence[Figure] = ()


def cluster_map(findings: Findings) -> Map:
    return _on_a_line(findings) if len(findings.model.features) == 1 else _on_a_plane(findings)


def _on_a_plane(findings: Findings) -> Map:
    plane, drawn = plane_of(findings), findings.order[:_MOST_CIRCLES]
    radii = plane.radii
    along_axes = zip(plane.centers.T, radii.T, plane.entries.T, strict=True)
    view = plane.clipped(np.array([_limits(findings, *axis) for axis in along_axes]))
    figure, same_scale = new_figure(plane, view)
    axes = figure.subplots()

    dots = slice(None, None, len(plane.entries) // MOST_DOTS + 1)
    weights, (x, y) = findings.entries.weight[dots], plane.entries[dots].T
    areas = np.clip(weights / weights.mean(), 0.3, 6) * np.clip(4e4 / len(weights), 3, 24)
    colors = findings.colors(findings.dots.owners[dots])
    axes.scatter(x, y, areas, colors, alpha=0.33, lw=0, rasterized=True)
    x, y = plane.outliers.T
    axes.scatter(x, y, 12, drawing.FAINT, marker="x", lw=0.8, rasterized=True)
    thickness = 1.4 if len(drawn) <= _MOST_NAMED else 0.6
    for rank, (at, color) in enumerate(zip(drawn, findings.colors(drawn), strict=True)):
        circle = Ellipse(
            tuple(plane.centers[at]), *2 * radii[at], ec=color, fc=(color, 0.06), lw=thickness
        )
        link = f"#cluster-{findings.model.ids[at]}" if rank < MOST_LISTED else None
        circle.set(url=link, in_layout=False)
        axes.add_artist(circle)
    # A cluster with no radius to speak of would have no mark at all.
    tiny = drawn[(radii[drawn] < np.ptp(view, axis=1) / 400).all(axis=1)]
    x, y = plane.centers[tiny].T
    axes.scatter(x, y, 12, findings.colors(tiny), lw=0)

    frame(axes, plane, view, same_scale)
    inside = in_view(plane.centers, view)
    n_named = _label_clusters(axes, findings, plane.centers, radii[:, 1], drawn[inside[drawn]])
    n_crosses = int(in_view(plane.outliers, view).sum())
    return Map(figure, len(drawn), int((~inside).sum()), n_named, same_scale, n_crosses)


def new_figure(plane: Plane, view: Floats) -> tuple[Figure, bool]:
    """Make a figure of the view's shape, and tell whether both axes can have one scale."""
    width, height = np.ptp(view, axis=1) / plane.stretch
    same_scale = bool(1 / _MOST_ELONGATION < height / width < _MOST_ELONGATION)
    inches = np.clip(9.2 * height / width + 0.7, 4, 8.4) if same_scale else 6
    return Figure((10, inches)), same_scale


def frame(axes: Axes, plane: Plane, view: Floats, same_scale: bool) -> None:
    axes.set(xlim=view[0], ylim=view[1], xlabel=plane.titles[0], ylabel=plane.titles[1])
    if same_scale:
        axes.set_aspect(plane.stretch[0] / plane.stretch[1])
    for axis in (axes.xaxis, axes.yaxis):
        drawing.plain_numbers(axis)
    if plane.bounds is not None:
        _mark_as_globe(axes, np.ptp(view[0]) / plane.stretch[0], plane.stretch[0])


def in_view(points: Floats, view: Floats) -> Flags:
    return np.asarray(((view[:, 0] <= points) & (points <= view[:, 1])).all(axis=1))


def _mark_as_globe(axes: Axes, width_km: float, degrees_per_km: float) -> None:
    """Add a scale bar, and make the longitudes start again beyond the date line."""
    span = np.ptp(axes.get_xlim())
    if span > _WIDE_DEGREES:
        axes.xaxis.set_major_locator(MultipleLocator(30))  # which divides 360
    axes.xaxis.set_major_formatter(lambda x, _: numeral(nearest_turn(x, 0), span, trimmed=True))
    km = float(f"{width_km / 8:.1g}")
    text = f"{numeral(km, trimmed=True)} km"
    axes.add_artist(
        AnchoredSizeBar(axes.transData, km * degrees_per_km, text, "lower left", frameon=False)
    )


def _on_a_line(findings: Findings) -> Map:
    drawn, centers = findings.order[:_MOST_CIRCLES], findings.centers[:, 0]
    radii = findings.radii * findings.scale[0]
    if not findings.model.clusters.is_round:  # such a cluster is an interval
        lows, highs = findings.extents(findings.to_input_units(findings.dots.entries.mean))[
            ..., 0
        ].T
        centers, radii = (lows + highs) / 2, (highs - lows) / 2
    places, weights = findings.to_input_units(findings.entries.mean)[:, 0], findings.entries.weight
    low, high = _limits(findings, centers, radii, places)
    figure = Figure((10, 5))
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    colors = findings.colors(drawn)
    spans = (centers[drawn] - radii[drawn], centers[drawn] + radii[drawn])
    above.hlines(findings.sizes[drawn], *spans, colors=colors, lw=2.5)
    above.scatter(centers[drawn], findings.sizes[drawn], 30 if len(drawn) < 99 else 6, colors)
    above.set(ylabel="rows in the cluster", ylim=(0, 1.25 * findings.sizes.max() or 1))

    heights, edges = np.histogram(places, 80, (low, high), weights=weights)
    below.stairs(heights, edges, fill=True, color=drawing.FAINT)
    if not findings.model.clusters.is_round:
        _color_histogram(below, findings, edges)
    below.set(xlim=(low, high), ylabel="rows in the leaf entries")
    below.set_xlabel(drawing.label(findings.model.features[0]))
    for axis in (below.xaxis, below.yaxis, above.yaxis):
        drawing.plain_numbers(axis)
    inside = (low <= centers) & (centers <= high)
    spots = np.column_stack([centers, findings.sizes])
    n_named = _label_clusters(above, findings, spots, np.zeros(len(spots)), drawn[inside[drawn]])
    return Map(figure, len(drawn), int((~inside).sum()), n_named, True, 0)


def _color_histogram(axes: Axes, findings: Findings, edges: Floats) -> None:
    """Draw the rows that are in clusters. A bar has the color of the heaviest entry in it."""
    entries, owners, _ = findings.dots
    places = findings.to_input_units(entries.mean)[:, 0]
    heights, _ = np.histogram(places, edges, weights=entries.weight)
    order, leaders = np.argsort(entries.weight), np.zeros(len(edges) + 1, int)
    leaders[np.searchsorted(edges, places[order], "right")] = owners[order]
    axes.bar(
        edges[:-1], heights, np.diff(edges), align="edge", color=findings.colors(leaders[1:-1])
    )


def _limits(
    findings: Findings, centers: Floats, radii: Floats, dots: Floats
) -> tuple[float, float]:
    """Choose an axis's ends to show every cluster, but for small ones that lie very far out."""
    lows, highs = centers - 1.5 * radii, centers + 1.5 * radii
    low, high = _quantile(lows, _TAIL, findings.sizes), _quantile(highs, 1 - _TAIL, findings.sizes)
    near = (centers >= low - 2 * (high - low)) & (centers <= high + 2 * (high - low))
    near |= high == low
    low, high = lows[near].min(), highs[near].max()
    ends = [_quantile(dots, share, findings.entries.weight) for share in (0.001, 0.999)]
    extra = (high - low) / 4
    low, high = np.clip(ends[0], low - extra, low), np.clip(ends[1], high, high + extra)
    margin = max(0.04 * (high - low), 1e-12 * abs(high)) if high > low else abs(high) / 10 or 1
    return float(low - margin), float(high + margin)


def _quantile(values: Floats, share: float, weights: Floats) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _label_clusters(
    axes: Axes, findings: Findings, spots: Floats, radii: Floats, candidates: np.ndarray
) -> int:
    """Write ids and row counts, the largest cluster first, wherever there is room."""
    few, many = len(candidates) <= _MOST_NUDGED, len(candidates) > _MOST_NAMED
    tags = NameTags(axes, small=not few)
    height = 2.9 * tags.font_points
    reaches = (tags.on_paper(spots + np.outer(radii, (0, 1))) - tags.on_paper(spots))[:, 1]
    for at in map(int, candidates[: 3 * _NAMED_AMONG_MANY] if many else candidates):
        # A label that would hide its circle goes above it.
        lift = reaches[at] + height / 2 + 3 if reaches[at] < height * (0.8 if few else 0.45) else 0
        nudges = np.outer((lift, -lift or height, -lift - height) if few else lift, (0, 1))
        places, costs = spots[[at] * len(nudges)], np.arange(len(nudges), dtype=float)
        tags.add(findings.model.ids[at], places, nudges, costs, count(findings.sizes[at], True))
        if many and len(tags) == _NAMED_AMONG_MANY:
            break
    return len(tags)
