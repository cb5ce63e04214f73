"""One Arrow IPC file, in the stream or the file format.

A batch is read whole, unless it is large and uncompressed. Then it is read a slice at a time.
"""

import io
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from birchdisk.errors import OpeningBudgetError
from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.arrow.batches import READING_BYTES, UNIT_BYTES, BatchPart
from birchdisk.read.arrow.datatypes import plain_type, stored_type, without_dictionaries
from birchdisk.read.arrow.schemas import Fields, shared
from birchdisk.read.arrow.sizes import decoded_bytes
from birchdisk.read.arrow.to_numpy import to_plain
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.ipc.batch_index import BatchIndex
from birchdisk.read.ipc.messages import FILE_SIGNATURE, schema_facts
from birchdisk.read.ipc.slices import SliceReader, is_sliceable
from birchdisk.read.part import PIECE_BYTES, ColumnSpan, KeptCost, ReadCost, decoding, overlaps
from birchdisk.text import KIB, MIB

_LARGE_BATCH_BYTES = 16 * MIB
_SLICE_BYTES, _SLICE_ROWS = 4 * MIB, 2**18
_SLICE_COLUMN_BYTES = 128 * KIB  # more for each column, since each costs a call
_SLICE_COPIES = 3  # the last is still held, and the allocator keeps some
_REMOTE_BUFFER_BYTES = 256 * KIB  # every read is a request


