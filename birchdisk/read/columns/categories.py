"""Reading text columns as categories: finding their common values, and numbering their rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.data.prepare.categories import OTHER, Categories
from birchdisk.errors import InputError, OpeningBudgetError
from birchdisk.read import arrow
from birchdisk.read.columns import kept
from birchdisk.read.part import TEXT, Column, Part, Piece, PlacedValues
from birchdisk.text import MIB

MAX_VALUES = 32  # with a feature of their own
_MIN_SHARE = 0.002  # of the rows. A rarer value would only widen every row.
_LONGEST_VALUE = 200  # bytes. Anything longer is prose, and counts as rare.
# Runs spread over the input see every common value of a sorted column, at a bounded cost.
_N_RUNS, _RUN_ROWS = 512, 64
# Three reals or more, since a pair such as [0.5, 1.0] can name a bin.
_VECTOR_AS_TEXT = re.compile(rb"\[ *(-?\d+\.[-+e\d]*[,\s]+){2}-?\d")
# Text is taken for measurements if this share of it is decimals, and most of it is rare values.
_DECIMAL, _DECIMAL_SHARE = re.compile(r"\W{0,2}[\d,]*\.\d+\W?|-?\d+,\d+"), 0.8
_COMPUTE_BYTES = 24 * MIB  # Arrow's compute kernels


def reading_bytes(part: Part, columns: Sequence[Column]) -> int:
    return kept.cost(part, columns).resident_bytes + _COMPUTE_BYTES


def sampled_texts(parts: Sequence[Part], name: str, memory_bytes: int) -> Counter[str]:
    """The texts of a column in a sample, which does not depend on the files."""
    column = Column(name, pa.large_string(), TEXT)
    positions = _sampled_rows(sum(part.n_rows for part in parts))
    counts, offset = Counter[str](), 0
    for part in parts:
        here = positions[(positions >= offset) & (positions < offset + part.n_rows)] - offset
        offset += part.n_rows
        if len(here):
            if (needed_bytes := reading_bytes(part, [column])) > memory_bytes:
                raise OpeningBudgetError(f"reading the column {column.name!r}", needed_bytes)
            counts.update(_texts_at(part, column, here))
    del counts[""]
    return counts


def common_values(name: str, counts: Counter[str]) -> tuple[str, ...]:
    """The sampled texts that get a feature, in order."""
    least = max(_MIN_SHARE * counts.total(), 2)
    common = [value for value, n in counts.items() if n >= least and value != OTHER]
    common = sorted(common, key=lambda value: (-counts[value], value))[:MAX_VALUES]
    n_decimals = sum(n for value, n in counts.items() if _DECIMAL.fullmatch(value))
    is_mostly_rare = 2 * sum(counts[value] for value in common) < counts.total()
    if is_mostly_rare and n_decimals >= _DECIMAL_SHARE * counts.total():
        raise InputError(
            f"Column {name!r} holds numbers as text, too varied to be a category. "
            "Convert it to a numeric type, or leave it out."
        )
    return tuple(sorted(common))


def _sampled_rows(n_rows: int) -> NDArray[np.int64]:
    if n_rows <= _N_RUNS * _RUN_ROWS:
        return np.arange(n_rows)
    edges = np.arange(_N_RUNS + 1) * n_rows // _N_RUNS
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - _RUN_ROWS, endpoint=True)
    return (starts[:, None] + np.arange(_RUN_ROWS)).ravel()


def _texts_at(part: Part, column: Column, positions: NDArray[np.int64]) -> Iterator[str]:
    for (piece,), here in kept.read_around(part, [column], positions):
        for value in piece.view(pa.large_binary()).take(arrow.from_numpy(here)):
            if _VECTOR_AS_TEXT.match(text := value.as_py() or b""):
                raise InputError(
                    f"Column {column.name!r} of {part.file.path} holds vectors as text. "
                    "Rewrite them as lists in Parquet, or as a column for each number."
                )
            yield text.decode(errors="replace") if len(text) <= _LONGEST_VALUE else OTHER


def read_codes(
    columns: Sequence[Column], values: Categories, part: Part, start: int, stop: int
) -> Iterator[Piece]:
    """Pieces with each cell's place among its column's `values`: last if rare, NaN if missing."""
    import pyarrow.compute as pc

    known = [arrow.from_texts([*values[c.name], ""]).cast(pa.large_string()) for c in columns]
    for arrays in kept.read_kept(part, columns, start, stop):
        codes = np.empty((len(arrays[0]), len(columns)), np.float32)
        for at, (array, texts) in enumerate(zip(arrays, known, strict=True)):
            places = arrow.to_numbers(pc.index_in(array, texts))
            last = len(texts) - 1
            codes[:, at] = np.nan_to_num(places, nan=last)
            codes[(places == last) | ~arrow.validity(array), at] = np.nan  # as in CSV, "" is null
        yield [PlacedValues(0, codes)]


def mark(rows: NDArray[np.floating], codes: NDArray[np.float32]) -> None:
    """Set each row's 1 among a category's features, which are all 0 so far."""
    missing = np.isnan(codes)
    rows[np.arange(len(rows)), np.where(missing, 0, codes).astype(np.intp)] = 1
    rows[missing] = np.nan
