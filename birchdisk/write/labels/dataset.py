"""OUT/labels/: a Parquet file for each update, all with one schema."""

import shutil
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.data.arrays import Ids
from birchdisk.data.gathering import gathered
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.columns.kept import cast, output_names
from birchdisk.scratch.hash_join import RowMask
from birchdisk.text import KIB, MIB
from birchdisk.write.labels.columns import label_columns
from birchdisk.write.labels.row_hashes import ROW_HASH

_ORIGIN = [pa.field("file", pa.string(), False), pa.field("row", pa.int64(), False)]
RESULTS = (*(column.name for column in label_columns(top=0)), ROW_HASH)
_BATCH_BYTES, _GROUP_BYTES = MIB, 4 * MIB  # less than the writer of labels.parquet held
_PATH_BYTES = 200  # of a row's `file`, once it is decoded


class LabelFiles(NamedTuple):
    """The Parquet files with the labels that make one part."""

    locations: Sequence[str]
    only_input: str | None = None  # the file that they are of, if they have no `file` and `row`
    is_part: bool = False  # of a dataset already
    crc32: int | None = None  # of such a part, if it was recorded


def files_at(output: str, name: str) -> dict[str, str]:
    """A labels.parquet, or the parts of one that Dask wrote, by their paths in OUT."""
    location = locations.join(output, (name,))
    if not (entry := locations.look_up(location)) or not entry.is_folder:
        return {name: location} if entry else {}
    entries = sorted(locations.list_folder(location).items())
    return {f"{name}/{part}": at.location for part, at in entries if part.startswith("part-")}


def is_intact(location: str, crc32: int | None) -> bool:
    """Whether a file has its checksum. A Parquet file for which none was recorded must decode."""
    if crc32 is not None:
        return locations.crc32_of(location) == crc32
    try:
        deque(_batches(LabelFiles([location])), maxlen=0)
    except InputError:
        return False
    return True


def spans_by_file(part: LabelFiles) -> dict[bytes, range]:
    """Where the labels of each input file lie. They are together."""
    if part.only_input:
        return {arrow.utf8(part.only_input): range(_n_rows(part))}
    starts: dict[bytes, int] = {}
    for position, batch in _batches(part, ["file"]):
        codes = arrow.raw_values(batch["file"].dictionary_encode().indices)
        for at in np.flatnonzero(np.diff(codes, prepend=-1)).tolist():
            starts.setdefault(batch["file"][at].as_buffer().to_pybytes(), position + at)
    bounds = [*starts.values(), _n_rows(part)]
    return dict(zip(starts, map(range, bounds, bounds[1:]), strict=True))


def column_names(part: LabelFiles) -> list[str]:
    return list(_schema_of(part.locations[0], None).names)


def common_schema(parts: Sequence[LabelFiles]) -> pa.Schema:
    """Every column that any part has, in a type that holds all its values."""
    fields: dict[str, pa.Field] = {}
    for part in parts:
        for location in part.locations:
            for field in _schema_of(location, part.only_input):
                known = fields.get(field.name, field)
                fields[field.name] = known.with_type(_common_type(known, field)).with_nullable(True)
    return pa.schema(fields.values())