class IpcPart(BatchPart):
    format = "Arrow"

    def __init__(self, file: FoundFile, memory_bytes: int, location: str | None = None) -> None:
        """The bytes are at `location` if `file` only names them."""
        self.file, self._location, self._memory_bytes = file, location, memory_bytes
        is_url = locations.is_url(self.location)
        with decoding(file), locations.open_binary(self.location) as raw:
            stream: Any = io.BufferedReader(raw, _REMOTE_BUFFER_BYTES) if is_url else raw
            self._has_footer = stream.read(len(FILE_SIGNATURE)) == FILE_SIGNATURE
            stream.seek(0)
            schema = self._reader(stream, []).schema
            fields = shared(Fields(schema))
            self._index = index = BatchIndex(stream, file.n_bytes, fields, self._has_footer)
            self._n_bytes, self._first_rows = file.n_bytes, index.first_rows
            self._can_slice = index.batch_bytes > _LARGE_BATCH_BYTES
            self._can_slice &= not (is_url or index.is_compressed)
            if self._can_slice:  # only Arrow swaps the bytes of a big-endian file
                self._can_slice = not schema_facts(stream, file.n_bytes, self._has_footer)[0]
            self._longest_rows: dict[str, int] = {}
            self._set_columns(schema, self._with_width)

    def _reader(self, stream: Any, positions: list[int]) -> Any:
        options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        return (pa.ipc.open_file if self._has_footer else pa.ipc.open_stream)(
            stream, options=options
        )

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        return self._cost([span.name for (span,) in units])

    def held_bytes(self) -> int:
        return super().held_bytes() + self._index.held_bytes()

    def _positions(self, names: Sequence[str]) -> list[int]:
        return list(map(self.fields.positions.__getitem__, names))

    def _is_sliced(self, names: Sequence[str]) -> bool:
        types = (self.fields.schema.field(at).type for at in self._positions(names))
        return self._can_slice and all(map(is_sliceable, types))

    def _cost(self, names: Sequence[str]) -> ReadCost:
        index = self._index
        fixed_bytes = READING_BYTES + 2 * index.dictionary_bytes
        if self._is_sliced(names):
            units = [_SLICE_COPIES * _SLICE_COLUMN_BYTES + UNIT_BYTES] * len(names)
            return ReadCost(fixed_bytes + _SLICE_COPIES * _SLICE_BYTES, units)
        # A small batch is still held while the next is read, and the allocator keeps some more.
        fixed_bytes += 2 * min(index.batch_bytes, _LARGE_BATCH_BYTES)
        sizes = index.sizes(self._positions(names))
        unit_bytes = sizes.batch_bytes * index.is_compressed + UNIT_BYTES
        if self._has_footer:  # only then can Arrow skip the other columns
            unit_bytes += sizes.stored_bytes
        else:
            fixed_bytes += index.body_bytes
        return ReadCost(fixed_bytes, unit_bytes.tolist())

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        sizes = self._index.sizes(self._positions(names))
        row_bytes = 8 * len(names) + int(sizes.total_bytes.sum()) // self.n_rows
        longest_bytes = max(map(self._longest_row, names, sizes.batch_bytes.tolist()), default=0)
        excess_bytes = max(longest_bytes - PIECE_BYTES, 0)
        return KeptCost(self._cost(names).total_bytes() + 3 * excess_bytes, row_bytes, excess_bytes)

    def _longest_row(self, name: str, batch_bytes: int) -> int:
        """The bytes of the largest value. It is measured only if it could exceed a piece."""
        field = self.fields.schema.field(self.fields.positions[name])
        stored = stored_type(plain_type(field.type))
        if not stored.num_fields and stored not in arrow.BYTES_OFFSETS:
            return 0
        if batch_bytes + self._index.dictionary_bytes <= PIECE_BYTES:
            return 0
        if self._cost([name]).total_bytes() > self._memory_bytes:  # the plan will refuse the run
            return 0
        if name not in self._longest_rows:  # a piece is larger than PIECE_BYTES only if it is a row
            pieces = self._pieces([name], 0, self.n_rows)
            with decoding(self.file):
                self._longest_rows[name] = max(decoded_bytes(piece[0]) for piece in pieces)
        return self._longest_rows[name]

    def _require_room_for(self, name: str) -> None:
        if (needed_bytes := self._cost([name]).total_bytes()) > self._memory_bytes:
            if others := list(self.fields.positions.keys() - {name}):  # they may be kept
                needed_bytes += self._cost(others).total_bytes()
            task = f"a record batch of {self.file.path}"
            raise OpeningBudgetError(task, needed_bytes, " Smaller batches need less.")

    def _batches(
        self, names: Sequence[str], start: int, stop: int
    ) -> Generator[pa.RecordBatch, None, None]:
        with decoding(self.file), closing(arrow.open_input(self.location)) as stream:
            if not self._is_sliced(names):
                yield from self._read(stream, names, start, stop)
                return
            reader = SliceReader(stream, self._n_bytes, self._has_footer, self.fields.schema)
            n_bytes = _SLICE_BYTES + _SLICE_COLUMN_BYTES * len(names)
            for arrays in reader.read(self._positions(names), start, stop, n_bytes, _SLICE_ROWS):
                batch = pa.RecordBatch.from_arrays(arrays, list(names))
                batch.validate()
                yield batch

    def _read(
        self, stream: Any, names: Sequence[str], start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        index = self._index
        reader = self._reader(stream, sorted(set(self._positions(names))))

        def batch_at(number: int) -> pa.RecordBatch:
            if self._has_footer:
                return reader.get_batch(number)
            stream.seek(index.offsets[number])
            return reader.read_next_batch()

        number = bisect_right(index.first_rows, start) - 1
        if not self._has_footer:  # a stream's dictionaries come with its earlier batches
            types = reader.schema.types if index.with_dictionaries else []
            uses_them = any(without_dictionaries(t) != t for t in types)
            for earlier in index.with_dictionaries[: None if uses_them else 1]:
                if earlier < number:
                    batch_at(earlier)
        is_large = index.batch_bytes > _LARGE_BATCH_BYTES
        for number, first, end in overlaps(index.first_rows, start, stop):
            if is_large:
                pa.default_memory_pool().release_unused()
            batch = batch_at(number).select(names)
            batch.validate()
            batch = batch[first:end]
            if is_large:
                # Readers hold their last piece while they ask for the next. If that is a copy,
                # the batch is free by then.
                yield batch[:-1]
                batch = pa.record_batch(list(map(self._detached, batch[-1:].columns)), list(names))
            yield batch

    def _detached(self, array: pa.Array) -> pa.Array:
        # Arrow trusts a file's offsets, and would crash on damaged ones. The copy is checked,
        # because a check of the slice can touch every page of its batch.
        copy = pa.concat_arrays([array])
        copy.validate(full=True)
        return to_plain(copy)
