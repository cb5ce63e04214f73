"""The time and peak memory of clustering a one-pass stream and a CSV file, under a small budget.

The stream is a Python generator of Arrow batches, and its time includes making the rows. Each run
needs about as much free disk again as its input, for the spooled or converted copy.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import birchdisk
from benchmarks.support.measuring import ROOT, measure
from benchmarks.support.options import add_selection, new_parser
from benchmarks.support.tables import mebibytes, print_table
from birchdisk.read.arrow import from_numpy

N_FEATURES, N_CLUSTERS, BATCH_ROWS = 16, 100, 2**15
NAMES = [f"x{i}" for i in range(N_FEATURES)]
STREAM_RUN = """
import sys, birchdisk
from benchmarks.sources import N_CLUSTERS, stream
birchdisk.cluster(stream(int(sys.argv[1])), sys.argv[2], n_clusters=N_CLUSTERS, memory=sys.argv[3])
"""


def batches() -> Iterator[pa.RecordBatch]:
    """Float32 rows of Gaussian clusters, without end."""
    random = np.random.default_rng(0)
    centers = 10 * random.standard_normal((N_FEATURES, N_CLUSTERS), np.float32)
    while True:
        columns = random.standard_normal((N_FEATURES, BATCH_ROWS), np.float32)
        columns += centers[:, random.integers(N_CLUSTERS, size=BATCH_ROWS)]
        yield pa.record_batch(list(map(from_numpy, columns)), NAMES)


def stream(n_bytes: int) -> Iterator[pa.RecordBatch]:
    starts = range(0, n_bytes, 4 * N_FEATURES * BATCH_ROWS)
    return (batch for _, batch in zip(starts, batches(), strict=False))


def write_csv(path: Path, n_bytes: int) -> None:
    with path.open("wb") as file:
        for batch in batches():
            options = pyarrow.csv.WriteOptions(include_header=not file.tell())
            pyarrow.csv.write_csv(batch, file, options)
            if file.tell() >= n_bytes:
                return


def run(source: str, n_bytes: int, memory: str, data: Path) -> list[object]:
    with tempfile.TemporaryDirectory(prefix=".run-", dir=data) as scratch:
        out, csv = Path(scratch, "out"), Path(scratch, "rows.csv")
        if source == "stream":
            arguments = ["-c", STREAM_RUN, n_bytes, out, memory]
        else:
            write_csv(csv, n_bytes)
            options = ["-k", N_CLUSTERS, "-o", out, "--memory", memory, "--quiet"]
            arguments = ["-m", "birchdisk", "cluster", csv, *options]
        usage = measure([sys.executable, *arguments])
        n_rows = birchdisk.load(out).summary.n_rows
    speed = n_bytes / 1e6 / usage.seconds
    return [
        source,
        f"{n_rows:,}",
        f"{usage.seconds:.1f}",
        f"{speed:.0f}",
        mebibytes(usage.peak_bytes),
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--gigabytes", type=float, default=5.0, help="the size of each input")
    parser.add_argument("--memory", default="512MiB")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="for files")
    add_selection(parser, "--sources", ["stream", "csv"])
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    birchdisk.cluster(stream(1), n_clusters=N_CLUSTERS)  # compiles the kernels
    n_bytes, data = round(options.gigabytes * 1e9), options.data.absolute()
    print_table(
        f"{options.gigabytes:g} GB of {N_FEATURES} features, --memory {options.memory}",
        ["source", "rows", "seconds", "MB/s", "peak MiB"],
        (run(source, n_bytes, options.memory, data) for source in options.sources),
    )


if __name__ == "__main__":
    main()
