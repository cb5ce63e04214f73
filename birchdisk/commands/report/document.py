"""Filling in the page's template. Jinja escapes every value but the finished charts."""

import functools
import io
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from birchdisk.commands import distributions, drawing
from birchdisk.commands.report import charts
from birchdisk.commands.report.cluster_map import cluster_map
from birchdisk.commands.report.findings import MOST_LISTED, Findings
from birchdisk.commands.report.icicles import icicles
from birchdisk.commands.report.profiles import MOST_COLUMNS, ProfileTables
from birchdisk.commands.report.shape_map import shape_map
from birchdisk.commands.run_summary import csv_phrases, method_text
from birchdisk.filesystem import locations
from birchdisk.options.declaration import flag
from birchdisk.text import count, format_size, name_list, numeral
from birchdisk.write.names import PAGE_MARK

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_MOST_LETTERS = 400


def render(findings: Findings) -> str:
    report, profiles = findings.report, ProfileTables(findings)
    choice, changes = report["k_choice"], (report["drift"] or {}).get("clusters", [])
    changes = sorted(changes, key=lambda change: -change["shift"])
    clusters, n_features = findings.model.clusters, len(findings.model.features)
    with drawing.style():
        plan = (
            cluster_map(findings) if clusters.is_round or n_features == 1 else shape_map(findings)
        )
        figures = {
            "map": plan.figure,
            "hierarchy": clusters.hierarchy and icicles(findings, clusters.hierarchy),
            "sizes": charts.sizes(findings),
            "every_feature": n_features > MOST_COLUMNS and charts.every_feature(findings, profiles),
            "scan": len(report["trace"]) > 1 and charts.scan(report),
            "costs": charts.costs(report),
            "k_curve": choice and choice["curve"] and charts.k_curve(choice),
            "drift": changes and charts.drift(changes),
        }
        pictures = {name: figure and _svg(figure) for name, figure in figures.items()}
        close_ups = list(map(_svg, plan.close_ups))
    page = _template().render(
        mark=Markup(PAGE_MARK),
        findings=findings,
        report=report,
        map=plan,
        pictures=pictures,
        close_ups=close_ups,
        method=method_text(report["settings"]),
        csv=csv_phrases(report.get("csv", [])),
        profiles=profiles,
        clusters=profiles.clusters(),
        n_cards=distributions.MOST_CLUSTERS,
        panels=distributions.panels(findings.profiles),
        closest=profiles.examples(findings.closest, with_traits=False),
        farthest=profiles.examples(findings.farthest, with_traits=True),
        changes=changes[:MOST_LISTED],
        inputs=[locations.name_of(file["path"]) for file in report["inputs"]],
    )
    return page.lstrip()


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("birchdisk.commands.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": count,
        "numeral": numeral,
        "size": format_size,
        "share": _share,
        "names": name_list,
        "text": _text,
        "color": drawing.color,
        "flag": flag,
    }
    return environment.get_template("template.html")


def _svg(figure: Figure) -> Markup:
    """Render a figure as inline SVG, whose text matplotlib has escaped."""
    stream = io.StringIO()
    figure.savefig(stream, format="svg", dpi=130, metadata=_NO_METADATA)
    return Markup("<svg" + stream.getvalue().partition("<svg")[2])


def _share(fraction: float) -> str:
    if 0.999 < fraction < 1:
        return "over 99.9%"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def _text(value: Any) -> str:
    """Something from the data, with its control characters made visible."""
    return drawing.label(str(value), _MOST_LETTERS)
