"""A sparse matrix as a table with one vector column, and any columns that annotate its rows."""

import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.data.sparse_rows import CELL_BYTES, PIECE_CELLS, PIECE_ROWS, SparseRows, runs_of
from birchdisk.read import arrow
from birchdisk.read.arrays.layout import UnusableError
from birchdisk.read.arrow.building import SPARK_VECTOR, spark_vectors
from birchdisk.read.part import (
    PIECE_BYTES,
    VECTOR,
    Column,
    ColumnSpan,
    KeptCost,
    Part,
    Piece,
    PlacedValues,
    ReadCost,
    decoding,
)
from birchdisk.read.sparse.sorting import Fetch, sort_by_rows, sorted_arrays, sorting_bytes

MATRIX = "X"  # the name of its column
ARRAYS = {  # by SciPy's names for the layouts, and for their arrays
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
}
MAX_NARROW = 256  # columns of a sparse matrix that is better made dense than projected
_MAX_COLUMNS = 2**31 - 1


class Matrix(NamedTuple):
    layout: str  # one of ARRAYS; or "dense", as AnnData's may be
    n_rows: int
    width: int
    n_cells: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, layout: str, shape: Sequence[int], arrays: dict[str, Any]) -> "Matrix":
        """Check the shapes and the types of the stored `arrays`, of which nothing is read."""
        values, *indices = (arrays[name] for name in ARRAYS[layout])
        if values.dtype.kind not in "biuf":
            raise UnusableError(f"is a sparse matrix of {values.dtype}, and not of real numbers")
        if len(shape) != 2 or min(shape) < 0 or shape[1] > _MAX_COLUMNS:
            raise UnusableError(f"is a sparse array of the shape {tuple(map(int, shape))}")
        n_rows, width = map(int, shape)
        last = {"csr": (n_rows + 1,), "csc": (width + 1,), "coo": values.shape}[layout]
        fit = len(values.shape) == 1 and [one.shape for one in indices] == [values.shape, last]
        if not (fit and all(one.dtype.kind in "iu" for one in indices)):
            raise UnusableError("is a sparse matrix whose arrays do not fit its shape")
        return cls(layout, n_rows, width, values.shape[0], values.dtype)


