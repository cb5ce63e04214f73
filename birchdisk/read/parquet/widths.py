"""Finding the width of a Parquet column of lists, which its type does not declare."""

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.filesystem import locations
from birchdisk.read.arrow.to_numpy import has_empty_lists, vector_widths
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import footer
from birchdisk.read.parquet.pages import decoder_bytes, read_pages
from birchdisk.read.part import RAGGED, Column
from birchdisk.text import MIB

_WIDTH_ROWS, _WIDTH_VALUES = 256, 2**17  # the most that are decoded at a time to find a width
_PEEK_BYTES = 14 * MIB  # those values, and code loaded on first use
_LARGE_CHUNK_BYTES = 8 * MIB  # DuckDB writes a chunk as one page, which is decoded whole
# These writers count an empty list among the nulls, which the format leaves open.
_EMPTY_IS_NULL = ("parquet-cpp", "DuckDB", "Polars")


def with_width(
    file: FoundFile, parquet: pq.ParquetFile, vector: Column, memory_bytes: int
) -> Column:
    """The column with the width of its lists, or as ragged if they are seen to differ."""
    widths, has_empties = _widths(file, parquet, vector.name, memory_bytes)
    pa.default_memory_pool().release_unused()  # the plan may not count this column
    vector = vector._replace(width=max(widths, default=0))
    if len(widths) > 1:
        return vector._replace(kind=RAGGED)
    if has_empties and vector.width > 1:
        return vector._replace(filled=_filled_share(parquet, vector))
    return vector


def _widths(
    file: FoundFile, parquet: pq.ParquetFile, name: str, memory_bytes: int
) -> tuple[set[int], bool]:
    """The widths of a column's first vectors, and any that the footer shows to be greater.

    Also whether an empty list was seen. The scan checks the rest. An empty list counts as a value,
    so counts give a width only where there is known to be none.
    """
    leaves, groups = footer.leaves_of(parquet)[name], footer.filled_groups(parquet)
    counts_empty = (parquet.metadata.created_by or "").startswith(_EMPTY_IS_NULL)
    averages = {
        position: -(-max(group.column(leaf).num_values for leaf in leaves) // group.num_rows)
        for position, group in groups.items()
    }
    has_empties = False
    for position, group in groups.items():
        chunks = [group.column(leaf) for leaf in leaves]
        if _are_all_null(chunks):
            if averages[position] == 1:
                continue
        elif counts_empty and _is_large_and_full(chunks, averages[position] * group.num_rows):
            return {averages[position], max(averages.values())}, has_empties
        elif not _can_decode(file, chunks, memory_bytes):
            return {max(averages.values())}, has_empties  # as a feature, it will be refused
        n_rows = max(1, min(_WIDTH_ROWS, _WIDTH_VALUES // max(averages[position], 1)))
        for batch in parquet.reader.iter_batches(n_rows, [position], leaves, False):
            has_empties |= has_empty_lists(batch.column(0))
            if widths := vector_widths(batch.column(0)):
                return widths | {max(*widths, *averages.values())}, has_empties
    return set(), has_empties


def _filled_share(parquet: pq.ParquetFile, vector: Column) -> float:
    """The share of rows that have a vector, rounded down to tenths so that parts share a schema."""
    (leaf,), groups = footer.leaves_of(parquet)[vector.name], footer.filled_groups(parquet).values()
    n_rows, n_values = parquet.metadata.num_rows, sum(g.column(leaf).num_values for g in groups)
    return 10 * (n_values - n_rows) // (n_rows * (vector.width - 1)) / 10


def _are_all_null(chunks: list[pq.ColumnChunkMetaData]) -> bool:
    return all(c.is_stats_set and c.statistics.null_count == c.num_values for c in chunks)


def _is_large_and_full(chunks: list[pq.ColumnChunkMetaData], n_values: int) -> bool:
    """Whether the column is one large chunk of exactly `n_values`, none of them null."""
    chunk, *others = chunks
    is_full = chunk.is_stats_set and chunk.statistics.null_count == 0
    is_large = chunk.total_uncompressed_size > _LARGE_CHUNK_BYTES
    return is_full and is_large and chunk.num_values == n_values and not others


def _can_decode(file: FoundFile, chunks: list[pq.ColumnChunkMetaData], memory_bytes: int) -> bool:
    # Half, because the allocator keeps the buffers that a decoder outgrows.
    room_bytes, buffer_bytes = (memory_bytes - _PEEK_BYTES) // 2, footer.buffer_bytes(file)
    if sum(decoder_bytes(chunk, buffer_bytes) for chunk in chunks) <= room_bytes:
        return True
    with locations.open_binary(file.path) as stream:
        needs = [decoder_bytes(c, buffer_bytes, read_pages(stream, c)) for c in chunks]
    return sum(needs) <= room_bytes
