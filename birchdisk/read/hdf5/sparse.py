"""Sparse matrices in HDF5, as AnnData and 10x Genomics store them, with their cells and genes."""

from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa

from birchdisk.read import arrow
from birchdisk.read.arrays.layout import (
    Address,
    Layout,
    StoredArray,
    UnusableError,
    column_from_dtype,
    table_of,
)
from birchdisk.read.hdf5.attributes import number_attribute, text_attribute
from birchdisk.read.hdf5.datasets import stored_array
from birchdisk.read.part import INDEX, TEXT, Column
from birchdisk.read.sparse.part import ARRAYS, MATRIX, Matrix

_ANNOTATION = "annotation"  # a role, so that such a column is a feature only if it is named
MASK = "\0mask"  # ends the name of the stored column that tells where another is null


class SparseLayout(NamedTuple):
    matrix: Matrix
    chunk_bytes: int  # of the largest that is decoded whole
    names: str | None  # the dataset with the names of its columns
    annotations: Layout | None  # as stored, with codes and masks
    categories: dict[str, str]  # for each column of codes, the dataset with their values


def sparse_shape(group: h5py.Group) -> tuple[int, ...]:
    """The shape of a sparse matrix from AnnData, 10x Genomics or MATLAB; empty if not recorded."""
    shape = number_attribute(group, "shape") or number_attribute(group, "h5sparse_shape")
    if getattr(group.get("shape"), "shape", None) == (2,):
        shape = list(group["shape"][()])
    if "MATLAB_sparse" in group.attrs and "jc" in group:
        shape = [group.attrs["MATLAB_sparse"], group["jc"].size - 1]
    return tuple(map(int, shape))


def sparse_layout(group: h5py.Group, path: str) -> SparseLayout:
    shape, root = sparse_shape(group), group.file
    layout = text_attribute(group, "encoding-type").removesuffix("_matrix")
    layout = layout or text_attribute(group, "h5sparse_format")
    if is_tenx := "barcodes" in group:  # a column for each cell, so its transpose is CSR
        layout, shape = "csr", shape[::-1]
    arrays = {name: group.get(name) for name in ARRAYS.get(layout, ())}
    if not (arrays and all(isinstance(one, h5py.Dataset) for one in arrays.values())):
        raise UnusableError("is a sparse matrix, but not in the form of AnnData or 10x Genomics")
    matrix = Matrix.of(layout, shape, arrays)
    chunk_bytes = max(stored_array(one, one.name).chunk_bytes for one in arrays.values())
    if not is_tenx:
        return annotated(matrix, chunk_bytes, root, path)
    names = group.get("features/name", group.get("gene_names"))
    return _layout(matrix, chunk_bytes, names, {"barcode": group["barcodes"]}, "barcode")


def is_annotated(root: h5py.File, path: str) -> bool:
    """Whether it is a matrix of AnnData's with a row for each cell."""
    has_cells = path.partition("/")[0] in ("X", "layers", "raw", "obsm", "obsp")
    return has_cells and isinstance(root.get("obs"), h5py.Group)


def annotated(matrix: Matrix, chunk_bytes: int, root: h5py.File, path: str) -> SparseLayout:
    """The matrix with any names and annotations that AnnData has for it."""
    index, members, names = "", {}, None
    if is_annotated(root, path):
        index, members = text_attribute(root["obs"], "_index"), dict(root["obs"].items())
    owner = {"X": "var", "layers": "var", "raw": "raw/var"}.get(path.partition("/")[0])
    if owner and isinstance(var := root.get(owner), h5py.Group):
        names = var.get(text_attribute(var, "_index") or "_index")
    return _layout(matrix, chunk_bytes, names, members, index)


def _layout(
    matrix: Matrix, chunk_bytes: int, names: Any, members: dict[str, Any], index: str
) -> SparseLayout:
    names = names.get("values") if isinstance(names, h5py.Group) else names
    has_names = isinstance(names, h5py.Dataset) and names.shape == (matrix.width,)
    annotations = _annotations(members, index, matrix.n_rows)
    return SparseLayout(matrix, chunk_bytes, names.name if has_names else None, *annotations)


def _annotations(
    members: dict[str, Any], index: str, n_rows: int
) -> tuple[Layout | None, dict[str, str]]:
    """The columns of AnnData's `obs`. One that has categories or nulls is a group of arrays."""
    stored: list[tuple[Column, StoredArray]] = []
    categories = {}
    for name, item in members.items():
        name, values, mask, labels = "obs_X" if name == MATRIX else name, item, None, None
        if isinstance(item, h5py.Group):
            values = item.get("codes", item.get("values"))
            mask, labels = item.get("mask"), item.get("categories")
            labels = labels.get("values") if isinstance(labels, h5py.Group) else labels
        elif item is not None and isinstance(item.attrs.get("categories"), h5py.Reference):
            labels = item.file[item.attrs["categories"]]  # before AnnData 0.8
        if any(getattr(one, "shape", ()) != (n_rows,) for one in (values, mask or values)):
            continue
        column = column_from_dtype(name, values.dtype)
        column = column._replace(role=INDEX if name == index else _ANNOTATION)
        stored.append((column, stored_array(values, values.name)))
        if mask is not None:
            stored.append(
                (column_from_dtype(name + MASK, mask.dtype), stored_array(mask, mask.name))
            )
        if isinstance(labels, h5py.Dataset):
            categories[name] = labels.name
    if not stored:
        return None, {}
    placed = ((column, Address(at, None, 0)) for at, (column, _) in enumerate(stored))
    return table_of((array for _, array in stored), placed), categories


def as_shown(column: Column, categories: dict[str, str]) -> Column:
    if column.name not in categories:
        return column
    return column._replace(type=pa.string(), kind=TEXT, is_categorical=True)


def decode(stored: pa.Array, labels: pa.Array | None, mask: pa.Array | None) -> pa.Array:
    """A column's values, from its codes, of which -1 is null, or from its mask of nulls."""
    if labels is not None:
        codes = arrow.to_numbers(stored).astype(np.int64)
        return labels.take(arrow.from_numpy(codes, codes >= 0))
    if mask is not None:
        return stored.take(arrow.from_numpy(np.arange(len(mask)), arrow.to_numbers(mask) == 0))
    return stored


def texts_of(dataset: h5py.Dataset) -> list[str]:
    values = np.ravel(dataset[()]).tolist()
    return [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in values]
