"""Taking floats straight from their pages, in less time than Arrow's decoder needs.

Where no value is null and the encoding is plain, the end of a page is an array. Arrow copies that
twice, and decodes two levels for every value of a list.
"""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from io import FileIO
from itertools import chain, dropwhile, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.data.arrays import Rows
from birchdisk.read.arrow.part import suits_a_tensor
from birchdisk.read.parquet import encodings
from birchdisk.read.parquet.page_content import open_page
from birchdisk.read.parquet.pages import Header, Page, chunk_start, read_pages
from birchdisk.read.parquet.thrift import varint
from birchdisk.read.part import ColumnSpan, Piece, PlacedValues
from birchdisk.system.threads import shared_map
from birchdisk.text import MIB

_FLOATS = pa.float32(), pa.float64()
_DTYPES: dict[str, np.dtype] = {"FLOAT": np.dtype("<f4"), "DOUBLE": np.dtype("<f8")}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_MAX_PAGE_BYTES = 4 * MIB  # so that two threads' pages fit in the plan for Arrow's decoder
_MIN_PAGE_ROWS = 12_000  # of a column of single floats. Arrow takes less time over each page.
# Two pages of each column are held, where the plan counts one as stored and one decompressed.
_MIN_STORED_SHARE = 0.8
Numbered = tuple[int, Rows | None]


class PlainChunk:
    """The plain pages of a column chunk. Writers turn to them once a dictionary is full."""

    def __init__(
        self,
        file: FileIO,
        chunk: pq.ColumnChunkMetaData,
        column: pq.ColumnSchema,
        n_values: int,
        recent: list[Header],
    ) -> None:
        """`n_values` is what the chunk has if no vector is null, since that counts as one value."""
        self._file, self._codec = file, chunk.compression
        self._has_levels = column.max_repetition_level > 0, column.max_definition_level > 0
        self._full_level = column.max_definition_level
        self.dtype = _DTYPES[chunk.physical_type]
        is_readable = chunk.num_values == n_values and self._codec in _CODECS
        # Each header is read only when its page is due, so that a disk is read in order.
        run = _first_plain_run(read_pages(file, chunk, recent), chunk) if is_readable else iter(())
        first = list(islice(run, 1))
        self.first_value = first[0][0] if first else n_values
        self.pages = chain(first, run)

    def values(self, page: Page) -> Rows | None:
        """None if the page may have a null."""
        stored = os.pread(self._file.fileno(), page.stored_bytes, page.offset)
        _, levels, data = open_page(stored, page, self._codec, self._has_levels)
        is_full = len(data) == page.n_values * self.dtype.itemsize and self._are_full(levels, page)
        return np.frombuffer(data, self.dtype) if is_full else None

    def values_between(self, start: int, stop: int) -> Generator[Numbered, None, None]:
        """The values of each page that holds some of these, after the number of its first."""
        pages = dropwhile(lambda one: one[0] + one[1].n_values <= start, self.pages)
        wanted = takewhile(lambda one: one[0] < stop, pages)
        return shared_map(lambda one: (one[0], self.values(one[1])), wanted)

    def read_into(self, page: Page, into: Rows) -> bool:
        """For a column that is no list. False if the page may have a null."""
        if page.level_bytes and (not page.is_compressed or self._codec == "UNCOMPRESSED"):
            levels = bytearray(sum(page.level_bytes))
            n_read = os.preadv(self._file.fileno(), [levels, into.data], page.offset)
            is_whole = n_read == page.stored_bytes == len(levels) + into.nbytes
            return is_whole and self._are_full(memoryview(levels), page)
        if (values := self.values(page)) is not None:
            into[:] = values
        return values is not None

    def _are_full(self, levels: memoryview, page: Page) -> bool:
        """Whether the definition levels are one run of the level that marks a value.

        The page's length cannot tell: fastparquet pads it by as much as a null saves.
        """
        if not self._full_level:  # a required column
            return True
        if not levels:
            return False
        header, end = varint(levels, 0)
        return header == page.n_values << 1 and levels[end] == self._full_level


