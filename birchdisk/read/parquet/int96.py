"""Spark's and Hive's INT96 timestamps, which have nanoseconds and reach beyond the year 9999.

No type of Arrow holds both, and it wraps or truncates without a word. They are read in
microseconds, unless a kept one has finer digits.
"""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import leaf_types, stored_type, with_children
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import footer
from birchdisk.read.part import NUMBER, TEXT, VECTOR, Column

_BATCH_ROWS = 16384
_LATEST_MS = 2**63 // 1000  # that a timestamp in microseconds holds
_SPARK_KEY = b"org.apache.spark.version"  # Spark has no unit below the microsecond


def leaves_of(parquet: pq.ParquetFile, columns: Sequence[Column]) -> dict[str, list[int]]:
    """The positions of the INT96 chunks of each column that has any."""
    others = (c for c in columns if c.type is not None and c.kind not in (NUMBER, VECTOR, TEXT))
    timed = [c.name for c in others if any(map(pa.types.is_timestamp, leaf_types(c.type)))]
    leaves, schema = footer.leaves_of(parquet) if timed else {}, pq.ParquetSchema(parquet.metadata)
    found = {
        name: [leaf for leaf in leaves[name] if schema.column(leaf).physical_type == "INT96"]
        for name in timed
    }
    return {name: own for name, own in found.items() if own}


def typed(parquet: pq.ParquetFile, column: Column, int96: list[int], unit: str) -> Column:
    """The column with the zones that Arrow drops: those that its writer recorded, or else UTC."""
    name = column.name
    recorded: Iterator[pa.DataType] = repeat(pa.timestamp("us", "UTC"))
    if stored := (parquet.metadata.metadata or {}).get(b"ARROW:schema"):
        with suppress(pa.ArrowException, KeyError):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
            recorded = leaf_types(schema.field(name).type)
    leaves = iter(footer.leaves_of(parquet)[name])

    def zoned(inner: pa.DataType) -> pa.DataType:
        if stored_type(inner).num_fields:
            return with_children(inner, zoned)
        zone = getattr(next(recorded, None), "tz", None)
        return pa.timestamp(unit, zone) if next(leaves) in int96 else inner

    return column._replace(type=zoned(column.type))


def exact_unit(file: FoundFile, parquet: pq.ParquetFile, leaves: dict[str, list[int]]) -> str:
    """The unit that holds every INT96 value of these columns. It reads them to find out."""
    if leaves:
        _require_in_range(file, leaves)
    if not leaves or _SPARK_KEY in (parquet.metadata.metadata or {}):
        return "us"
    too_fine = too_far = None
    with footer.open_parquet(file, "ns") as in_nanoseconds:
        for name, own in leaves.items():
            for leaf in own:
                for us, ns in zip(_ticks(parquet, leaf), _ticks(in_nanoseconds, leaf), strict=True):
                    too_fine = name if (ns != us * 1000).any() else too_fine  # both wrap alike
                    too_far = name if (ns // 1000 != us).any() else too_far
    if too_fine and too_far:
        raise InputError(
            f"{file.path} has INT96 times with nanoseconds in {too_fine!r}, and beyond the years "
            f"1677 to 2262 in {too_far!r}. No timestamp holds both: leave one out of --keep."
        )
    return "ns" if too_fine else "us"


def _require_in_range(file: FoundFile, leaves: dict[str, list[int]]) -> None:
    """Arrow takes a negative Julian day for a huge one, which only a coarse unit shows."""
    with footer.open_parquet(file, "ms") as parquet:
        for name, own in leaves.items():
            if any((ms > _LATEST_MS).any() for leaf in own for ms in _ticks(parquet, leaf)):
                raise InputError(
                    f"{file.path} has an INT96 time in {name!r} before 4713 BC or after the year "
                    "287,000, which cannot be read. Leave that column out of --keep."
                )


def _ticks(parquet: pq.ParquetFile, leaf: int) -> Iterator[NDArray[np.int64]]:
    for group in footer.filled_groups(parquet):
        for batch in parquet.reader.iter_batches(_BATCH_ROWS, [group], [leaf], False):
            values = arrow.storage(batch.column(0))
            while values.type.num_fields:
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
            yield arrow.raw_values(values.view(pa.int64()))[arrow.validity(values)]
