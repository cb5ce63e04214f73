"""Taking a column of embeddings straight from its pages, in a fifth of Arrow's time.

Where no value is null and the encoding is plain, the end of a page is an array of floats. Arrow
copies that twice, and decodes two levels for every value of a list.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.data.arrays import Rows
from birchdisk.read.parquet import encodings
from birchdisk.read.parquet.pages import Page, chunk_start, open_page, read_pages
from birchdisk.read.parquet.thrift import varint
from birchdisk.text import MIB

_DTYPES: dict[str, np.dtype] = {"FLOAT": np.dtype("<f4"), "DOUBLE": np.dtype("<f8")}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_MOST_PAGE_BYTES = 4 * MIB  # so that two extra pages fit in what is planned for Arrow's decoder


def is_float_vector(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_list(kind) and kind.value_type in (pa.float32(), pa.float64())


class PlainVectors:
    """The rows of a chunk of fixed-size lists that lie in plain pages.

    Writers turn to such pages once a dictionary is full, so they begin at `first_row`.
    """

    def __init__(
        self,
        file: BinaryIO,
        chunk: pq.ColumnChunkMetaData,
        column: pq.ColumnSchema,
        shape: tuple[int, int],
    ) -> None:
        n_rows, self._width = shape
        self._file, self._codec = file, chunk.compression
        self._full_level, self._dtype = column.max_definition_level, _DTYPES[chunk.physical_type]
        # A null vector counts as one value, and would shift all rows after it.
        is_readable = chunk.num_values == n_rows * self._width and self._codec in _CODECS
        # Each header is read only when its page is due, so that a disk is read in order.
        run = _first_plain_run(read_pages(file, chunk), chunk) if is_readable else iter(())
        first = list(islice(run, 1))
        self.first_row = -(-first[0][0] // self._width) if first else n_rows
        self._pages = chain(first, run)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """Rows from `start`, at least `first_row`, up to `stop` or to a page that has a null."""
        width = self._width
        at, end = start * width, stop * width
        begun = np.empty(0, self._dtype)
        for page_start, page in self._pages:
            if page_start + page.n_values <= at:
                continue
            if at == end or (values := self._values(page)) is None:
                return
            values = values[at - page_start : end - page_start]
            at += len(values)
            if len(begun):  # a row may span pages
                values = np.concatenate([begun, values])
            n_whole = len(values) // width * width
            begun = values[n_whole:].copy()
            if n_whole:
                yield values[:n_whole].reshape(-1, width)

    def _values(self, page: Page) -> Rows | None:
        """The page's floats, if its definition levels are one run of the level that marks a value.

        The page's length alone cannot tell: a writer may pad it by as much as a null saves.
        """
        _, levels, data = open_page(self._file, page, self._codec, (True, True))
        if not levels or len(data) != page.n_values * self._dtype.itemsize:
            return None
        header, end = varint(levels, 0)
        is_full = header == page.n_values << 1 and levels[end] == self._full_level
        return np.frombuffer(data, self._dtype) if is_full else None


def _first_plain_run(
    pages: Iterator[Page], chunk: pq.ColumnChunkMetaData
) -> Iterator[tuple[int, Page]]:
    """The first run of plain pages, each with the number of its first value."""
    at, has_begun, end = 0, False, chunk_start(chunk) + chunk.total_compressed_size
    for page in (page for page in pages if not page.is_dictionary):
        if page.offset + page.stored_bytes > end:  # a damaged header has led into the next column
            return
        if page.encoding == encodings.PLAIN:
            if page.has_checksum or max(page.n_bytes, page.stored_bytes) > _MOST_PAGE_BYTES:
                return
            has_begun = True
            yield at, page
        elif has_begun:
            return
        at += page.n_values
