"""birchdisk beside faiss and SuperKMeans on real vectors: time, SSE and an index's recall.

A case is SET:K, where SET.parquet in the folder has one list column; docs/vector-index.md describes
the usual sets. Results are merged with earlier ones, so cases and contenders can be run separately.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import birchdisk
from benchmarks.support.files import CENTERS_FILE, count_rows, read_labels
from benchmarks.support.measuring import CommandError
from benchmarks.support.options import add_selection, new_parser
from benchmarks.support.recall import queries_of, recall
from benchmarks.support.results import Result, Results, median_of
from benchmarks.support.running import BIRCHDISK, run, warm_file_cache
from benchmarks.support.scoring import score
from benchmarks.support.tables import mebibytes, print_table

OUR_FLAGS = {
    BIRCHDISK: [],
    f"{BIRCHDISK}-fast": ["--effort", "fast"],
    f"{BIRCHDISK}-fast-approximate": ["--effort", "fast", "--approximate"],
}
CONTENDERS = (*OUR_FLAGS, "faiss", "superkmeans-flat", "superkmeans")
CASES = (
    *("fashion:100", "gpt2:100", "gpt2:1000"),
    *("sift:1000", "sift:4096", "text400k:1000", "text400k:4096"),
)


def contest(case: str, contender: str, options: argparse.Namespace, scored: bool) -> Result:
    name, _, k = case.rpartition(":")
    source, flags = options.folder / f"{name}.parquet", ["--approximate"] * options.approximate
    program = BIRCHDISK if contender in OUR_FLAGS else contender
    if program == BIRCHDISK:
        flags += ["--outliers", "include", *OUR_FLAGS[contender]]
    warm_file_cache(source)
    sse = found = None
    with run(program, source, int(k), flags) as done:
        if scored:
            sse, labels = score(source, done.out).sse, read_labels(done.out)
            found = recall(queries_of(source), _centers(program, done.out), labels)
    figures = done.usage._asdict() | {"sse": sse, "recall": found}
    return Result(_suite(options), case, contender, count_rows(source), **figures)


def race(case: str, options: argparse.Namespace, results: Results) -> bool:
    """The contenders take turns, so that a slow spell hits them alike. False if any failed."""
    runs = {contender: [] for contender in options.contenders}
    for repeat in range(options.repeats):
        for contender in list(runs):
            try:  # Every contender is seeded: one score will do.
                runs[contender].append(contest(case, contender, options, scored=not repeat))
            except (CommandError, FileNotFoundError) as error:
                print(f"{case}, {contender}: {error}", file=sys.stderr)
                results.discard(_suite(options), case, contender)
                del runs[contender]
    for contender, repeats in runs.items():
        results.add(result := median_of(repeats))
        print(f"{case}, {contender}: {result.seconds:.1f} s", file=sys.stderr)
    return len(runs) == len(options.contenders)


def print_results(results: Results, suite: str) -> None:
    header = ["set", "k", "contender", "seconds", "CPU seconds", "peak MiB", "SSE", "recall"]
    header += ["time / SuperKMeans'", "SSE / SuperKMeans'", "SSE / faiss's"]
    lines = []
    for case, by_contender in results.suite(suite).items():
        faiss, fastest = by_contender.get("faiss"), by_contender.get("superkmeans")
        for result in (by_contender[name] for name in CONTENDERS if name in by_contender):
            line = [*case.rsplit(":", 1), result.contender]
            line += f"{result.seconds:.2f}", f"{result.cpu_seconds:.1f}"
            line += mebibytes(result.peak_bytes), f"{result.sse:.6g}", f"{result.recall:.3f}"
            line.append(f"{result.seconds / fastest.seconds:.2f}" if fastest else "")
            line += (f"{result.sse / peer.sse:.3f}" if peer else "" for peer in (fastest, faiss))
            lines.append(line)
    print_table(suite.capitalize(), header, lines)


def print_ratios(results: Results, suite: str) -> None:
    names = [*OUR_FLAGS, "faiss"]

    def line(case: str, found: dict[str, Result]) -> list[str]:
        peer = found["superkmeans"]
        cells = {
            name: f"{one.seconds / peer.seconds:.2f}, {one.sse / peer.sse:.3f}"
            for name, one in found.items()
        }
        return [
            *case.rsplit(":", 1),
            f"{peer.seconds:.1f}",
            *(cells.get(name, "") for name in names),
        ]

    header = [
        "set",
        "k",
        "its seconds",
        "birchdisk",
        "`--effort fast`",
        "and `--approximate`",
        "faiss",
    ]
    raced = (line(*one) for one in results.suite(suite).items() if "superkmeans" in one[1])
    print_table("Time and SSE over SuperKMeans'", header, raced)


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds the sets")
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SET:K", help=", ".join(CASES))
    add_selection(parser, "--contenders", CONTENDERS)
    parser.add_argument("--approximate", action="store_true", help="inexact labels; not for faiss")
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the median time of")
    parser.add_argument("--results", type=Path, help="default: results.json in the folder")
    parser.add_argument("--report-only", action="store_true", help="print saved results; run none")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return options


def main() -> int:
    options = parse_options()
    results = Results(options.results or options.folder / "results.json")
    went_well = [race(case, options, results) for case in options.cases if not options.report_only]
    print_results(results, _suite(options))
    print_ratios(results, _suite(options))
    return int(not all(went_well))


def _suite(options: argparse.Namespace) -> str:
    return "real vectors" + ", approximate labels" * options.approximate


def _centers(contender: str, out: Path) -> np.ndarray:
    return birchdisk.load(out).centers if contender == BIRCHDISK else np.load(out / CENTERS_FILE)


if __name__ == "__main__":
    sys.exit(main())
