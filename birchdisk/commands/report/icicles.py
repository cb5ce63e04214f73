"""The hierarchy of clusters by density, drawn as HDBSCAN's condensed tree."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from birchdisk.commands import drawing
from birchdisk.commands.report.findings import Findings
from birchdisk.data.arrays import Floats
from birchdisk.model.clusters import ClusterTree
from birchdisk.text import numeral

_UNCHOSEN = "#dde2e8"
_TAG_SIZE = 4, 0.05  # the room for an id: in percent of the width, and as a share of the height
# One far row or one repeated row would stretch the axis, so it ends this many times beyond the
# first split, and the last.
_ABOVE_SPLITS, _BELOW_SPLITS = 2, 30


def icicles(findings: Findings, tree: ClusterTree, color_of: dict[int, str]) -> Figure:
    preparation, ids = findings.model.preparation, findings.model.ids
    births, deaths = preparation.space.lengths(tree.births), preparation.space.lengths(tree.deaths)
    has_split = len(births) > 1
    top = _ABOVE_SPLITS * deaths[-1] if has_split else births[-1]
    bottom = min(max(deaths.min(), births.min() / _BELOW_SPLITS), births.min() / 1.2)
    births[-1], deaths = top, np.clip(deaths, bottom, None if has_split else bottom)
    widths = 100 * tree.sizes / tree.sizes[-1]
    end_widths = np.bincount(tree.parents[:-1], widths[:-1], len(widths))
    middles = _middles(tree, widths)
    across = middles[:, None] + np.c_[-widths, widths, end_widths, -end_widths] / 2
    outlines = np.stack([across, np.c_[births, births, deaths, deaths]], axis=2)

    figure = Figure((10, 4.6))
    axes = figure.add_subplot(
        yscale="log", xlim=(-1, 101), ylim=(bottom * (bottom / top) ** 0.15, top)
    )
    colors = [_UNCHOSEN if at < 0 else color_of.get(ids[at], drawing.FAINT) for at in tree.owners]
    edges = np.where(tree.owners < 0, drawing.FAINT, colors).tolist()
    faces = [(color, 0.75) for color in colors]
    axes.add_collection(PolyCollection(list(outlines), fc=faces, ec=edges, lw=0.6), autolim=False)
    unit = ", standard deviations" if preparation.is_standardized else ""
    unit = ", km" if preparation.globe else unit
    axes.set(xlabel="width: share of the rows", ylabel=f"linking distance{unit} (log scale)")
    axes.xaxis.set_major_formatter("{x:.0f}%")
    axes.xaxis.grid(False)
    decades = np.log10(top / bottom)
    steps = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 4 else (1,)
    axes.yaxis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(lambda level, _: numeral(level, trimmed=True))

    tagged = np.empty((0, 2))
    for at in findings.shown.tolist():  # each id goes under its lowest tip, if there is room
        if not len(nodes := np.flatnonzero(tree.owners == at)):  # kept from an earlier model
            continue
        tip = nodes[deaths[nodes].argmin()]
        spot = middles[tip], np.log10(deaths[tip]) / decades
        if not (np.abs(tagged - spot) < _TAG_SIZE).all(axis=1).any():
            tagged, place = np.r_[tagged, [spot]], (middles[tip], deaths[tip])
            tag = axes.annotate(f"#{ids[at]}", place, (0, -3), textcoords="offset points")
            tag.set(ha="center", va="top", fontsize=8.5, url=f"#map-{ids[at]}")
    return figure


def _middles(tree: ClusterTree, widths: Floats) -> Floats:
    """Place each pair of siblings under the middle of their parent, the larger to the left."""
    middles = np.full(len(widths), widths[-1] / 2)
    for first in range(len(widths) - 3, -1, -2):
        left, right = sorted((first, first + 1), key=lambda node: -widths[node])
        middles[left] = middles[tree.parents[first]] - widths[right] / 2
        middles[right] = middles[tree.parents[first]] + widths[left] / 2
    return middles
