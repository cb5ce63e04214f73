"""Taking floats straight from their pages, in less time than Arrow's decoder needs.

Where no value is null and the encoding is plain, a page's levels say nothing, and its end is an
array. Arrow copies that twice, and decodes two levels for every value of a list.
"""

from collections.abc import Iterable, Iterator, Sequence
from io import FileIO
from itertools import chain, dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.data.arrays import Rows
from birchdisk.storage.inputs.arrow_part import suits_a_tensor
from birchdisk.storage.inputs.parquet import encodings
from birchdisk.storage.inputs.parquet.page_content import open_page
from birchdisk.storage.inputs.parquet.pages import Page, read_pages
from birchdisk.storage.inputs.part import ColumnSpan, Piece, PlacedValues
from birchdisk.text import MIB

_FLOATS = pa.float32(), pa.float64()
_DTYPES: dict[str, np.dtype] = {"FLOAT": np.dtype("<f4"), "DOUBLE": np.dtype("<f8")}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_MOST_PAGE_BYTES = 4 * MIB  # so that two extra pages fit in what is planned for Arrow's decoder
LEAST_PAGE_ROWS = 12_000  # of a column of single floats. Arrow takes less time over each page.
# Two pages of each column are held, where the plan counts one as stored and one decompressed.
_LEAST_STORED_SHARE = 0.8


class PlainChunk:
    """The plain pages of a column chunk. Writers turn to them once a dictionary is full."""

    def __init__(
        self, file: FileIO, chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema, n_values: int
    ) -> None:
        """`n_values` is what the chunk has if no vector is null, since that counts as one value."""
        self._file, self._codec = file, chunk.compression
        self._has_levels = column.max_repetition_level > 0, column.max_definition_level > 0
        self.dtype = _DTYPES[chunk.physical_type]
        is_readable = chunk.num_values == n_values and self._codec in _CODECS
        # Each header is read only when its page is due, so that a disk is read in order.
        run = _first_plain_run(read_pages(file, chunk) if is_readable else ())
        first = list(islice(run, 1))
        self.first_value = first[0][0] if first else n_values
        self.pages = chain(first, run)

    def values(self, page: Page) -> Rows | None:
        """None if the page has a null."""
        *_, data = open_page(self._file, page, self._codec, self._has_levels)
        is_full = len(data) == page.n_values * self.dtype.itemsize
        return np.frombuffer(data, self.dtype) if is_full else None

    def read_into(self, page: Page, into: Rows) -> bool:
        """False if the page has a null. One that is not compressed takes no copy."""
        is_bare = not page.is_compressed or self._codec == "UNCOMPRESSED"
        if is_bare and page.level_bytes:
            n_skipped = sum(page.level_bytes)
            self._file.seek(page.offset + n_skipped)
            return page.stored_bytes - n_skipped == into.nbytes == self._file.readinto(into.data)
        if (values := self.values(page)) is not None:
            into[:] = values
        return values is not None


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
        for page_start, page in self._chunk.pages:
            if page_start + page.n_values <= at:
                continue
            if at == end or (values := self._chunk.values(page)) is None:
                return
            values = values[at - page_start : end - page_start]
            at += len(values)
            if len(begun):  # a row may span pages
                values = np.concatenate([begun, values])
            n_whole = len(values) // width * width
            begun = values[n_whole:].copy()
            if n_whole:
                yield [PlacedValues(self._span.position, values[:n_whole].reshape(-1, width))]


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
        for abreast in zip(*runs, strict=False):
            (page_start, *others), pages = zip(*abreast, strict=True)
            n_rows = pages[0].n_values
            are_in_step = {page_start} >= {*others} and {n_rows} == {p.n_values for p in pages}
            is_last = page_start + n_rows >= stop
            if not are_in_step or not _are_worth_it(pages, is_last):
                return
            columns = np.empty((len(pages), n_rows), self._chunks[0].dtype)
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


def plain_reader(kinds: Sequence[pa.DataType]) -> type[PlainVectors | PlainColumns] | None:
    """What can read columns of these types."""
    if len(set(kinds)) == 1 and kinds[0] in _FLOATS:
        return PlainColumns
    is_vector = len(kinds) == 1 and pa.types.is_fixed_size_list(kinds[0])
    return PlainVectors if is_vector and kinds[0].value_type in _FLOATS else None


def _first_plain_run(pages: Iterable[Page]) -> Iterator[tuple[int, Page]]:
    """Each page with the number of its first value."""
    at, has_begun = 0, False
    for page in (page for page in pages if not page.is_dictionary):
        if page.encoding == encodings.PLAIN:
            if page.has_checksum or max(page.n_bytes, page.stored_bytes) > _MOST_PAGE_BYTES:
                return
            has_begun = True
            yield at, page
        elif has_begun:
            return
        at += page.n_values


def _are_worth_it(pages: Sequence[Page], is_last: bool) -> bool:
    """A chunk's last page may be short, and Arrow would have to decode all before it."""
    stored_bytes = sum(page.stored_bytes for page in pages)
    is_dense = stored_bytes >= _LEAST_STORED_SHARE * sum(page.n_bytes for page in pages)
    return is_dense and (is_last or pages[0].n_values >= LEAST_PAGE_ROWS)
