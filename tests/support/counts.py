"""Sparse matrices of counts with known topics, and the files that hold them."""

import h5py
import numpy as np
import pyarrow as pa
from scipy import sparse

TEXT = h5py.string_dtype()


def topic_counts(n_rows=300, width=600, k=3, seed=0):
    """A row of topic t has most of its counts in the columns 10 t to 10 t + 9."""
    random = np.random.default_rng(seed)
    truth = random.integers(k, size=n_rows)
    own = 10 * truth[:, None] + random.integers(10, size=(n_rows, 14))
    columns = np.c_[own, random.integers(width, size=(n_rows, 6))].ravel().astype("i4")
    cells = np.ones(len(columns), "f4"), (np.arange(n_rows, dtype="i4").repeat(20), columns)
    return sparse.csr_array(cells, (n_rows, width)), truth


def write_anndata(path, matrix, truth=None, genes=None, **options):
    """As anndata 0.12 writes it, with a column of categories and one with nulls."""
    n_rows, width = matrix.shape
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr"):
            file.create_dataset(f"X/{name}", data=getattr(matrix, name), **options)
        file["X"].attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        file["obs/cell"] = np.array([f"{path.stem}-{at}" for at in range(n_rows)], TEXT)
        file["var/gene"] = np.array(genes or [f"g{at}" for at in range(width)], TEXT)
        file["obs"].attrs["_index"], file["var"].attrs["_index"] = "cell", "gene"
        file["obs/kind/codes"] = np.zeros(n_rows, "i1") if truth is None else truth - 1
        file["obs/kind/categories"] = np.array(["B", "T"], TEXT)
        file["obs/age/values"], file["obs/age/mask"] = np.arange(n_rows), np.arange(n_rows) == 1
        file["obsm/X_umap"] = np.ones((n_rows, 2))
    return path


def spark_column(matrix):
    n_rows, width = matrix.shape
    fields = {
        "type": np.zeros(n_rows, "i1"),
        "size": np.full(n_rows, width, "i4"),
        "indices": pa.ListArray.from_arrays(matrix.indptr, matrix.indices),
        "values": pa.ListArray.from_arrays(matrix.indptr, matrix.data.astype("f8")),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
