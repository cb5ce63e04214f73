"""The `inspect` command: what an input, a model or an OUT holds, without scanning."""

import tempfile
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Unpack, cast

from birchdisk.commands.cluster import plan_cluster
from birchdisk.commands.curation_summary import curation_summary
from birchdisk.commands.distributions import Panel, panels
from birchdisk.commands.phrases import (
    choice_lines,
    csv_phrases,
    first_lines,
    labeled_lines,
    method_text,
    preparation_lines,
    unread_lines,
)
from birchdisk.commands.request import Inputs, Location, as_list
from birchdisk.commands.run_summary import closing_summary
from birchdisk.data.report import CurationReport
from birchdisk.engine.opening import opening_bytes
from birchdisk.engine.scaling import unmeasured
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import CLUSTERS, PROFILES, read_report
from birchdisk.model.model import load
from birchdisk.options.commands import CURATING
from birchdisk.options.config import read_config
from birchdisk.options.keywords import InspectKeywords
from birchdisk.options.kinds import location
from birchdisk.options.settings import Settings, canonical_options, overlay, parse_options
from birchdisk.options.signature import shows_options
from birchdisk.read import column_types, describe, find_files
from birchdisk.text import format_size, one_line, printable, table_lines
from birchdisk.write.clusters_file import read_clusters
from birchdisk.write.model_file import is_model
from birchdisk.write.profiles_file import read_profiles

_MAX_LINES, _MAX_FEATURES = 100, 10
_PLOT_WIDTH = 40


@shows_options
def inspect(
    inputs: Inputs | None = None, config: Location | None = None, **given: Unpack[InspectKeywords]
) -> str:
    """Describe an input and the plan of a run with these options; or a model, or an OUT."""
    options = canonical_options({**given, "inputs": inputs})
    configured = {n: v for n, v in read_config(config).items() if n not in ("output", "model")}
    targets = as_list(options.pop("inputs", configured.pop("inputs", [])))
    if not targets:
        raise InputError("inspect needs an INPUT, a MODEL or an OUT.")
    if len(targets) == 1 and is_model(location(targets[0])):
        return printable("\n".join(_model_lines(location(targets[0]))))
    report = read_report(locations.locate(location(targets[0]))) if len(targets) == 1 else None
    if report and report["command"] in CURATING:
        return curation_summary(cast(CurationReport, report), location(targets[0]))
    options = overlay(parse_options(configured), parse_options(options))
    return printable("\n".join(_input_lines(targets, options)))


