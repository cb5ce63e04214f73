"""The tables of `dedup` and `sample`: duplicates.parquet, sample.parquet and rows.parquet."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Flags, Floats, Ids, Indices
from birchdisk.read import InputSource, arrow
from birchdisk.read.part import PIECE_BYTES
from birchdisk.text import MIB
from birchdisk.write.labels.parquet import OWN_ROW_BYTES, ParquetSink
from birchdisk.write.labels.writer import Batcher, Layout, writer_bytes

_COMPUTE_BYTES = 14 * MIB  # Arrow's kernels, which filter and take
_MIN_LOOKUP_BYTES = 8 * MIB
_LOOKED_UP_COPIES, _MATCH_BYTES = 4, 128  # of a match's kept values; and its other arrays
_PIECE_ROWS = 2**16

# For a run of rows: each one's match or -1, and the columns that measure the pair.
Matches = Callable[[int, int], tuple[Indices, Mapping[str, Floats | None]]]


def curating_bytes(*sources: InputSource) -> int:
    """The least memory for writing the kept columns of any of these, and looking up the last's."""
    writing_bytes = max(writer_bytes(source, "parquet") for source in sources)
    lookup_bytes = _MIN_LOOKUP_BYTES + sources[-1].kept_columns.cost().resident_bytes
    return writing_bytes + _COMPUTE_BYTES + lookup_bytes


def write_duplicates(
    path: Path, source: InputSource, matched: InputSource, matches: Matches, spare_bytes: int
) -> int:
    """Write a row for each of the source's. The matches are rows of `matched`. Returns the CRC."""
    fields = [pa.field("duplicate", pa.bool_(), False), pa.field("duplicate_of", pa.int64())]
    fields += [pa.field(name, pa.float64()) for name in matches(0, 0)[1]]
    fields += [pa.field(f"match_{one.name}", one.type) for one in matched.kept_columns.fields()]
    row_bytes = _LOOKED_UP_COPIES * matched.kept_columns.cost().row_bytes + _MATCH_BYTES
    step = (_MIN_LOOKUP_BYTES + spare_bytes // 2) // row_bytes + 1

    def results() -> Iterator[list[pa.Array]]:
        # The matches lie anywhere, so their kept columns are read once for each long run of rows.
        for start in range(0, source.n_rows, step):
            rows, measures = matches(start, start + step)
            have_one = rows >= 0
            wanted = np.unique(rows[have_one])
            values, places = matched.kept_columns.take(wanted), np.searchsorted(wanted, rows)
            own = [arrow.from_numpy(have_one), arrow.from_numpy(rows, have_one)]
            own += [
                pa.nulls(len(rows), pa.float64())
                if one is None
                else arrow.from_numpy(one, have_one)
                for one in measures.values()
            ]
            # One long value may be the match of many rows.
            sizes = np.r_[sum(map(_value_bytes, values), np.zeros(len(wanted))), 0]
            pieces = (sizes[places] * have_one).cumsum() // PIECE_BYTES
            for first, end in pairwise(np.flatnonzero(np.diff(pieces, prepend=-1, append=-1))):
                taken = arrow.from_numpy(places[first:end], have_one[first:end])
                yield [one[first:end] for one in own] + [one.take(taken) for one in values]

    with closing(Batcher(Layout(source), range(source.n_rows), fields, None)) as batcher:
        batches = (batch for columns in results() for batch in batcher.batches(columns))
        return _write(path, batcher.schema, source, batches)


def _value_bytes(values: pa.Array) -> Floats:
    """About what each takes: texts and lists by their lengths, and any others alike."""
    import pyarrow.compute as pc

    lengths, kind = np.ones(len(values)), values.type
    if kind in arrow.BYTES_OFFSETS or pa.types.is_list(kind) or pa.types.is_large_list(kind):
        measure = pc.binary_length if kind in arrow.BYTES_OFFSETS else pc.list_value_length
        lengths += np.nan_to_num(arrow.to_numbers(measure(values)))
    return lengths * values.nbytes / max(lengths.sum(), 1)


def write_sample(path: Path, source: InputSource, rows: Indices, columns: Mapping[str, Ids]) -> int:
    """Write these rows, which ascend, with their kept columns and origins. Returns the CRC."""
    fields = [pa.field(name, pa.int32()) for name in columns]
    layout = Layout(source, name_files=True)

    def batches(batcher: Batcher) -> Iterator[pa.RecordBatch]:
        for start in range(0, source.n_rows, _PIECE_ROWS):
            flags = among(rows, start, min(start + _PIECE_ROWS, source.n_rows))
            places = np.searchsorted(rows, start) + flags.cumsum() - 1
            for batch in batcher.batches(
                [arrow.from_numpy(one[places], flags) for one in columns.values()]
            ):
                yield batch.filter(batch.columns[-1].is_valid())

    with closing(Batcher(layout, range(source.n_rows), fields, None)) as batcher:
        return _write(path, batcher.schema, source, batches(batcher))


def among(rows: Indices, start: int, stop: int) -> Flags:
    """Which of the rows from `start` to `stop` are among these, which ascend."""
    flags = np.zeros(stop - start, np.bool_)
    flags[rows[slice(*np.searchsorted(rows, [start, stop]))] - start] = True
    return flags


def write_rows(
    path: Path,
    source: InputSource,
    survive: Callable[[int, int], Flags],
    advance: Callable[[int], None],
) -> int:
    """Write the kept columns of the rows that survive. Returns the CRC."""
    schema = pa.schema(source.kept_columns.fields())

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for arrays in source.kept_columns.pieces(0, source.n_rows):
            flags = survive(start, start := start + len(arrays[0]))
            yield pa.RecordBatch.from_arrays(arrays, schema=schema).filter(arrow.from_numpy(flags))
            advance(len(flags))

    return _write(path, schema, source, batches())


def _write(
    path: Path, schema: pa.Schema, source: InputSource, batches: Iterable[pa.RecordBatch]
) -> int:
    # ParquetSink assumes narrow rows of labels, so scale their number by the kept columns' width.
    n_rows = source.n_rows * (1 + source.kept_columns.cost().row_bytes // OWN_ROW_BYTES)
    sink = ParquetSink(path, schema, len(source.kept), n_rows, (), 0)
    try:
        for batch in batches:
            sink.write(batch)
    except BaseException:
        sink.abandon()
        raise
    return sink.finish()
