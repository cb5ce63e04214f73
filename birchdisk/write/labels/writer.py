"""The labels file: one row for each input row, written as a stream."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from birchdisk.data.source import block_rows
from birchdisk.errors import BirchdiskError
from birchdisk.filesystem.locations import crc32_of
from birchdisk.read import InputSource, arrow
from birchdisk.read.columns.kept import output_names
from birchdisk.text import MIB
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.labels.columns import LabelColumn, label_columns
from birchdisk.write.labels.parquet import ParquetSink, buffer_bytes
from birchdisk.write.labels.row_hashes import (
    ROW_HASH,
    Checksums,
    add_columns,
    hashed_columns,
)

FILE_TYPE = pa.dictionary(pa.int32(), pa.string())
_ORIGIN = [pa.field("file", FILE_TYPE, nullable=False), pa.field("row", pa.int64(), False)]
_HASH = pa.field(ROW_HASH, pa.int64(), nullable=False)
_BATCH_ROWS = 65536
_WRITER_BYTES = {"parquet": 9 * MIB, "hdf5": 28 * MIB}  # code, and the allocator's slack
# Of a long text while it is written. For HDF5 it is a Python string, of up to 4 bytes a letter.
_PIECE_COPIES = {"parquet": 2, "hdf5": 7}


class Hashing(Enum):
    """Whether row hashes are computed, and stored. If computed, the features' come last."""

    NONE = auto()
    SUMMED = auto()  # into each file's checksums
    STORED = auto()  # also as a column


class Layout(NamedTuple):
    """Which columns a labels file has, besides the source's kept ones."""

    source: InputSource
    format: str = "parquet"
    name_files: bool = False  # even if the source has only one
    top: int = 0  # how many nearest clusters each row lists
    hashing: Hashing = Hashing.NONE
    optional: Sequence[LabelColumn] = ()


class Draft(NamedTuple):
    """Where labels are kept while they are incomplete, and how far a checkpoint got."""

    path: Path
    next_row: int = 0
    ends: Sequence[int] = ()  # the byte at which each segment ends
    crc32: int = 0  # of the bytes up to the last end
    checksums: Mapping[str, Sequence[Any]] = {}  # of the rows so far, by input file

    @property
    def is_whole(self) -> bool:
        return self.path.exists() and crc32_of(str(self.path), 0, max(self.ends)) == self.crc32


class Batcher:
    """Sets the kept columns and the rows' origins beside their labels, from row `start` on."""

    def __init__(
        self, layout: Layout, rows: range, results: list[pa.Field], cache: KeptCache | None
    ) -> None:
        source, hashing = layout.source, layout.hashing
        names_files = layout.name_files or len(source.files) > 1
        self._source, self._at, self._names_files = source, rows.start, names_files
        self.schema = _schema(source, names_files, results + [_HASH] * (hashing is Hashing.STORED))
        self._hashing, self._hashed = hashing, hashed_columns(source, source.kept)
        self.checksums: dict[str, Sequence[Any]] = {}
        self._kept = source.kept_columns.pieces(rows.start, rows.stop)
        self._held: list[pa.Array] = []  # kept values that are read but not yet written
        self._cache = cache  # which is offered the kept columns as they go by

    def batches(self, results: list[pa.Array]) -> Iterator[pa.RecordBatch]:
        first = self._at
        for path, row, stop in self._source.origins(first, first + len(results[0])):
            while row < stop:
                n, columns = min(stop - row, _BATCH_ROWS), []
                if self._source.kept:
                    if not self._held or not len(self._held[0]):
                        self._held = next(self._kept)
                    n = min(n, len(self._held[0]))
                    columns = [array.slice(0, n) for array in self._held]
                    self._held = [array.slice(n) for array in self._held]
                    if self._cache:
                        self._cache.offer(self._at, columns)
                own = [array.slice(self._at - first, n) for array in results]
                if self._hashing is not Hashing.NONE:
                    hashes = self._hash(own.pop(), columns, path, row)
                    own += [hashes] if self._hashing is Hashing.STORED else []
                if self._names_files:
                    zeros = arrow.from_numpy(np.zeros(n, np.int32))
                    files = pa.DictionaryArray.from_arrays(zeros, arrow.from_texts([path]))
                    columns += [files, arrow.from_numpy(np.arange(row, row + n, dtype=np.int64))]
                yield pa.RecordBatch.from_arrays(columns + own, schema=self.schema)
                row, self._at = row + n, self._at + n

    def _hash(self, of_features: pa.Array, kept: list[pa.Array], path: str, row: int) -> pa.Array:
        """Complete the hashes of a file's rows from `row` on, and add them to its checksums."""
        hashes, ranges = arrow.raw_values(of_features), []
        if self._hashed:
            hashes, by_name = hashes.copy(), dict(zip(self._source.kept, kept, strict=True))
            ranges = add_columns(hashes, {name: by_name[name] for name in self._hashed})
        earlier = self.checksums.get(path, Checksums())
        self.checksums[path] = Checksums.total([earlier, Checksums.of(hashes, row, ranges)])
        return arrow.from_numpy(hashes)

    def close(self) -> None:
        self._kept.close()


