"""What an update costs, beside the command that it should cost about as much as.

Each figure is the wall time of the real command in a fresh process, with its CPU time in brackets.
Rows have 8 features and an identifier that grows. Without that, a flat folder costs the most.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.measuring import Usage, measure
from benchmarks.support.options import add_selection, new_parser
from benchmarks.support.tables import print_table
from birchdisk import update

N_FEATURES, N_SEGMENTS, RETAINED_DAYS, REPEATS = 8, 12, 7, 3
CENTERS = np.random.default_rng(0).normal(0, 4, (N_SEGMENTS, N_FEATURES))
LAYOUTS = {"Hive": "day={day}/part-0.parquet", "flat": "{day:04}.parquet"}
LAYOUTS["flat without identifiers"] = LAYOUTS["flat"]


def write_day(lake: Path, day: int, n_rows: int, layout: str = "Hive") -> Path:
    random = np.random.default_rng(day)
    rows = random.normal(CENTERS[random.integers(N_SEGMENTS, size=n_rows)])
    columns = {f"x{axis}": column for axis, column in enumerate(rows.T)}
    (path := lake / LAYOUTS[layout].format(day=day)).parent.mkdir(parents=True, exist_ok=True)
    ids = {} if "without" in layout else {"row_id": day * 10**9 + np.arange(n_rows)}
    pq.write_table(pa.table(columns | ids), path, use_dictionary=False)
    return path


def birchdisk(*arguments: object) -> Usage:
    return measure([sys.executable, "-m", "birchdisk", *arguments, "--overwrite", "--quiet"])


def shown(usages: list[Usage]) -> str:
    wall = statistics.median(usage.seconds for usage in usages)
    return f"{wall:.2f} ({statistics.median(usage.cpu_seconds for usage in usages):.2f})"


def retention(folder: Path, scale: float) -> list[list[str]]:
    """Each night brings a million rows and loses the oldest day. A line is of three nights."""
    lines, n_rows = [], round(10**6 * scale)
    for layout in LAYOUTS:
        lake, out, nights, predictions = folder / layout, folder / f"{layout}-out", [], []
        days = [write_day(lake, 0, n_rows, layout)]
        birchdisk("cluster", lake, "-k", N_SEGMENTS, "-o", out)
        for night in range(1, 100 + REPEATS):
            days.append(write_day(lake, night, n_rows, layout))
            if night >= RETAINED_DAYS:
                days[night - RETAINED_DAYS].unlink()
            if (first := 100 if night >= 100 else 10) > night or night >= first + REPEATS:
                update(out, lake, out, overwrite=True)
                continue
            nights.append(birchdisk("update", out, lake, "-o", out))
            predictions.append(birchdisk("predict", out, days[-1], "-o", folder / "predicted"))
            if len(nights) == REPEATS:
                case = f"{n_rows:,} rows, {layout}, after {first} nights"
                lines.append([case, shown(nights), "predict", shown(predictions)])
                nights, predictions = [], []
        shutil.rmtree(lake), shutil.rmtree(out)
    return lines


def large_k(folder: Path, scale: float) -> list[list[str]]:
    lake, out, n_rows = folder / "lake", folder / "out", round(300_000 * scale)
    write_day(lake, 0, n_rows)
    fits = [birchdisk("cluster", lake, "-k", 3000, "-o", out) for _ in range(REPEATS)]
    nights = []
    for night in range(1, 1 + REPEATS):
        write_day(lake, night, 500)
        nights.append(birchdisk("update", out, lake, "-o", out))
    return [["500 rows, k = 3,000", shown(nights), f"first fit, {n_rows:,} rows", shown(fits)]]


def many_partitions(folder: Path, scale: float) -> list[list[str]]:
    lake, first, n_rows = folder / "lake", folder / "first", round(10_000 * scale)
    write_day(lake, 0, n_rows)
    birchdisk("cluster", lake, "-k", N_SEGMENTS, "-o", first)
    for day in range(1, 101):
        write_day(lake, day, n_rows)
    updates = [birchdisk("update", first, lake, "-o", folder / f"{n}") for n in range(REPEATS)]
    refit = "cluster", lake, "-k", N_SEGMENTS, "-o", folder / "refit"
    refits = [birchdisk(*refit) for _ in range(REPEATS)]
    return [[f"100 partitions of {n_rows:,} rows", shown(updates), "refit", shown(refits)]]


CASES = {"retention": retention, "large-k": large_k, "partitions": many_partitions}


def main() -> None:
    parser = new_parser(__doc__)
    add_selection(parser, "--cases", CASES)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--folder", help="for 3 GB of temporary files")
    options = parser.parse_args()
    measure([sys.executable, "-m", "birchdisk", "compile"])
    lines = []
    for name in options.cases:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            lines += CASES[name](Path(folder), options.scale)
    print_table("Seconds (CPU seconds)", ["update", "time", "beside", "time"], lines)


if __name__ == "__main__":
    main()
