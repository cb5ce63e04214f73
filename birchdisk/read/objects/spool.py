"""Writing batches to files, so that rows that came once can be scanned again and again."""

import tempfile
from collections.abc import Iterable
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk.read import arrow
from birchdisk.read.arrays.npy import NpyPart
from birchdisk.read.ipc.part import IpcPart
from birchdisk.read.objects.held import ObjectName
from birchdisk.read.objects.sizing import Batch
from birchdisk.read.part import Part


def spool(batches: Iterable[Batch], name: str, folder: Path, memory_bytes: int) -> list[Part]:
    """A part for each run of batches of one type, so that types widen as they do among files."""
    folder = Path(tempfile.mkdtemp(prefix="spool-", dir=folder))
    parts: list[Part] = []
    n_rows = 0
    for number, (_, run) in enumerate(groupby(filter(len, batches), _type_of)):
        path, first = folder / str(number), next(run)
        is_matrix = isinstance(first, np.ndarray)
        (_write_matrices if is_matrix else _write_tables)(path, first, run)
        label = f"{name} from row {n_rows:,} on" if n_rows else name
        file = ObjectName(label, path.stat().st_size, 0)
        part = NpyPart(file, str(path)) if is_matrix else IpcPart(file, memory_bytes, str(path))
        parts.append(part)
        n_rows += part.n_rows
    return parts


def _type_of(batch: Batch) -> Any:
    if isinstance(batch, np.ndarray):
        return batch.dtype, batch.shape[1]
    return [batch.schema]


def _write_matrices(path: Path, first: Batch, others: Iterable[Batch]) -> None:
    with path.open("wb") as file:
        for matrix in chain([first], others):
            np.save(file, np.ascontiguousarray(matrix).view(matrix.dtype.str))


def _write_tables(path: Path, first: pa.RecordBatch, others: Iterable[Batch]) -> None:
    with arrow.local_file(path, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for batch in chain([first], others):
            writer.write_batch(batch)
