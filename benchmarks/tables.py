"""Tables with known classes: how well the clusters of a default run agree with them.

With --likelihood, the mixture's log-likelihood beside scikit-learn's instead.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import birchdisk
from benchmarks.support.options import new_parser
from benchmarks.support.tables import print_table
from birchdisk.search.likeliest import likeliest
from birchdisk.system.threads import ONE_THREAD

TABLES = [
    *("wine", "breast_cancer", "penguins", "pendigits"),
    *("satellite", "letter", "mnist_5k", "shuttle"),
]
GENERATED = [(2, 5), (4, 6), (8, 8), (16, 4)]  # features and groups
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


class FlooredMixture(GaussianMixture):
    """scikit-learn's mixture, with a matrix added to each covariance."""

    floor: np.ndarray

    def _m_step(self, *args, **keywords) -> None:
        super()._m_step(*args, **keywords)
        self.covariances_ += self.floor
        self.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT


def tilted_groups(width: int, k: int, n_rows: int = 3000) -> pd.DataFrame:
    random = np.random.default_rng([width, k])
    truth, shapes = random.integers(k, size=n_rows), random.normal(size=(k, width, width))
    offsets = np.einsum("nij,nj->ni", shapes[truth], random.normal(size=(n_rows, width)))
    return pd.DataFrame(3 * random.normal(size=(k, width))[truth] + offsets).assign(truth=truth)


def likelihoods(frame: pd.DataFrame) -> list[str]:
    """An average row's at the true k, in the same prepared columns or principal axes."""
    truth = frame.pop("truth")
    # scikit-learn fits every row, so none is set aside.
    result = birchdisk.cluster(frame, k=truth.nunique(), method="mixture", outliers="include")
    mixture, preparation = result.model.clusters.gaussians, result.model.preparation
    cells = frame.rename(columns=str)[list(preparation.features)].dropna()
    rows = preparation.to_space(np.ascontiguousarray(cells, float))
    ours = likeliest(mixture, mixture.coefficients(), rows, 1, ONE_THREAD)
    unit = np.linalg.norm(mixture.axes[:, 0])
    points = mixture.coordinates(rows) / unit
    kinds = GaussianMixture, FlooredMixture
    plain, floored = (kind(truth.nunique(), n_init=5, random_state=0) for kind in kinds)
    floored.floor, own = mixture.floors / unit**2, ours.log_density.mean()
    peers = [peer.fit(points).score(points) for peer in (plain, floored)]
    found = ours.ranked[:, 0], plain.predict(points)
    return [
        f"{own:.2f}",
        *[f"{peer:.2f} ({(own - peer) / abs(peer):+.1%})" for peer in peers],
        ", ".join(f"{adjusted_mutual_info_score(truth[cells.index], one):.2f}" for one in found),
    ]


def print_likelihoods(folder: Path, names: list[str]) -> None:
    frames = {name: pd.read_parquet(folder / f"{name}.parquet") for name in names}
    frames |= {f"generated, {d} x {k}": tilted_groups(d, k) for d, k in GENERATED}
    heading = ["", "birchdisk", "scikit-learn (our lead)", "with our floor", "AMI of the first two"]
    rows = ([name, *likelihoods(frame)] for name, frame in frames.items())
    print_table("The mixture's log-likelihood, beside the best of five", heading, rows)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--public", type=Path, required=True, help="the folder of the tables")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="each with a column truth")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--likelihood", action="store_true")
    options = parser.parse_args()
    if options.likelihood:
        print_likelihoods(options.public, options.tables)
        return
    rows = rows_of(options.public, options.tables, options.seeds)
    heading = ["", *CONTENDERS, "chosen, first seed"]
    print_table("Adjusted mutual information with the classes", heading, rows)


if __name__ == "__main__":
    main()
