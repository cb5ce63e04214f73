"""Filling in the page's template. Jinja escapes every value but the charts and the scripts."""

import base64
import functools
import hashlib
import io
import re
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from birchdisk.commands import curation_summary, distributions, drawing
from birchdisk.commands.phrases import csv_phrases, method_text
from birchdisk.commands.report import charts
from birchdisk.commands.report.browser import browser_data
from birchdisk.commands.report.findings import MAX_LISTED, Findings
from birchdisk.commands.report.icicles import icicles
from birchdisk.commands.report.map_layout import plane_of
from birchdisk.commands.report.profiles import MAX_COLUMNS, ProfileTables
from birchdisk.data.report import Report
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import PAGE_MARK
from birchdisk.model.clusters import DensityClusters
from birchdisk.options.declaration import flag
from birchdisk.text import count, format_size, name_list, numeral

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_MAX_LETTERS = 400
_SCRIPTS = ("map.js", "browser.js")


def render(findings: Findings) -> str:
    report, profiles = findings.report, ProfileTables(findings)
    choice, drift = report["k_choice"], report["drift"] or {}
    changes = sorted(drift.get("clusters", []), key=lambda change: -change["shift"])
    plane, found = plane_of(findings), findings.model.clusters
    hierarchy = found.hierarchy if isinstance(found, DensityClusters) else None
    ids = findings.model.ids.tolist()
    color_of = {ids[at]: color for at, color in zip(findings.shown, plane.colors, strict=True)}
    # The drift has the keywords of the clusters that vanished.
    keywords_of = {int(key): words for key, words in drift.get("keywords", {}).items()}
    keywords_of |= zip(ids, findings.keywords[0], strict=True)
    is_wide = len(profiles.names) > MAX_COLUMNS
    with drawing.style():
        figures = {
            "hierarchy": hierarchy and icicles(findings, hierarchy, color_of),
            "sizes": charts.sizes(findings, color_of),
            "every_feature": is_wide and charts.every_feature(findings, profiles),
            "scan": len(report["trace"]) > 1 and charts.scan(report),
            "costs": charts.costs(report),
            "k_curve": choice and choice["curve"] and charts.k_curve(choice),
            "drift": changes and charts.drift(changes, color_of),
        }
        pictures = {name: figure and _svg(figure) for name, figure in figures.items()}
    clusters = profiles.clusters() if profiles.names else []
    listed = set(findings.model.ids[findings.order[:MAX_LISTED]].tolist())
    closest = [row for row in findings.closest if row["cluster"] in listed]
    script = "".join(resources.files(__package__).joinpath(n).read_text("utf-8") for n in _SCRIPTS)
    page = _template("template.html").render(
        mark=Markup(PAGE_MARK),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        browser=browser_data(findings, plane, clusters),
        findings=findings,
        report=report,
        plane=plane,
        pictures=pictures,
        color_of=color_of,
        keywords_of=keywords_of,
        features=_feature_names(findings),
        method=method_text(report["settings"]),
        csv=csv_phrases(report["csv"]),
        profiles=profiles,
        clusters=clusters,
        n_cards=distributions.MAX_CLUSTERS,
        panels=distributions.panels(findings.profiles),
        closest=profiles.examples(closest),
        farthest=profiles.examples(findings.farthest),
        changes=changes[:MAX_LISTED],
        inputs=[locations.name_of(file["path"]) for file in report["inputs"]],
    )
    return page.lstrip()


def render_duplicates(report: Report) -> str:
    page = _template("duplicates.html").render(
        mark=Markup(PAGE_MARK), report=report, facts=report["dedup"], words=curation_summary
    )
    return page.lstrip()


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("birchdisk.commands.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {
        "count": count,
        "numeral": numeral,
        "size": format_size,
        "share": _share,
        "names": name_list,
        "text": _text,
        "flag": flag,
    }
    return environment.get_template(name)


def _feature_names(findings: Findings) -> list[str]:
    """The features, with each vector named once."""
    counts = Counter(
        re.sub(r"\[?\d+\]?$", "", name) if name in findings.coordinates else name
        for name in findings.model.features
    )
    return [name if n == 1 else f"{name} ({n:,} numbers)" for name, n in counts.items()]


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
    return drawing.label(str(value), _MAX_LETTERS)
