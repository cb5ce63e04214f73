"""Parquet pages for the labels' own columns, in encodings that are little more than a copy.

Arrow's encoders take one value at a time, which on narrow rows costs more than labeling them.
The numbers of the fields and codes here are those of the format's parquet.thrift.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk import __version__
from birchdisk.read import arrow

FILE_TYPE = pa.dictionary(pa.int32(), pa.string())
_TYPES = {pa.bool_(): 0, pa.int32(): 1, pa.int64(): 2, pa.float32(): 4, FILE_TYPE: 6}
_PLAIN, _RLE, _DELTA, _DICTIONARY = 0, 3, 5, 8
_MAGIC, _CREATED_BY = b"PAR1", f"birchdisk version {__version__} (build 0)"

Struct = dict[int, Any]  # Thrift's, by the fields' numbers
Page = tuple[int, bytes | memoryview]  # its encoding and its content


class _Long(int):
    """Thrift's i64. Any other int is its i32."""


class PageWriter:
    """It stands in for `pq.ParquetWriter`, for the batches of a `Batcher` with no kept column."""

    def __init__(self, file: pa.NativeFile, schema: pa.Schema) -> None:
        self._file, self._schema, self._groups = file, schema, list[Struct]()
        file.write(_MAGIC)

    @staticmethod
    def can_write(schema: pa.Schema) -> bool:
        return all(field.type in _TYPES and not field.nullable for field in schema)

    def write_table(self, table: pa.Table, row_group_size: int) -> None:
        """Write one row group, with a page for each batch."""
        start = self._file.tell()
        columns = [self._column(name, table[name]) for name in table.column_names]
        self._groups.append({1: columns, 2: _Long(self._file.tell() - start), 3: _Long(len(table))})

    def close(self) -> None:
        fields: list[Struct] = [{4: "schema", 5: len(self._schema)}]
        for field in self._schema:
            as_text: Struct = {6: 0, 10: {1: {}}} if field.type == FILE_TYPE else {}
            fields.append({1: _TYPES[field.type], 3: 0, 4: field.name} | as_text)
        n_rows = _Long(sum(group[3] for group in self._groups))
        footer = _thrift({1: 2, 2: fields, 3: n_rows, 4: self._groups, 6: _CREATED_BY})[1]
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _column(self, name: str, column: pa.ChunkedArray) -> Struct:
        start = self._file.tell()
        n_words, words, pages = _encoded(column)
        if n_words:
            self._page(2, words, {7: {1: n_words, 2: _PLAIN}})
        first_page, encodings = self._file.tell(), {_PLAIN}
        for chunk, (encoding, content) in zip(column.chunks, pages, strict=True):
            self._page(0, content, {5: {1: len(chunk), 2: encoding, 3: _RLE, 4: _RLE}})
            encodings.add(encoding)
        size = _Long(self._file.tell() - start)
        facts = {1: _TYPES[column.type], 2: sorted(encodings), 3: [name], 4: 0}
        facts |= {5: _Long(len(column)), 6: size, 7: size, 9: _Long(first_page)}
        facts |= {11: _Long(start)} if n_words else {}
        return {2: _Long(0), 3: facts | {12: {3: _Long(0)}}}  # the last says that none is null

    def _page(self, kind: int, content: bytes | memoryview, header: Struct) -> None:
        size = memoryview(content).nbytes
        self._file.write(_thrift({1: kind, 2: size, 3: size} | header)[1])
        self._file.write(content)


def _encoded(column: pa.ChunkedArray) -> tuple[int, bytes, Iterator[Page]]:
    """The length and the content of the column's dictionary, if it has one, and its pages."""
    if column.type == FILE_TYPE:  # its chunks have the same dictionary
        paths = [arrow.utf8(path) for path in column.chunk(0).dictionary.to_pylist()]
        words = b"".join(len(path).to_bytes(4, "little") + path for path in paths)
        return len(paths), words, (_run(arrow.raw_values(one.indices)) for one in column.chunks)
    if column.type == pa.bool_():
        flags = (arrow.to_numbers(chunk) for chunk in column.chunks)
        return 0, b"", ((_PLAIN, np.packbits(one, bitorder="little").data) for one in flags)
    chunks = [arrow.raw_values(chunk) for chunk in column.chunks]
    if column.type == pa.int32():
        least = min(int(chunk.min()) for chunk in chunks)
        n_words = max(int(chunk.max()) for chunk in chunks) - least + 1
        if n_words <= min(2**16, len(column) // 2):  # else the dictionary would save nothing
            words = np.arange(least, least + n_words, dtype="<i4").tobytes()
            return n_words, words, (_indices(chunk - least, n_words) for chunk in chunks)
    return 0, b"", map(_plain_or_counting, chunks)


def _indices(positions: np.ndarray, n_words: int) -> Page:
    """One bit-packed run. At 8 or 16 bits each, packing is a cast."""
    packed = np.zeros(len(positions) + -len(positions) % 8, "<u1" if n_words <= 2**8 else "<u2")
    packed[: len(positions)] = positions
    header = bytes([8 * packed.itemsize]) + _varint(len(packed) // 8 << 1 | 1)
    return _DICTIONARY, header + packed.data


def _run(positions: np.ndarray) -> Page:
    assert positions.min() == positions.max(), "a batch has one file"
    header = bytes([24]) + _varint(len(positions) << 1)
    return _DICTIONARY, header + int(positions[0]).to_bytes(3, "little")


def _plain_or_counting(values: np.ndarray) -> Page:
    first, n = values[0], len(values)
    is_row = values.dtype == np.int64 and first >= 0 and int(values[-1]) - int(first) == n - 1
    if not (is_row and (np.diff(values) == 1).all()):
        return _PLAIN, values.data
    # Blocks of 128 differences in 4 miniblocks. Each is its block's least, 1, so it takes no bits.
    header = b"".join(map(_varint, (128, 4, n, int(first) << 1)))
    return _DELTA, header + bytes([1 << 1, 0, 0, 0, 0]) * -(-(n - 1) // 128)


def _thrift(value: Struct | list[Any] | str | int) -> tuple[int, bytes]:
    """The value's type and bytes in the compact protocol.

    No number may be negative, and a struct's fields must ascend in steps of at most 15.
    """
    if isinstance(value, int):
        return 6 if isinstance(value, _Long) else 5, _varint(value << 1)
    if isinstance(value, str):
        return 8, _varint(len(text := value.encode())) + text
    if isinstance(value, list):
        items = [_thrift(item) for item in value]
        header = bytes([0xF0 | (items[0][0] if items else 12)]) + _varint(len(items))
        return 9, header + b"".join(content for _, content in items)
    fields, previous = bytearray(), 0
    for number, field in value.items():
        code, content = _thrift(field)
        fields += bytes([(number - previous) << 4 | code]) + content
        previous = number
    return 12, bytes(fields) + b"\0"


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
