"""Clusters' ids written on a chart, none over another, each a link to its profile."""

import numpy as np
from matplotlib.axes import Axes

from birchdisk.commands import drawing
from birchdisk.data.arrays import Flags, Floats

MOST_TAGS = 60
_FONT_POINTS, _SMALL_FONT_POINTS = 8.5, 7.5
TAG_SIZE = np.array([3.2, 1.7]) * _FONT_POINTS  # the room that an id of two digits takes
_LETTER_SIZE, _PADDING = np.array([0.62, 1.2]), 0.4  # in units of the font's size


class NameTags:
    """Places tags on a chart that is otherwise complete. Positions on paper are in points."""

    def __init__(self, axes: Axes, small: bool = False) -> None:
        figure = axes.get_figure(root=True)
        assert figure is not None
        figure.draw_without_rendering()
        self._axes, self._points_per_dot = axes, 72 / figure.dpi
        self._frame = axes.bbox.get_points() * self._points_per_dot
        self._is_framed, self.font_points = not small, _SMALL_FONT_POINTS if small else _FONT_POINTS
        self._spots, self._sizes = np.empty((2, 0, 2))  # of the tags so far

    def __len__(self) -> int:
        return len(self._spots)

    def on_paper(self, places: Floats) -> Floats:
        return self._axes.transData.transform(places) * self._points_per_dot

    def add(
        self, cluster: int, places: Floats, nudges: Floats, costs: Floats, caption: str = ""
    ) -> bool:
        """Write a tag at the cheapest place with room, if any. If nudged, a line leads there."""
        lines = f"#{cluster}\n{caption}".splitlines()
        size = self.font_points * (_LETTER_SIZE * (max(map(len, lines)), len(lines)) + _PADDING)
        spots = self.on_paper(places) + nudges
        is_free = ((self._frame[0] + size / 4 < spots) & (spots < self._frame[1] - size / 4)).all(1)
        is_free &= ~within(spots, self._spots, (self._sizes + size) / 2).any(axis=1)
        if not is_free.any():
            return False
        at, color = np.where(is_free, costs, np.inf).argmin(), drawing.color(cluster)
        self._spots, self._sizes = np.r_[self._spots, [spots[at]]], np.r_[self._sizes, [size]]
        line = {"arrowstyle": "-", "color": color, "lw": 0.8, "shrinkA": 0, "shrinkB": 2}
        edge = color if self._is_framed else "none"
        tag = self._axes.annotate(
            "\n".join(lines),
            tuple(places[at]),
            tuple(nudges[at]),
            textcoords="offset points",
            bbox={"boxstyle": "round,pad=0.2", "fc": ("white", 0.85), "ec": edge},
            arrowprops=line if nudges[at].any() else None,
        )
        tag.set(ha="center", va="center", fontsize=self.font_points, in_layout=False)
        tag.set_url(f"#cluster-{cluster}")
        return True


def within(spots: Floats, others: Floats, reach: Floats) -> Flags:
    """For each spot and each other, whether they are nearer than `reach` along both axes."""
    return np.asarray((np.abs(spots[:, None] - others) < reach).all(axis=2))
