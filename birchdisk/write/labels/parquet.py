"""Labels as Parquet, in the encodings that cost least to write."""

import base64
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.filesystem.durable import sync, write_behind
from birchdisk.filesystem.locations import crc32_of
from birchdisk.text import KIB, MIB

OWN_ROW_BYTES = 33  # file, row, cluster, distance, outlier, score and row_hash
_SMALLEST_GROUP_BYTES = 4 * MIB
_GROUP_COPIES = 3  # buffered, encoded, and freed but not yet reused
_MAX_SEGMENTS = 64  # each ends a row group; a run of hours has more, but then has many anyway
_ARRAY_BYTES = KIB  # what an array costs besides its values
_FOOTER_BYTES = 2 * KIB  # held until the end, for each column of each row group


def _group_bytes(n_columns: int, n_rows: int) -> int:
    """Larger row groups take more memory, but leave a smaller footer. This balances the two."""
    total_bytes = n_rows * max(OWN_ROW_BYTES, 4 * n_columns)
    balanced = math.isqrt(total_bytes * n_columns * _FOOTER_BYTES // _GROUP_COPIES)
    return max(_SMALLEST_GROUP_BYTES, balanced)


def buffer_bytes(schema: pa.Schema, n_rows: int, kept_row_bytes: int) -> int:
    """Resident bytes for a row group and for the footer."""
    total_bytes = n_rows * (OWN_ROW_BYTES + kept_row_bytes)
    group_bytes = _group_bytes(len(schema), n_rows)
    footer_bytes = (total_bytes // group_bytes + _MAX_SEGMENTS) * len(schema) * _FOOTER_BYTES
    return _GROUP_COPIES * min(group_bytes, total_bytes) + footer_bytes


def _footer_before(file: BinaryIO, end: int) -> pq.FileMetaData:
    file.seek(end - 8)
    file.seek(end - 8 - int.from_bytes(file.read(4), "little"))
    return pq.read_metadata(pa.BufferReader(file.read(end - file.tell())))


class ParquetSink:
    """Writes segments, so that a killed run loses only the last.

    A half-written Parquet file cannot be reopened. So each segment is written whole, with a
    footer of its own, after the one before, and a last footer lists the row groups of them all.
    """

    def __init__(
        self,
        path: Path,
        schema: pa.Schema,
        n_kept: int,
        n_rows: int,
        ends: Sequence[int],
        crc32: int,
    ) -> None:
        """Go on after the segments that end at these bytes of `path`."""
        self._path, self._schema, self._n_kept, self._ends = path, schema, n_kept, list(ends)
        self._batches: list[pa.RecordBatch] = []
        self._n_bytes, self._group_bytes = 0, _group_bytes(len(schema), n_rows)
        self._crc32, self._n_checked = crc32, max(ends, default=0)
        with path.open("ab") as file:
            file.truncate(max(ends, default=0))
        self._begin_segment()

    def _begin_segment(self) -> None:
        # Arrow only starts a file at position 0. A new descriptor is there until its first write,
        # and from then on gives the true offsets.
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._file = pa.OSFile(self._descriptor, "wb")
        own = self._schema.names[self._n_kept :]
        # Distances do not compress. fastparquet misreads Arrow's delta encoding and the flags in
        # its newer pages, and rounds 64-bit integers unless their statistics say that none is null.
        self._writer = pq.ParquetWriter(
            self._file,
            self._schema,
            use_dictionary=[name for name in ("file", "cluster") if name in own],
            compression="snappy" if self._n_kept else {"row": "snappy"},
            write_statistics=[one.name for one in self._schema if pa.types.is_integer(one.type)],
            write_batch_size=8192,
            max_rows_per_page=65536,
            data_page_version="1.0",
            store_schema=False,
        )
        # `file` is a dictionary only to save time here. Readers should see plain text.
        fields = [
            field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field
            for field in self._schema
        ]
        stored = base64.b64encode(pa.schema(fields).serialize())
        self._writer.add_key_value_metadata({"ARROW:schema": stored})

    def write(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        self._batches.append(batch)
        self._n_bytes += batch.nbytes + _ARRAY_BYTES * batch.num_columns
        if self._n_bytes >= self._group_bytes:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._batches, self._schema).unify_dictionaries()
        self._batches, self._n_bytes = [], 0
        self._writer.write_table(table, row_group_size=len(table))
        self._extend_checksum(self._file.tell())  # while the bytes are still in the file cache
        write_behind(self._descriptor)

    def _extend_checksum(self, end: int) -> None:
        self._crc32 = crc32_of(str(self._path), self._n_checked, end, self._crc32)
        self._n_checked = end

    def _end_segment(self) -> None:
        if self._batches:
            self._flush()
        self._writer.close()
        self._ends.append(self._file.tell())
        self._file.close()

    def save(self) -> dict[str, Any]:
        """Put every row so far on the disk. Returns the `ends` and `crc32` to go on from."""
        self._end_segment()
        self._extend_checksum(self._ends[-1])
        sync(self._path)
        self._begin_segment()
        return {"ends": self._ends.copy(), "crc32": self._crc32}

    def finish(self) -> int:
        """Returns the file's CRC-32."""
        self._end_segment()
        if len(self._ends) > 1:
            with self._path.open("a+b") as file:
                whole = _footer_before(file, self._ends[0])
                for end in self._ends[1:]:
                    whole.append_row_groups(_footer_before(file, end))
                whole.write_metadata_file(footer := pa.BufferOutputStream())
                file.write(footer.getvalue())
        return crc32_of(str(self._path), self._n_checked, None, self._crc32)

    def abandon(self) -> None:
        with suppress(OSError, ValueError, pa.ArrowException), self._file:
            self._writer.close()
        self._writer.is_open = False  # or it tries again when it is collected
