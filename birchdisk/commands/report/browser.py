"""What the page's scripts show: the clusters and their levels, with their places on the map."""

from typing import Any

import numpy as np

from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.map_layout import Plane
from birchdisk.data.arrays import Floats

_MAX_DOTS = 30_000
_MAX_RELATED = 5
_MAX_LETTERS = 120  # of the kept values that stand in for a row's text


def browser_data(
    findings: Findings, plane: Plane, profiled: list[dict[str, Any]]
) -> dict[str, Any]:
    """Return the data for the page's scripts. They know a cluster by its rank in size."""
    shown, ids = findings.shown, findings.model.ids.tolist()
    origin, span = plane.view[:, 0], np.ptp(plane.view, axis=1)

    def on_map(points: Floats, origin: Floats | float = origin) -> list[list[float]]:
        """The view reaches from 0 to 1. The digits allow for zooming from the globe to a street."""
        return ((points - origin) / span).round(4 if findings.has_vectors else 7).tolist()

    examples: dict[int, list[str]] = {}
    for row in findings.closest if findings.has_vectors else ():  # a table has a section of them
        kept = ", ".join(f"{name}: {value}" for name, value in row["kept"].items())
        text = row["text"] or kept[:_MAX_LETTERS] or f"row {row['row']}"
        examples.setdefault(row["cluster"], []).append(text)
    traits = {one["cluster"]: _phrases(one) for one in profiled}
    places = zip(shown.tolist(), on_map(plane.centers), on_map(plane.radii, 0), strict=True)
    clusters = [
        {
            "id": ids[at],
            "size": float(findings.sizes[at]),
            "keywords": findings.keywords[0][at],
            "traits": traits.get(ids[at], []),
            "examples": list(dict.fromkeys(examples.get(ids[at], []))),
            "parents": [int(level[at]) for level in findings.parents],
            "related": plane.neighbors[rank, :_MAX_RELATED].tolist(),
            "color": plane.colors[rank],
            "place": center + radii,
        }
        for rank, (at, center, radii) in enumerate(places)
    ]
    ranks = np.argsort(findings.order)[plane.owners]
    dots = np.flatnonzero(ranks < len(shown))[:: len(ranks) // _MAX_DOTS + 1]
    areas = np.clip(plane.weights[dots] / (plane.weights.sum() / (len(ranks) or 1) or 1), 0.3, 6)
    return {
        "noun": findings.noun,
        "hasQuotes": findings.has_text or bool(findings.report["kept"]),
        "total": float(findings.sizes.sum()),
        "clusters": clusters,
        "levels": [_groups(findings, level) for level in range(len(findings.parents))],
        "dots": list(
            zip(on_map(plane.entries[dots]), ranks[dots].tolist(), areas.round(1), strict=True)
        ),
        "outliers": on_map(plane.outliers[:: len(plane.outliers) // _MAX_DOTS + 1]),
        "axes": list(zip(plane.titles, origin.tolist(), span.tolist(), strict=False)),
        "aspect": plane.aspect,
        "widthKm": span[0] / plane.stretch[0] if findings.model.preparation.globe else None,
    }


def _phrases(segment: dict[str, Any]) -> list[str]:
    """What sets a cluster of a table apart."""
    phrases = [
        f"{'▲' if high else '▼'} {name}: {value} vs {usual}"
        for high, name, value, usual in segment["traits"]
    ]
    return [segment["place"], *phrases] if segment["place"] else phrases


def _groups(findings: Findings, level: int) -> list[dict[str, Any]]:
    """The clusters of a coarser level. Their sizes take in the clusters that are not shown."""
    ids, firsts, owners = np.unique(findings.parents[level], return_index=True, return_inverse=True)
    sizes, keywords = np.bincount(owners, findings.sizes), findings.keywords[level + 1]
    return [
        {"id": group, "size": size, "keywords": keywords[first]}
        for group, size, first in zip(ids.tolist(), sizes.tolist(), firsts, strict=True)
    ]
