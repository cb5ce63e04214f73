"""Sorting a sparse matrix by rows on disk, if it is stored by columns or by coordinates.

It is a distribution sort. One pass counts each row's cells, which tells where each band of rows
belongs in the file. A second puts the cells in their bands, and then each band is sorted in memory.
The file has CSR's `indptr`, and then a record for each cell.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.sparse_rows import require_within, runs_of

Fetch = Callable[[str, int, int], NDArray[Any]]  # from and to these items of the named array

_RUN_CELLS = 2**20  # read, or sorted, at a time
_BAND_ROWS = 2**16  # NumPy sorts numbers of 16 bits in linear time
_CELL_BYTES, _ROW_BYTES = 80, 28


def sorting_bytes(n_rows: int, width: int, n_cells: int) -> int:
    return _CELL_BYTES * min(max(_RUN_CELLS, width), n_cells) + _ROW_BYTES * n_rows + 16 * width


def _record(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([("row_in_band", "u2"), ("indices", "i4"), ("data", dtype)])


def _read(file: IO[bytes], offset: int, dtype: Any, start: int, stop: int) -> NDArray[Any]:
    itemsize = np.dtype(dtype).itemsize
    file.seek(offset + start * itemsize)
    return np.frombuffer(file.read((stop - start) * itemsize), dtype)


def sort_by_rows(
    fetch: Fetch, layout: str, n_rows: int, width: int, n_cells: int, dtype: Any, path: Path
) -> None:
    row_array, record = "row" if layout == "coo" else "indices", _record(dtype)
    runs = [(at, min(at + _RUN_CELLS, n_cells)) for at in range(0, n_cells, _RUN_CELLS)]
    starts = np.zeros(n_rows + 1, np.int64)
    for run in runs:
        require_within(rows := fetch(row_array, *run), n_rows)
        np.add.at(starts[1:], rows, 1)
    starts = np.cumsum(starts)
    edges = np.array([*(band.start for band in runs_of(starts, _RUN_CELLS, _BAND_ROWS)), n_rows])
    band_of = np.arange(len(edges) - 1, dtype=np.min_scalar_type(len(edges))).repeat(np.diff(edges))
    columns_of, ends = _column_finder(fetch, layout, width, n_cells), starts[edges[:-1]]
    draft = path.with_suffix(f".{uuid.uuid4().hex}")  # so that no reader finds it half written
    with draft.open("w+b") as file:
        offset = file.write(starts.data)

        def write(records: NDArray[Any], at: int) -> None:
            file.seek(offset + at * record.itemsize)
            file.write(records.view(np.uint8).data)

        for run in runs:
            rows, records = fetch(row_array, *run), np.empty(run[1] - run[0], record)
            bands = band_of[rows]
            records["row_in_band"] = rows.astype(np.int64) - edges[bands]
            records["indices"], records["data"] = columns_of(*run), fetch("data", *run)
            records, counts = records.take(np.argsort(bands, kind="stable")), np.bincount(bands)
            for band, own in enumerate(np.split(records, np.cumsum(counts)[:-1])):
                if len(own):
                    write(own, ends[band])
                    ends[band] += len(own)
        for start, stop in zip(starts[edges[:-1]].tolist(), ends.tolist(), strict=True):
            records = _read(file, offset, record, start, stop)
            write(records.take(np.argsort(records["row_in_band"], kind="stable")), start)
    draft.replace(path)


def _column_finder(
    fetch: Fetch, layout: str, width: int, n_cells: int
) -> Callable[[int, int], NDArray[Any]]:
    """A function that gives the columns of a run of stored cells."""

    def stored(start: int, stop: int) -> NDArray[Any]:
        require_within(columns := fetch("col", start, stop), width)
        return columns

    if layout == "coo":
        return stored
    starts = fetch("indptr", 0, width + 1).astype(np.int64)
    if starts[0] or starts[-1] != n_cells or np.diff(starts).min() < 0:
        raise ValueError("the columns of a sparse matrix do not fit its values")
    return lambda *run: np.arange(width, dtype=np.int32).repeat(np.diff(starts.clip(*run)))


@contextmanager
def sorted_arrays(path: str, n_rows: int, dtype: np.dtype[Any]) -> Iterator[Fetch]:
    def fetch(name: str, start: int, stop: int) -> NDArray[Any]:
        if name == "indptr":
            return _read(file, 0, np.int64, start, stop)
        return _read(file, 8 * (n_rows + 1), _record(dtype), start, stop)[name]

    with Path(path).open("rb") as file:
        yield fetch
