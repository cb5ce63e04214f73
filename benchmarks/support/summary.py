"""The comparison as Markdown tables."""

import statistics

from benchmarks.support.results import CONTENDERS, Result, Results
from benchmarks.support.running import BIRCHDISK
from benchmarks.support.tables import mebibytes, print_table

Suite = dict[str, dict[str, Result]]


def print_summary(results: Results) -> None:
    shuffled, ordered = results.suite("shuffled"), results.suite("ordered")
    for title, suite in (
        ("Shuffled input", shuffled),
        ("Ordered input", ordered),
        ("Large k", results.suite("large-k")),
    ):
        if suite:
            _print_measurements(title, suite)
    if shuffled and ordered:
        _print_cost_of_order(shuffled, ordered)
    if public := results.suite("public"):
        _print_public(public)


def _ratio(value: float | None, base: float | None, digits: int = 3) -> str:
    return f"{value / base:,.{digits}f}" if value and base else ""


def _present(suite: Suite) -> list[str]:
    return [name for name in CONTENDERS if any(name in results for results in suite.values())]


def _print_measurements(title: str, suite: Suite) -> None:
    names = _present(suite)

    def cell(results: dict[str, Result], name: str) -> str:
        if not (result := results.get(name)):
            return ""
        ours = results.get(BIRCHDISK, result)
        figures = (
            f"{result.seconds:.1f}",
            mebibytes(result.peak_bytes),
            _ratio(result.sse, ours.sse),
        )
        return ", ".join(filter(None, figures))

    print_table(
        f"{title}: seconds, peak MiB, and the SSE over birchdisk's",
        ["", *(CONTENDERS[name] for name in names)],
        ([workload, *(cell(found, name) for name in names)] for workload, found in suite.items()),
    )


def _print_cost_of_order(shuffled: Suite, ordered: Suite) -> None:
    names = [name for name in _present(ordered) if name != "io"]

    def cost(workload: str, name: str) -> str:
        after, before = ordered[workload].get(name), shuffled.get(workload, {}).get(name)
        return _ratio(after.sse, before.sse) if after and before else ""

    print_table(
        "SSE on ordered input over SSE on shuffled input",
        ["", *(CONTENDERS[name] for name in names)],
        ([workload, *(cost(workload, name) for name in names)] for workload in ordered),
    )


def _print_public(suite: Suite) -> None:
    ratios = {
        name: {
            workload: result.sse / result.reference_sse
            for workload, results in suite.items()
            if (result := results.get(name)) and result.sse and result.reference_sse
        }
        for name in _present(suite)
    }
    print_table(
        "Public sets: SSE over that of the best of ten in-RAM k-means runs",
        ["", *(CONTENDERS[name] for name in ratios)],
        (
            [workload, *(_ratio(by_set.get(workload), 1) for by_set in ratios.values())]
            for workload in suite
        ),
    )
    averages = (statistics.geometric_mean, statistics.median, max)
    print_table(
        "Public sets: summary",
        ["", "sets", "geometric mean", "median", "worst"],
        (
            [CONTENDERS[name], len(by_set), *(f"{of(by_set.values()):,.3f}" for of in averages)]
            for name, by_set in ratios.items()
        ),
    )
