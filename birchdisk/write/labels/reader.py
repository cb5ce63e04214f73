"""Reading a labels file back for a report or a sweep, in bounded memory."""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from birchdisk.errors import InputError
from birchdisk.filesystem.result_files import LABELS
from birchdisk.read import FoundFile, arrow
from birchdisk.read.columns.kept import as_texts, read_around
from birchdisk.read.parquet import ParquetPart

_MAX_PAIRS = 2_000_000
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
    """How many rows of Parquet labels have each value of the first column and each cluster.

    Skipped rows, and rows where that column is null or NaN, are not counted.
    """
    counts: Counter[tuple[object, int]] = Counter()
    pieces = (
        piece
        for part in _parquet_parts(path)
        for piece in part.read_kept([part.columns[0].name, "cluster"], 0, part.n_rows)
    )
    for classes, ids in pieces:
        encoded, clusters = classes.dictionary_encode(), arrow.raw_values(ids)
        names = list(map(_class_key, encoded.dictionary.to_pylist()))
        n_slots = int(clusters.max()) + 1
        known = arrow.validity(classes) & (clusters >= 0)
        codes = arrow.raw_values(encoded.indices)[known].astype(np.int64) * n_slots
        pairs, sizes = np.unique(codes + clusters[known], return_counts=True)
        for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
            name = names[pair // n_slots]
            if name == name:  # NaN is not
                counts[name, pair % n_slots] += size
        if len(counts) > _MAX_PAIRS:
            raise InputError(
                f"The --truth column makes over {_MAX_PAIRS:,} different pairs with the clusters. "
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


def _kept_in_parquet(path: Path, wanted: Sequence[int]) -> Iterator[tuple[int, dict[str, str]]]:
    rows, numbers = np.array(wanted, np.int64), iter(wanted)
    for part in _parquet_parts(path):
        kept = list(takewhile(lambda column: column.name != "cluster", part.columns))
        own, rows = rows[rows < part.n_rows], rows[rows >= part.n_rows] - part.n_rows
        for arrays, places in read_around(part, kept, own) if kept else ():
            for at in places.tolist():
                texts = (_shortened(as_texts(array.slice(at, 1))[0]) for array in arrays)
                yield next(numbers), dict(zip((c.name for c in kept), texts, strict=True))


def _kept_in_hdf5(path: Path, wanted: Sequence[int]) -> Iterator[tuple[int, dict[str, str]]]:
    import h5py

    with h5py.File(path, "r") as file:
        items = list(file.items())  # left midway, it would keep h5py's lock
        columns = {
            name: column
            for name, column in takewhile(lambda item: item[0] != "cluster", items)
            if isinstance(column, h5py.Dataset)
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
