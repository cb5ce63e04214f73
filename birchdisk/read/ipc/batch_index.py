"""Where the record batches of an IPC file lie and how large they are, from their headers alone."""

from array import array as compact_list
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.read.arrow.datatypes import stored_type
from birchdisk.read.arrow.schemas import SHARED_SCHEMAS, Fields
from birchdisk.read.ipc.messages import BATCH, DICTIONARY, buffer_counts, messages


class ColumnSizes(NamedTuple):
    total_bytes: NDArray[np.int64]  # of each column, uncompressed
    batch_bytes: NDArray[np.int64]  # the most in one batch
    stored_bytes: NDArray[np.int64]  # the same, as stored


class BatchIndex:
    def __init__(self, stream: BinaryIO, n_bytes: int, fields: Fields, has_footer: bool) -> None:
        self.first_rows = compact_list("q", [0])
        self.offsets = compact_list("q")  # in a stream: of each batch, with its dictionaries
        self.with_dictionaries = compact_list("q")  # the batches that new dictionaries precede
        self.is_compressed = False
        self.body_bytes = 0  # of the largest batch, as stored
        self.batch_bytes = 0  # and uncompressed
        self.dictionary_bytes = 0
        sizes = self._index(stream, n_bytes, fields, has_footer)
        # Thousands of wide files would fill the memory, but most of their columns are alike.
        keys = list(zip(*sizes.tolist(), strict=True))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self._distinct_sizes = np.array(list(numbers), np.int64).reshape(-1, len(sizes))
        self._size_numbers = np.array(
            [numbers[key] for key in keys], np.min_scalar_type(len(numbers))
        )

    def sizes(self, positions: list[int]) -> ColumnSizes:
        return ColumnSizes(*self._distinct_sizes[self._size_numbers[positions]].T)

    def held_bytes(self) -> int:
        return self._distinct_sizes.nbytes + self._size_numbers.nbytes + 24 * len(self.first_rows)

    def _index(
        self, stream: BinaryIO, n_bytes: int, fields: Fields, has_footer: bool
    ) -> NDArray[np.int64]:
        buffer_ends, view_ends = _column_ends(fields)
        total_bytes, column_bytes, stored_bytes = sizes = np.zeros((3, len(buffer_ends)), np.int64)
        start = largest_dictionary = 0
        for message in messages(stream, n_bytes, has_footer):
            if message.kind == DICTIONARY:
                size = int(message.buffer_sizes(stream).sum())
                if has_footer or not self.offsets or message.is_delta:
                    self.dictionary_bytes += size
                largest_dictionary = max(largest_dictionary, size)
                self.is_compressed |= message.is_compressed
                if len(self.offsets) not in self.with_dictionaries[-1:]:
                    self.with_dictionaries.append(len(self.offsets))
                continue
            if message.kind == BATCH:
                if (n_rows := message.n_rows) < 0:
                    raise ValueError(f"a batch has {n_rows} rows")
                self.offsets.append(start)
                self.first_rows.append(self.first_rows[-1] + n_rows)
                self.is_compressed |= message.is_compressed
                self.body_bytes = max(self.body_bytes, len(message.body))
                # Each view of texts has as many more buffers as the batch says.
                ends = buffer_ends + np.cumsum([0, *message.variadic_counts()])[view_ends]
                full = _sums(message.buffer_sizes(stream), ends)
                self.batch_bytes = max(self.batch_bytes, int(full.sum()))
                total_bytes += full
                np.maximum(column_bytes, full, out=column_bytes)
                np.maximum(stored_bytes, _sums(message.buffers()[:, 1], ends), out=stored_bytes)
            start = message.body.stop
        self.dictionary_bytes += largest_dictionary  # as it is read, or replaces another
        return sizes


def _sums(values: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """The sum of each run of `values`, given where the runs end. A run can be empty."""
    return np.diff(np.append(0, np.cumsum(values))[ends], prepend=0)


@lru_cache(SHARED_SCHEMAS)
def _column_ends(fields: Fields) -> NDArray[np.int64]:
    """How many buffers, and how many views of texts, a batch has up to the end of each column."""

    def counts(arrow_type: pa.DataType) -> NDArray[np.int64]:
        stored = stored_type(arrow_type)
        children = (counts(stored.field(i).type) for i in range(stored.num_fields))
        return sum(children, np.array(buffer_counts(stored), np.int64))

    return np.array(list(map(counts, fields.schema.types)), np.int64).reshape(-1, 2).cumsum(0).T
