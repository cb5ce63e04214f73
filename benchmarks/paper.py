"""The 1996 BIRCH paper's experiment: 100 clusters in DS1, DS2 and DS3 with a tree of 80 KiB.

D is the weighted average diameter, from the labels and the raw rows, outliers included.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.support.files import TRUTH_COLUMN, has_truth
from benchmarks.support.measuring import ROOT
from benchmarks.support.options import new_parser
from benchmarks.support.running import BIRCHDISK, run, without_truth
from benchmarks.support.scoring import score
from benchmarks.support.tables import print_table
from birchdisk.commands.generate import synthetic

N_CLUSTERS = 100
DS1_CLUSTER_ROWS = 1000
AS_PUBLISHED = ("--tree-memory", "80KiB", "--scale", "none")
SETTINGS = {
    "default settings": AS_PUBLISHED,
    "the paper's settings": (*AS_PUBLISHED, "--config", ROOT / "configs" / "paper.toml"),
}
# The file, then D as the paper prints it for shuffled and for ordered rows.
DATA_SETS = {
    "DS1": ("birch_rg1", 1.87, 1.87),
    "DS2": ("birch_rg2", 1.99, 1.99),
    "DS3": ("birch_rg3", 3.39, 3.26),
}
CLARANS_DIAMETERS = {"DS1": 2.11, "DS2": 2.56, "DS3": 3.36}  # as the paper prints them
CLARANS_HEADER = [
    *("set", "seconds", "D", "BIRCH's D in the paper"),
    *("CLARANS' seconds", "its D", "its D in the paper"),
]


class Input(NamedTuple):
    name: str
    order: str
    path: Path
    published_diameter: float


def arrange(public: Path, scratch: Path) -> Iterator[Input]:
    """Each data set in each order."""
    for name, (stem, shuffled_diameter, ordered_diameter) in DATA_SETS.items():
        stored, shuffled = public / f"{stem}.parquet", scratch / f"{stem}-shuffled.parquet"
        table = pq.read_table(stored)
        table = table.take(np.random.default_rng(0).permutation(len(table)))
        pq.write_table(table, shuffled)
        yield Input(name, "shuffled", shuffled, shuffled_diameter)
        yield Input(name, "as stored, by x", stored, ordered_diameter)
        if has_truth(stored):
            by_cluster = scratch / f"{stem}-by-cluster.parquet"
            pq.write_table(table.sort_by(TRUTH_COLUMN), by_cluster)
            yield Input(name, "cluster by cluster", by_cluster, ordered_diameter)


def diameter_row(data: Input, options: Sequence[object]) -> list[object]:
    with run(BIRCHDISK, data.path, N_CLUSTERS, [*options, *without_truth(data.path)]) as done:
        diameter = score(data.path, done.out).weighted_diameter
    tree, spill = done.report["tree"], done.report["spill"]
    counts = (tree["entries"], tree["rebuilds"], spill["written"], done.report["rows"]["outliers"])
    return [data.name, data.order, f"{diameter:.3f}", data.published_diameter, *counts]


def clarans_row(data: Input) -> list[object]:
    """Both are whole processes, from the file to the labels."""
    line: list[object] = [data.name]
    ours = [*AS_PUBLISHED, *without_truth(data.path)]
    for contender, options in ((BIRCHDISK, ours), ("clarans", [])):
        with run(contender, data.path, N_CLUSTERS, options) as done:
            diameter = score(data.path, done.out).weighted_diameter
        published = data.published_diameter if options else CLARANS_DIAMETERS[data.name]
        line += f"{done.usage.seconds:.2f}", f"{diameter:.3f}", published
    return line


def grid_row(data: Input, options: Sequence[object]) -> list[object]:
    """How far DS1's clusters are from the true ones, matched one to one."""
    refined = [*options, "--refine", 5, *without_truth(data.path)]
    with run(BIRCHDISK, data.path, N_CLUSTERS, refined) as done:
        clusters = score(data.path, done.out)
    distances = cdist(clusters.centers, synthetic.grid(N_CLUSTERS).centers)
    offsets = distances[linear_sum_assignment(distances)]
    size_error = np.abs(clusters.sizes / DS1_CLUSTER_ROWS - 1).max()
    figures = (clusters.weighted_diameter, offsets.mean(), offsets.max())
    return [data.order, len(offsets), *(f"{value:.3f}" for value in figures), f"{size_error:.1%}"]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--public", type=Path, required=True, help="holds birch_rg1.parquet etc.")
    parser.add_argument("--clarans-only", action="store_true", help="print only the first table")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = list(arrange(given.public, Path(scratch)))
        print_table(
            "Beside CLARANS",
            CLARANS_HEADER,
            (clarans_row(data) for data in inputs if data.order == "shuffled"),
        )
        for title, options in () if given.clarans_only else SETTINGS.items():
            print_table(
                f"Weighted average diameter, {title}",
                ["set", "order", "D", "paper's D", "entries", "rebuilds", "spilled", "outliers"],
                (diameter_row(data, options) for data in inputs),
            )
            print_table(
                f"DS1 with --refine 5, {title}",
                ["order", "clusters", "D", "mean offset", "worst offset", "worst size error"],
                (grid_row(data, options) for data in inputs if data.name == "DS1"),
            )


if __name__ == "__main__":
    main()