class LabelWriter:
    """Takes the labels of `rows`, in order. Unless `finish` is called, it leaves no file at `path`.

    The draft is always Parquet, which can go on after a kill. For HDF5 it holds the labels alone,
    and is converted at the end.
    """

    def __init__(
        self,
        path: Path,
        layout: Layout,
        rows: range,
        draft: Draft | None = None,
        cache: KeptCache | None = None,
    ) -> None:
        source, draft = layout.source, draft or Draft(path.with_name(f".{path.name}.draft"))
        self._path, self._source, self._rows, self._draft = path, source, rows, draft
        self._at = max(rows.start, draft.next_row)
        self._converts = layout.format == "hdf5"
        self._saved, self._finished = bool(draft.ends), False
        first = rows.start if self._converts else self._at
        results = _results(layout.top, layout.optional, fixed_size=self._converts)
        self._batcher = Batcher(layout, range(first, rows.stop), results, cache)
        self.checksums = self._batcher.checksums  # of each input file's rows, once finished
        self.checksums.update(draft.checksums)
        self._results = pa.schema(results + [_HASH] * (layout.hashing is not Hashing.NONE))
        schema = self._results if self._converts else self._batcher.schema
        n_kept = 0 if self._converts else len(source.kept)
        self._sink = ParquetSink(draft.path, schema, n_kept, len(rows), draft.ends, draft.crc32)

    def write(self, columns: Mapping[str, NDArray[Any]]) -> None:
        """The next rows' results. The arrays are held for a while, so they must not be reused."""
        results = [_array(columns[field.name], field.type) for field in self._results]
        if self._at + len(results[0]) > self._rows.stop:
            raise BirchdiskError(f"{self._path} was given more labels than the input has rows.")
        if self._converts:
            self._sink.write(pa.RecordBatch.from_arrays(results, schema=self._results))
        else:
            for batch in self._batcher.batches(results):
                self._sink.write(batch)
        self._at += len(results[0])

    def save(self) -> dict[str, Any]:
        """Make the draft outlast this run. Returns the fields of the `Draft` to go on from."""
        self._saved = True
        return self._sink.save() | {"next_row": self._at, "checksums": dict(self.checksums)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._batcher.close()
        if not self._finished:  # a closed writer leaves a valid, shorter file
            self._sink.abandon()
            self._path.unlink(missing_ok=True)
        if self._finished or not self._saved:
            self._draft.path.unlink(missing_ok=True)

    def finish(self) -> int:
        """Put the file at `path`, and return its CRC-32."""
        if n_missing := self._rows.stop - self._at:
            raise BirchdiskError(f"{self._path} lacks the labels of the last {n_missing} rows.")
        crc32 = self._sink.finish()
        if self._converts:
            self._convert()
            crc32 = crc32_of(str(self._path))
        else:
            self._draft.path.replace(self._path)
        self._finished = True
        return crc32

    def _convert(self) -> None:
        from birchdisk.write.labels.hdf5 import Hdf5Sink

        longest_path = (
            max(len(arrow.utf8(file.path)) for file in self._source.files) if self._rows else 1
        )
        with (
            closing(
                Hdf5Sink(self._path, self._batcher.schema, len(self._rows), longest_path)
            ) as sink,
            arrow.local_file(self._draft.path) as stream,
            pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**16) as draft,
        ):
            n_rows = min(_BATCH_ROWS, block_rows(len(self._source.features)))
            for results in draft.iter_batches(n_rows, use_threads=False):
                for batch in self._batcher.batches(results.columns):
                    sink.write(batch)


def _results(top: int, optional: Sequence[LabelColumn], fixed_size: bool = False) -> list[pa.Field]:
    """HDF5 must know the size of the lists. For Parquet, plain lists suit more readers."""
    fields = []
    for column in label_columns(top, optional):
        kind = pa.from_numpy_dtype(column.dtype)
        if column.is_ranking:
            kind = pa.list_(pa.field("element", kind, False), top if fixed_size else -1)
        fields.append(pa.field(column.name, kind, nullable=False))
    return fields


def _array(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    cells = arrow.from_numpy(values.ravel())
    if values.ndim == 1:
        return cells
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(cells, type=kind)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(arrow.from_numpy(offsets), cells, type=kind)


def _schema(source: InputSource, names_files: bool, results: list[pa.Field]) -> pa.Schema:
    own = [*_ORIGIN, *results] if names_files else results
    names = output_names(source.kept, [field.name for field in own])
    kept = [f.with_name(name) for f, name in zip(source.kept_columns.fields(), names, strict=True)]
    return pa.schema(kept + own)


def writer_bytes(
    source: InputSource, labels_format: str, top: int = 0, optional: Sequence[LabelColumn] = ()
) -> int:
    """An upper estimate of the resident bytes that writing the labels adds."""
    reading_bytes, row_bytes, excess_bytes = source.kept_columns.cost()
    needed_bytes = _WRITER_BYTES[labels_format] + reading_bytes
    needed_bytes += _PIECE_COPIES[labels_format] * excess_bytes
    n_rows, results = source.n_rows, [*_results(top, optional), _HASH]
    if labels_format == "parquet":
        needed_bytes += buffer_bytes(_schema(source, True, results), n_rows, row_bytes + 8 * top)
    else:  # the draft is finished before HDF5 is begun
        draft_bytes = _WRITER_BYTES["parquet"] + buffer_bytes(pa.schema(results), n_rows, 8 * top)
        needed_bytes = max(needed_bytes, draft_bytes)
    if pa.default_memory_pool().backend_name == "mimalloc":  # it is slow to reuse what is freed
        return needed_bytes * 3 // 2
    return needed_bytes
