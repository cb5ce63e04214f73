"""Reading a labels file back for a sweep, in bounded memory."""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from birchdisk.errors import InputError
from birchdisk.read import FoundFile, arrow
from birchdisk.read.parquet import ParquetPart
from birchdisk.write.labels.dataset import files_at

_MAX_PAIRS = 2_000_000
_LONGEST_CLASS = 64  # a longer name is counted under its digest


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


def _parquet_parts(path: Path) -> Iterator[ParquetPart]:
    for part in map(Path, files_at(str(path.parent), path.name).values()):
        status = part.stat()
        yield ParquetPart(FoundFile(str(part), status.st_size, status.st_mtime_ns), sys.maxsize)