def write_part(
    path: Path,
    part: LabelFiles,
    schema: pa.Schema,
    spans: Sequence[range],
    successors: Mapping[int, int],
    masks: Mapping[int, RowMask],
    parents: Mapping[str, Ids],
) -> None:
    """Write these spans of the labels in `schema`, with some ids changed to their successors.

    Of the spans at some positions, only the rows in `masks` are written. Each column of `parents`
    is made anew, from its values for the ids from -1 on.
    """
    path.parent.mkdir(exist_ok=True)
    if part.crc32 is not None and not is_intact(part.locations[0], part.crc32):
        raise _damaged(part.locations[0])  # or the damage would get a checksum of its own
    is_all = sum(map(len, spans)) == _n_rows(part) and not masks
    if len(part.locations) == 1 and is_all and not (successors or parents or part.only_input):
        with locations.open_binary(part.locations[0]) as stream:
            # Polars wants the same columns in the same order, but does not mind which are required.
            own = pq.read_schema(stream)
            if (own.names, own.types) == (schema.names, schema.types):
                stream.seek(0)
                with path.open("wb") as file:
                    shutil.copyfileobj(stream, file, MIB)
                return
    new_ids = np.arange(-1, max(successors, default=0) + 1, dtype=np.int32)
    new_ids[np.array(list(successors), np.int64) + 1] = list(successors.values())

    def batches() -> Iterator[pa.RecordBatch]:
        unread = dict(masks)
        for at, batch in read_spans(part, dict(enumerate(spans))):
            if (mask := unread.get(at)) is not None:
                batch, unread[at] = batch.filter(mask[: len(batch)]), mask[len(batch) :]
            batch = _renumbered(batch, new_ids) if successors else batch
            yield _conformed(_with_parents(batch, parents), schema)

    with (
        arrow.local_file(path, "wb") as sink,
        pq.ParquetWriter(sink, schema, use_dictionary=["file", "cluster"]) as writer,
    ):
        for group in gathered(batches(), lambda batch: batch.nbytes, _GROUP_BYTES):
            writer.write_table(pa.Table.from_batches(group))


@contextmanager
def _opened(location: str) -> Iterator[pq.ParquetFile]:
    try:
        with arrow.open_input(location) as stream:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=64 * KIB)
    except (pa.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise _damaged(location) from error


def _damaged(location: str) -> InputError:
    return InputError(
        f"{location} is damaged. Restore it, or remove it to have its labels made again."
    )


def _n_rows(part: LabelFiles) -> int:
    total = 0
    for location in part.locations:
        with _opened(location) as file:
            total += file.metadata.num_rows
    return total


def _schema_of(location: str, only_input: str | None) -> pa.Schema:
    with _opened(location) as file:
        schema = _renamed(file.schema_arrow)
    return _with_origin(schema) if only_input else schema


def _renamed(schema: pa.Schema) -> pa.Schema:
    """Labels from before there was a `score` may keep a column of the input under that name."""
    at = schema.names.index("cluster")
    names = output_names(schema.names[:at], ["score"]) + schema.names[at:]
    return pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])


def kept_names(part: LabelFiles, names: Sequence[str]) -> list[str]:
    """What these kept columns are called among the labels."""
    origin = () if part.only_input else (field.name for field in _ORIGIN)
    return output_names(names, [*origin, *RESULTS])


def _with_origin(schema: pa.Schema) -> pa.Schema:
    """The schema that the labels would have had, had they named their file."""
    names = output_names(schema.names, [field.name for field in _ORIGIN])
    fields = [field.with_name(name) for field, name in zip(schema, names, strict=True)]
    at = names.index("cluster")
    return pa.schema([*fields[:at], *_ORIGIN, *fields[at:]])


