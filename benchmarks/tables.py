"""Tables with known classes: how well the clusters of a default run agree with them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import scale

import birchdisk
from benchmarks.support.options import new_parser
from benchmarks.support.tables import print_table

TABLES = [
    *("wine", "breast_cancer", "penguins", "pendigits"),
    *("satellite", "letter", "mnist_5k", "shuttle"),
]
CONTENDERS = [
    *("k-means, standardized", "true k", "true k, `--method auto`"),
    *("no options", "as `x0, x1, ...`"),
]


def scores(path: Path, seed: int) -> tuple[list[float], str]:
    """Each contender's adjusted mutual information with `truth`, and what no options chose."""
    frame = pd.read_parquet(path)
    truth = frame.pop("truth")
    k, cluster = truth.nunique(), partial(birchdisk.cluster, seed=seed)
    default = cluster(frame)
    rows = frame[default.report["features"]].astype(float)
    nameless = cluster(frame.set_axis([f"x{at}" for at in range(frame.shape[1])], axis=1))
    results = cluster(frame, k=k), cluster(frame, k=k, method="auto"), default, nameless
    peer = KMeans(k, n_init=10, random_state=seed).fit_predict(scale(rows))
    found = [peer, *(result.labels["cluster"].to_numpy() for result in results)]
    chosen = f"{default.model.settings['method']}, {default.n_clusters}"
    return [adjusted_mutual_info_score(truth, labels) for labels in found], chosen


def rows_of(folder: Path, names: list[str], n_seeds: int) -> Iterator[list[str]]:
    means = []
    for name in names:
        runs = [scores(folder / f"{name}.parquet", seed) for seed in range(n_seeds)]
        means.append(np.mean([found for found, _ in runs], axis=0))
        yield [name, *(f"{score:.2f}" for score in means[-1]), runs[0][1]]
    yield ["mean", *(f"{score:.3f}" for score in np.mean(means, axis=0)), ""]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--public", type=Path, required=True, help="the folder of the tables")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="each with a column truth")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    rows = rows_of(options.public, options.tables, options.seeds)
    heading = ["", *CONTENDERS, "chosen, first seed"]
    print_table("Adjusted mutual information with the classes", heading, rows)


if __name__ == "__main__":
    main()
