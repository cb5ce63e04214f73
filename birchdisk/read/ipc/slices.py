"""Reading some rows of a large uncompressed record batch, which pyarrow reads only whole.

Mapping the file would do the same, but kills the process with SIGBUS if the file is cut short.
The layouts are those of Arrow's columnar format.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import LIST_VIEWS, stored_type, without_dictionaries
from birchdisk.read.ipc.messages import (
    BATCH,
    DICTIONARY,
    Message,
    buffer_counts,
    messages,
    schema_facts,
)

_LIST_OFFSETS = {pa.ListType: "i4", pa.MapType: "i4", pa.LargeListType: "i8"}
_MAX_INLINE_BYTES = 12  # a longer text lies outside its view


class _StoredArray(NamedTuple):
    """Where a column of a batch, or a child of one, lies in the file."""

    type: pa.DataType
    length: int
    has_nulls: bool
    buffers: list[range]  # of bytes in the file
    children: list["_StoredArray"]
    dictionary_id: int | None


class _TooLargeError(Exception):
    """The rows hold more bytes than a slice may."""


def is_sliceable(arrow_type: pa.DataType) -> bool:
    stored = stored_type(arrow_type)
    if types.is_dictionary(stored):  # of values that have no dictionaries of their own
        values = stored.value_type
        return without_dictionaries(values) == values and is_sliceable(values)
    if isinstance(stored, (pa.UnionType, pa.RunEndEncodedType, *LIST_VIEWS)):
        return False
    return all(is_sliceable(stored.field(i).type) for i in range(stored.num_fields))


def _stored_arrays(
    message: Message, column_types: Sequence[pa.DataType], dictionary_ids: Sequence[int] = ()
) -> list[_StoredArray]:
    """The columns of a batch. Its header lists their nodes and buffers depth first."""
    nodes, ids = iter(message.nodes().tolist()), iter(dictionary_ids)
    variadic_counts, start = iter(message.variadic_counts().tolist()), message.body.start
    buffers = (range(start + at, start + at + n) for at, n in message.buffers().tolist())

    def take(arrow_type: pa.DataType) -> _StoredArray:
        stored = stored_type(arrow_type)
        (length, null_count), (n_buffers, is_view) = next(nodes), buffer_counts(stored)
        own = [next(buffers) for _ in range(n_buffers + (next(variadic_counts) if is_view else 0))]
        if any(buffer.start < start or buffer.stop > message.body.stop for buffer in own):
            raise ValueError("a buffer lies outside its batch")
        dictionary_id = next(ids) if types.is_dictionary(stored) else None
        children = [take(stored.field(i).type) for i in range(stored.num_fields)]
        return _StoredArray(arrow_type, length, null_count > 0, own, children, dictionary_id)

    return [take(arrow_type) for arrow_type in column_types]


class SliceReader:
    def __init__(
        self, file: pa.NativeFile, n_bytes: int, has_footer: bool, schema: pa.Schema
    ) -> None:
        self._file, self._types = file, schema.types
        self._dictionary_ids = schema_facts(file, n_bytes, has_footer)[1]
        self._messages = messages(file, n_bytes, has_footer)
        self._dictionaries: dict[int, pa.Array] = {}  # by id
        self._n_read, self._most_bytes = 0, math.inf  # for the slice in hand

    def read(
        self, positions: Sequence[int], start: int, stop: int, n_bytes: int, most_rows: int
    ) -> Iterator[list[pa.Array]]:
        """Rows `start` to `stop` of some columns, in runs of at most `n_bytes`, or of one row."""
        dictionaries: dict[int, list[Message]] = {}  # in force, by id
        for message in self._messages:
            if message.kind == DICTIONARY:
                earlier = dictionaries.get(message.dictionary_id, []) if message.is_delta else []
                dictionaries[message.dictionary_id] = [*earlier, message]
                self._dictionaries.pop(message.dictionary_id, None)
            elif message.kind == BATCH:
                if start < message.n_rows:
                    stored = _stored_arrays(message, self._types, self._dictionary_ids)
                    columns = [stored[position] for position in positions]
                    self._load_dictionaries(columns, dictionaries)
                    rows = max(start, 0), min(stop, message.n_rows)
                    yield from self._slices(columns, *rows, n_bytes, most_rows)
                start, stop = start - message.n_rows, stop - message.n_rows
                if stop <= 0:
                    return
        raise EOFError("it lacks its last batches")

    def _load_dictionaries(
        self, arrays: Sequence[_StoredArray], stored: dict[int, list[Message]]
    ) -> None:
        self._most_bytes = math.inf
        for array in arrays:
            self._load_dictionaries(array.children, stored)
            if array.dictionary_id is not None and array.dictionary_id not in self._dictionaries:
                value_type = stored_type(array.type).value_type
                # A column of nulls alone needs no dictionary.
                found = (
                    _stored_arrays(m, [value_type]) for m in stored.get(array.dictionary_id, ())
                )
                pieces = [self._rows(values, 0, values.length) for (values,) in found]
                self._dictionaries[array.dictionary_id] = pa.concat_arrays(
                    pieces or [pa.nulls(0, value_type)]
                )

    def _slices(
        self, columns: Sequence[_StoredArray], start: int, stop: int, n_bytes: int, most_rows: int
    ) -> Iterator[list[pa.Array]]:
        stored_bytes = sum(map(_stored_bytes, columns))
        step = min(most_rows, columns[0].length * n_bytes // (2 * stored_bytes + 1) + 1)
        while start < stop:
            end = min(start + step, stop)
            self._n_read, self._most_bytes = 0, n_bytes if end - start > 1 else math.inf
            try:
                arrays = [self._rows(column, start, end) for column in columns]
            except _TooLargeError:
                step = (end - start) // 2
                continue
            yield arrays
            start = end
            if 3 * self._n_read < n_bytes:
                step = min(2 * step, most_rows)

    def _read(self, buffer: range, start: int, stop: int) -> pa.Buffer:
        if not 0 <= start <= stop <= len(buffer):
            raise ValueError("an array reaches beyond its buffer")
        self._n_read += stop - start
        if self._n_read > self._most_bytes:
            raise _TooLargeError
        self._file.seek(buffer.start + start)
        if len(data := self._file.read_buffer(stop - start)) < stop - start:
            raise EOFError("it ends within a batch")
        return data

    def _numbers(self, buffer: range, dtype: str, start: int, stop: int) -> NDArray[Any]:
        size = np.dtype(dtype).itemsize
        return np.frombuffer(self._read(buffer, size * start, size * stop), dtype)

    def _bits(self, buffer: range, start: int, stop: int) -> pa.Buffer:
        packed = self._read(buffer, start // 8, -(-stop // 8))
        if not start % 8:
            return packed
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        return pa.py_buffer(np.packbits(bits[start % 8 :], bitorder="little"))

    def _rows(self, array: _StoredArray, start: int, stop: int) -> pa.Array:
        if not 0 <= start <= stop <= array.length:
            raise ValueError("a list reaches beyond its values")
        stored = stored_type(array.type)
        if start == stop or types.is_null(stored):
            return pa.nulls(stop - start, array.type)
        validity = self._bits(array.buffers[0], start, stop) if array.has_nulls else None
        buffers, children = self._values(array, stored, start, stop, validity)
        if array.dictionary_id is None:
            rows = pa.Array.from_buffers(
                stored, stop - start, [validity, *buffers], children=children
            )
        else:
            dictionary = self._dictionaries[array.dictionary_id]
            rows = pa.DictionaryArray.from_buffers(
                stored, stop - start, [validity, *buffers], dictionary
            )
        return rows if stored == array.type else pa.ExtensionArray.from_storage(array.type, rows)

    def _values(
        self,
        array: _StoredArray,
        stored: pa.DataType,
        start: int,
        stop: int,
        validity: pa.Buffer | None,
    ) -> tuple[list[pa.Buffer], list[pa.Array] | None]:
        """The buffers that follow the validity bitmap, and the children."""
        buffers, children = array.buffers[1:], array.children
        if types.is_struct(stored) or types.is_fixed_size_list(stored):
            size = getattr(stored, "list_size", 1)
            return [], [self._rows(child, size * start, size * stop) for child in children]
        if dtype := _LIST_OFFSETS.get(type(stored)) or arrow.BYTES_OFFSETS.get(stored):
            offsets = self._numbers(buffers[0], dtype, start, stop + 1)
            first, last, moved = (
                int(offsets[0]),
                int(offsets[-1]),
                pa.py_buffer(offsets - offsets[0]),
            )
            if children:
                return [moved], [self._rows(children[0], first, last)]
            return [moved, self._read(buffers[1], first, last)], None
        if types.is_string_view(stored) or types.is_binary_view(stored):
            return self._viewed_texts(buffers, start, stop, validity), None
        if types.is_boolean(stored):
            return [self._bits(buffers[0], start, stop)], None
        return [self._read(buffers[0], stored.byte_width * start, stored.byte_width * stop)], None

    def _viewed_texts(
        self, buffers: list[range], start: int, stop: int, validity: pa.Buffer | None
    ) -> list[pa.Buffer]:
        """A view is a text's length, its first bytes, and the buffer and offset where it lies."""
        views = self._numbers(buffers[0], "i4", 4 * start, 4 * stop).reshape(-1, 4)
        views = views * _flags(validity, stop - start)[:, None]
        is_outside = views[:, 0] > _MAX_INLINE_BYTES
        lengths, _, numbers, offsets = views[is_outside].T.astype(np.int64)
        starts, stops = np.array([(b.start, b.stop) for b in buffers])[numbers + 1].T
        if ((offsets < 0) | (starts + offsets + lengths > stops)).any():
            raise ValueError("a text reaches beyond its buffer")
        whole_file = range(stops.max(initial=0))
        texts = bytearray()
        for run in _runs(starts + offsets, lengths):
            texts += memoryview(self._read(whole_file, *run))
        views[is_outside, 2], views[is_outside, 3] = 0, np.cumsum(lengths) - lengths
        return [pa.py_buffer(views), pa.py_buffer(texts)]


def _stored_bytes(array: _StoredArray) -> int:
    return sum(map(len, array.buffers)) + sum(map(_stored_bytes, array.children))


def _flags(bitmap: pa.Buffer | None, n: int) -> NDArray[np.bool_]:
    if bitmap is None:
        return np.ones(n, bool)
    return np.unpackbits(np.frombuffer(bitmap, np.uint8), count=n, bitorder="little").view(bool)


def _runs(starts: NDArray[Any], lengths: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The start and the end of each stretch of items that lie end to end."""
    starts, ends = starts[lengths > 0], (starts + lengths)[lengths > 0]
    is_first = np.append(True, starts[1:] != ends[:-1])[: len(starts)]
    return zip(starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), strict=True)
