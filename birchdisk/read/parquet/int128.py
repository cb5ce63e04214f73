"""Opening files with Polars' 128-bit integers, which Arrow rejects.

Polars declares them in the Arrow schema that it stores in the footer. Declared narrower, they are
read as the 16 bytes that Parquet holds. Dropping that schema instead would lose the types of other
columns, and make numbers of durations.
"""

import base64
import re

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.read.ipc.flatbuffer import FlatBuffer

# The key, the value's tag and length, and the value, which is Base64.
_STORED_SCHEMA = rb"\x0cARROW:schema\x18[\x80-\xff]*[\0-\x7f]([\w+/=]+)"
# Positions of fields in the tables of Arrow's Message.fbs and Schema.fbs.
_MESSAGE_HEADER, _SCHEMA_FIELDS, _INT_BIT_WIDTH = 2, 1, 0
_FIELD_TYPE_CODE, _FIELD_TYPE, _FIELD_CHILDREN = 2, 3, 5
_INT_CODE = 2


def without_int128(footer: bytes) -> pq.FileMetaData:
    """Parse a footer, with any 128-bit integers declared as 64-bit."""
    if stored := re.search(_STORED_SCHEMA, footer):
        message = FlatBuffer(base64.b64decode(stored[1]))
        root = message.follow(8)  # after a marker and a length
        schema = message.follow(message.field(root, _MESSAGE_HEADER))
        _narrow(message, message.tables(schema, _SCHEMA_FIELDS))
        footer = footer[: stored.start(1)] + base64.b64encode(message) + footer[stored.end(1) :]
    return pq.read_metadata(pa.BufferReader(footer))


def _narrow(message: FlatBuffer, fields: list[int]) -> None:
    for field in fields:
        _narrow(message, message.tables(field, _FIELD_CHILDREN))
        if message[message.field(field, _FIELD_TYPE_CODE)] == _INT_CODE:
            at = message.field(message.follow(message.field(field, _FIELD_TYPE)), _INT_BIT_WIDTH)
            message[at] = min(message[at], 64)
