"""Reading one Parquet file, and bounding the memory that takes."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import accumulate, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from birchdisk.errors import OpeningBudgetError
from birchdisk.filesystem import locations
from birchdisk.read.arrow.datatypes import has_decimals
from birchdisk.read.arrow.part import FEWEST_ROWS, MAX_KEPT_ROWS, ArrowPart
from birchdisk.read.arrow.schemas import shared
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import footer, int96
from birchdisk.read.parquet.kept_rows import kept_sizes, measure_kept
from birchdisk.read.parquet.pages import Header, decoder_bytes, read_pages
from birchdisk.read.parquet.plain_floats import PlainChunk, PlainColumns, PlainVectors, plain_form
from birchdisk.read.parquet.row_sizes import piece_lengths
from birchdisk.read.parquet.widths import with_width
from birchdisk.read.part import (
    ENCRYPTED_NUMBERS,
    NUMBER,
    PIECE_BYTES,
    VECTOR,
    Column,
    ColumnSpan,
    KeptCost,
    Piece,
    Read,
    ReadCost,
    overlaps,
)
from birchdisk.text import KIB, MIB

_FOOTER_GROWTH = 14  # parsed bytes for each stored byte
_SMALL_DECODER_BYTES = 384 * KIB  # not worth reading page headers for
_SMALL_GROUP_BYTES = MIB  # not worth reading the footer again for
_DECODER_BYTES = 14 * MIB  # code loaded on first use, a piece, and the allocator's slack
_LIST_BYTES = 10 * MIB  # a piece of lists is decoded with two levels for each value
_CAST_BYTES = 24 * MIB  # decimals load Arrow's compute kernels
_EMPTY_DECODER_BYTES = 184 * KIB  # with the largest context that a codec keeps
_VALUE_BYTES = 24  # in a piece, with its levels and its copy
_GROUP_BYTES = 200  # what is remembered of a row group
_FEW_COLUMNS = 16  # with more, jemalloc must be told to release memory between row groups
_KEPT_BYTES = 10 * MIB  # like _DECODER_BYTES, for the kept columns
# What _KEPT_BYTES already covers: a page of the usual size, and measuring a dictionary of it.
_USUAL_ERROR_BYTES, _USUAL_WORK_BYTES = 5 * MIB // 4, 8 * MIB


class ParquetPart(ArrowPart):
    """A Parquet file, which is read one row group at a time."""

    format = "Parquet"

    def __init__(
        self, file: FoundFile, memory_bytes: int, is_kept: Callable[[Column], bool] | None = None
    ) -> None:
        """Read the footer. `is_kept` tells which columns' INT96 times must lose no digit."""
        self.file, self._int96_unit = file, "us"
        footer_length = footer.footer_length(file)
        self._footer_bytes = footer_length * _FOOTER_GROWTH
        if self._footer_bytes > memory_bytes:
            needed_bytes = 2 * self._footer_bytes  # kept columns reopen it
            task = f"the footer of {file.path}"
            raise OpeningBudgetError(task, needed_bytes, " Larger row groups need less.")
        self._spare_bytes = memory_bytes - self._footer_bytes  # for looking into pages
        # Plans ask more than once, so bounds are remembered.
        self._decoders: dict[bool, NDArray[np.int64]] = {}  # by whether headers were read
        self._kept_costs: dict[tuple[str, ...], KeptCost] = {}
        self._piece_rows: dict[tuple[str, ...], dict[int, int]] = {}  # see `KeptRows`
        with self._open() as parquet:
            metadata = parquet.metadata
            groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
            self._first_rows = list(accumulate((group.num_rows for group in groups), initial=0))
            self._group_bytes = max((group.total_byte_size for group in groups), default=0)
            encrypted = footer.encrypted_columns(file, parquet, footer_length)
            self._set_columns(parquet.schema_arrow, partial(self._complete, parquet, encrypted))
            self._settle_int96(parquet, is_kept)
            self.is_remote = locations.is_url(file.path)
            self._takes_plain_pages = not self.is_remote
            if self.is_remote:  # where reading the footer again would cost requests
                plain = [name for name in self.fields.positions if name not in encrypted]
                self._bound_decoders(parquet, plain, False)

    def _complete(self, parquet: pq.ParquetFile, encrypted: set[str], column: Column) -> Column:
        if column.name in encrypted:
            is_numeric = column.kind in (NUMBER, VECTOR)
            return Column(column.name, None, ENCRYPTED_NUMBERS if is_numeric else "encrypted")
        if column.kind == VECTOR and not column.width:
            return with_width(self.file, parquet, column, self._spare_bytes)
        return column

    def _settle_int96(
        self, parquet: pq.ParquetFile, is_kept: Callable[[Column], bool] | None
    ) -> None:
        if not (leaves := int96.leaves_of(parquet, self.columns)):
            return
        kept = {
            c.name: leaves[c.name]
            for c in self.columns
            if c.name in leaves and is_kept and is_kept(c)
        }
        self._int96_unit = unit = int96.exact_unit(self.file, parquet, kept)
        self.columns = shared(
            tuple(
                int96.typed(parquet, column, leaves[column.name], unit)
                if column.name in leaves
                else column
                for column in self.columns
            )
        )

    def _open(self) -> AbstractContextManager[pq.ParquetFile]:
        return footer.open_parquet(self.file, self._int96_unit)

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        read_headers = not quick
        fixed_bytes = _DECODER_BYTES + self._footer_bytes
        fixed_bytes += _LIST_BYTES * any(span.width > 1 for (span,) in units)
        names = {span.name for (span,) in units}
        fixed_bytes += _CAST_BYTES * any(
            has_decimals(column.type) for column in self.columns if column.name in names
        )
        if self._group_bytes <= _SMALL_GROUP_BYTES:
            fixed_bytes += 4 * self._group_bytes
            decoders = [_EMPTY_DECODER_BYTES] * len(units)
        else:
            bounds, positions = self._decoder_bounds(read_headers), self.fields.positions
            if unknown := [name for name in names if bounds[positions[name]] < 0]:
                with self._open() as parquet:
                    self._bound_decoders(parquet, unknown, read_headers)
            decoders = bounds[[positions[span.name] for (span,) in units]].tolist()
        pieces = (_VALUE_BYTES * max(FEWEST_ROWS, 2 * span.width) for (span,) in units)
        return ReadCost(
            fixed_bytes, list(map(sum, zip(decoders, pieces, strict=True))), reallocates=True
        )

    def _decoder_bounds(self, read_headers: bool) -> NDArray[np.int64]:
        """The bound of each column, or -1 until it is known."""
        if read_headers not in self._decoders:
            self._decoders[read_headers] = np.full(len(self.fields.schema), -1)
        return self._decoders[read_headers]

    def held_bytes(self) -> int:
        has_bounds = self.is_remote or self._group_bytes > _SMALL_GROUP_BYTES
        bounds_bytes = 16 * len(self.columns) * has_bounds
        return super().held_bytes() + bounds_bytes + _GROUP_BYTES * len(self._first_rows)

    def _bound_decoders(
        self, parquet: pq.ParquetFile, names: Sequence[str], read_headers: bool
    ) -> None:
        """Record the most that each column's decoders hold in any row group."""
        groups, leaves = footer.filled_groups(parquet).values(), footer.leaves_of(parquet)
        buffer_bytes = footer.buffer_bytes(self.file)
        with locations.open_binary(self.file.path) if read_headers else nullcontext() as stream:
            for name in names:
                total_bytes = 0
                for leaf in leaves[name]:
                    most_bytes = 0
                    for chunk in (group.column(leaf) for group in groups):
                        n_bytes = decoder_bytes(chunk, buffer_bytes)
                        if stream and n_bytes > max(most_bytes, _SMALL_DECODER_BYTES):
                            n_bytes = decoder_bytes(chunk, buffer_bytes, read_pages(stream, chunk))
                        most_bytes = max(most_bytes, n_bytes)
                    total_bytes += most_bytes
                self._decoder_bounds(read_headers)[self.fields.positions[name]] = total_bytes

    def _batches(
        self,
        parquet: pq.ParquetFile,
        names: Sequence[str],
        start: int,
        stop: int,
        lengths_in: Callable[[int], Iterator[int]],
    ) -> Iterator[pa.RecordBatch]:
        """Decode rows `start` to `stop`. `lengths_in` gives the batch lengths for a row group."""
        # By position, because the name "s.x" would also select the field x of a struct s.
        by_name = footer.leaves_of(parquet)
        distinct = {name: i for i, name in enumerate(dict.fromkeys(names))}
        leaves = [leaf for name in distinct for leaf in by_name[name]]
        order = [distinct[name] for name in names]
        pool = pa.default_memory_pool()
        for group, first, end in overlaps(self._first_rows, start, stop):
            if first == end:
                continue
            # jemalloc will not cut a small buffer from the large space that many columns freed.
            if pool.backend_name == "jemalloc" and len(leaves) > _FEW_COLUMNS:
                pool.release_unused()
            # A reader for each row group: one for several holds two groups' pages at a boundary.
            at, lengths = 0, lengths_in(group)
            for batch in parquet.reader.iter_batches(next(lengths), [group], leaves, False):
                is_whole = first <= at and at + len(batch) <= end
                wanted = batch if is_whole else batch[max(first - at, 0) : end - at]
                at += len(batch)
                if len(wanted):
                    yield wanted.select(order) if len(order) > len(distinct) else wanted
                if at >= end:
                    break
                parquet.reader.set_batch_size(next(lengths))
            if at < end:
                raise ValueError(f"row group {group} has fewer rows than its footer says")

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        with self.reader() as read:
            yield from read(spans, start, stop)

    @contextmanager
    def reader(self) -> Iterator[Read]:
        with self._open() as parquet:
            yield partial(self._read, parquet)

    def _read(
        self, parquet: pq.ParquetFile, spans: Sequence[ColumnSpan], start: int, stop: int
    ) -> Iterator[Piece]:
        kinds = {column.name: column.type for column in self.columns}
        form = plain_form(
            [kinds[span.name] for span in spans], int(np.diff(self._first_rows).max(initial=0))
        )
        if form is not None and self._takes_plain_pages:
            start = yield from self._read_plain(parquet, form, spans, start, stop)
        yield from self._decoded(parquet, spans, start, stop)

    def _read_plain(
        self,
        parquet: pq.ParquetFile,
        form: type[PlainVectors | PlainColumns],
        spans: Sequence[ColumnSpan],
        start: int,
        stop: int,
    ) -> Generator[Piece, None, int]:
        """Leave to Arrow only the rows around plain pages. Returns the row at which it gave up."""
        by_name = footer.leaves_of(parquet)
        leaves = [
            (leaf, footer.leaf_column(parquet, leaf)) for s in spans for leaf in by_name[s.name]
        ]
        recent: list[Header] = []
        with Path(self.file.path).open("rb", buffering=0) as file:
            for number, first, end in overlaps(self._first_rows, start, stop):
                if first == end:
                    continue
                group, offset = parquet.metadata.row_group(number), self._first_rows[number]
                n_values = group.num_rows * spans[0].width
                chunks = [
                    PlainChunk(file, group.column(i), kind, n_values, recent) for i, kind in leaves
                ]
                plain = form(chunks, spans)
                at = min(max(first, plain.first_row), end)
                yield from self._decoded(parquet, spans, offset + first, offset + at)
                at += yield from _counting_rows(plain.read(at, end) if at < end else ())
                yield from self._decoded(parquet, spans, offset + at, offset + end)
                if not plain.is_promising(group.num_rows, was_finished=at == end):
                    return offset + end
        return stop

    def _decoded(
        self, parquet: pq.ParquetFile, spans: Sequence[ColumnSpan], start: int, stop: int
    ) -> Iterator[Piece]:
        if start == stop:
            return iter(())
        names, lengths = [span.name for span in spans], repeat(self._rows_per_piece(spans))
        batches = self._batches(parquet, names, start, stop, lambda _: lengths)
        return self._as_numbers(spans, batches)

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        if (key := tuple(names)) not in self._kept_costs:
            with self._open() as parquet:
                rows = measure_kept(self.file, parquet, names, self._spare_bytes)
            pa.default_memory_pool().release_unused()
            self._piece_rows[key] = rows.piece_rows
            decoding = ReadCost(
                _KEPT_BYTES + self._footer_bytes, rows.decoder_bytes, reallocates=True
            )
            # Three times the error: a piece can be off at both ends, and the last is still held.
            reading_bytes = decoding.total_bytes()
            reading_bytes += 3 * max(sum(rows.error_bytes) - _USUAL_ERROR_BYTES, 0)
            work_bytes = max(rows.work_bytes - _USUAL_WORK_BYTES, 0)
            reading_bytes += work_bytes * rows.is_measured_again
            self._kept_costs[key] = KeptCost(
                max(reading_bytes, _KEPT_BYTES + self._footer_bytes + work_bytes),
                rows.row_bytes,
                max([_USUAL_ERROR_BYTES, *rows.error_bytes]) - _USUAL_ERROR_BYTES,
            )
        return self._kept_costs[key]

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        with self._open() as parquet:

            def lengths_in(group: int) -> Iterator[int]:
                if length := self._piece_rows.get(tuple(names), {}).get(group):
                    return repeat(min(length, MAX_KEPT_ROWS))
                n_rows = self._first_rows[group + 1] - self._first_rows[group]
                sizes = kept_sizes(self.file, parquet, names, group)
                return piece_lengths(sizes, n_rows, PIECE_BYTES, MAX_KEPT_ROWS)

            for batch in self._batches(parquet, names, start, stop, lengths_in):
                yield batch.columns


def _counting_rows(pieces: Iterable[Piece]) -> Generator[Piece, None, int]:
    n_rows = 0
    for piece in pieces:
        yield piece
        n_rows += len(piece[0].values)
    return n_rows
