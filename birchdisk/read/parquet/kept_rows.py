"""Measuring a file's kept columns, to plan their memory and to read them in small pieces."""

import io
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow.parquet as pq

from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import without_dictionaries
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import encodings, footer
from birchdisk.read.parquet.pages import Page, decoder_bytes, read_pages
from birchdisk.read.parquet.row_sizes import ChunkMeter, RowSizes, even_sizes
from birchdisk.read.part import PIECE_BYTES, VECTOR
from birchdisk.text import MIB

_SMALL_DECODER_BYTES = 4 * MIB  # not worth reading page headers for a closer bound
_REMOTE_FACTOR = 8  # times that behind a URL, where each header costs a request
# A row group is read in pieces of one length if no rows are more than this many times its average.
_MAX_SKEW = 2
_HASH_ENTRY_BYTES = 16
_DICTIONARY_COPIES = 4  # of a categorical's values: a hash table that doubles, and two pieces


class KeptRows(NamedTuple):
    """The sizes of the kept columns over a whole file."""

    decoder_bytes: list[int]  # for each leaf column
    error_bytes: list[int]  # likewise; see `RowSizes`
    row_bytes: int  # on average
    work_bytes: int  # to measure a chunk
    piece_rows: dict[int, int]  # for the row groups so even that one length suits every piece
    is_measured_again: bool  # whether any row group is too uneven for that


class _Chunk(NamedTuple):
    group: int
    leaf: int
    sizes: RowSizes
    decoder_bytes: int
    work_bytes: int = 0


def measure_kept(
    file: FoundFile, parquet: pq.ParquetFile, names: Sequence[str], memory_bytes: int
) -> KeptRows:
    """Measure the named columns. A chunk too large to open in `memory_bytes` is only estimated."""
    decoders: Counter[int] = Counter()
    errors: Counter[int] = Counter()
    totals, peaks = np.zeros((2, parquet.num_row_groups))
    work_bytes, groups = 0, footer.filled_groups(parquet)
    for chunk in _chunks(file, parquet, names, groups, memory_bytes, for_plan=True):
        decoders[chunk.leaf] = max(decoders[chunk.leaf], chunk.decoder_bytes)
        errors[chunk.leaf] = max(errors[chunk.leaf], chunk.sizes.error_bytes)
        totals[chunk.group] += chunk.sizes.n_bytes[-1]
        peaks[chunk.group] += chunk.sizes.peak_row_bytes
        work_bytes = max(work_bytes, chunk.work_bytes)
    piece_rows = {
        position: max(int(PIECE_BYTES / peaks[position]), 1)
        for position, group in groups.items()
        if 0 < peaks[position] <= _MAX_SKEW * totals[position] / group.num_rows
        and work_bytes <= memory_bytes
    }
    row_bytes = math.ceil(totals.sum() / max(parquet.metadata.num_rows, 1))
    is_uneven = len(piece_rows) < len(groups)
    return KeptRows(
        [*decoders.values()], [*errors.values()], row_bytes, work_bytes, piece_rows, is_uneven
    )


def kept_sizes(
    file: FoundFile, parquet: pq.ParquetFile, names: Sequence[str], group: int
) -> list[RowSizes]:
    """The row sizes of each of the named columns' chunks in one row group."""
    groups = {group: parquet.metadata.row_group(group)}
    return [c.sizes for c in _chunks(file, parquet, names, groups, sys.maxsize, for_plan=False)]


def _chunks(
    file: FoundFile,
    parquet: pq.ParquetFile,
    names: Sequence[str],
    groups: dict[int, pq.RowGroupMetaData],
    memory_bytes: int,
    for_plan: bool,
) -> Iterator[_Chunk]:
    leaves, schema = footer.leaves_of(parquet), parquet.schema_arrow
    named_leaves = {leaf: name for name in names for leaf in leaves[name]}
    n_uneven = sum(not _is_scalar(footer.leaf_column(parquet, leaf)) for leaf in named_leaves)
    buffer_bytes = footer.buffer_bytes(file)
    with locations.open_binary(file.path) as opened:
        # Behind a URL, one request fetches the headers of many small pages.
        is_remote = locations.is_url(file.path)
        stream = io.BufferedReader(cast(Any, opened), buffer_bytes) if is_remote else opened
        for leaf, name in named_leaves.items():
            column, arrow_type = footer.leaf_column(parquet, leaf), schema.field(name).type
            declared = arrow.column_of(name, arrow_type)
            width = declared.width if declared.kind == VECTOR else int(_is_scalar(column))
            is_categorical = without_dictionaries(arrow_type) != arrow_type
            for position, group in groups.items():
                chunk, n_rows = group.column(leaf), group.num_rows
                if width:
                    held_bytes = decoder_bytes(chunk, buffer_bytes)
                    if for_plan and held_bytes > _SMALL_DECODER_BYTES * (
                        _REMOTE_FACTOR if is_remote else 1
                    ):
                        held_bytes = decoder_bytes(chunk, buffer_bytes, read_pages(stream, chunk))
                    sizes = even_sizes(column, n_rows, n_rows * width)
                    yield _Chunk(position, leaf, sizes, held_bytes)
                    continue
                pages = list(read_pages(stream, chunk))
                held_bytes = decoder_bytes(chunk, buffer_bytes, pages)
                held_bytes += is_categorical * _categorical_bytes(pages)
                meter = ChunkMeter(stream, chunk, column, pages, n_uneven)
                if measured := meter.measure(memory_bytes):
                    sizes = measured
                else:  # the plan will refuse the run; a text may be as long as its page
                    sizes = even_sizes(column, n_rows, chunk.num_values)
                    sizes = sizes._replace(error_bytes=max(page.n_bytes for page in pages))
                yield _Chunk(position, leaf, sizes, held_bytes, meter.work_bytes)


def _is_scalar(column: pq.ColumnSchema) -> bool:
    """Whether each row has one value, of a fixed width."""
    return not column.max_repetition_level and column.physical_type != "BYTE_ARRAY"


def _categorical_bytes(pages: Sequence[Page]) -> int:
    """The memory for a categorical's dictionary, to which Arrow adds the texts of plain pages."""
    texts = (p for p in pages if p.is_dictionary or p.encoding not in encodings.DICTIONARY_INDICES)
    return _DICTIONARY_COPIES * sum(
        page.n_bytes + _HASH_ENTRY_BYTES * page.n_values for page in texts
    )
