"""Writing a stream of generated rows as Parquet, HDF5 or .npy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.errors import BirchdiskError, InputError
from birchdisk.filesystem.durable import replacing
from birchdisk.read import arrow
from birchdisk.write.tables import write_table

VECTOR_COLUMN = "features"
TRUTH_COLUMN = "truth_id"  # Named like an identifier, so that it is never a default feature.

Columns = dict[str, NDArray[Any]]


def write_generated(
    path: Path,
    blocks: Iterable[tuple[NDArray[np.float32], NDArray[np.int32]]],
    n_rows: int,
    *,
    vector: bool = False,
    truth: bool = True,
    overwrite: bool = False,
) -> None:
    """Write `blocks` of (rows, true clusters), `n_rows` in all, in the format that `path` names.

    A .npy file holds one array, so its true clusters go beside it, in `_NAME.truth_id.npy`. The
    underscore hides that file from a run on the whole folder.
    """
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(
            f"Cannot tell which format {path} should have. End its name with one of "
            f"{', '.join(_WRITERS)}."
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {path.parent}: {error.strerror}. Choose another place."
        ) from error
    vector = vector or write is _write_npy
    tables = (_columns(rows, ids if truth else None, vector) for rows, ids in blocks)
    try:
        write(path, tables, n_rows)
    except OSError as error:
        raise BirchdiskError(
            f"Cannot write {path}: {error}. Check the folder's free space and permissions."
        ) from error


def _columns(rows: NDArray[np.float32], truth: NDArray[np.int32] | None, vector: bool) -> Columns:
    columns: Columns = (
        {VECTOR_COLUMN: rows}
        if vector
        else {f"x{axis}": values for axis, values in enumerate(np.ascontiguousarray(rows.T))}
    )
    return columns if truth is None else columns | {TRUTH_COLUMN: truth}


def _write_parquet(path: Path, blocks: Iterator[Columns], n_rows: int) -> None:
    batches = (
        pa.RecordBatch.from_arrays(list(map(arrow.from_numpy, block.values())), list(block))
        for block in blocks
    )
    with replacing(path) as draft:
        write_table(draft, batches)


def _write_hdf5(path: Path, blocks: Iterator[Columns], n_rows: int) -> None:
    with replacing(path) as draft, h5py.File(draft, "w", track_order=True) as file:
        start = 0
        for block in blocks:
            for name, values in block.items():
                dataset = file.require_dataset(name, (n_rows, *values.shape[1:]), values.dtype)
                dataset[start : start + len(values)] = values
            start += len(values)
        if VECTOR_COLUMN in file and TRUTH_COLUMN in file:
            # As the labels of the row axis, the truth is not a second dataset to choose from.
            file[TRUTH_COLUMN].make_scale(TRUTH_COLUMN)
            file[VECTOR_COLUMN].dims[0].attach_scale(file[TRUTH_COLUMN])


def _write_npy(path: Path, blocks: Iterator[Columns], n_rows: int) -> None:
    paths = {VECTOR_COLUMN: path, TRUTH_COLUMN: path.with_name(f"_{path.stem}.{TRUTH_COLUMN}.npy")}
    files: dict[str, IO[bytes]] = {}
    with ExitStack() as stack:
        for block in blocks:
            for name, values in block.items():
                if name not in files:
                    draft = stack.enter_context(replacing(paths[name]))
                    files[name] = stack.enter_context(draft.open("wb"))
                    header = np.lib.format.header_data_from_array_1_0(values)
                    header["shape"] = (n_rows, *values.shape[1:])
                    np.lib.format.write_array_header_1_0(files[name], header)
                files[name].write(values.data)
    if TRUTH_COLUMN not in files:
        paths[TRUTH_COLUMN].unlink(missing_ok=True)  # It would describe the rows just replaced.


_WRITERS: dict[str, Callable[[Path, Iterator[Columns], int], None]] = {
    ".parquet": _write_parquet,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".npy": _write_npy,
}
