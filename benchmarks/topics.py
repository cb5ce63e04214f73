"""Topics in embeddings: how well they match known classes, and their time beside EVoC's.

A file has one list column and may have a text. With a column `truth` it is scored, and else timed.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_mutual_info_score

import birchdisk
from benchmarks.support.measuring import measure
from benchmarks.support.options import new_parser
from benchmarks.support.tables import mebibytes, print_table

NO_CLASS = "oos"  # clinc150's rows that are out of scope
EVOC = """
import sys, evoc, numpy as np, pyarrow as pa, pyarrow.parquet as pq
name = next(f.name for f in pq.read_schema(sys.argv[1]) if pa.types.is_nested(f.type))
column = pq.read_table(sys.argv[1], columns=[name])[name].combine_chunks()
rows = np.array(column.flatten()).reshape(len(column), -1)
pq.write_table(pa.table({"cluster": evoc.EVoC().fit_predict(rows)}), sys.argv[2] + "/evoc.parquet")
"""


def scores(path: Path, n_seeds: int) -> list[float]:
    """The mean k found, and the mean AMI with no options, by the graph, and by k-means."""
    frame = pd.read_parquet(path)
    frame = frame[frame["truth"] != NO_CLASS]
    truth = frame.pop("truth")
    given, found = {"k": truth.nunique(), "scale": "none"}, []
    for seed in range(n_seeds):
        runs = [
            birchdisk.cluster(frame, seed=seed, **options)
            for options in ({}, given | {"method": "graph"}, given)
        ]
        labels = (run.labels["cluster"].to_numpy() for run in runs)
        found.append(
            [runs[0].n_clusters, *(adjusted_mutual_info_score(truth, one) for one in labels)]
        )
    return list(np.mean(found, axis=0))


def timings(path: Path, n_repeats: int, evoc_python: str | None) -> list[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        ours = [sys.executable, "-m", "birchdisk", "cluster", path, "--memory", "1GiB"]
        ours += ["-o", Path(folder, "out"), "--overwrite"]
        commands = {"birchdisk": ours, "`--text none`": [*ours, "--text", "none"]}
        if evoc_python:
            commands["EVoC"] = [evoc_python, "-c", EVOC, path, folder]
        rounds = [list(map(measure, commands.values())) for _ in range(n_repeats)]
    return [
        [path.stem, name, f"{statistics.median(seconds):.1f}", mebibytes(max(peaks))]
        for name, usages in zip(commands, zip(*rounds, strict=True), strict=True)
        for seconds, _, peaks in [zip(*usages, strict=True)]
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="seeds, or timed runs")
    parser.add_argument("--evoc", metavar="PYTHON", help="an interpreter that has evoc")
    options = parser.parse_args()
    scored = [path for path in options.files if "truth" in pq.read_schema(path).names]
    if scored:
        found = {path.stem: scores(path, options.repeats) for path in scored}
        found["mean"] = list(np.mean(list(found.values()), axis=0))
        rows = (
            [name, f"{k:.0f}", *(f"{x:.3f}" for x in rest)] for name, (k, *rest) in found.items()
        )
        print_table("AMI", ["set", "k found", "no options", "graph", "k-means"], rows)
    if timed := [path for path in options.files if path not in scored]:
        rows = (row for path in timed for row in timings(path, options.repeats, options.evoc))
        print_table("Time", ["set", "contender", "seconds", "peak MiB"], rows)


if __name__ == "__main__":
    main()
