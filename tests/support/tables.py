"""Small inputs for tests, and reading what a run wrote."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.corpus import vectors


def blobs(n_rows, n_features, k, spread=20.0, seed=0):
    """Rows of unit normal clusters, and the cluster of each."""
    random = np.random.default_rng(seed)
    truth = random.integers(k, size=n_rows)
    centers = random.normal(size=(k, n_features)) * spread
    return centers[truth] + random.normal(size=(n_rows, n_features)), truth


def customers(n=3000, seed=0):
    """Three plans, each with light and heavy spenders; and the group of each row."""
    random = np.random.default_rng(seed)
    plan, heavy = random.integers(3, size=n), random.integers(2, size=n)
    spend = random.lognormal(6 * heavy - 8, 0.4)
    plans = np.array(["free", "équipe", "<firm>"])[plan]
    return pd.DataFrame({"plan": plans, "spend": spend}), 2 * plan + heavy


def write(path, rows, row_group_size=None, **more_columns):
    columns = {f"x{axis}": values for axis, values in enumerate(np.asarray(rows).T)}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns | more_columns), path, row_group_size=row_group_size)
    return path


def write_vectors(path, rows):
    """One column of vectors, which opens far sooner than hundreds of columns."""
    pq.write_table(pa.table({"v": vectors(rows)}), path, use_dictionary=False)
    return path


def read(path):
    table = pq.read_table(path)
    return {name: np.array(values) for name, values in table.to_pydict().items()}


def labels(out, column="cluster"):
    return pq.read_table(Path(out) / "labels.parquet")[column].to_numpy()


def labels_digest(out):
    """Of every value in the labels file. Its bytes also depend on when checkpoints fell."""
    columns = pq.read_table(Path(out) / "labels.parquet").columns
    return hashlib.sha256(b"".join(column.to_numpy().tobytes() for column in columns)).hexdigest()


def clusters(out):
    return read(Path(out) / "clusters.parquet")


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def sse(rows, labels):
    groups = (rows[labels == label] for label in np.unique(labels))
    return sum(((group - group.mean(axis=0)) ** 2).sum() for group in groups)
