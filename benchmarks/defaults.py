"""The defaults of the tree beside their alternatives: time and SSE on each workload."""

import math
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.compare import Case, cases, run_once
from benchmarks.support.options import add_data_options, add_selection, new_parser
from benchmarks.support.results import Result, median_of
from benchmarks.support.running import BIRCHDISK
from benchmarks.support.tables import print_table
from benchmarks.support.workloads import WORKLOADS

VARIANTS = [
    "",
    "--distance d2",
    "--distance d4",
    "--criterion radius",
    "--branching-factor 16 --leaf-size 16",
    "--branching-factor 64 --leaf-size 64",
    "--delay-split",
    "--merge-refinement",
]


def run_variant(case: Case, flags: str, repeats: int) -> Result:
    options = {BIRCHDISK: [*case.options.get(BIRCHDISK, ()), *flags.split()]}
    variant = replace(case, options=options)
    result = median_of([run_once(variant, BIRCHDISK, scored=not turn) for turn in range(repeats)])
    print(f"{case.workload} {flags}: {result.seconds:.1f} s", file=sys.stderr)
    return result


def main() -> None:
    parser = new_parser(__doc__)
    add_data_options(parser)
    add_selection(parser, "--workloads", WORKLOADS)
    parser.add_argument("--public", type=Path, help="the public sets, with their reference.json")
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the median time of")
    options = parser.parse_args()

    columns = {}
    for case in cases("shuffled", options):
        results = [run_variant(case, flags, options.repeats) for flags in VARIANTS]
        columns[case.workload] = [
            f"{r.seconds:.1f} s, {r.sse / results[0].sse:.3f}" for r in results
        ]
    if options.public:
        columns["public: mean, worst"] = []
        for flags in VARIANTS:
            results = [run_variant(case, flags, 1) for case in cases("public", options)]
            ratios = [result.sse / result.reference_sse for result in results]
            mean = math.exp(statistics.fmean(map(math.log, ratios)))
            columns["public: mean, worst"].append(f"{mean:.3f}, {max(ratios):.3f}")
    names = [f"`{flags}`" if flags else "the defaults" for flags in VARIANTS]
    print_table(
        "Seconds, and SSE over the defaults'",
        ["", *columns],
        zip(names, *columns.values(), strict=True),
    )


if __name__ == "__main__":
    main()
