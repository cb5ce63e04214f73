"""The column of free text that names the clusters: choosing it, and reading some of its rows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Indices
from birchdisk.errors import InputError, OpeningBudgetError
from birchdisk.read.columns import kept
from birchdisk.read.part import ALL_NULL, TEXT, Column, Part

_MAX_BYTES = 2048  # that are read of each text
_PROBED_TEXTS, _MAX_PROBED_ROWS = 256, 2**14
_MIN_WORDS = 3  # in an average text; names, labels and addresses of pages have fewer
_MAX_DEFAULT_SHARE = 0.25  # of the memory, for reading a column that nobody asked for


class TextColumn(NamedTuple):
    name: str
    n_words: float = 0  # in an average one of its first texts
    n_varying: int = 0  # distinct words that not all of those have

    def reading_bytes(self, part: Part) -> int:
        column = _text_in(part, self.name)
        return kept.cost(part, [column]).resident_bytes if column else 0

    def at(self, part: Part, rows: Indices) -> Iterator[str]:
        """The start of the text in each of these rows, which ascend. A missing one is empty."""
        if not (column := _text_in(part, self.name)):
            yield from ("" for _ in rows)
            return
        for (piece,), places in kept.read_around(part, [column], rows):
            for place in places.tolist():
                text = piece[place]
                text = text.value if isinstance(text, pa.DictionaryScalar) else text
                content = memoryview(text.as_buffer() or b"")[:_MAX_BYTES]
                yield str(content, "utf-8", "ignore")


def named_text(parts: Sequence[Part], column: Column, memory_bytes: int) -> TextColumn:
    if column.kind not in (TEXT, ALL_NULL) or column.role:
        raise InputError(
            f"--text takes a column of text, but {column.name!r} is not one "
            f"({column.role or column.kind}). Name another, or give --text none."
        )
    if (needed_bytes := _reading_bytes(parts, column)) > memory_bytes:
        raise OpeningBudgetError(f"reading the column {column.name!r}", needed_bytes)
    return _probed(parts, column.name)


def default_text(
    parts: Sequence[Part], columns: Sequence[Column], memory_bytes: int
) -> TextColumn | None:
    """Of the columns of sentences, the one whose first texts have the most words that vary."""
    probed = (
        _probed(parts, column.name)
        for column in columns
        if column.kind == TEXT
        and _reading_bytes(parts, column) <= _MAX_DEFAULT_SHARE * memory_bytes
    )
    sentences = (text for text in probed if text.n_words >= _MIN_WORDS)
    return max(sentences, key=lambda text: text.n_varying, default=None)


def _text_in(part: Part, name: str) -> Column | None:
    return next((c for c in part.columns if c.name == name and c.kind == TEXT), None)


def _reading_bytes(parts: Sequence[Part], column: Column) -> int:
    return max(map(TextColumn(column.name).reading_bytes, parts))


def _probed(parts: Sequence[Part], name: str) -> TextColumn:
    def first_texts() -> Iterator[str]:
        for part in parts:
            yield from TextColumn(name).at(part, np.arange(min(part.n_rows, _MAX_PROBED_ROWS)))

    filled = filter(None, islice(first_texts(), _MAX_PROBED_ROWS))
    if not (texts := [text.split() for text in islice(filled, _PROBED_TEXTS)]):
        return TextColumn(name)
    words = list(map(set, texts))
    n_varying = len(set.union(*words) - set.intersection(*words))
    return TextColumn(name, float(np.mean(list(map(len, texts)))), n_varying)
