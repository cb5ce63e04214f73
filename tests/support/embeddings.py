"""Unit vectors with near-copies, and the plain way to find those."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


def topics(n, n_topics=20, width=64, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(n_topics, size=n)
    centers = np.random.default_rng(99).normal(size=(n_topics, width))
    return unit(centers[truth] + random.normal(size=(n, width))), truth


def near(rows, noise, seed=0):
    return unit(rows + noise * unit(np.random.default_rng(seed).normal(size=rows.shape)))


def with_copies(n, share=0.3, width=64, noise=0.3):
    """Rows of which a share are near others, some of them by way of a third."""
    rows, n_copies = topics(round(n * (1 - share)), width=width)[0], round(n * share)
    copies = near(rows[: n_copies * 3 // 4], noise)
    rows = np.r_[rows, copies, near(copies[: n - len(rows) - len(copies)], noise, 1)]
    return np.random.default_rng(0).permutation(rows)


def write_embeddings(path, rows, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    ids = [f"d{at}" for at in range(len(rows))]
    pq.write_table(pa.table({"doc_id": ids, **columns, "embedding": vectors}), path, 2000)
    return path


def plain_matches(rows, radius, reference=None):
    """Each row's nearest kept row before it, or nearest of the reference, within reach; or -1."""
    rows, matches = np.asarray(rows, np.float64), np.full(len(rows), -1)
    for at, row in enumerate(rows):
        others = rows[:at] if reference is None else np.asarray(reference, np.float64)
        distances_sq = ((others - row) ** 2).sum(axis=1)
        distances_sq[matches[:at] >= 0 if reference is None else False] = np.inf
        if (distances_sq <= radius**2).any():
            matches[at] = np.nanargmin(distances_sq)
    return matches


def matches_of(result):
    return result.duplicates["duplicate_of"].fill_null(-1).to_numpy()
