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
from birchdisk.storage.inputs.csv.dialect import ONE_COLUMN, Dialect, find_dialect, split
from birchdisk.storage.inputs.csv.numbers import MISSING
from birchdisk.storage.inputs.csv.text import Text

_JSON_OR_XML = re.compile(rb'\s*(\{\s*"|\[\s*[\[{"\d-]|<[?!a-zA-Z][^,;\t\n]*>)')


class QuoteError(InputError):
    """A line does not parse, and might with another way of quoting."""


class Parser:
    def __init__(
        self, path: str, stream: Any, declared: CsvOptions, quote: str, earlier: Dialect | None
    ) -> None:
        """A file that starts with the header of the `earlier` dialect has that dialect."""
        self._text = text = Text(path, stream, declared.encoding)
        text.skip(declared.skip_rows or 0)
        if _JSON_OR_XML.match(text.lines):
            raise InputError(f"{path} is JSON or XML, not CSV. Write it as CSV or Parquet.")
        if earlier and earlier.has_header and text.lines.startswith(earlier.top):
            self.dialect = earlier
        else:
            self.dialect = find_dialect(text.lines.splitlines(keepends=True), declared, quote)
        self._first_line = text.line + self.dialect.n_title_lines
        if self.dialect.has_header is None:
            problem = "could be data or the names of the columns. Give --header or --no-header"
            raise text.error(self._first_line, problem)
        if quote == "none" and not declared.quote and self.dialect.names[0].startswith('"'):
            raise QuoteError
        text.advance(len(self.dialect.top))
        # Two stray quotes look like one cell, but its lines are each a whole row. This is where
        # that starts; or 0, once the quotes are known to mean what they say.
        self._joined_line = 0 if declared.quote else None

    @property
    def is_done(self) -> bool:
        if self._joined_line and not self._text.lines:
            problem = "has a quote that joins whole rows. If quotes are plain text, give --quote"
            raise self._text.error(self._joined_line, f"{problem} none, and otherwise double")
        return not self._text.lines

    def facts(self) -> CsvFacts:
        delimiter, quote, _, has_header, n_title_lines, top = self.dialect
        delimiter, encoding = delimiter.replace(ONE_COLUMN, ""), self._text.encoding or "ascii"
        found = CsvOptions(delimiter, ".", self._first_line - 1, encoding, quote, has_header)
        title = top.splitlines()[0].decode()[:60] if n_title_lines else ""
        return found._asdict() | {"title": title}

    def next_batch(self, types: dict[str, pa.DataType], mark: str) -> pa.RecordBatch:
        """The next rows, with these types if they fit them, and otherwise as text."""
        content, (delimiter, quote, names, *_) = self._text.lines, self.dialect
        table = None
        if len(delimiter) == 1 and self._is_simple(content):
            options = (
                ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                ParseOptions(delimiter=delimiter, quote_char=quote != "none" and '"'),
                ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark),
            )
            with suppress(pa.ArrowInvalid):
                table = read_csv(pa.BufferReader(content), *options)
        if table:
            self._text.advance(len(content))
            return table.combine_chunks().to_batches()[0]
        columns = list(zip(*self._strict_rows(content), strict=True)) or [()] * len(names)
        return pa.record_batch([pa.array(cells, pa.string()) for cells in columns], names)

    def _is_simple(self, content: bytes) -> bool:
        """Whether each quoted cell ends on its line, at a delimiter, and has no escapes."""
        delimiter, quote, *_ = self.dialect
        if quote == "none" or b'"' not in content:
            return True
        borders, escape = rf"\x{ord(delimiter):02x}\r\n", r"\\" * (quote == "backslash")
        cell = rf'(?:"(?:[^"\r\n{escape}]|"")*"|[^"{borders}][^{borders}]*)?'
        pattern = f"^{cell}(?:[{borders}]{cell})*$"
        return pc.match_substring_regex(pa.scalar(content), pattern).as_py()

    def _strict_rows(self, content: bytes) -> list[list[str]]:
        text, (delimiter, quote, names, *_) = self._text, self.dialect
        lines, rows, n_done, problem = content.splitlines(keepends=True), [], 0, ""
        reader = split(lines, delimiter, quote, is_strict=True)
        try:
            for cells in reader:
                if len(cells) > 1 or lines[n_done].strip():
                    if len(cells) != len(names):
                        problem = (
                            f"({lines[n_done].decode().strip()[:60]!r}) has a cell count of "
                            f"{len(cells):,}, not {len(names):,}. Correct it; or give --skip-rows "
                            "if the table starts lower down, or --delimiter"
                        )
                        break
                    rows.append(cells)
                if reader.line_num > n_done + 1 and self._joined_line != 0:
                    own_lines = filter(bytes.strip, lines[n_done : reader.line_num])
                    counts = {line.count(delimiter[0].encode()) + 1 for line in own_lines}
                    are_rows = counts == {len(names)} != {1}
                    self._joined_line = (self._joined_line or text.line + n_done) * are_rows
                n_done = reader.line_num
        except csv.Error:
            if reader.line_num < len(lines) or not text.has_more:  # or else the cell may go on
                problem = "has a quote that does not end with its cell. Correct it, or give --quote"
        if problem:
            error = text.error(text.line + n_done, problem)
            raise QuoteError(*error.args) if b'"' in lines[n_done] else error
        text.advance(sum(map(len, lines[:n_done])))
        return rows
