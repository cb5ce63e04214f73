"""The principal components of a sparse or very wide `X`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from birchdisk.algorithms.components import project
from birchdisk.data.arrays import Rows
from birchdisk.data.components import Components
from birchdisk.data.sparse_rows import PIECE_CELLS, SparseRows, runs_of
from birchdisk.errors import BudgetError, InputError
from birchdisk.options.settings import Settings, parse_options
from birchdisk.projection.projector import Projector
from birchdisk.projection.recipe import projected
from birchdisk.read import PythonObject, Selection, open_object
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ONE_THREAD


def _as_matrix(X: Any) -> Any:
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") and not hasattr(X, "iloc") else check_array(X)


def learned_components(X: Any, **options: Any) -> Components | None:
    """Those that the command would project `X` onto with these options, if any."""
    settings, given = Settings(parse_options(options | {"scale": "none"})), _as_matrix(X)
    with tempfile.TemporaryDirectory(prefix="birchdisk-") as name:
        folder, matrix, n_bytes = Path(name), PythonObject(given, "X"), settings.run.memory
        every = None if sparse.issparse(given) else tuple(f"x{at}" for at in range(given.shape[1]))
        wide = open_object(matrix, Selection(every), spool_dir=folder, memory_bytes=n_bytes)
        projector = projected(wide, settings, folder, None, None).transform
        if not isinstance(projector, Projector):
            return None
        if (needed_bytes := projector.preparing_bytes(n_bytes)) > n_bytes:
            raise BudgetError(f"Projecting X needs memory='{(needed_bytes >> 20) + 1}MiB' or more.")
        return projector.learned(Progress())


class ProjectedRows:
    """It passes for an array of the components of `X`, and computes each slice when asked."""

    def __init__(self, X: Any, components: Components) -> None:
        self._matrix, self._components = _as_matrix(X), components
        if (width := self._matrix.shape[-1]) != components.recipe.width:
            raise InputError(f"X has {width} features, but the fit had {components.recipe.width}.")
        self.shape = self._matrix.shape[0], components.recipe.n_features

    def __getitem__(self, run: slice) -> Rows:
        start, stop, _ = run.indices(self.shape[0])
        pieces = (
            project(rows, self._components, "X", ONE_THREAD) for rows in self._pieces(start, stop)
        )
        points = np.concatenate([found.points for piece in pieces for found in piece])
        if len(empty := np.flatnonzero(np.isnan(points[:, 0]))):
            raise InputError(
                f"Row {start + empty[0]} of X has no counts, which counts='lognorm' cannot scale. "
                "Remove the empty rows."
            )
        return points

    def _pieces(self, start: int, stop: int) -> Iterator[SparseRows]:
        matrix, width = self._matrix, self._components.recipe.width
        if not sparse.issparse(matrix):
            for at in range(start, stop, step := max(PIECE_CELLS // width, 1)):
                yield SparseRows.of_dense(check_array(matrix[at : min(at + step, stop)]))
            return
        for run in runs_of(matrix.indptr[start : stop + 1], PIECE_CELLS, stop - start):
            rows = matrix[start + run.start : start + run.stop]
            yield SparseRows.checked(np.diff(rows.indptr), rows.indices, rows.data, width)
