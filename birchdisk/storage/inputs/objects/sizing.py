"""Keeping batches near one size, when the size of a row is not known beforehand."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.storage.inputs.arrow import plain_type, to_plain
from birchdisk.storage.inputs.batches import cut_to_size, decoded_bytes
from birchdisk.text import MIB

Batch: TypeAlias = NDArray[Any] | pa.RecordBatch

BATCH_BYTES = 4 * MIB
_MOST_ROWS = 2**17  # in a batch; as Python objects, rows take many times their size in Arrow
FIRST_ROWS = 64  # converted before the size of a row is known


def small_batches(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    fields = [field.with_type(plain_type(field.type)) for field in batch.schema]
    plain = pa.schema(fields, batch.schema.metadata)
    for piece in cut_to_size(batch, BATCH_BYTES, _MOST_ROWS):
        yield (
            piece
            if plain == batch.schema
            else pa.record_batch(list(map(to_plain, piece.columns)), plain)
        )


def in_steps(
    n_rows: int, convert: Callable[[slice], Batch], step: int = FIRST_ROWS
) -> Iterator[Batch]:
    at = 0
    while at < n_rows:
        batch = convert(slice(at, min(at + step, n_rows)))
        yield from small_batches(batch) if isinstance(batch, pa.RecordBatch) else [batch]
        at, step = at + step, next_rows(batch, BATCH_BYTES)


def next_rows(batch: Batch, n_bytes: int) -> int:
    """How many rows like those of `batch` fit. It grows gradually: later rows can be larger."""
    size = batch.nbytes if isinstance(batch, np.ndarray) else sum(map(decoded_bytes, batch.columns))
    return max(1, min(len(batch) * n_bytes // max(size, 1), 8 * len(batch), _MOST_ROWS))
