"""The hash of a row's values, which is stored with its label, and the checksums of a file's rows.

A row's hash is a sum over its cells, so its columns can be added in any order. It depends on the
values and not on how a file stores them, and a null adds nothing.
"""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from birchdisk import kernels
from birchdisk.data.arrays import Indices
from birchdisk.data.source import Block
from birchdisk.read import InputSource, arrow
from birchdisk.read.columns.kept import as_texts
from birchdisk.read.part import INDEX, PARTITION

ROW_HASH = "row_hash"  # the column of the labels
SKETCH_HASHES, _TILE_CELLS = 16, 1024
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNNAMED_INDEXES = ("__index_level_", "Unnamed: ")  # as pandas writes them


Range = Sequence[int]  # the least and the greatest word of a column


class Checksums(NamedTuple):
    """What is recorded of a file's rows, so that most joins need not read them."""

    # Sums over their hashes, modulo 2**64.
    in_order: int = 0
    in_any_order: int = 0
    packed_sketch: str = ""
    ranges: Sequence[Range] = ()  # a zone map of the hashed columns that are not features

    @classmethod
    def of(cls, hashes: Indices, first_row: int, ranges: Sequence[Range] = ()) -> Self:
        least = np.full(SKETCH_HASHES, hashes.max())
        kernels.ledger.keep_least(hashes, least)
        sums = kernels.ledger.sum_hashes(hashes, first_row)
        return cls(sums[0], sums[1], _packed(least.tolist()), ranges)

    @classmethod
    def total(cls, parts: Iterable[Sequence[Any]]) -> Self:
        """Combine those of separate runs of rows."""
        runs = [cls(*part) for part in parts]
        columns = zip(*(run.ranges for run in runs if run.ranges), strict=False)
        return cls(
            sum(run.in_order for run in runs) % 2**64,
            sum(run.in_any_order for run in runs) % 2**64,
            _packed(one for run in runs for one in run.sketch),
            tuple(map(widest, columns)),
        )

    @property
    def sketch(self) -> tuple[int, ...]:
        """The least distinct hashes, in ascending order: a bottom-k sketch."""
        content = bytes.fromhex(self.packed_sketch)
        return struct.unpack(f">{len(content) // 8}q", content)


def _packed(hashes: Iterable[int]) -> str:
    least = sorted(set(hashes))[:SKETCH_HASHES]
    return struct.pack(f">{len(least)}q", *least).hex()


def widest(ranges: Iterable[Range]) -> Range:
    ends = [end for one in ranges for end in one]
    return min(ends), max(ends)


def hashed_columns(source: InputSource, names: Iterable[str]) -> tuple[str, ...]:
    """Those of these columns that are a row's values, and do not only tell where it is stored."""

    def tells_place(name: str) -> bool:
        role = source.left_out.get(name)
        return role == PARTITION or (role == INDEX and name.startswith(_UNNAMED_INDEXES))

    # A counter may begin anew in each file, so only --key or --keep makes a row's value of it.
    values = set(names) - set(source.found_keys)
    return tuple(sorted(name for name in values if not tells_place(name)))


def hash_features(block: Block) -> Indices:
    """The hash of each row's features and weight."""
    width, stored = block.rows.shape[1], block.hashes
    hashes = np.zeros(len(block.rows), np.int64) if stored is None else stored.copy()
    rows = block.rows if stored is None else None  # different rows can have the same components
    for cells, axes in ((rows, range(width)), (block.weights, range(width, width + 1))):
        if cells is not None:
            salts = _salts(axes)
            kernels.ledger.hash_rows(cells.reshape(-1), salts, np.empty_like(salts), hashes)
    return hashes


@cache
def _salts(axes: range) -> Indices:
    """One for each axis, repeated for as many rows as stay in the processor's cache."""
    words, salts = np.array(axes, np.int64), np.zeros(len(axes), np.int64)
    kernels.ledger.hash_words(words, np.ones(len(axes), np.bool_), 0, salts)
    return np.tile(salts, max(_TILE_CELLS // len(axes), 1))


def add_columns(hashes: Indices, columns: Mapping[str, pa.Array]) -> list[Range]:
    """Add the cells of these columns to the hashes of their rows. Returns each one's range."""
    return [
        kernels.ledger.hash_words(
            _words(array), arrow.validity(array), zlib.crc32(arrow.utf8(name)), hashes
        )
        if array.null_count < len(array)
        else (0, 0)
        for name, array in columns.items()
    ]


def _words(array: pa.Array) -> Indices:
    """One 64-bit word for each value, equal for equal values of different types."""
    array = arrow.storage(array)
    kind, types = array.type, pa.types
    if types.is_integer(kind):
        return np.require(arrow.raw_values(array), np.int64, ["C", "A"])
    if types.is_floating(kind) or types.is_boolean(kind):
        values = arrow.to_numbers(array).astype(np.float64)
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        values[np.isnan(values)] = np.nan
        return np.where(whole == values, whole, values.view(np.int64))
    if types.is_temporal(kind) and not types.is_interval(kind):
        unit = _NANOSECONDS[getattr(kind, "unit", "ms")]
        ticks = _words(array.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
        return ticks * (86_400 * 10**9 if types.is_date32(kind) else unit)
    if types.is_fixed_size_binary(kind) or types.is_binary_view(kind):
        array = array.cast(pa.large_binary())
    elif kind not in arrow.BYTES_OFFSETS:
        array = arrow.from_texts(as_texts(array))
    _, offsets, content = array.buffers()
    ends = np.frombuffer(offsets, arrow.BYTES_OFFSETS[array.type], array.offset + len(array) + 1)
    words = np.empty(len(array), np.int64)
    kernels.ledger.texts_as_words(
        np.frombuffer(content or b"", np.uint8), ends[array.offset :].astype(np.int64), words
    )
    return words
