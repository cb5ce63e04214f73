"""sweep.png: quality, time and rebuilds against the budget."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from birchdisk.commands import drawing
from birchdisk.commands.sweep.comparison import TOLERANCE, Series
from birchdisk.filesystem.durable import replacing
from birchdisk.options.declaration import flag
from birchdisk.text import format_size

_PANELS = {
    "sse": "Sum of squared errors (lower is better)",
    "ari": "Adjusted Rand index (1 is the truth)",
    "seconds_total": "Seconds for the whole run",
    "rebuilds": "Rebuilds of the tree",
}
_MAX_TICKS = 9


def draw(path: Path, budget_name: str, all_series: Sequence[Series]) -> None:
    names = [name for name in _PANELS if name != "ari" or any(s.values(name) for s in all_series)]
    rows, columns = (2, 2) if len(names) == 4 else (1, 3)
    with drawing.style():
        height = 0.6 + 3.1 * rows + 0.11 * len(all_series)
        figure = Figure((5.2 * columns if rows > 1 else 14, height))
        for axes, name in zip(figure.subplots(rows, columns).flat, names, strict=True):
            _panel(axes, name, all_series)
            axes.set_xlabel(flag(budget_name))
        figure.suptitle(_headline(all_series), fontweight="bold", fontsize=12)
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
        )
        with replacing(path) as draft:
            figure.savefig(draft, format="png", dpi=100)


def _headline(all_series: Sequence[Series]) -> str:
    enough = sorted({series.enough for series in all_series if series.enough is not None})
    if not enough:
        return "No run finished"
    sizes = " to ".join(map(format_size, sorted({enough[0], enough[-1]})))
    standards = " or ".join(dict.fromkeys(series.criterion_text for series in all_series))
    return f"Smallest budget {standards}: {sizes}"


def _panel(axes: Axes, name: str, all_series: Sequence[Series]) -> None:
    for position, series in enumerate(all_series):
        color, means, values = drawing.color(position), series.means(name), series.values(name)
        label = drawing.label(series.label or "mean over the seeds, with their range", 70)
        several = series.label or any(len(found) > 1 for found in values.values())
        line = ("-", "--", ":", "-.")[position % 4]
        axes.plot(*zip(*means.items(), strict=True), marker="o", ms=4, ls=line, color=color,
                  label=label if several else None)  # fmt: skip
        lows, highs = list(map(min, values.values())), list(map(max, values.values()))
        axes.fill_between(list(values), lows, highs, color=color, alpha=0.15, linewidth=0)
        if series.enough in means:
            axes.plot(series.enough, means[series.enough], "o", ms=12, mfc="none", color=color)
    axes.plot([], "o", ms=10, mfc="none", color=drawing.INK, label="smallest budget within 1%")
    budgets = list(all_series[0].outcomes)
    idle = [b for b in budgets if any(b not in series.values("sse") for series in all_series)]
    if idle:
        axes.plot(idle, [0.04] * len(idle), "x", color=drawing.ALERT, label="too small, or failed",
                  transform=axes.get_xaxis_transform())  # fmt: skip
    axes.set_title(_PANELS[name])
    axes.set_xscale("log")
    axes.set_xlim(max(budgets[0], 1) / 1.25, max(budgets[-1], 1) * 1.25)
    ticks = [budget for budget in budgets[:: (len(budgets) - 1) // _MAX_TICKS + 1] if budget]
    axes.set_xticks(ticks, map(format_size, ticks), rotation=30, ha="right", rotation_mode="anchor")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=name == "rebuilds"))
    drawing.plain_numbers(axes.yaxis)
    if name in ("seconds_total", "rebuilds"):
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    elif name == "sse" and (errors := [sse for s in all_series for sse in s.means(name).values()]):
        # At least 2% high, or differences that do not matter would fill the panel.
        best = min(errors)
        axes.set_ylim(top=max(axes.get_ylim()[1], (1 + 2 * TOLERANCE) * best))
        if len(all_series) == 1 and all_series[0].is_round:
            limit = (1 + TOLERANCE) * best
            axes.axhline(limit, color=drawing.FAINT, ls="--", lw=1, label="1% above the best")
