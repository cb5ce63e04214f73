"""Does --memory hold? The real command on large and awkward inputs, measured from outside.

Each input is written, clustered and deleted in turn. At full size the largest takes about 12 GB of
disk with its labels, and writing the awkward layouts takes up to 3 GB of memory.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.support import layouts
from benchmarks.support.measuring import CommandError
from benchmarks.support.options import add_data_options, add_selection, new_parser
from benchmarks.support.running import BIRCHDISK, run
from benchmarks.support.tables import mebibytes, print_table
from benchmarks.support.workloads import LARGE_K, WORKLOADS
from birchdisk.text import GIB, MIB

HEADER = (
    "case",
    "rows",
    "MiB on disk",
    "seconds",
    "budget MiB",
    "measured peak MiB",
    "reported peak MiB",
    "within budget",
)


class Case(NamedTuple):
    title: str
    write: Callable[[Path, int, int], None]
    rows: int
    features: int
    name: str = "input.parquet"
    n_clusters: int = layouts.N_BLOBS
    budget_bytes: int = 384 * MIB
    empty_kernel_cache: bool = False


def write_vec128(path: Path, n_rows: int, n_features: int) -> None:
    workload = WORKLOADS["vec128"]
    workload.file(path.parent, scale=n_rows / workload.rows).rename(path)


CASES = {
    "10gb": Case("a 10 GB file", layouts.write_streamed, 160_000_000, 16),
    "one-group": Case("one 1 GB row group", layouts.write_one_row_group, 16_000_000, 16),
    "wide": Case("768 columns, pyarrow's defaults", layouts.write_with_defaults, 330_000, 768),
    "list": Case("a list column of 768", layouts.write_list_column, 330_000, 768),
    "hdf5-columns": Case(
        "HDF5, one gzip chunk a column", layouts.write_column_chunks, 4_000_000, 64, "input.h5"
    ),
    "small-files": Case("2,000 small files", layouts.write_small_files, 4_000_000, 16, "parts"),
    "arrow-files": Case(
        "2,400 Arrow files of 400 columns",
        layouts.write_arrow_files,
        24_000,
        400,
        "parts",
        n_clusters=5,
        budget_bytes=300 * MIB,
    ),
    "delta-commits": Case(
        "a Delta log of 5,000 commits", layouts.write_delta_commits, 100_000, 32, "table"
    ),
    "first-run": Case(
        "an empty kernel cache", layouts.write_streamed, 4_000_000, 16, empty_kernel_cache=True
    ),
    "large-k": Case(
        f"k = {LARGE_K:,} at 128 dimensions",
        write_vec128,
        WORKLOADS["vec128"].rows,
        WORKLOADS["vec128"].features,
        n_clusters=LARGE_K,
        budget_bytes=GIB,
    ),
    "30000": Case(
        "k = 30,000 at 768 dimensions",
        layouts.write_list_column,
        120_000,
        768,
        n_clusters=30_000,
        budget_bytes=GIB,
    ),
    "4m": Case("16 columns", layouts.write_streamed, 4_000_000, 16),
    "40m": Case("16 columns, ten times the rows", layouts.write_streamed, 40_000_000, 16),
}


def try_case(case: Case, folder: Path, scale: float) -> tuple[list[str], bool]:
    """The case's row of the table, and whether the run stayed within its budget."""
    n_rows = max(case.n_clusters, round(case.rows * scale))
    with tempfile.TemporaryDirectory(prefix="ceiling-", dir=folder) as name:
        scratch = Path(name).absolute()
        source = scratch / case.name
        # In a process of its own: a large peak in this one would blunt `measure`.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(case.write, source, n_rows, case.features).result()
        disk_bytes = sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file())
        described = [case.title, f"{n_rows:,}", mebibytes(disk_bytes)]
        budget = mebibytes(case.budget_bytes)
        options = ["--memory", f"{case.budget_bytes // MIB}MiB"]
        env = {"NUMBA_CACHE_DIR": str(scratch / "kernels")} if case.empty_kernel_cache else {}
        try:
            with run(BIRCHDISK, source, case.n_clusters, options, env) as (usage, report, _):
                held = usage.peak_bytes <= case.budget_bytes
        except CommandError as error:
            print(error, file=sys.stderr)
            return [*described, "", budget, "", "", "**failed**"], False
    peaks = map(mebibytes, (usage.peak_bytes, report["memory"]["peak_bytes"]))
    return [*described, f"{usage.seconds:.1f}", budget, *peaks, "yes" if held else "**no**"], held


def main() -> int:
    parser = new_parser(__doc__)
    add_data_options(parser)
    add_selection(parser, "--cases", CASES)
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    verdicts = []

    def rows() -> Iterator[list[str]]:
        for name in options.cases:
            row, held = try_case(CASES[name], options.data, options.scale)
            verdicts.append(held)
            yield row

    print_table("Peak resident memory of the whole process tree", HEADER, rows())
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
