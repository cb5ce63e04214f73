"""Reading a labels file back, in bounded memory: Parquet, a folder of its parts, or HDF5."""

import hashlib
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.read import FoundFile, arrow
from birchdisk.read.columns.kept import as_texts
from birchdisk.read.parquet import ParquetPart
from birchdisk.read.part import PIECE_BYTES
from birchdisk.write.labels.row_hashes import ROW_HASH
from birchdisk.write.names import LABELS

if TYPE_CHECKING:
    import h5py

_RESULTS = ("cluster", "distance", "outlier", ROW_HASH)
_BATCH_ROWS = 65_536
_MOST_PAIRS = 2_000_000
_LONGEST_SHOWN = 1000  # characters of a kept value
_LONGEST_CLASS = 64  # a longer name is counted under its digest


def kept_values(path: Path, rows: Iterable[int]) -> dict[int, dict[str, str]]:
    """The columns before `cluster`, as text of a bounded length, for each of a few rows."""
    wanted = sorted(set(rows))
    read = _kept_in_hdf5 if path.name == LABELS["hdf5"] else _kept_in_parquet
    try:
        return dict(read(path, wanted))
    except (OSError, IndexError, InputError) as error:
        raise InputError(
            f"Cannot read {path}: {error.__cause__ or error}. Restore it from a copy, or run the "
            "command again."
        ) from error


def class_counts(path: Path) -> Counter[tuple[object, int]]:
    """How many rows have each value of the first column and each cluster.

    Skipped rows, and rows where that column is null or NaN, are not counted.
    """
    counts: Counter[tuple[object, int]] = Counter()
    read = _pairs_in_hdf5 if path.name == LABELS["hdf5"] else _pairs_in_parquet
    for classes, clusters in read(path):
        encoded = classes.dictionary_encode()
        names = list(map(_class_key, encoded.dictionary.to_pylist()))
        n_slots = int(clusters.max()) + 1
        known = arrow.validity(classes) & (clusters >= 0)
        codes = arrow.raw_values(encoded.indices)[known].astype(np.int64) * n_slots
        pairs, sizes = np.unique(codes + clusters[known], return_counts=True)
        for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
            name = names[pair // n_slots]
            if name == name:  # NaN is not
                counts[name, pair % n_slots] += size
        if len(counts) > _MOST_PAIRS:
            raise InputError(
                f"The --truth column makes over {_MOST_PAIRS:,} different pairs with the clusters. "
                "Name a column of classes, not of identifiers or measurements."
            )
    return counts


def _class_key(name: object) -> object:
    if isinstance(name, str | bytes) and len(name) > _LONGEST_CLASS:
        return hashlib.sha256(name.encode() if isinstance(name, str) else name).digest()
    return name


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


def _parquet_parts(path: Path) -> Iterator[ParquetPart]:
    for part in sorted(path.glob("[!._]*")) if path.is_dir() else [path]:
        status = part.stat()
        yield ParquetPart(FoundFile(str(part), status.st_size, status.st_mtime_ns), sys.maxsize)


def _within(wanted: Sequence[int], start: int, n_rows: int) -> Sequence[int]:
    return wanted[bisect_left(wanted, start) : bisect_left(wanted, start + n_rows)]


def _kept_in_parquet(path: Path, wanted: Sequence[int]) -> Iterator[tuple[int, dict[str, str]]]:
    start = 0
    for part in _parquet_parts(path):
        names = [column.name for column in part.columns if column.name not in _RESULTS]
        own = [row - start for row in _within(wanted, start, part.n_rows)] if names else []
        for _, in_group in groupby(own, partial(bisect_right, part.boundaries())):
            rows = list(in_group)
            at = rows[0]
            for arrays in part.read_kept(names, at, rows[-1] + 1):
                for row in _within(rows, at, len(arrays[0])):
                    texts = (_shortened(as_texts(a.slice(row - at, 1))[0]) for a in arrays)
                    yield start + row, dict(zip(names, texts, strict=True))
                at += len(arrays[0])
        start += part.n_rows


def _kept_in_hdf5(path: Path, wanted: Sequence[int]) -> Iterator[tuple[int, dict[str, str]]]:
    import h5py

    with h5py.File(path, "r") as file:
        columns = {
            name: column
            for name, column in list(file.items())  # left midway, it would keep h5py's lock
            if name not in _RESULTS and isinstance(column, h5py.Dataset)
        }

        def text(name: str, row: int) -> str:
            if f"is_null/{name}" in file and file[f"is_null/{name}"][row]:
                return ""
            value = columns[name][row]
            unit = columns[name].attrs.get("type", "")
            if unit.startswith(("timestamp", "date")):
                ticks = unit.partition("[")[2].rstrip("]").partition(",")[0].replace("day", "D")
                return str(np.datetime64(int(value), ticks))
            return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

        for row in wanted:
            yield row, {name.replace("%2F", "/"): _shortened(text(name, row)) for name in columns}


def _pairs_in_parquet(path: Path) -> Iterator[tuple[pa.Array, np.ndarray]]:
    for part in _parquet_parts(path):
        for classes, clusters in part.read_kept([part.columns[0].name, "cluster"], 0, part.n_rows):
            yield classes, arrow.raw_values(clusters)


def _pairs_in_hdf5(path: Path) -> Iterator[tuple[pa.Array, np.ndarray]]:
    import h5py

    with h5py.File(path, "r") as file:
        name = next(iter(file))
        for run in _runs(path, file[name]):
            clusters = file["cluster"][run]
            if f"is_null/{name}" in file:
                clusters[file[f"is_null/{name}"][run]] = -1
            yield arrow.from_numpy(file[name][run]), clusters


def _runs(path: Path, dataset: "h5py.Dataset") -> Iterator[slice]:
    """Slices that cover `dataset`, each of about PIECE_BYTES if it holds text."""
    for start in range(0, len(dataset), _BATCH_ROWS):
        n_rows, cuts = min(_BATCH_ROWS, len(dataset) - start), []
        if dataset.dtype.kind == "O":
            # We store texts contiguously, so each row is 16 bytes that start with its length.
            offset = dataset.id.get_offset() + 16 * start
            ends = np.cumsum(np.fromfile(path, "<u4", 4 * n_rows, offset=offset)[::4])
            cuts = (np.flatnonzero(np.diff(ends // PIECE_BYTES)) + 1).tolist()
        for first, last in pairwise([0, *cuts, n_rows]):
            yield slice(start + first, start + last)
