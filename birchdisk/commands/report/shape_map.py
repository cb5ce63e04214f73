"""The map of clusters by density: their entries as dots, with close-ups of crowded spots."""

from string import ascii_uppercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from birchdisk.commands import drawing
from birchdisk.commands.report.cluster_map import MOST_DOTS, Map, frame, in_view, new_figure
from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.name_tags import MOST_TAGS, TAG_SIZE, NameTags, within
from birchdisk.commands.report.projection import plane_of
from birchdisk.data.arrays import Flags, Floats, Indices

_MARGIN = 0.08  # around the clusters, as a share of their extent
# On paper: a cluster this small gets a ring, and two such this near each other get a close-up.
_TINY_INCHES, _CROWDED_INCHES = 0.18, 0.3
_WIDEST_CROWD_INCHES = 1  # a close-up of more would hardly be larger
_MOST_CLOSE_UPS, _CLOSE_UP_INCHES = 4, (5, 4.4)
_TRIAL_PLACES, _TRIAL_DOTS = 24, 3000
_TURNS = np.exp(1j * np.pi * np.array([2, 1, 3, 0, 4, 7, 5, 6]) / 4)  # straight up comes first
_NUDGES = np.concatenate([np.c_[_TURNS.real, _TURNS.imag] * TAG_SIZE * far for far in (1.1, 2)])


def shape_map(findings: Findings) -> Map:
    shapes = _Shapes(findings)
    view = shapes.view_of(findings.order)
    figure, same_scale = new_figure(shapes.plane, view)
    # Close-ups join this list as crowded spots turn up, in the map or in another close-up.
    pending, named, close_ups = [(figure.subplots(), view)], set(), list[Figure]()
    for axes, seen in pending:
        clusters = findings.order[in_view(shapes.middles[findings.order], seen)]
        inch = np.ptp(seen, axis=1) / _inches(axes, seen, shapes.plane.stretch, same_scale)
        crowds = shapes.crowds(clusters, inch)[: _MOST_CLOSE_UPS - len(close_ups)]
        for crowd in crowds:
            letter, near = ascii_uppercase[len(close_ups)], shapes.view_of(crowd, square=same_scale)
            close_ups.append(Figure(_CLOSE_UP_INCHES))
            pending.append((close_ups[-1].add_subplot(title=letter), near))
            close_ups[-1].axes[0].locator_params(nbins=4)
            _outline(axes, near, inch, letter)
        here = clusters[~np.isin(clusters, np.concatenate([clusters[:0], *crowds]))]
        shapes.draw(axes, seen, shapes.tiny(here, inch), same_scale)
        named |= shapes.name(axes, here)
    n_noise_shown = int(in_view(shapes.plane.outliers, view).sum())
    return Map(figure, len(findings.order), 0, len(named), same_scale, n_noise_shown, close_ups)


