"""The page's smaller charts."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from birchdisk.commands import drawing
from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.profiles import ProfileTables
from birchdisk.data.report import Report
from birchdisk.text import MIB, count

_MAX_BARS, _MAX_STEPS = 30, 2000
_MAX_STRIPES, _MAX_TICKS = 30, 40
_LINE = drawing.color(0)


def sizes(findings: Findings, color_of: dict[int, str]) -> Figure:
    heights, ids = findings.sizes[findings.order], findings.model.ids[findings.order]
    figure = Figure((10, 2.6))
    axes = figure.subplots()
    if len(ids) <= _MAX_BARS:
        bars = axes.bar([f"#{i}" for i in ids], heights, 0.7, color=[color_of[i] for i in ids])
        axes.bar_label(bars, [count(size, len(ids) > 12) for size in heights], fontsize=8)
        axes.set(xlabel="cluster", xlim=(-0.7, max(len(ids), 6) - 0.3), ymargin=0.12)
        axes.xaxis.grid(False)
    else:
        ranks = np.unique(np.linspace(0, len(ids), _MAX_STEPS).astype(int))
        axes.stairs(heights[ranks[:-1]], ranks, fill=True, color=_LINE)
        axes.set(xlabel="clusters, from the largest to the smallest", xlim=(0, len(ids)))
        drawing.plain_numbers(axes.xaxis)
    axes.set_ylabel("rows")
    if len(ids) > _MAX_BARS and heights[0] > 50 * np.median(heights) > 0:
        axes.set(yscale="log", ylabel="rows (log scale)")
        axes.yaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    else:
        drawing.plain_numbers(axes.yaxis)
    return figure


def every_feature(findings: Findings, profiles: ProfileTables) -> Figure:
    names, ids = profiles.names, findings.model.ids[profiles.listed[:_MAX_STRIPES]]
    scores = profiles.scores[:_MAX_STRIPES]
    figure = Figure((10, np.clip(1.6 + 0.2 * len(ids), 2.6, 6)))
    axes = figure.subplots()
    limit = np.quantile(np.abs(scores), 0.995) or 1
    image = axes.imshow(scores, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit)
    image.set_interpolation("nearest")
    figure.colorbar(image, label="deviations from the mean", pad=0.01, extend="both")
    across = range(0, len(names), (len(names) - 1) // _MAX_TICKS + 1)
    titles = [drawing.label(names[axis], 18) for axis in across]
    axes.set_xticks(across, titles, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(ids)), [f"#{cluster}" for cluster in ids], fontsize=8)
    subset = f" of the {len(ids)} largest clusters" if len(ids) < len(findings.order) else ""
    axes.set_title(f"All {len(names):,} columns{subset}")
    axes.grid(False)
    return figure


def scan(report: Report) -> Figure:
    trace = report["trace"]
    early = trace[len(trace) // 2]["row"] < trace[-1]["row"] / 10
    if not early:
        trace = [
            dict.fromkeys(trace[0], 0) | {"threshold": report["settings"]["threshold"]},
            *trace,
        ]
    series = {name: [step[name] for step in trace] for name in trace[0]}
    rows = np.array(series["row"])
    figure = Figure((10, 2.8))
    threshold, entries, spill = figure.subplots(1, 3, sharex=True)
    marks = {"color": _LINE, "marker": "o" if len(trace) < 60 else "", "ms": 3}
    threshold.step(rows, series["threshold"], where="post", **marks)
    threshold.set_title(f"Threshold ({report['tree']['criterion']})")
    teeth = np.column_stack([series["entries_before"], series["entries"]]).ravel()
    entries.plot(rows.repeat(2), teeth, color=_LINE, lw=1)
    entries.set_title("Leaf entries")
    spill.step(rows, series["on_disk"], where="post", **marks)
    spill.set_title("Entries in the spill file")
    for axes in (threshold, entries, spill):
        axes.set(
            xscale="log" if early else "linear",
            xlabel=f"rows read{' (log scale)' if early else ''}",
        )
        axes.set_ylim(0, 1.08 * axes.dataLim.ymax or 1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5], integer=axes is not threshold))
        drawing.plain_numbers(axes.yaxis)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    return figure


def costs(report: Report) -> Figure:
    seconds = {phase: spent for phase, spent in report["seconds"].items() if phase != "total"}
    peaks = {phase: report["memory"]["by_phase"].get(phase, 0) / MIB for phase in seconds}
    figure = Figure((10, 1.1 + 0.28 * len(seconds)))
    time, memory = figure.subplots(1, 2, sharey=True)
    for axes, values, form in ((time, seconds, "{:,.2f}"), (memory, peaks, "{:,.0f}")):
        bars = axes.barh(list(values), list(values.values()), 0.65, color=_LINE)
        axes.bar_label(bars, fmt=form, padding=3, fontsize=8.5)
        axes.set_xmargin(0.12)
        axes.yaxis.grid(False)
    time.invert_yaxis()
    time.set_title("Seconds")
    memory.set_title("Peak memory, MiB")
    if (budget := report["memory"]["budget_bytes"] / MIB) < 8 * max(peaks.values()):
        memory.axvline(budget, color=drawing.ALERT, ls="--", lw=1)
        memory.set_title(f"budget {budget:,.0f}", loc="right", color=drawing.ALERT, fontsize=9)
    return figure


def k_curve(choice: dict[str, Any]) -> Figure:
    ks = [point["k"] for point in choice["curve"]]
    figure = Figure((10, 2.8))
    criterion = choice["criterion"]
    titles = {
        "score": f"{criterion.capitalize()} (higher is better)",
        "sse": "Sum of squared errors",
        "resolution": "Resolution",
    }
    titles = {name: title for name, title in titles.items() if name in choice["curve"][0]}
    ticks = [k for k in (2, 3, 5, 10, 20, 50, 100, 200, 500) if k <= 1.1 * max(ks)]
    for axes, (name, title) in zip(
        figure.subplots(1, len(titles), squeeze=False)[0], titles.items(), strict=True
    ):
        axes.plot(ks, [point[name] for point in choice["curve"]], "o-", ms=3, color=_LINE)
        axes.axvline(choice["k"], color=drawing.ALERT, ls="--", lw=1)
        axes.set(title=title, xlabel="k (log scale)", xscale="log")
        axes.set_title(f"k = {choice['k']:,}", loc="right", color=drawing.ALERT, fontsize=9)
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        drawing.plain_numbers(axes.yaxis)
    return figure


def drift(changes: list[dict[str, Any]], color_of: dict[int, str]) -> Figure:
    """`changes` come with the largest shift first."""
    figure = Figure((10, 3))
    axes = figure.subplots()
    across, up = np.transpose([(change["size_change"], change["shift"]) for change in changes])
    colors = [color_of.get(change["cluster"], drawing.FAINT) for change in changes]
    axes.scatter(across, up, 28, colors, lw=0, rasterized=len(up) > _MAX_STEPS)
    for change in changes[:8]:
        spot = (change["size_change"], change["shift"])
        axes.annotate(f"#{change['cluster']}", spot, (5, 2), textcoords="offset points", size=8)
    axes.axvline(0, color=drawing.FAINT, lw=1)
    axes.set(xlabel="rows gained or lost", ylabel="distance the center moved")
    axes.set_ylim(0, 1.15 * up.max() or 1)
    for axis in (axes.xaxis, axes.yaxis):
        drawing.plain_numbers(axis)
    return figure
