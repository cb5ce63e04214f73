"""Which budget is enough, for each combination of the crossed options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean

from birchdisk.commands.sweep.grid import Grid, described
from birchdisk.commands.sweep.runs import DONE, Outcome, Run
from birchdisk.options.declaration import flag
from birchdisk.options.methods import finds_round_clusters
from birchdisk.text import MIB, format_size, printable

TOLERANCE = 0.01
_SHOWN = {
    "entries": ("entries", ",.0f"),
    "rebuilds": ("rebuilds", ",.0f"),
    "spilled": ("spilled", ",.0f"),
    "peak_bytes": ("peak MiB", ",.0f"),
    "seconds_total": ("seconds", ".2f"),
    "clusters": ("clusters", ",.0f"),
    "sse": ("SSE", ".4e"),
    "D": ("D", "#.4g"),
    "ari": ("ARI", ".4f"),
}


@dataclass(frozen=True)
class Series:
    """Runs that differ only in budget and seed. Other options may change what SSE measures."""

    label: str  # empty if no other option is crossed
    outcomes: dict[int, list[Outcome]]  # by budget, ascending; one for each seed
    is_round: bool = True  # a method for other shapes does not aim at a low SSE
    runs: dict[int, Run] = field(default_factory=dict)  # one for each budget

    @property
    def criterion_text(self) -> str:
        """What the budget that is enough achieves."""
        if not self.is_round:
            return "with the clusters of the largest"
        return f"within {TOLERANCE:.0%} of the best SSE"

    def values(self, name: str) -> dict[int, list[float]]:
        """By budget, for the budgets that have any."""
        found = {
            budget: [outcome[name] for outcome in outcomes if outcome.get(name) is not None]
            for budget, outcomes in self.outcomes.items()
        }
        return {budget: values for budget, values in found.items() if values}

    def means(self, name: str) -> dict[int, float]:
        return {budget: fmean(values) for budget, values in self.values(name).items()}

    @property
    def enough(self) -> int | None:
        """The smallest budget whose SSE, averaged over the seeds, is within 1% of the least.

        For other shapes, it is the least budget from which on the clusters are those of the
        largest: as many, and with an SSE within 1%.
        """
        errors = self.means("sse")
        if not self.is_round and errors:
            counts, largest = self.means("clusters"), max(errors)

            def agrees(budget: int) -> bool:
                is_close = abs(errors[budget] - errors[largest]) <= TOLERANCE * errors[largest]
                return is_close and counts[budget] == counts[largest]

            return min(takewhile(agrees, reversed(errors)))
        limit = (1 + TOLERANCE) * min(errors.values(), default=0)
        return min((budget for budget, sse in errors.items() if sse <= limit), default=None)


def series_of(grid: Grid, runs: Sequence[Run], outcomes: Mapping[str, Outcome]) -> list[Series]:
    names = [name for name in grid.crossed if name != "seed"]
    budgets = sorted(grid.values[grid.budget])
    found: dict[tuple[object, ...], Series] = {}
    for run in runs:
        is_round = finds_round_clusters(run.options)
        fresh = Series(described(run.options, names), {size: [] for size in budgets}, is_round)
        series = found.setdefault(tuple(run.options[name] for name in names), fresh)
        series.outcomes[run.options[grid.budget]].append(outcomes[run.key])
        series.runs[run.options[grid.budget]] = run
    return list(found.values())


def comparison(
    budget_name: str, all_series: Sequence[Series], memory: Mapping[str, int | None]
) -> str:
    """What the command prints: a table for each series, its budget, and its `memory` to set."""
    tables = (_table(flag(budget_name), series, memory[series.label]) for series in all_series)
    return printable("\n\n".join(tables))


def _table(budget_flag: str, series: Series, memory: int | None) -> str:
    means = {name: found for name in _SHOWN if (found := series.means(name))}
    if series.is_round:
        means.pop("clusters", None)
    if peaks := means.get("peak_bytes"):
        means["peak_bytes"] = {budget: peak / MIB for budget, peak in peaks.items()}
    lines = [f"With {series.label}:"] if series.label else []
    lines.append(f"{budget_flag:>15}" + "".join(f"{_SHOWN[name][0]:>12}" for name in means))
    for budget, outcomes in series.outcomes.items():
        if any(outcome["status"] == DONE for outcome in outcomes):
            cells = [format(means[name][budget], _SHOWN[name][1]) for name in means]
        else:
            cells = [outcomes[0]["status"]]
        lines.append(f"{format_size(budget):>15}" + "".join(f"{cell:>12}" for cell in cells))
    if series.enough is None or memory is None:
        lines.append(f"No run finished. {series.outcomes[max(series.outcomes)][0]['message']}")
        return "\n".join(lines)
    budget_text = f"{budget_flag} {format_size(series.enough)}"
    lines.append(f"The smallest budget {series.criterion_text} is {budget_text}.")
    tree = "" if budget_flag == "--memory" else f"{budget_text} "
    lines.append(f"For those clusters, set {tree}--memory {memory // MIB}MiB.")
    if scores := means.get("ari"):
        least = max(scores.values()) - TOLERANCE * abs(max(scores.values()))
        by_truth = min(budget for budget, score in scores.items() if score >= least)
        lines.append(f"Within {TOLERANCE:.0%} of the best ARI, it is {format_size(by_truth)}.")
    counts = {count for found in series.values("clusters").values() for count in found}
    if len(counts) > 1 and series.is_round:
        lines.append(
            f"Note: the runs found from {min(counts):,} to {max(counts):,} clusters, and more "
            "clusters give a lower SSE. Give -k a number to compare like with like."
        )
    return "\n".join(lines)
