"""Sparse rows: topics beside scikit-learn's latent semantic analysis, and cells beside scanpy."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize

import birchdisk
from benchmarks.support.measuring import Usage, measure
from benchmarks.support.options import add_data_options, add_selection, new_parser
from benchmarks.support.running import BIRCHDISK, run, warm_file_cache
from benchmarks.support.tables import mebibytes, print_table

TEXTS = ("banking77", "clinc150", "stackoverflow", "searchsnippets")
N_ROWS, N_CLASSES, N_TERMS, N_GENES, N_SEEDS = 1_000_000, 20, 100_000, 20_000, 3
SCIKIT_LEARN = """
import sys, numpy as np, scipy.sparse
from sklearn import cluster, decomposition, feature_extraction, preprocessing
rows = feature_extraction.text.TfidfTransformer().fit_transform(scipy.sparse.load_npz(sys.argv[1]))
rows = preprocessing.normalize(decomposition.TruncatedSVD(100, random_state=0).fit_transform(rows))
np.save(sys.argv[2], cluster.KMeans(20, random_state=0).fit_predict(rows))
"""
SCANPY = """
import sys, numpy as np, scanpy as sc
cells = sc.read_h5ad(sys.argv[1])
sc.pp.normalize_total(cells, target_sum=1e4)
sc.pp.log1p(cells)
sc.pp.highly_variable_genes(cells, n_top_genes=2000)
sc.pp.pca(cells, n_comps=50)
sc.pp.neighbors(cells)
sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
np.save(sys.argv[2], cells.obs["leiden"].cat.codes)
"""


def truth_of(n_rows: int) -> np.ndarray:
    """The class of each row. The largest is twenty times as common as the smallest."""
    shares = 1 / np.arange(1, N_CLASSES + 1)
    return np.random.default_rng(1).choice(N_CLASSES, n_rows, p=shares / shares.sum())


def counts(n_rows: int, width: int, n_draws: int) -> Iterator[sparse.csr_array]:
    """Draws from Zipf's law. Each class makes 2% of the columns ten times as likely."""
    random, truth = np.random.default_rng(0), truth_of(n_rows)
    odds = np.where(random.random((N_CLASSES, width)) < 0.02, 10, 1) / (10 + np.arange(width))
    pools = np.array([random.choice(width, 2**19, p=one / one.sum()) for one in odds], np.int32)
    for classes in np.array_split(truth, n_rows * n_draws // 2**23 + 1):
        draws = np.sort(
            pools[classes[:, None], random.integers(2**19, size=(len(classes), n_draws))]
        )
        is_first = np.diff(draws, prepend=-1) > 0
        values = np.diff(np.flatnonzero(is_first), append=draws.size).astype(np.float32)
        starts = np.r_[0, is_first.sum(axis=1).cumsum()].astype(np.int32)
        yield sparse.csr_array((values, draws[is_first], starts), (len(classes), width))


def write_documents(path: Path, n_rows: int, n_draws: int) -> None:
    sparse.save_npz(path, sparse.vstack(list(counts(n_rows, N_TERMS, n_draws))), compressed=False)


def write_cells(path: Path, n_rows: int, n_draws: int) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        matrix, lengths = file.create_group("X"), [[0]]
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        matrix.attrs["shape"] = n_rows, N_GENES
        for name, dtype in (("data", "f4"), ("indices", "i4")):
            matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(2**17,))
        for rows in counts(n_rows, N_GENES, n_draws):
            lengths.append(np.diff(rows.indptr))
            for name in ("data", "indices"):
                matrix[name].resize((len(matrix[name]) + rows.nnz,))
                matrix[name][-rows.nnz :] = getattr(rows, name)
        matrix["indptr"] = np.concatenate(lengths).cumsum(dtype=np.int64)
        for group, stem, n_names in (("obs", "cell", n_rows), ("var", "gene", N_GENES)):
            names = np.array([f"{stem}{at}" for at in range(n_names)], h5py.string_dtype())
            file[f"{group}/_index"] = names
            file[f"{group}/_index"].attrs["encoding-type"] = "string-array"
            file[group].attrs.update({"encoding-type": "dataframe", "_index": "_index"})
            file[group].attrs["column-order"] = []
            for item in (file[group], file[f"{group}/_index"]):
                item.attrs["encoding-version"] = "0.2.0"


