"""Opening a Parquet file, and what its footer says of the columns."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet.int128 import without_int128
from birchdisk.read.parquet.thrift import ThriftReader
from birchdisk.read.part import decoding
from birchdisk.text import KIB, MIB

_BUFFER_BYTES = 64 * KIB
_REMOTE_BUFFER_BYTES = MIB  # every read is a request
_SIGNATURE_BYTES = 28  # they follow the plain footer of a file with encrypted columns
# Numbers of fields in parquet.thrift: FileMetaData.row_groups, RowGroup.columns, and
# ColumnChunk.crypto_metadata.
_ROW_GROUPS, _COLUMNS, _CRYPTO_METADATA = 4, 1, 8


def buffer_bytes(file: FoundFile) -> int:
    """What is read at a time for each open column."""
    return _REMOTE_BUFFER_BYTES if locations.is_url(file.path) else _BUFFER_BYTES


def footer_length(file: FoundFile) -> int:
    with decoding(file), locations.open_binary(file.path) as stream:
        stream.seek(max(file.n_bytes - 8, 0))
        tail = stream.read(8)
        length = int.from_bytes(tail[:4], "little")
        if tail[4:] != b"PAR1" or length + 12 > file.n_bytes:
            raise ValueError("it has no Parquet footer")
    return length


@contextmanager
def open_parquet(file: FoundFile, int96_unit: str) -> Iterator[pq.ParquetFile]:
    options = {
        "pre_buffer": False,
        "buffer_size": buffer_bytes(file),
        "page_checksum_verification": True,
        "coerce_int96_timestamp_unit": int96_unit,
    }
    with decoding(file), arrow.open_input(file.path) as stream:
        try:
            parquet = pq.ParquetFile(stream, **options)
        except pa.ArrowNotImplementedError:
            stream.seek(file.n_bytes - 8 - footer_length(file))
            metadata = without_int128(stream.read(file.n_bytes - stream.tell()))
            parquet = pq.ParquetFile(stream, metadata=metadata, **options)
        yield parquet


def encrypted_columns(file: FoundFile, parquet: pq.ParquetFile, n_footer_bytes: int) -> set[str]:
    """Find them in the footer's own Thrift: pyarrow aborts the process when asked about one."""
    if parquet.metadata.serialized_size + _SIGNATURE_BYTES != n_footer_bytes:
        return set()
    with locations.open_binary(file.path) as stream:
        stream.seek(file.n_bytes - 8 - n_footer_bytes)
        leaves = _encrypted_leaves(stream.read(n_footer_bytes))
    return {name for name, own in leaves_of(parquet).items() if leaves.intersection(own)}


def _encrypted_leaves(footer: bytes) -> set[int]:
    """The positions of the column chunks that are encrypted. All row groups agree on them."""
    thrift, leaves = ThriftReader(footer), set()
    if thrift.find(_ROW_GROUPS) and thrift.list_header()[0] and thrift.find(_COLUMNS):
        for leaf in range(thrift.list_header()[0]):
            for number, code in thrift.fields():
                thrift.skip(code)
                if number == _CRYPTO_METADATA:
                    leaves.add(leaf)
    return leaves


def leaves_of(parquet: pq.ParquetFile) -> dict[str, list[int]]:
    """The positions of the column chunks that make up each column."""
    leaves: dict[str, list[int]] = {}
    for position, path in enumerate(parquet.reader.column_paths):
        leaves.setdefault(path[0], []).append(position)
    return leaves


def leaf_column(parquet: pq.ParquetFile, leaf: int) -> pq.ColumnSchema:
    """Describe a leaf. `parquet.schema` would hold each footer until a garbage collection."""
    return pq.ParquetSchema(parquet.metadata).column(leaf)


def filled_groups(parquet: pq.ParquetFile) -> dict[int, pq.RowGroupMetaData]:
    """The row groups that have rows, by position."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    return {position: group for position, group in enumerate(groups) if group.num_rows}
