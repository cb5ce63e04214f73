"""The strict parse of a CSV file, a chunk of bounded bytes at a time.

Arrow is quick, but forgives a stray quote and cannot name a line. So it takes only chunks in which
every line is well-formed, and Python's strict parser takes the others.
"""

import csv
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from birchdisk.data.csv_format import CsvFacts, CsvOptions
from birchdisk.errors import InputError
from birchdisk.read.csv.dialect import ONE_COLUMN, Dialect, find_dialect, split
from birchdisk.read.csv.numbers import MISSING, is_number
from birchdisk.read.csv.text import Text

_JSON_OR_XML = re.compile(rb'\s*(\{\s*"|\[\s*[\[{"\d-]|<[?!]|<\w[^,;\t\n]*>\s*<)')
_MOST_COLUMNS = 2**17  # twice the most features; finding a dialect holds all the cells of a line
_ODD_ROW = (
    "has a cell count of {:,} between {!r}, where the table has {:,}. Correct it; or give "
    "--skip-rows if the table starts lower down, or another --delimiter"
)


class QuoteError(InputError):
    """A line does not parse, and might with another way of quoting."""


class Parser:
    def __init__(
        self, path: str, stream: Any, declared: CsvOptions, quote: str, earlier: Dialect | None
    ) -> None:
        """A file that starts with the header of the `earlier` dialect has that dialect."""
        self.text = text = Text(path, stream, declared.encoding)
        text.skip(declared.skip_rows or 0)
        if _JSON_OR_XML.match(text.lines) and not declared.delimiter:
            raise InputError(f"{path} is JSON or XML, not CSV. Convert it, or give --delimiter.")
        if (
            max(map(re.split(rb"[\r\n]", text.lines, maxsplit=1)[0].count, b",;\t|"))
            > _MOST_COLUMNS
        ):
            raise text.error(text.line, f"has over {_MOST_COLUMNS:,} cells. Transpose the table")
        if earlier and earlier.has_header and text.lines.startswith(earlier.top):
            self.dialect = earlier
        else:
            self.dialect = find_dialect(text.lines.splitlines(keepends=True), declared, quote)
        self._first_line = text.line + self.dialect.n_title_lines
        if self.dialect.has_header is None:
            problem = "could be data or the names of the columns. Give --header or --no-header"
            raise text.error(self._first_line, problem)
        self._declared_quote = declared.quote
        text.advance(len(self.dialect.top))

    def facts(self, mark: str) -> CsvFacts:
        delimiter, quote, _, has_header, n_title_lines, top = self.dialect
        delimiter, encoding = delimiter.replace(ONE_COLUMN, ""), self.text.encoding or "ascii"
        found = CsvOptions(delimiter, mark, self._first_line - 1, encoding, quote, has_header)
        title = top.splitlines()[0].decode()[:60] if n_title_lines else ""
        return found._asdict() | {"title": title}

    def next_batch(self, types: dict[str, pa.DataType], mark: str) -> pa.RecordBatch:
        """The next rows, with these types if they fit them, and otherwise as text."""
        content, (delimiter, quote, names, *_) = self.text.lines, self.dialect
        if b"x" in content and b"0x" in content:  # Arrow would take it for a hexadecimal integer
            types = {name: pa.string() if t == pa.int64() else t for name, t in types.items()}
        table = None
        if self._is_simple(content):
            options = (
                ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                ParseOptions(delimiter=delimiter, quote_char=quote != "none" and '"'),
                ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark),
            )
            with suppress(pa.ArrowInvalid):
                table = read_csv(pa.BufferReader(content), *options)
        if table:
            self.text.advance(len(content))
            return table.combine_chunks().to_batches()[0]
        columns = list(zip(*self._strict_rows(content), strict=True)) or [()] * len(names)
        return pa.record_batch([pa.array(cells, pa.string()) for cells in columns], names)

    def _is_simple(self, content: bytes) -> bool:
        """Whether each quoted cell ends on its line, at a delimiter, and has no escapes."""
        delimiter, quote, *_, top = self.dialect
        borders, escape = rf"\x{ord(delimiter[0]):02x}\r\n", r"\\" if quote == "backslash" else ""
        if quote == "none" and not self._declared_quote:
            quoted_cell = rf'"(?<![^{borders}]")[^"\r\n]*"(?![^{borders}])'
            if re.search(quoted_cell.encode(), top + content):  # so quotes are not plain text
                raise QuoteError
        if quote == "none" or b'"' not in content:
            return len(delimiter) == 1
        cell = rf'(?:"(?:[^"\r\n{escape}]|"")*"|[^"{borders}][^{borders}]*)?'
        pattern = f"^{cell}(?:[{borders}]{cell})*$"
        return len(delimiter) == 1 and pc.match_substring_regex(pa.scalar(content), pattern).as_py()

    def _strict_rows(self, content: bytes) -> list[list[str]]:
        text, (delimiter, quote, names, *_) = self.text, self.dialect
        lines, rows, n_done, problem = content.splitlines(keepends=True), [], 0, ""
        reader = split(lines, delimiter, quote, is_strict=True)
        try:
            for cells in reader:
                if len(cells) > 1 or lines[n_done].strip():
                    if len(cells) != len(names):
                        problem = _ODD_ROW.format(len(cells), delimiter, len(names))
                        break
                    rows.append(cells)
                if reader.line_num > n_done + 1 and len(cells) > 1 and not self._declared_quote:
                    self._refuse_joined_rows(cells, lines[n_done : reader.line_num], n_done)
                n_done = reader.line_num
        except csv.Error:
            if reader.line_num < len(lines) or not text.has_more:  # or else the cell may go on
                problem = "has a quote that does not end with its cell. Correct it, or give --quote"
        if problem:
            error = text.error(text.line + n_done, problem)
            raise QuoteError(*error.args) if b'"' in lines[n_done] else error
        text.advance(sum(map(len, lines[:n_done])))
        return rows

    def _refuse_joined_rows(self, cells: list[str], lines: list[bytes], at: int) -> None:
        """Two stray quotes look like one cell, but each of its lines has the numbers of a row."""
        numeric = [place for place, cell in enumerate(cells) if is_number(cell)]
        for line in filter(bytes.strip, lines):
            row = line.decode().split(self.dialect.delimiter[0])
            values = (row[place].strip() for place in numeric)
            if len(row) != len(cells) or not all(v in MISSING or is_number(v) for v in values):
                return
        problem = "has a quote that joins whole rows. If quotes are plain text, give --quote none"
        raise self.text.error(self.text.line + at, f"{problem}, and otherwise --quote double")
