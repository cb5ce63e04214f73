"""birchdisk beside its peers, each in a fresh process, from a Parquet file to a labels file.

Results are saved as they arrive and merged with earlier ones, so suites can be run separately.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.support.chart import draw_chart
from benchmarks.support.files import count_rows
from benchmarks.support.measuring import CommandError
from benchmarks.support.options import add_data_options, add_selection, new_parser
from benchmarks.support.results import CONTENDERS, RIVALS, Result, Results, median_of
from benchmarks.support.running import BIRCHDISK, run, warm_file_cache, without_truth
from benchmarks.support.scoring import score
from benchmarks.support.summary import print_summary
from benchmarks.support.workloads import LARGE_K, WORKLOADS

SUITES = ("shuffled", "ordered", "large-k", "public")
LARGE_K_SAMPLE_PER_CLUSTER = 40


@dataclass(frozen=True)
class Case:
    suite: str
    workload: str
    source: Path
    n_clusters: int
    contenders: tuple[str, ...] = (BIRCHDISK, *RIVALS)
    options: dict[str, list[object]] = field(default_factory=dict)  # by contender
    reference_sse: float | None = None


def cases(suite: str, options: argparse.Namespace) -> Iterator[Case]:
    if suite == "public":
        for name, reference in json.loads((options.public / "reference.json").read_text()).items():
            source = options.public / f"{name}.parquet"
            yield Case(
                suite,
                name,
                source,
                reference["k"],
                options={
                    BIRCHDISK: ["--outliers", "include", "--scale", "none", *without_truth(source)]
                },
                reference_sse=reference["kmeans10_sse"],
            )
    elif suite == "large-k":
        n_clusters = max(1, round(LARGE_K * options.scale))
        yield Case(
            suite,
            f"vec128, k = {n_clusters:,}",
            WORKLOADS["vec128"].file(options.data, scale=options.scale),
            n_clusters,
            (BIRCHDISK, "faiss"),
            {"faiss": ["--sample-per-cluster", LARGE_K_SAMPLE_PER_CLUSTER]},
        )
    else:
        ordered = suite == "ordered"
        contenders = (BIRCHDISK, *RIVALS) if ordered else tuple(CONTENDERS)
        for name in options.workloads:
            source = WORKLOADS[name].file(options.data, ordered=ordered, scale=options.scale)
            yield Case(suite, name, source, WORKLOADS[name].n_clusters, contenders)


def run_once(case: Case, contender: str, scored: bool) -> Result:
    warm_file_cache(case.source)
    with run(contender, case.source, case.n_clusters, case.options.get(contender, ())) as done:
        sse = score(case.source, done.out).sse if scored and contender != "io" else None
    return Result(
        case.suite,
        case.workload,
        contender,
        rows=count_rows(case.source),
        seconds=done.usage.seconds,
        cpu_seconds=done.usage.cpu_seconds,
        peak_bytes=done.usage.peak_bytes,
        sse=sse,
        reference_sse=case.reference_sse,
    )


def contest(case: Case, contenders: Sequence[str], repeats: int, results: Results) -> bool:
    """They take turns, so that a slow spell of the machine hits them alike. False if one failed."""
    runs: dict[str, list[Result]] = {contender: [] for contender in contenders}
    for turn in range(repeats):
        for contender, earlier in list(runs.items()):
            title = f"{case.suite}, {case.workload}, {contender}"
            try:  # Every contender is seeded: one score will do.
                earlier.append(run_once(case, contender, scored=not turn))
            except CommandError as error:
                print(f"{title}: {error}", file=sys.stderr)
                results.discard(case.suite, case.workload, contender)
                del runs[contender]
            else:
                print(f"{title}: {earlier[-1].seconds:.2f} s", file=sys.stderr)
                results.add(median_of(earlier))
    return len(runs) == len(contenders)


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add_data_options(parser)
    add_selection(parser, "--suites", SUITES)
    add_selection(parser, "--workloads", WORKLOADS)
    add_selection(parser, "--contenders", CONTENDERS)
    parser.add_argument("--public", type=Path, help="the public sets, with their reference.json")
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the median time of")
    parser.add_argument("--results", type=Path, help="default: results.json in the data folder")
    parser.add_argument("--chart", type=Path, help="default: beside the results")
    parser.add_argument("--report-only", action="store_true", help="print saved results; run none")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if options.report_only:
        options.suites = []
    if "public" in options.suites and not options.public:
        print("Skipping the public suite: it needs --public DIR.", file=sys.stderr)
        options.suites.remove("public")
    # A quick trial must not be merged with results at full size.
    name = "results.json" if options.scale == 1 else f"results-{options.scale:g}.json"
    options.results = options.results or options.data / name
    options.chart = options.chart or options.results.with_suffix(".png")
    return options


def main() -> int:
    options = parse_options()
    results = Results(options.results)
    failed = False
    for case in (case for suite in options.suites for case in cases(suite, options)):
        contenders = [name for name in case.contenders if name in options.contenders]
        failed |= not contest(case, contenders, options.repeats, results)
    print_summary(results)
    if shuffled := results.suite("shuffled"):
        draw_chart(shuffled, options.chart)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
