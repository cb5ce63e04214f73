"""The strict parse of a CSV file, a chunk of bounded bytes at a time.

Arrow is quick, but forgives a stray quote and cannot name a line. So it takes only chunks in which
every line is well-formed, and Python's strict parser takes the others.
"""

import csv
import re
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from birchdisk.errors import InputError
from birchdisk.read.csv.dialect import Dialect, split
from birchdisk.read.csv.numbers import MISSING, is_number
from birchdisk.read.csv.text import LineWindow

_HEX = b"x", b"X"  # Arrow would take 0x1F for an integer
_STRICT_ROWS = 2**15  # in a batch, since short rows are many times larger as Python objects
_ODD_ROW = (
    "has a cell count of {:,} between {!r}, where the table has {:,}. Correct it; or give "
    "--skip-rows if the table starts lower down, or another --delimiter"
)


class QuoteError(InputError):
    """A line does not parse, and might with another way of quoting."""


def next_batch(
    text: LineWindow, dialect: Dialect, types: dict[str, pa.DataType], mark: str
) -> pa.RecordBatch:
    """The next rows, with these types if they fit them, and otherwise as text."""
    content, (delimiter, quote, names, *_) = text.lines, dialect
    if quote == "none" and not dialect.declared.quote:
        other = rf"[^\r\n{re.escape(delimiter)}]"
        if re.search(rf'"(?<!{other}")[^"\r\n]*"(?!{other})'.encode(), dialect.top + content):
            raise QuoteError  # a cell is in quotes, so they are not plain text
    if pa.int64() in types.values() and any(x in content and b"0" + x in content for x in _HEX):
        types = {name: pa.string() if t == pa.int64() else t for name, t in types.items()}
    table, has_quotes = None, quote != "none" and b'"' in content
    if len(delimiter) == 1 and (not has_quotes or _has_simple_quotes(content, delimiter, quote)):
        options = (
            ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"'),
            ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark),
        )
        with suppress(pa.ArrowInvalid):
            table = read_csv(pa.BufferReader(content), *options)
    if table:
        text.advance(len(content))
        return table.combine_chunks().to_batches()[0]
    columns = list(zip(*_strict_rows(text, dialect), strict=True)) or [()] * len(names)
    return pa.record_batch([pa.array(cells, pa.string()) for cells in columns], names)


def _has_simple_quotes(content: bytes, delimiter: str, quote: str) -> bool:
    """Whether each quoted cell ends on its line, at a delimiter, and has no escapes."""
    if quote == "backslash" and b"\\" in content:
        return False
    codes = np.frombuffer(b"\n" + content + b"\n" * (127 - len(content) % 64), np.uint8)
    # As in simdjson: a bit for each byte, and a prefix XOR to mark those within quotes.
    masks = (codes == code for code in f'"\n\r{delimiter}'.encode())
    quotes, feeds, returns, others = (np.packbits(m, bitorder="little").view("<u8") for m in masks)
    letters = ~(quotes | feeds | returns | others)
    before, after = quotes >> 1 | np.roll(quotes << 63, -1), quotes << 1 | np.roll(quotes >> 63, 1)
    within = quotes
    for shift in 1, 2, 4, 8, 16, 32:
        within = within ^ within << shift
    within[1:] ^= -np.bitwise_xor.accumulate(within[:-1] >> 63)
    faults = within & (feeds | returns) | ~within & letters & (before | after)
    return not (faults.any() and (before & ~letters).any())  # 12" is text if no cell is quoted


def _strict_rows(text: LineWindow, dialect: Dialect) -> list[list[str]]:
    delimiter, quote, names, *_ = dialect
    lines, rows, n_done, problem = text.lines.splitlines(keepends=True), [], 0, ""
    reader = split(lines, delimiter, quote, is_strict=True)
    try:
        for cells in islice(reader, _STRICT_ROWS):
            if len(cells) > 1 or lines[n_done].strip():
                if len(cells) != len(names):
                    problem = _ODD_ROW.format(len(cells), delimiter, len(names))
                    break
                rows.append(cells)
            is_tall = reader.line_num > n_done + 1 and not dialect.declared.quote
            if is_tall and _joins_rows(cells, lines[n_done : reader.line_num], delimiter[0]):
                remedy = "If quotes are plain text, give --quote none, and otherwise --quote double"
                raise text.error(text.line + n_done, f"has a quote that joins whole rows. {remedy}")
            n_done = reader.line_num
    except csv.Error:
        if reader.line_num < len(lines) or not text.has_more:  # or else the cell may go on
            problem = "has a quote that does not end with its cell. Correct it, or give --quote"
    if problem:
        error = text.error(text.line + n_done, problem)
        raise QuoteError(*error.args) if b'"' in lines[n_done] else error
    text.advance(sum(map(len, lines[:n_done])))
    return rows


def _joins_rows(cells: list[str], lines: list[bytes], delimiter: str) -> bool:
    """Two stray quotes look like one cell, but each of its lines has the numbers of a row."""
    numeric = [at for at, cell in enumerate(cells) if is_number(cell)]
    return all(
        len(row) == len(cells) > 1
        and all(row[at].strip() in MISSING or is_number(row[at]) for at in numeric)
        for row in (line.decode().split(delimiter) for line in lines if line.strip())
    )