class _Shapes:
    def __init__(self, findings: Findings) -> None:
        self.plane, self._ids = plane_of(findings), findings.model.ids
        self._owners, self._colors = findings.dots.owners, findings.colors
        self._boxes = findings.extents(self.plane.entries)
        self.middles = self._boxes.mean(axis=1)

    def view_of(self, clusters: Indices, square: bool = False) -> Floats:
        """The ends of each axis, around these clusters."""
        low, high = self._boxes[clusters, 0].min(axis=0), self._boxes[clusters, 1].max(axis=0)
        spans, stretch, middle = high - low, self.plane.stretch, (low + high) / 2
        longest = (spans / stretch).max() * stretch
        spans = longest if square else np.where(spans > 0, spans, longest / 4)
        spans = spans if spans.all() else np.where(middle != 0, np.abs(middle) / 10, 1)
        spans = np.maximum(spans, 1e-12 * np.abs(middle))
        return self.plane.clipped(middle[:, None] + np.outer(spans, (-1, 1)) * (0.5 + _MARGIN))

    def tiny(self, clusters: Indices, inch: Floats) -> Indices:
        """Pick the clusters too small to see. `inch` is that length in each axis's units."""
        return clusters[(np.ptp(self._boxes[clusters], axis=1) < _TINY_INCHES * inch).all(axis=1)]

    def crowds(self, clusters: Indices, inch: Floats) -> list[Indices]:
        """Groups of clusters that this view cannot tell apart, the most numerous first."""
        small = self.tiny(clusters, inch)[: 10 * MOST_TAGS]
        are_near = within(self.middles[small], self.middles[small], _CROWDED_INCHES * inch)
        groups = _connected_groups(are_near)
        found = (small[groups == group] for group in np.unique(groups))
        crowds = (
            one
            for one in found
            if 1 < len(one) < len(clusters)
            and (np.ptp(self.middles[one], axis=0) < _WIDEST_CROWD_INCHES * inch).all()
        )
        return sorted(crowds, key=len, reverse=True)

    def draw(self, axes: Axes, view: Floats, ringed: Indices, same_scale: bool) -> None:
        plane = self.plane
        noise = plane.outliers[in_view(plane.outliers, view)]
        x, y = noise[:: len(noise) // MOST_DOTS + 1].T
        shown = in_view(plane.entries, view)
        area = np.clip(0.6 * axes.bbox.width / np.sqrt(shown.sum()), 3, 24)
        axes.scatter(x, y, 0.7 * area, drawing.FAINT, alpha=0.4, lw=0, rasterized=True)
        x, y = plane.entries[shown].T
        axes.scatter(x, y, area, self._colors(self._owners[shown]), lw=0, rasterized=True)
        x, y = self.middles[ringed].T
        axes.scatter(x, y, 190, facecolors="none", edgecolors=self._colors(ringed), lw=1.3)
        frame(axes, plane, view, same_scale)

    def name(self, axes: Axes, clusters: Indices) -> set[int]:
        """Tag each cluster where that hides least of the others, or beside it if it is small."""
        tags, owners, named = NameTags(axes), self._owners, set()
        dots = tags.on_paper(self.plane.entries)
        tried = slice(None, None, len(dots) // _TRIAL_DOTS + 1)
        for at in clusters[:MOST_TAGS].tolist():
            own = np.flatnonzero(owners == at)
            own = own[np.argsort(np.hypot(*(dots[own] - np.median(dots[own], axis=0)).T))]
            extent, own = np.ptp(dots[own], axis=0), own[:: len(own) // _TRIAL_PLACES + 1]
            if (extent < 2 * TAG_SIZE).all():
                own = own[:1].repeat(len(_NUDGES))
                nudges = _NUDGES
            else:
                nudges = np.r_[np.zeros((len(own), 2)), _NUDGES]
                own = np.r_[own, own[:1].repeat(len(_NUDGES))]
            hidden = within(dots[own] + nudges, dots[tried], 0.7 * TAG_SIZE)
            is_own = (owners[tried] == at) & (nudges == 0).all(axis=1, keepdims=True)
            foreign_share = (hidden & ~is_own).sum(axis=1) / (hidden.sum(axis=1) + 1)
            costs = foreign_share + np.hypot(*(nudges / TAG_SIZE).T) / 2
            if tags.add(int(self._ids[at]), self.plane.entries[own], nudges, costs):
                named.add(at)
        return named


def _connected_groups(are_near: Flags) -> Indices:
    """For each item, the first one that a chain of neighbors leads to."""
    groups = np.arange(n := len(are_near))
    while True:
        reached = np.minimum(groups, np.where(are_near, groups, n).min(axis=1, initial=n))
        if np.array_equal(reached, groups):
            return groups
        groups = reached


def _inches(axes: Axes, view: Floats, stretch: Floats, same_scale: bool) -> Floats:
    """About the width and height that the view will have on paper."""
    room, spans = np.divide(axes.bbox.size, axes.figure.dpi), np.ptp(view, axis=1) / stretch
    return spans * (room / spans).min() if same_scale else room


def _outline(axes: Axes, near: Floats, inch: Floats, letter: str) -> None:
    """Mark where a close-up is, with a box large enough to see."""
    size = np.maximum(np.ptp(near, axis=1), _TINY_INCHES * inch)
    corner = near.mean(axis=1) - size / 2
    axes.add_artist(Rectangle(tuple(corner), *size, fill=False, ec=drawing.INK, lw=1, zorder=3))
    axes.annotate(letter, tuple(corner + size), (2, 1), textcoords="offset points", weight="bold")
