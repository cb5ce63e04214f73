"""How many bytes the rows of a column chunk take once decoded.

Stored sizes do not tell: a dictionary, shared prefixes or run lengths let a few bytes stand for
gigabytes. Page headers settle the usual cases, and other pages are opened to read their lengths.
"""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from birchdisk.read.parquet import encodings
from birchdisk.read.parquet.page_content import open_page
from birchdisk.read.parquet.pages import Page
from birchdisk.text import KIB, MIB

_VALUE_BYTES = 8  # a number, or the offset of a text
_LEVEL_BYTES = 8  # for each value in a list: two levels, and the room that they grow into
# A small page is counted whole, as if one row could fill it: opening it would save no memory.
_SMALL_PAGE_BYTES = 2 * MIB  # most writers aim at 1 MiB
_SMALL_PAGES_BYTES = 6 * MIB  # shared by the columns; DuckDB writes 5 MB of UUIDs as one page
_SHORT_TEXT_BYTES = 128  # if no text in a dictionary is longer, all count as the longest
_STEP_BYTES = 64 * KIB  # rows of known sizes are recorded in runs of about this size
_LEVEL_WORK_BYTES, _TEXT_WORK_BYTES = 6, 64  # temporary arrays, for each value of an open page


class RowSizes(NamedTuple):
    """A chunk's cumulative size: its first `rows[i]` rows take at most `n_bytes[i]` decoded."""

    rows: NDArray[Any]
    n_bytes: NDArray[Any]
    error_bytes: int = 0  # the most that interpolating is off by, and at least the largest row

    @property
    def peak_row_bytes(self) -> float:
        """The slope of the interpolation where it is steepest."""
        return float((np.diff(self.n_bytes) / np.diff(self.rows)).max())


