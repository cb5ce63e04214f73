"""Arrays, memory maps, HDF5 datasets, data frames and sparse matrices, a block at a time."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.prepare.preparation import LARGEST_VALUE, LARGEST_WEIGHT
from birchdisk.data.source import Block, ReadingPlan, Source, block_rows
from birchdisk.data.sparse_rows import require_within
from birchdisk.errors import InputError
from birchdisk.estimator.sparse import SparseMatrix
from birchdisk.read.sparse.part import MAX_NARROW

_FLOATS = [np.float64, np.float32]
_CHECKS = {
    "accept_sparse": "csr",
    "dtype": _FLOATS,
    "ensure_all_finite": False,
    "input_name": "X",
}


class ValidatedRows(Source):
    """A `Source` over `X`, checked as scikit-learn checks it, but a block at a time."""

    def __init__(self, X: Any, sample_weight: Any, estimator_name: str) -> None:
        self._name, self.n_passes = estimator_name, 0
        shape = getattr(X, "shape", ())
        if sparse.issparse(X) and len(shape) == 2:
            X = X.tocsr()
        elif len(shape) != 2 or not all(shape) or not hasattr(X, "__getitem__"):
            X = check_array(X, estimator=self._name, **_CHECKS)
        self._rows = getattr(X, "iloc", X)
        self._is_wide_and_sparse = sparse.issparse(X) and X.shape[1] > MAX_NARROW
        if self._is_wide_and_sparse:  # since the kernels trust its indices
            require_within(X.indices, X.shape[1])
            require_within(np.diff(X.indptr, prepend=0, append=len(X.data)), len(X.data) + 1)
        self.n_rows, self.features = X.shape[0], _numbered(X.shape[1])
        self.dtype: np.dtype = self.read(slice(0, 1)).dtype
        self.itemsize = self.dtype.itemsize
        self.weights = None if sample_weight is None else self._checked_weights(sample_weight)

    @cached_property
    def wide_matrix(self) -> SparseMatrix | None:
        """`X`, if it is sparse and too wide to be made dense."""
        if not self._is_wide_and_sparse:
            return None
        self._check_range(self._rows.data)
        return SparseMatrix(self._rows, self.weights)

    def narrowed(
        self, centers: np.ndarray | None, budget_bytes: int
    ) -> tuple["ValidatedRows", Indices | slice]:
        """The rows in only the columns that they or the centers fill, if most others are empty."""
        X = self._rows
        # That takes a copy of the indices, which may have only a small part of the budget.
        if not self._is_wide_and_sparse or 8 * X.indices.nbytes > budget_bytes:
            return self, slice(None)
        used = np.zeros(X.shape[1], np.bool_)
        used |= centers is not None and centers.any(axis=0)
        used[X.indices] = used[0] = True
        if 2 * len(columns := np.flatnonzero(used)) > len(used):
            return self, slice(None)
        places = np.empty(len(used), X.indices.dtype)
        places[columns] = np.arange(len(columns))
        X = sparse.csr_array((X.data, places[X.indices], X.indptr), (self.n_rows, len(columns)))
        return ValidatedRows(X, self.weights, self._name), columns

    def plan_reading(self, block_rows: int, available_bytes: int) -> ReadingPlan:
        """A block is converted from a slice of `X`, which may be a copy too."""
        return ReadingPlan(block_rows, 8 * min(block_rows, self.n_rows) * len(self.features))

    def blocks(self, plan: ReadingPlan, rows: range) -> Iterator[Block]:
        for start in rows[:: plan.block_rows]:
            run = slice(start, min(start + plan.block_rows, rows.stop))
            weights = None if self.weights is None else self.weights[run]
            yield Block(self.read(run), weights, is_in_range=True)
        self.n_passes += len(rows) == self.n_rows

    def __iter__(self) -> Iterator[Block]:
        return self.blocks(ReadingPlan(block_rows(len(self.features))), range(self.n_rows))

    def take(self, ascending: Indices) -> NDArray[np.floating]:
        """The rows at these positions."""
        taken, start = [], 0
        for rows, *_ in self:
            first, end = ascending.searchsorted([start, start + len(rows)])
            taken.append(rows.take(ascending[first:end] - start, axis=0))
            start += len(rows)
        return np.concatenate(taken)

    def _checked_weights(self, sample_weight: Any) -> Floats:
        if np.isscalar(sample_weight):
            sample_weight = np.full(self.n_rows, sample_weight)
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight"
        )
        if weights.shape != (self.n_rows,):
            raise InputError(
                f"sample_weight has the shape {weights.shape}. Give one weight for each of the "
                f"{self.n_rows:,} rows."
            )
        if weights.min() < 0 or not 0 < weights.max() <= LARGEST_WEIGHT:
            raise InputError(
                f"sample_weight runs from {weights.min():g} to {weights.max():g}. "
                f"Give weights from 0 to {LARGEST_WEIGHT:g} that are not all zero."
            )
        return weights

    def read(self, run: slice) -> NDArray[np.floating]:
        rows = self._rows[run]
        if (
            type(rows) is not np.ndarray or rows.dtype not in _FLOATS
        ):  # else it would change nothing
            rows = check_array(rows, estimator=self._name, **_CHECKS)
        rows = np.require(rows.toarray() if sparse.issparse(rows) else rows, None, ["C", "A", "E"])
        if not self.n_passes:  # a pass has checked every row
            self._check_range(rows)
        return rows

    def _check_range(self, cells: np.ndarray) -> None:
        least, most = float(cells.min(initial=0)), float(cells.max(initial=0))
        if not -LARGEST_VALUE <= least <= most <= LARGEST_VALUE:
            assert_all_finite(cells, estimator_name=self._name, input_name="X")
            raise InputError(
                f"X holds {np.abs(cells).max():g}, beyond the limit of {LARGEST_VALUE:g}. "
                "Rescale it, and leave no NaN in it."
            )


@lru_cache(2)  # of `X`, and of its narrowed copy
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"x{axis}" for axis in range(width))
