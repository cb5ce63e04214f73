"""Clusters' ids written on a chart, none over another, each a link to its profile."""

import numpy as np
from matplotlib.axes import Axes

from birchdisk.commands import drawing
from birchdisk.data.arrays import Flags, Floats

MOST_TAGS = 60
_FONT_POINTS = 8.5
TAG_SIZE = np.array([3.2, 1.7]) * _FONT_POINTS  # the room that an id of two digits takes


class NameTags:
    """Make it when the chart is otherwise complete. Positions are in points, as on paper."""

    def __init__(self, axes: Axes) -> None:
        figure = axes.get_figure(root=True)
        assert figure is not None
        figure.draw_without_rendering()
        self._axes, self._points_per_dot = axes, 72 / figure.dpi
        self._frame = axes.bbox.get_points() * self._points_per_dot
        self._taken = np.empty((0, 2))

    def on_paper(self, places: Floats) -> Floats:
        return self._axes.transData.transform(places) * self._points_per_dot

    def add(self, cluster: int, places: Floats, nudges: Floats, costs: Floats) -> bool:
        """At the cheapest place with room, if any. A line leads there from a nudged tag."""
        spots = self.on_paper(places) + nudges
        low, high = self._frame[0] + TAG_SIZE / 4, self._frame[1] - TAG_SIZE / 4
        is_free = ((low < spots) & (spots < high)).all(axis=1)
        is_free &= ~within(spots, self._taken, TAG_SIZE).any(axis=1)
        if not is_free.any():
            return False
        at, color = np.where(is_free, costs, np.inf).argmin(), drawing.color(cluster)
        self._taken = np.vstack([self._taken, spots[at]])
        line = {"arrowstyle": "-", "color": color, "lw": 0.8, "shrinkA": 0, "shrinkB": 2}
        tag = self._axes.annotate(
            f"#{cluster}",
            tuple(places[at]),
            tuple(nudges[at]),
            textcoords="offset points",
            bbox={"boxstyle": "round,pad=0.2", "fc": "white", "ec": color},
            arrowprops=line if nudges[at].any() else None,
        )
        tag.set(ha="center", va="center", fontsize=_FONT_POINTS, in_layout=False)
        tag.set_url(f"#cluster-{cluster}")
        return True


def within(spots: Floats, others: Floats, reach: Floats) -> Flags:
    """For each spot and each other, whether they are nearer than `reach` along both axes."""
    return np.asarray((np.abs(spots[:, None] - others) < reach).all(axis=2))