class PlainVectors:
    """The rows of a row group that lie in plain pages, for one column of fixed-size lists."""

    def __init__(self, chunks: Sequence[PlainChunk], spans: Sequence[ColumnSpan]) -> None:
        (self._chunk,), (self._span,) = chunks, spans
        self.first_row = -(-self._chunk.first_value // self._span.width)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        """Rows from `start`, at least `first_row`, up to `stop` or to a page that does not suit."""
        width = self._span.width
        at, end = start * width, stop * width
        begun = np.empty(0, self._chunk.dtype)
        with closing(self._chunk.values_between(at, end)) as pages:
            for page_start, values in pages:
                if values is None:
                    return
                values = values[at - page_start : end - page_start]
                at += len(values)
                if len(begun):  # a row may span pages
                    values = np.concatenate([begun, values])
                n_whole = len(values) // width * width
                begun = values[n_whole:].copy()
                if n_whole:
                    yield [PlacedValues(self._span.position, values[:n_whole].reshape(-1, width))]

    def is_promising(self, n_rows: int, was_finished: bool) -> bool:
        """Whether to try the next row group too, after this one of `n_rows`."""
        return True


class PlainColumns:
    """As `PlainVectors`, for plain columns of one type, as far as their pages are in step."""

    def __init__(self, chunks: Sequence[PlainChunk], spans: Sequence[ColumnSpan]) -> None:
        self._chunks, self._spans = chunks, spans
        self.first_row = max(chunk.first_value for chunk in chunks)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        spans, is_tensor = self._spans, suits_a_tensor(self._spans)
        runs = (
            dropwhile(lambda one: one[0] + one[1].n_values <= start, chunk.pages)
            for chunk in self._chunks
        )
        for numbered in zip(*runs, strict=False):
            (page_start, first), pages = numbered[0], [page for _, page in numbered]
            are_in_step = len({(at, page.n_values) for at, page in numbered}) == 1
            is_last = page_start + first.n_values >= stop
            if not are_in_step or not _are_worth_it(pages, is_last):
                return
            columns = np.empty((len(pages), first.n_values), self._chunks[0].dtype)
            if not all(map(PlainChunk.read_into, self._chunks, pages, columns)):
                return
            rows = columns.T[max(start - page_start, 0) : stop - page_start]
            if is_tensor:
                yield [PlacedValues(spans[0].position, rows)]
            else:
                yield [
                    PlacedValues(span.position, rows[:, i, None]) for i, span in enumerate(spans)
                ]
            if is_last:
                return

    def is_promising(self, n_rows: int, was_finished: bool) -> bool:
        """Columns gain too little to make up for the tries that fail."""
        return was_finished and n_rows - self.first_row >= _MIN_PAGE_ROWS


def plain_form(
    kinds: Sequence[pa.DataType], group_rows: int
) -> type[PlainVectors | PlainColumns] | None:
    """What can read columns of these types, in row groups of up to `group_rows`."""
    if len(set(kinds)) == 1 and kinds[0] in _FLOATS:
        return PlainColumns if group_rows >= _MIN_PAGE_ROWS else None
    is_vector = len(kinds) == 1 and pa.types.is_fixed_size_list(kinds[0])
    return PlainVectors if is_vector and kinds[0].value_type in _FLOATS else None


def _first_plain_run(
    pages: Iterator[Page], chunk: pq.ColumnChunkMetaData
) -> Iterator[tuple[int, Page]]:
    """Each page with the number of its first value."""
    at, has_begun, end = 0, False, chunk_start(chunk) + chunk.total_compressed_size
    for page in (page for page in pages if not page.is_dictionary):
        if page.offset + page.stored_bytes > end:  # a damaged header has led into the next column
            return
        if page.encoding == encodings.PLAIN:
            if page.has_checksum or max(page.n_bytes, page.stored_bytes) > _MAX_PAGE_BYTES:
                return
            has_begun = True
            yield at, page
        elif has_begun:
            return
        at += page.n_values


def _are_worth_it(pages: Sequence[Page], is_last: bool) -> bool:
    """A chunk's last page may be short, and Arrow would have to decode all before it."""
    stored_bytes = sum(page.stored_bytes for page in pages)
    is_dense = stored_bytes >= _MIN_STORED_SHARE * sum(page.n_bytes for page in pages)
    return is_dense and (is_last or pages[0].n_values >= _MIN_PAGE_ROWS)