def _input_lines(targets: list[Location], options: dict[str, Any]) -> list[str]:
    settings = Settings(options)
    files = find_files(targets, opening_bytes(settings))
    found = describe(files, settings.input.dataset)
    size = format_size(sum(file.n_bytes for file in files))
    lines = [f"{found.format}, {len(files):,} file{'s' if len(files) > 1 else ''}, {size}"]
    if found.datasets:
        rows = [
            [d.path, " x ".join(map(str, d.shape)), d.type, d.problem or ""] for d in found.datasets
        ]
        lines += ["", *_table(["dataset", "shape", "type", ""], rows, str.ljust)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            job = plan_cluster(files, settings, Path(folder))
    except InputError as error:
        if options.keys() & {field.name for field in fields(settings.input)}:  # such as a typo
            raise
        return [*lines, *_column_lines(found.columns, {}), "", f"A run would stop: {error}"]
    source, plan = job.source, job.plan
    columns = found.columns or column_types(source.parts[0])
    left_out = {name: f"left out: {why}" for name, why in source.left_out.items()}
    lines += _column_lines(columns, source.roles | left_out)
    shape, total_bytes = plan.shape.fully_grown, sum(plan.parts.values())
    facts = {
        "rows": f"{source.n_rows:,}",
        "csv": first_lines(csv_phrases(source.csv)),
        **choice_lines(list(source.features), source.left_out, list(source.kept)),
        **unread_lines(source.unread),
        **preparation_lines(
            unmeasured(job.settings, source).described()
            | {
                "standardized": job.settings.input.scale == "standard",
                "log": [*job.settings.input.log],
            }
        ),
        "tree": f"up to {shape.capacity:,} entries in {format_size(shape.peak_bytes)}",
        "reading": "staged through a temporary file"
        if plan.reading.staged_units
        else "streamed by rows",
        "memory": f"at most {format_size(total_bytes)} of {format_size(settings.run.memory)}",
    }
    parts = [f"{format_size(n):>20}  {name.replace('_', ' ')}" for name, n in plan.parts.items()]
    return [*lines, "", "A run would take:", *labeled_lines(facts), *parts]


def _column_lines(columns: tuple[tuple[str, str], ...], roles: dict[str, str]) -> list[str]:
    rows = [[name, kind, roles.get(name, "")] for name, kind in columns]
    header = ["column", "type", "role" if roles else ""]
    return ["", *_table(header, rows, str.ljust)] if rows else []


def _model_lines(target: str) -> list[str]:
    model = load(target)
    sizes, radii, centers = model.sizes, model.preparation.space.lengths(model.radii), model.centers
    lines = [
        f"Model of {model.n_clusters:,} clusters, from {model.summary.n_rows:,} rows "
        f"in {len(model.seen):,} files; {len(model.summary.entries):,} leaf entries",
        *labeled_lines(preparation_lines(model.preparation.described())),
        *labeled_lines({"method": method_text(model.settings)}),
    ]
    drawn = []
    if report := read_report(locations.locate(target)):
        lines = [closing_summary(report, target)]
        if PROFILES in report["files"]:
            drawn = panels(read_profiles(target).with_longitude(model.preparation.longitude))
        clusters = read_clusters(target)
        sizes, radii, centers = clusters["size"], clusters["radius"], clusters["center"]
    shown = model.features[:_MAX_FEATURES]
    rows = [
        [
            str(cluster),
            f"{size:,.0f}",
            *(f"{value:.6g}" for value in (radius, *center[: len(shown)])),
        ]
        for cluster, size, radius, center in zip(model.ids, sizes, radii, centers, strict=True)
    ]
    lines += ["", *_table(["cluster", "size", "radius", *shown], rows)]
    if len(shown) < len(model.features):
        lines.append(f"{len(model.features) - len(shown):,} more features are in {CLUSTERS}.")
    if not model.clusters.is_round:
        lines.append(
            "These clusters may have any shape: a mean need not lie in its cluster, "
            "and a radius is no boundary."
        )
    if any(panel.boxes for panel in drawn):
        lines += [
            "",
            "Below, | is a cluster's median, = the middle half of its rows, and - nine in ten.",
        ]
    for panel in drawn:
        lines += ["", one_line(panel.name), *_panel_lines(panel)]
    return lines


def _panel_lines(panel: Panel) -> list[str]:
    def missing(share: float) -> str:
        return f"{share:.1%} missing" if share else ""

    if panel.bars:
        rows = [
            [f"#{bar.cluster}", *(f"{share:.0%}" for share in bar.shares), missing(bar.missing)]
            for bar in panel.bars
        ]
        return _table(["", *panel.values, ""], rows)
    low, high = panel.ends
    rows = [
        [f"#{box.cluster}", box.mean, box.median, _box_plot(box.places), missing(box.missing)]
        for box in panel.boxes
    ]
    axis = f"{low} {high:>{max(_PLOT_WIDTH - len(low) - 1, 0)}}"
    return _table(["", "mean", "median", axis, ""], rows)


def _box_plot(places: list[float]) -> str:
    marks, at = [" "] * _PLOT_WIDTH, [round(place * (_PLOT_WIDTH - 1)) for place in places]
    for inset, mark in enumerate("-=|" if at else ""):
        first, last = at[inset], at[-1 - inset]
        marks[first : last + 1] = mark * (last + 1 - first)
    if places and places[0] == places[-1] in (0, 1):  # all of it is at an end, or beyond
        marks[at[0]] = "≤≥"[int(places[0])]
    return "".join(marks)


def _table(header: list[str], rows: Sequence[Sequence[str]], align: Any = str.rjust) -> list[str]:
    lines = table_lines([header, *rows[:_MAX_LINES]], align)
    if len(rows) > _MAX_LINES:
        lines.append(f"  and {len(rows) - _MAX_LINES:,} more")
    return lines
