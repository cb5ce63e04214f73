"""The headers of an IPC file's messages, which pyarrow does not give without their bodies.

The format is Arrow's Message.fbs, Schema.fbs and File.fbs.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from birchdisk.read.ipc.flatbuffer import FlatBuffer

FILE_SIGNATURE = b"ARROW1"
DICTIONARY, BATCH = 2, 3  # kinds of message
_MESSAGE_MARKER = b"\xff\xff\xff\xff"
# Positions of fields in the format's tables.
_HEADER_TYPE, _HEADER, _BODY_LENGTH = 1, 2, 3  # Message
_LENGTH, _NODES, _BUFFERS, _COMPRESSION, _VARIADIC_COUNTS = range(5)  # RecordBatch
_ID, _DICTIONARY_DATA, _IS_DELTA = range(3)  # DictionaryBatch, and DictionaryEncoding
_SCHEMA, _DICTIONARY_BLOCKS, _BATCH_BLOCKS = 1, 2, 3  # Footer
_IS_BIG_ENDIAN, _FIELDS = 0, 1  # Schema
_ENCODING, _CHILDREN = 4, 5  # Field


def is_ipc(head: bytes) -> bool:
    """Whether a file that starts with `head` is in the file format, or is a stream."""
    is_stream = head.startswith(_MESSAGE_MARKER) and 0 < int.from_bytes(head[4:8], "little") < 2**31
    return is_stream or head.startswith(FILE_SIGNATURE + b"\0\0")


class Message(NamedTuple):
    """A schema, a dictionary or a batch, of which only the header has been read."""

    header: FlatBuffer
    kind: int
    table: int  # where the Schema, RecordBatch or DictionaryBatch is in `header`
    body: range  # of bytes in the file

    @property
    def _batch(self) -> int:
        """Where its RecordBatch is. A dictionary's values are one too."""
        if self.kind == DICTIONARY:
            return self.header.follow(self.header.field(self.table, _DICTIONARY_DATA))
        return self.table

    @property
    def n_rows(self) -> int:
        return self.header.scalar(self._batch, _LENGTH, "<q")

    @property
    def is_compressed(self) -> bool:
        return bool(self.header.field(self._batch, _COMPRESSION))

    @property
    def dictionary_id(self) -> int:
        return self.header.scalar(self.table, _ID, "<q")

    @property
    def is_delta(self) -> bool:
        return bool(self.header.scalar(self.table, _IS_DELTA, "?"))

    def nodes(self) -> NDArray[np.int64]:
        """The length and the number of nulls of each array."""
        return self.header.integers(self._batch, _NODES, 2)

    def buffers(self) -> NDArray[np.int64]:
        """The offset in the body and the stored size of each buffer."""
        return self.header.integers(self._batch, _BUFFERS, 2)

    def variadic_counts(self) -> NDArray[np.int64]:
        """How many buffers of texts each array of views has."""
        return self.header.integers(self._batch, _VARIADIC_COUNTS, 1)[:, 0]

    def buffer_sizes(self, stream: BinaryIO) -> NDArray[np.int64]:
        """The size of each buffer, uncompressed."""
        offsets, sizes = self.buffers().T.copy()
        if self.is_compressed:
            for i in np.flatnonzero(sizes):  # each starts with its full size, or -1 if it is plain
                stream.seek(self.body.start + int(offsets[i]))
                sizes[i] = max(sizes[i], _read_integer(stream, 8))
        return sizes


def buffer_counts(stored: pa.DataType) -> tuple[int, bool]:
    """How many buffers an array has without its children, and whether it is a view, with more."""
    if types.is_dictionary(stored):
        return 2, False
    lacks_bitmap = types.is_null(stored) or types.is_union(stored)
    lacks_bitmap |= types.is_run_end_encoded(stored)
    is_view = types.is_string_view(stored) or types.is_binary_view(stored)
    return stored.num_buffers - lacks_bitmap, is_view


def messages(stream: BinaryIO, n_bytes: int, has_footer: bool) -> Iterator[Message]:
    """Every message. A dictionary comes before the batches that use it."""
    return (_file_messages if has_footer else _stream_messages)(stream, n_bytes)


def schema_facts(stream: BinaryIO, n_bytes: int, has_footer: bool) -> tuple[bool, list[int]]:
    """Whether the file is big-endian, and the id of each field's dictionary, depth first."""
    if has_footer:
        header = _footer(stream, n_bytes)
        schema = header.follow(header.field(header.follow(0), _SCHEMA))
    else:
        header, _, schema, _ = next(_stream_messages(stream, n_bytes))

    def ids(fields: list[int]) -> Iterator[int]:
        for field in fields:
            if encoding := header.field(field, _ENCODING):
                yield header.scalar(header.follow(encoding), _ID, "<q")
            else:
                yield from ids(header.tables(field, _CHILDREN))

    is_big_endian = bool(header.scalar(schema, _IS_BIG_ENDIAN, "<h"))
    return is_big_endian, list(ids(header.tables(schema, _FIELDS)))


def _stream_messages(stream: BinaryIO, n_bytes: int) -> Iterator[Message]:
    at = 0
    while at < n_bytes:  # the mark at the end is optional
        message = _message_at(stream, at, n_bytes)
        if message is None:
            if stream.tell() < n_bytes:
                raise ValueError("more bytes follow the end of its stream")
            return
        yield message
        at = message.body.stop


def _file_messages(stream: BinaryIO, n_bytes: int) -> Iterator[Message]:
    footer = _footer(stream, n_bytes)
    for blocks in (_DICTIONARY_BLOCKS, _BATCH_BLOCKS):
        for at in footer.integers(footer.follow(0), blocks, 3)[:, 0]:
            if message := _message_at(stream, int(at), n_bytes):
                yield message


def _footer(stream: BinaryIO, n_bytes: int) -> FlatBuffer:
    end = stream.seek(n_bytes - len(FILE_SIGNATURE) - 4)
    if not 0 < (length := _read_integer(stream, 4)) <= end:
        raise ValueError("it has no footer")
    stream.seek(end - length)
    return FlatBuffer(stream.read(length))


def _message_at(stream: BinaryIO, at: int, n_bytes: int) -> Message | None:
    """None at the end of a stream."""
    if not 0 <= at <= n_bytes:
        raise ValueError("a batch lies outside it")
    stream.seek(at)
    if (length := _read_integer(stream, 4)) == -1:  # the marker, which old files lack
        length = _read_integer(stream, 4)
    if not length:
        return None
    if not 0 < length <= n_bytes - at:
        raise EOFError("it ends within a batch's header")
    header = FlatBuffer(stream.read(length))
    root, start = header.follow(0), stream.tell()
    stop = start + header.scalar(root, _BODY_LENGTH, "<q")
    if not start <= stop <= n_bytes:
        raise EOFError("it ends within a batch")
    table = header.follow(header.field(root, _HEADER))
    return Message(header, header.scalar(root, _HEADER_TYPE, "B"), table, range(start, stop))


def _read_integer(stream: BinaryIO, n_bytes: int) -> int:
    if len(encoded := stream.read(n_bytes)) < n_bytes:
        raise EOFError("it ends early")
    return int.from_bytes(encoded, "little", signed=True)