def even_sizes(column: pq.ColumnSchema, n_rows: int, n_values: int) -> RowSizes:
    """The sizes of a chunk whose values have one width, with equally many in each row."""
    total_bytes = n_values * _value_bytes(column)
    return RowSizes(np.array([0, n_rows]), np.array([0, total_bytes]), total_bytes // n_rows)


def _value_bytes(column: pq.ColumnSchema) -> int:
    return max(_VALUE_BYTES, column.length or 0) + _LEVEL_BYTES * bool(column.max_repetition_level)


def piece_lengths(
    sizes: Sequence[RowSizes], n_rows: int, piece_bytes: int, most_rows: int
) -> Iterator[int]:
    """Cut `n_rows` rows of several chunks into pieces of about `piece_bytes`, or of one row."""
    rows = np.unique(np.concatenate([chunk.rows for chunk in sizes]))
    n_bytes = np.sum([np.interp(rows, chunk.rows, chunk.n_bytes) for chunk in sizes], axis=0)
    rows, at = rows.astype(np.float64), 0
    while at < n_rows:
        end = np.interp(np.interp(at, rows, n_bytes) + piece_bytes, n_bytes, rows)
        length = min(max(int(end) - at, 1), most_rows)
        yield length
        at += length


class ChunkMeter:
    """Measures the rows of one chunk of texts or lists."""

    def __init__(
        self,
        file: BinaryIO,
        chunk: pq.ColumnChunkMetaData,
        column: pq.ColumnSchema,
        pages: Sequence[Page],
        n_columns: int,
    ) -> None:
        """`n_columns` is how many columns of texts or lists will be read side by side."""
        self._small_bytes = max(_SMALL_PAGE_BYTES, _SMALL_PAGES_BYTES // n_columns)
        self._file, self._codec, self._pages = file, chunk.compression, pages
        self._is_text = column.physical_type == "BYTE_ARRAY"
        self._repetition = column.max_repetition_level
        self._definition = column.max_definition_level
        self._value_bytes = _value_bytes(column)
        self._entries = np.zeros(0, np.int64)  # the lengths of the dictionary's texts
        self.work_bytes = 0  # the most that measuring a page took, or would have taken

    def _has_room_for(self, page: Page, memory_bytes: int) -> bool:
        value_bytes = _TEXT_WORK_BYTES if self._is_text else _LEVEL_WORK_BYTES
        page_bytes = page.stored_bytes + page.n_bytes * (1 + self._is_text)
        self.work_bytes = max(self.work_bytes, page_bytes + value_bytes * page.n_values)
        return self.work_bytes <= memory_bytes

    def _is_small_and_flat(self, page: Page) -> bool:
        stored_whole = page.encoding in (encodings.PLAIN, encodings.DELTA_LENGTH_BYTE_ARRAY)
        return stored_whole and page.n_bytes <= self._small_bytes and not self._repetition

    def measure(self, memory_bytes: int) -> RowSizes | None:
        """Measure every page, or return None if that would take more than `memory_bytes`."""
        rows, n_bytes = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        is_even = [np.ones(1, bool)]
        longest = 0
        for page in self._pages:
            if page.is_dictionary and self._is_text:
                if not self._has_room_for(page, memory_bytes):
                    return None
                self._entries = encodings.plain_lengths(self._open(page)[2], page.n_values)
                longest = int(self._entries.max(initial=0))
            if page.is_dictionary or not page.n_values:
                continue
            even = page.encoding in encodings.DICTIONARY_INDICES and not self._repetition
            even = even and longest <= _SHORT_TEXT_BYTES
            if even or self._is_small_and_flat(page):
                text_bytes = longest * page.n_values if even else page.n_bytes
                ends = np.array([page.n_values])
                totals = ends * self._value_bytes + text_bytes
            elif self._has_room_for(page, memory_bytes):
                ends, totals = self._measure_page(page)
            else:
                return None
            rows.append(rows[-1][-1] + ends)
            n_bytes.append(n_bytes[-1][-1] + totals)
            is_even.append(np.full(len(ends), even))
        all_rows, all_bytes = np.concatenate(rows), np.concatenate(n_bytes)
        # A row that goes on in later pages was recorded once for each. The last record holds.
        last = np.append(np.diff(all_rows) > 0, True)
        uneven = ~np.concatenate(is_even)[last][1:]
        error_bytes = int(np.diff(all_bytes[last])[uneven].max(initial=0))
        return RowSizes(all_rows[last], all_bytes[last], error_bytes)

    def _measure_page(self, page: Page) -> tuple[NDArray[Any], NDArray[Any]]:
        """Counts of rows begun in the page, and the bytes of the page up to the end of each."""
        repetitions, definitions, values = self._open(page)
        n = page.n_values
        if page.encoding == encodings.DELTA_BYTE_ARRAY and not self._repetition and len(values):
            text_bytes = page.n_bytes + encodings.prefix_bytes(values)
            if text_bytes <= _SMALL_PAGE_BYTES:
                return np.array([n]), np.array([n * self._value_bytes + text_bytes])
        if self._repetition:
            levels = encodings.decode_hybrid(repetitions, self._repetition.bit_length(), n)
            edges = np.append(np.flatnonzero(levels == 0), n)
        else:
            edges = np.arange(n + 1)
        totals = edges * self._value_bytes
        if self._is_text:
            levels = encodings.decode_hybrid(definitions, self._definition.bit_length(), n)
            present = np.flatnonzero(levels == self._definition)
            lengths = np.zeros(n + 1, np.int64)
            if len(present):
                lengths[present + 1] = self._lengths(page, values, len(present))
            totals += np.cumsum(lengths)[edges]
        steps = np.flatnonzero(np.diff(totals // _STEP_BYTES))
        ends = np.unique(np.concatenate([[0, len(edges) - 1], steps, steps + 1]))
        return ends, totals[ends]

    def _lengths(self, page: Page, values: memoryview, n: int) -> NDArray[np.int64]:
        if page.encoding in encodings.DICTIONARY_INDICES:
            return self._entries[encodings.decode_hybrid(values[1:], values[0], n)]
        if page.encoding == encodings.PLAIN:
            return encodings.plain_lengths(values, n)
        if page.encoding in (encodings.DELTA_BYTE_ARRAY, encodings.DELTA_LENGTH_BYTE_ARRAY):
            return encodings.delta_lengths(values, page.encoding == encodings.DELTA_BYTE_ARRAY)
        raise NotImplementedError(f"text in encoding number {page.encoding}")

    def _open(self, page: Page) -> tuple[memoryview, memoryview, memoryview]:
        has_levels = bool(self._repetition), bool(self._definition)
        self._file.seek(page.offset)
        return open_page(self._file.read(page.stored_bytes), page, self._codec, has_levels)
