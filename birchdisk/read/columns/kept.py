"""The columns that are copied to the labels: stored ones, range indexes and partition values."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Indices
from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.part import Column, KeptCost, Part
from birchdisk.read.parts import Parts
from birchdisk.text import MIB

_PIECE_ROWS = 16384
_CAST_BYTES = 12 * MIB  # Arrow's compute kernels, loaded for a part of another type


class KeptColumns(NamedTuple):
    """The kept columns of all the files of an input."""

    parts: Parts
    columns: tuple[Column, ...]

    def fields(self) -> list[pa.Field]:
        return [pa.field(column.name, column.type) for column in self.columns]

    def cost(self) -> KeptCost:
        """The memory needed to read them from the costliest file."""
        costs = [cost(part, self.columns) for part in self.parts]
        return KeptCost(*map(max, zip(*costs, strict=True)))

    def pieces(self, start: int, stop: int) -> Generator[list[pa.Array], None, None]:
        for part, first, last in self.parts.spans(start, stop):
            yield from read_kept(part, self.columns, first, last)

    def each_of(self, rows: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The values in each of a few rows, which ascend, as arrays of one value."""
        if not self.columns:
            yield from ([] for _ in rows)
        for arrays, places in self._around(np.array(rows, np.int64)):
            for at in places:  # joining copies the value, and so lets go of its piece
                yield [pa.concat_arrays([array.slice(at, 1)]) for array in arrays]

    def take(self, rows: Indices) -> list[pa.Array]:
        """The values in many rows, which ascend."""
        columns = [[pa.nulls(0, column.type)] for column in self.columns]
        for arrays, places in self._around(rows):
            for taken, array in zip(columns, arrays, strict=True):
                taken.append(array.take(arrow.from_numpy(places)))
        return [pa.concat_arrays(taken) for taken in columns]

    def _around(self, rows: Indices) -> Iterator[tuple[list[pa.Array], Indices]]:
        for part, own in self.parts.holding(rows) if self.columns else ():
            yield from read_around(part, self.columns, own)


def _stored_names(part: Part, kept: Sequence[Column]) -> list[str]:
    present = {column.name for column in part.columns} - part.range_indexes.keys()
    return [column.name for column in kept if column.name in present]


def cost(part: Part, kept: Sequence[Column]) -> KeptCost:
    """The memory that `read_kept` needs."""
    stored = _stored_names(part, kept)
    resident_bytes, row_bytes, excess_bytes = part.kept_cost(stored) if stored else KeptCost(0, 0)
    partition = dict(part.file.partition)
    constant_bytes = sum(8 + len(partition.get(c.name) or "") for c in kept if c.name not in stored)
    types = {column.name: column.type for column in part.columns}
    types |= {c.name: pa.string() for c in kept if c.name in partition and c.type != pa.int64()}
    resident_bytes += _CAST_BYTES * any(types.get(c.name, c.type) != c.type for c in kept)
    resident_bytes += 2 * _PIECE_ROWS * constant_bytes
    return KeptCost(resident_bytes, row_bytes + constant_bytes, excess_bytes)


def read_kept(
    part: Part, kept: Sequence[Column], start: int, stop: int
) -> Iterator[list[pa.Array]]:
    """Pieces of the `kept` columns, in the types that all parts share."""
    stored = _stored_names(part, kept)
    partition = dict(part.file.partition)
    part.check_unchanged()
    pieces = part.read_kept(stored, start, stop) if stored else iter(())
    while start < stop:
        arrays = dict(zip(stored, next(pieces), strict=True)) if stored else {}
        n_rows = len(arrays[stored[0]]) if stored else min(_PIECE_ROWS, stop - start)
        for name, values in part.range_indexes.items():
            piece = values[start : start + n_rows]
            arrays[name] = arrow.from_numpy(np.arange(piece.start, piece.stop, piece.step))
        start += n_rows
        if start == stop:
            part.check_unchanged()
        yield [
            _convert(arrays[column.name], column, part)
            if column.name in arrays
            else _constant(partition.get(column.name), column, n_rows, part)
            for column in kept
        ]


def read_around(
    part: Part, kept: Sequence[Column], rows: Indices
) -> Iterator[tuple[list[pa.Array], Indices]]:
    """The pieces that hold some of these rows, which ascend, and where those lie in each.

    Each row group is decoded once, and only if it has one of them.
    """
    for group in np.split(rows, np.searchsorted(rows, part.boundaries())):
        if len(group):
            at = int(group[0])
            for arrays in read_kept(part, kept, at, int(group[-1]) + 1):
                first, last = np.searchsorted(group, [at, at + len(arrays[0])])
                if first < last:
                    yield arrays, group[first:last] - at
                at += len(arrays[0])


def _constant(text: str | None, column: Column, n_rows: int, part: Part) -> pa.Array:
    if text is None:
        return pa.nulls(n_rows, column.type)
    if column.type == pa.int64():
        return arrow.from_numpy(np.full(n_rows, int(text), np.int64))
    return _convert(arrow.repeat_text(text, n_rows), column, part)


def _convert(array: pa.Array, column: Column, part: Part) -> pa.Array:
    try:
        return array if array.type == column.type else cast(arrow.storage(array), column.type)
    except pa.ArrowException as error:
        raise InputError(
            f"The kept column {column.name!r} of {part.file.path} does not fit {column.type}, "
            f"its type in other files ({error}). Choose other columns with --keep."
        ) from error


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast, with whole floats as integer text, since pandas stores ids with nulls as floats."""
    if not (pa.types.is_floating(array.type) and kind in arrow.BYTES_OFFSETS):
        return array.cast(kind)
    import pyarrow.compute as pc

    values = arrow.to_numbers(array).astype(np.float64)
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    is_whole = arrow.from_numpy(whole == values)
    return pc.if_else(is_whole, arrow.from_numpy(whole).cast(kind), array.cast(kind))


def as_texts(array: pa.Array) -> list[str]:
    """Each value as text. Null becomes the empty string."""
    if pa.types.is_temporal(array.type):  # as Python objects, nanoseconds would import pandas
        array = array.cast(pa.string())
    return [
        "" if value is None else value.hex() if isinstance(value, bytes) else str(value)
        for value in array.to_pylist()
    ]


def output_names(names: Sequence[str], reserved: Sequence[str]) -> list[str]:
    """`names`, with "input_" before any that is `reserved`. Many readers ignore letter case."""
    taken = {name.casefold() for name in (*names, *reserved)}
    renamed = []
    for name in names:
        if name.casefold() in reserved:
            while name.casefold() in taken:
                name = f"input_{name}"
            taken.add(name.casefold())
        renamed.append(name)
    return renamed
