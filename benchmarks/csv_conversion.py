"""The CPU time of converting CSV files, beside DuckDB's read of the same files into Arrow batches.

Our time has the start of the converting child and the writing of the copies. DuckDB's has neither
a start nor any writing, and is taken on one thread, where it needs the least.
"""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
import pandas as pd

from benchmarks.support.options import add_selection, new_parser
from benchmarks.support.tables import print_table
from birchdisk.read import Selection, find_files
from birchdisk.read.csv.launch import open_csv_files

N_FEATURES, BLOCK_ROWS, N_SMALL_FILES = 16, 50_000, 1000
# How pandas writes each, and what DuckDB must be told to read its numbers as numbers.
CASES = {
    "plain": ({}, {}),
    "missing": ({"na_rep": "NA"}, {"na_values": ["NA"]}),
    "small-files": ({}, {}),
    "decimal-commas": ({"sep": ";", "decimal": ","}, {"sep": ";", "decimal": ","}),
    "all-quoted": ({"quoting": 1}, {}),
    "mixed": ({"na_rep": "NA"}, {"na_values": ["NA"]}),
}


def write(case: str, folder: Path, n_rows: int) -> None:
    random = np.random.default_rng(0)
    n_files = N_SMALL_FILES if case == "small-files" else 1
    size = (min(BLOCK_ROWS, n_rows // n_files), N_FEATURES)
    frame = pd.DataFrame(random.normal(50, 20, size).round(5)).add_prefix("x")
    if case == "mixed":
        frame[["x0", "x1", "x2", "x3"]] = random.integers(10**5, size=(len(frame), 4))
        frame[["x4", "x5"]] = random.choice(["oak", "elm, red", "pine"], (len(frame), 2))
        frame = frame.convert_dtypes().assign(id=frame.index)
    if "na_rep" in CASES[case][0]:
        frame = frame.mask(random.random(frame.shape) < 0.001)
    header, _, rows = frame.to_csv(index=False, **CASES[case][0]).partition("\n")
    for number in range(n_files):
        with (folder / f"{number}.csv").open("w") as file:
            file.writelines([header, "\n", *[rows] * (n_rows // n_files // len(frame))])


def cpu_seconds(task: Callable[[], object]) -> float:
    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    before = used()
    task()
    return used() - before


def run(case: str, n_rows: int, n_repeats: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        write(case, Path(folder), n_rows)
        os.sync()  # or writing the input back would be charged to whoever writes next
        files, database = find_files([folder]), duckdb.connect(config={"threads": 1})

        def convert() -> None:
            with tempfile.TemporaryDirectory() as copies:
                open_csv_files(files, Selection(), Path(copies), sys.maxsize)

        def read() -> None:
            table = database.read_csv(f"{folder}/*.csv", **CASES[case][1])
            assert sum(map(len, table.to_arrow_reader(2**16))) == n_rows

        pairs = [(cpu_seconds(convert), cpu_seconds(read)) for _ in range(n_repeats)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    megabytes = sum(file.n_bytes for file in files) / 1e6
    return [case, f"{megabytes:.0f}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--million-rows", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=5)
    add_selection(parser, "--cases", list(CASES))
    options = parser.parse_args()
    print_table(
        f"{options.million_rows} million rows of {N_FEATURES} columns, in CPU seconds",
        ["case", "MB", "birchdisk", "DuckDB", "ratio"],
        (run(case, options.million_rows * 10**6, options.repeats) for case in options.cases),
    )


if __name__ == "__main__":
    main()
