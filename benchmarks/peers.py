"""The other tools, each from a Parquet file to a labels file. The benchmarks start this module.

Each peer imports its library itself, so that it pays for its own start-up and no other's.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support.files import CENTERS_FILE, count_rows, read_ahead, read_rows, write_labels

Predict = Callable[[np.ndarray], np.ndarray]
# How to label a batch, or all the labels; and figures for report.json.
Fitted = tuple[Predict | np.ndarray, dict[str, float]]

WARM_UP_ROWS = 2000


def fit_betula(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    from betula_cluster import Betula

    model = Betula(n_clusters=options.k, feature="spherical", method="kmeans")
    for rows in batches:
        model.partial_fit(rows)
    model.partial_fit()  # With no rows, this runs the global step.
    return model.predict, {}


def choose_blas_kernel() -> None:
    """faiss bundles an old OpenBLAS, which falls back to SSE on processors newer than itself."""
    flags = Path("/proc/cpuinfo").read_text().split()
    if "avx512vl" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    elif "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "Haswell"


def fit_faiss(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    choose_blas_kernel()
    import faiss

    n_rows = count_rows(options.input)
    n_chosen = min(n_rows, options.sample_per_cluster * options.k)
    chosen = np.sort(np.random.default_rng(0).choice(n_rows, n_chosen, replace=False))
    parts, start = [], 0
    for rows in batches:
        first, last = np.searchsorted(chosen, [start, start + len(rows)])
        parts.append(rows[chosen[first:last] - start])
        start += len(rows)
    sample = np.concatenate(parts, dtype=np.float32)
    parts.clear()
    model = faiss.Kmeans(sample.shape[1], options.k)
    model.train(sample)
    np.save(options.out / CENTERS_FILE, model.centroids)
    return lambda rows: model.index.search(rows, 1)[1].ravel(), {}


def fit_superkmeans(
    batches: Iterator[np.ndarray], options: argparse.Namespace, **mode: object
) -> Fitted:
    """Holds every row in RAM, and labels them there."""
    choose_blas_kernel()
    from superkmeans import SuperKMeans

    rows = np.concatenate(list(batches), dtype=np.float32)
    model = SuperKMeans(options.k, rows.shape[1], **mode)
    centers = model.train(rows)
    np.save(options.out / CENTERS_FILE, centers)
    assign = model.assign_training_points if options.approximate else model.assign
    return assign(rows, centers), {}


def fit_minibatch(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    from sklearn.cluster import MiniBatchKMeans

    model = MiniBatchKMeans(options.k, compute_labels=False, random_state=0)
    for rows in batches:
        model.partial_fit(rows)
    return model.predict, {}


def fit_fast_hdbscan(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    """Holds every row in RAM, and needs no k. It compiles on a few rows first, and times that."""
    start = time.perf_counter()
    from fast_hdbscan import HDBSCAN

    def fit(rows: np.ndarray) -> np.ndarray:
        return HDBSCAN(min_cluster_size=max(len(rows) // 100, 15), min_samples=15).fit_predict(rows)

    fit(np.random.default_rng(0).random((WARM_UP_ROWS, 2), np.float32))
    figures = {"compile_seconds": time.perf_counter() - start}
    return fit(np.concatenate(list(batches), dtype=np.float32)), figures


def fit_clarans(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    """Holds every row in RAM."""
    from scipy.spatial.distance import cdist

    from benchmarks.support.clarans import clarans

    medoids = clarans(np.concatenate(list(batches), dtype=np.float64), options.k)
    return lambda rows: cdist(rows, medoids).argmin(axis=1), {}


def fit_nothing(batches: Iterator[np.ndarray], options: argparse.Namespace) -> Fitted:
    for _ in batches:
        pass
    return lambda rows: np.arange(len(rows), dtype=np.int32) % options.k, {}


PEERS = {
    "betula": fit_betula,
    "faiss": fit_faiss,
    "superkmeans-flat": partial(fit_superkmeans, hierarchical=False, sampling_fraction=1.0),
    "superkmeans": fit_superkmeans,
    "minibatch": fit_minibatch,
    "fast-hdbscan": fit_fast_hdbscan,
    "clarans": fit_clarans,
    "io": fit_nothing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("input", type=Path)
    parser.add_argument("-k", type=int, required=True)
    parser.add_argument("-o", dest="out", type=Path, required=True)
    parser.add_argument("--sample-per-cluster", type=int, default=256, help="rows, for faiss")
    parser.add_argument("--approximate", action="store_true", help="SuperKMeans' quick labels")
    options = parser.parse_args()

    def scan() -> Iterator[np.ndarray]:
        batches = read_rows(options.input)
        return batches if options.peer == "io" else read_ahead(batches)

    options.out.mkdir(parents=True, exist_ok=True)
    predict, figures = PEERS[options.peer](scan(), options)
    write_labels(options.out, map(predict, scan()) if callable(predict) else [predict])
    (options.out / "report.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
