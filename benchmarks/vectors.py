"""birchdisk beside faiss and SuperKMeans on real vectors: time, SSE and an index's recall.

A case is SET:K, where SET.parquet in the folder has one list column; docs/embeddings.md describes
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

FAST = f"{BIRCHDISK}-fast"
CONTENDERS = (BIRCHDISK, FAST, "faiss", "superkmeans-flat", "superkmeans")
CASES = (
    *("fashion:100", "gpt2:100", "gpt2:1000"),
    *("sift:1000", "sift:4096", "text400k:1000", "text400k:4096"),
)


def contest(case: str, contender: str, options: argparse.Namespace) -> Result:
    name, _, k = case.rpartition(":")
    source, flags = options.folder / f"{name}.parquet", ["--approximate"] * options.approximate
    program = BIRCHDISK if contender == FAST else contender
    if program == BIRCHDISK:
        flags += ["--outliers", "include", "--effort", "fast" if contender == FAST else "best"]
    warm_file_cache(source)
    runs, sse, found = [], None, None
    for repeat in range(options.repeats):
        with run(program, source, int(k), flags) as done:
            if not repeat:  # Every contender is seeded: one score will do.
                sse, labels = score(source, done.out).sse, read_labels(done.out)
                found = recall(queries_of(source), _centers(program, done.out), labels)
        figures = done.usage._asdict() | {"sse": sse, "recall": found}
        runs.append(Result(_suite(options), case, contender, count_rows(source), **figures))
    return median_of(runs)


def print_results(results: Results, suite: str) -> None:
    header = ["set", "k", "contender", "seconds", "CPU seconds", "peak MiB", "SSE"]
    lines = []
    for case, by_contender in results.suite(suite).items():
        faiss = by_contender.get("faiss")
        for result in (by_contender[name] for name in CONTENDERS if name in by_contender):
            times = f"{result.seconds:.1f}", f"{result.cpu_seconds:.1f}"
            ratio = f"{result.sse / faiss.sse:.3f}" if faiss else ""
            quality = f"{result.sse:.6g}", ratio, f"{result.recall:.3f}"
            peak = mebibytes(result.peak_bytes)
            lines.append([*case.rsplit(":", 1), result.contender, *times, peak, *quality])
    print_table(suite.capitalize(), [*header, "SSE / faiss's", "recall"], lines)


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
    failed = False
    for case in () if options.report_only else options.cases:
        for contender in options.contenders:
            try:
                result = contest(case, contender, options)
            except (CommandError, FileNotFoundError) as error:
                print(f"{case}, {contender}: {error}", file=sys.stderr)
                results.discard(_suite(options), case, contender)
                failed = True
            else:
                print(f"{case}, {contender}: {result.seconds:.1f} s", file=sys.stderr)
                results.add(result)
    print_results(results, _suite(options))
    return int(failed)


def _suite(options: argparse.Namespace) -> str:
    return "real vectors" + ", approximate labels" * options.approximate


def _centers(contender: str, out: Path) -> np.ndarray:
    return birchdisk.load(out).centers if contender == BIRCHDISK else np.load(out / CENTERS_FILE)


if __name__ == "__main__":
    sys.exit(main())