def _common_type(first: pa.Field, second: pa.Field) -> pa.DataType:
    types = first.type, second.type
    # A float would round large identifiers.
    if not (any(map(pa.types.is_integer, types)) and any(map(pa.types.is_floating, types))):
        with suppress(pa.ArrowException):
            schemas = [pa.schema([field]) for field in (first, second)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def read_spans(
    part: LabelFiles, spans: Mapping[int, range], names: Sequence[str] | None = None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the rows of each range in batches, with the range's key. No two may overlap."""
    keys = sorted((key for key in spans if spans[key]), key=lambda key: spans[key].start)
    starts, stops = ([getattr(spans[key], end) for key in keys] for end in ("start", "stop"))

    def overlapping(start: int, n_rows: int) -> range:
        return range(bisect_right(stops, start), bisect_right(starts, start + n_rows - 1))

    for position, batch in _batches(part, names, overlapping):
        for at in overlapping(position, len(batch)):
            yield keys[at], batch[max(starts[at] - position, 0) : stops[at] - position]


def _batches(
    part: LabelFiles,
    names: Sequence[str] | None = None,
    is_wanted: Callable[[int, int], object] = lambda start, n_rows: True,
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The row groups that are wanted, in batches, each with its position."""
    at, path = 0, part.only_input if names is None else None
    for location in part.locations:
        with _opened(location) as file:
            own = file.schema_arrow
            stored = dict(zip(_renamed(own).names, own.names, strict=True))
            current = dict(zip(own.names, stored, strict=True))
            asked = names and [stored[name] for name in names]
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                if not is_wanted(at, group.num_rows):
                    at += group.num_rows
                    continue
                row_bytes = group.total_byte_size // max(group.num_rows, 1) + 1
                row_bytes += _PATH_BYTES * (names is None or "file" in names)
                n_rows = max(_BATCH_BYTES // row_bytes, 1)
                for batch in file.iter_batches(n_rows, [index], asked, use_threads=False):
                    batch = batch.rename_columns([current[name] for name in batch.schema.names])
                    yield at, _named(batch, path, at) if path else batch
                    at += len(batch)


def _named(batch: pa.RecordBatch, path: str, first_row: int) -> pa.RecordBatch:
    rows = np.arange(first_row, first_row + len(batch), dtype=np.int64)
    origin = arrow.repeat_text(path, len(batch)), arrow.from_numpy(rows)
    columns, at = batch.columns, batch.schema.names.index("cluster")
    return pa.RecordBatch.from_arrays(
        [*columns[:at], *origin, *columns[at:]], schema=_with_origin(batch.schema)
    )


def _renumbered(batch: pa.RecordBatch, new_ids: Ids) -> pa.RecordBatch:
    """`new_ids` has the successors of the ids from -1 on. Any higher id stays."""

    def renumbered(ids: pa.Array) -> pa.Array:
        old = arrow.raw_values(ids)
        return arrow.from_numpy(
            np.where(old + 1 < len(new_ids), new_ids.take(old + 1, mode="clip"), old)
        )

    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns["cluster"] = renumbered(columns["cluster"])
    # A kept column may have that name too, where no `nearest_distances` follows it.
    if "nearest_distances" in columns and (lists := columns["nearest"]).null_count < len(lists):
        buffers, values = lists.buffers()[:2], [renumbered(lists.values)]
        columns["nearest"] = pa.Array.from_buffers(
            lists.type, len(lists), buffers, offset=lists.offset, children=values
        )
    return pa.RecordBatch.from_arrays(list(columns.values()), schema=batch.schema)


def _with_parents(batch: pa.RecordBatch, parents: Mapping[str, Ids]) -> pa.RecordBatch:
    batch = batch.select([name for name in batch.schema.names if name not in parents])
    for name, by_id in parents.items():
        values = by_id.take(arrow.raw_values(batch["cluster"]) + 1, mode="clip")
        batch = batch.append_column(name, arrow.from_numpy(values))
    return batch


def with_levels(schema: pa.Schema, earlier: Sequence[str], names: Sequence[str]) -> pa.Schema:
    """The schema with these columns of parents at its end, in place of the `earlier` ones."""
    others = [field for field in schema if field.name not in (*earlier, *names)]
    return pa.schema(others + [pa.field(name, pa.int32()) for name in names])


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns, names = [], set(batch.schema.names)
    for field in schema:
        column = batch[field.name] if field.name in names else pa.nulls(len(batch), field.type)
        try:
            columns.append(column if column.type == field.type else cast(column, field.type))
        except pa.ArrowException as error:
            raise InputError(
                f"The kept column {field.name!r} has changed its type, and its values of type "
                f"{column.type} do not fit {field.type}. Choose other columns with --keep."
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)