def generated(folder: Path, write: Callable[..., None], n_rows: int, n_draws: int) -> Path:
    suffix = ".npz" if write is write_documents else ".h5ad"
    path = folder / f"counts-{n_rows}-{n_draws}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_stem("draft"), n_rows, n_draws)
        draft.replace(path)
    warm_file_cache(path)
    return path.absolute()


def line(path: Path, name: str, usage: Usage, labels: np.ndarray) -> list[object]:
    score = adjusted_mutual_info_score(truth_of(len(labels)), labels)
    figures = f"{usage.seconds:.1f}", f"{usage.cpu_seconds:.1f}", mebibytes(usage.peak_bytes)
    return [path.name, name, *figures, len(np.unique(labels)), f"{score:.3f}"]


def ours(path: Path, k: int | str, *options: str) -> list[object]:
    with run(BIRCHDISK, path, k, [*options, "--memory", "1GiB"]) as done:
        labels = pd.read_parquet(done.out / "labels.parquet")["cluster"].to_numpy()
        return line(path, BIRCHDISK, done.usage, labels)


def peer(path: Path, name: str, python: str, script: str) -> list[object]:
    usage = measure([python, "-c", script, path, saved := path.with_name("labels.npy")])
    return line(path, name, usage, np.load(saved))


def text_scores(path: Path) -> np.ndarray:
    """The mean AMI at the true k, of birchdisk and of scikit-learn."""
    frame = pd.read_parquet(path).query("truth != 'oos'")  # clinc150's rows that are out of scope
    rows, k, found = (
        TfidfVectorizer(min_df=2).fit_transform(frame["text"]),
        frame["truth"].nunique(),
        [],
    )
    for seed in range(N_SEEDS):
        reduced = normalize(TruncatedSVD(100, random_state=seed).fit_transform(rows))
        own = birchdisk.cluster(rows, k=k, seed=seed).labels["cluster"].to_numpy()
        other = KMeans(k, random_state=seed).fit_predict(reduced)
        found.append([adjusted_mutual_info_score(frame["truth"], one) for one in (own, other)])
    return np.mean(found, axis=0)


def main() -> None:
    parser = new_parser(__doc__)
    add_data_options(parser)
    add_selection(parser, "--parts", ["documents", "cells"])
    parser.add_argument("--texts", type=Path, help=f"a folder with {', '.join(TEXTS)}, as Parquet")
    parser.add_argument("--scanpy", metavar="PYTHON", help="an interpreter with scanpy and igraph")
    parser.add_argument("--scanpy-rows", type=int, default=100_000, metavar="N")
    options = parser.parse_args()
    if options.texts:
        found = {name: text_scores(options.texts / f"{name}.parquet") for name in TEXTS}
        found["mean"] = np.mean(list(found.values()), axis=0)
        scores = ([name, *(f"{score:.3f}" for score in own)] for name, own in found.items())
        print_table("AMI on TF-IDF", ["set", BIRCHDISK, "scikit-learn"], scores)
    n_rows, lines = int(N_ROWS * options.scale), []
    if "documents" in options.parts:
        for n_draws in (120, 30, 60):
            path = generated(options.data, write_documents, n_rows, n_draws)
            lines.append(ours(path, N_CLASSES, "--counts", "tfidf"))
        lines.append(peer(path, "scikit-learn", sys.executable, SCIKIT_LEARN))
    if "cells" in options.parts:
        for n_cells in (n_rows, *([options.scanpy_rows] if options.scanpy else [])):
            path = generated(options.data, write_cells, n_cells, 1500)
            lines.append(ours(path, "auto", "--counts", "lognorm", "--method", "graph"))
        if options.scanpy:
            lines.append(peer(path, "scanpy", options.scanpy, SCANPY))
    columns = ["input", "contender", "seconds", "CPU seconds", "peak MiB", "clusters", "AMI"]
    print_table("Time", columns, lines)


if __name__ == "__main__":
    main()