class SparsePart(Part):
    """A subclass fetches slices of the arrays. Other layouts than CSR are sorted on disk, once."""

    open_bytes = 0  # what the format's library holds while it reads
    _sorted_path: str | None = None

    def _set_matrix(self, matrix: Matrix, others: Sequence[Column] = ()) -> None:
        self.matrix, self.n_rows = matrix, matrix.n_rows
        itemsize = 4 if np.can_cast(matrix.dtype, "f4") else 8
        vector = Column(MATRIX, SPARK_VECTOR, VECTOR, matrix.width, itemsize)
        self.columns = (vector, *others) if matrix.width else ()

    @abstractmethod
    def _open(self) -> AbstractContextManager[Fetch]: ...

    @property
    def location(self) -> str:
        return self._sorted_path or super().location

    def column_names(self) -> list[str]:
        """The names of the matrix's columns, if the file has them."""
        return []

    def use_folder(self, folder: Path) -> None:
        if self.matrix.layout in ("csc", "coo"):
            self._sorted_path = str(folder / f"sorted-{uuid.uuid4().hex}")

    def prepare(self) -> None:
        if self._sorted_path and not Path(self._sorted_path).exists():
            with decoding(self.file), self._open() as fetch:
                sort_by_rows(fetch, *self.matrix, Path(self._sorted_path))

    def rows(self, start: int, stop: int) -> Iterator[SparseRows]:
        self.prepare()
        matrix, path = self.matrix, self._sorted_path
        opened = sorted_arrays(path, matrix.n_rows, matrix.dtype) if path else self._open()
        with decoding(self.file), opened as fetch:
            starts = fetch("indptr", start, start + 1).astype(np.int64)
            for at in range(start, stop, PIECE_ROWS):
                ends = fetch("indptr", at + 1, min(at + PIECE_ROWS, stop) + 1)
                starts = np.r_[starts[-1], ends.astype(np.int64)]
                counts = np.diff(starts)
                if min(starts[0], counts.min()) < 0 or starts[-1] > matrix.n_cells:
                    raise ValueError("the rows of a sparse matrix do not fit its values")
                for run in runs_of(starts, PIECE_CELLS, PIECE_ROWS):
                    cells = int(starts[run.start]), int(starts[run.stop])
                    stored = fetch("indices", *cells), fetch("data", *cells)
                    yield SparseRows.checked(counts[run], *stored, matrix.width)

    def rows_bytes(self) -> int:
        """The memory that `rows` needs."""
        matrix = self.matrix
        n_bytes = CELL_BYTES * min(max(PIECE_CELLS, matrix.width), matrix.n_cells)
        if matrix.layout != "csr":
            n_bytes = max(n_bytes, sorting_bytes(matrix.n_rows, matrix.width, matrix.n_cells))
        return self.open_bytes + n_bytes

    def boundaries(self) -> Sequence[int]:
        return range(0, self.n_rows, PIECE_ROWS)

    def read_units(self, spans: Sequence[ColumnSpan]) -> list[list[ColumnSpan]]:
        return [list(spans)]

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        names = [span.name for unit in units for span in unit if span.name != MATRIX]
        n_bytes = self.kept_cost(names).resident_bytes if names else 0
        return ReadCost(n_bytes + self.rows_bytes() + 4 * PIECE_BYTES, [0] * len(units))

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        names = [span.name for span in spans]
        step = max(PIECE_BYTES // (8 * self.matrix.width), 1) if MATRIX in names else PIECE_ROWS
        for values in self._columns(names, start, stop):
            for at in range(0, len(values[0]), step):
                pairs = zip(spans, (one[at : at + step] for one in values), strict=True)
                yield [PlacedValues(span.position, _as_numbers(one)) for span, one in pairs]

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        others = [name for name in names if name != MATRIX]
        cost = self._annotations_cost(others) if others else KeptCost(0, 0)
        if MATRIX not in names:
            return cost
        row_bytes = 16 + 12 * self.matrix.n_cells // self.n_rows
        n_bytes = cost.resident_bytes + self.rows_bytes(), cost.row_bytes + row_bytes
        return KeptCost(*n_bytes, 8 * max(PIECE_CELLS, self.matrix.width))

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        for values in self._columns(names, start, stop):
            yield list(map(_as_arrow, values))

    def _columns(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[Any]]:
        """The same few rows of each: a piece of the matrix, and Arrow arrays of the others."""
        others = [name for name in names if name != MATRIX]
        if MATRIX not in names:
            yield from self._annotations(others, start, stop)
            return
        place, pieces = names.index(MATRIX), self._annotations(others, start, stop)
        arrays: list[pa.Array] = []
        for rows in self._pieces(start, stop):
            while len(rows):  # the two sides come in pieces of different lengths
                if others and not (arrays and len(arrays[0])):
                    arrays = next(pieces)
                n_rows = min(map(len, [rows, *arrays]))
                values = [array[:n_rows] for array in arrays]
                yield [*values[:place], rows[0:n_rows], *values[place:]]
                rows, arrays = rows[n_rows : len(rows)], [array[n_rows:] for array in arrays]

    def _pieces(self, start: int, stop: int) -> Iterator[Any]:
        """Runs of the matrix's rows: sparse ones, or arrays if it is dense."""
        return self.rows(start, stop)

    def _annotations_cost(self, names: Sequence[str]) -> KeptCost:
        """As `kept_cost`, of the columns beside the matrix, in a format that has any."""
        return KeptCost(0, 0)

    def _annotations(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        """Likewise, as `read_kept`."""
        return iter(())


def _as_numbers(values: Any) -> NDArray[Any]:
    if isinstance(values, pa.Array):
        return arrow.to_numbers(values)[:, None]
    return values.dense() if isinstance(values, SparseRows) else values


def _as_arrow(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray):
        values = SparseRows.of_dense(values)
    return spark_vectors(values) if isinstance(values, SparseRows) else values
