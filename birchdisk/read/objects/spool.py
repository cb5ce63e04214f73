"""Writing batches to files, so that rows that came once can be scanned again and again."""

import tempfile
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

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
    for number, ((kind, width), run) in enumerate(groupby(filter(len, batches), _type_of)):
        label = f"{name} from row {n_rows:,} on" if n_rows else name
        with (path := folder / str(number)).open("wb") as sink:
            if is_matrix := width is not None:
                for matrix in run:
                    np.save(sink, np.ascontiguousarray(matrix).view(kind.str))
            else:
                with pa.ipc.new_stream(sink, kind) as writer:
                    for batch in run:
                        writer.write_batch(batch)
        file = ObjectName(label, path.stat().st_size, 0)
        part = NpyPart(file, str(path)) if is_matrix else IpcPart(file, memory_bytes, str(path))
        parts.append(part)
        n_rows += part.n_rows
    return parts


def _type_of(batch: Batch) -> tuple[Any, int | None]:
    return (batch.dtype, batch.shape[1]) if isinstance(batch, np.ndarray) else (batch.schema, None)
