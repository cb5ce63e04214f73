"""Finding how a CSV file is written: its delimiter, the lines above its table, and its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from birchdisk.data.csv_format import CsvFacts, CsvOptions
from birchdisk.errors import InputError
from birchdisk.read.csv.header import column_names, is_header
from birchdisk.read.csv.numbers import MISSING, is_number
from birchdisk.read.csv.text import ASSUMED_ENCODING, LineWindow

_ONE_COLUMN = "\x1f"  # the delimiter of a file that has none
_DELIMITERS = "\t;|,"  # ties go to the earlier one
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*[\r\n]')
_COMMENT = re.compile(rb"\s*$|#[#\s]|" + _EXCEL_HINT.pattern)
_JSON_OR_XML = re.compile(rb'\s*(\{\s*"|\[\s*[\[{"\d-]|<[?!]|<\w[^,;\t\n]*>\s*<)')
_HEAD_ROWS, _HEAD_CELLS = 64, 20_000
_MAX_COLUMNS = 2**17  # twice the most features; finding a dialect holds all the cells of a line


class Dialect(NamedTuple):
    delimiter: str  # with a last space, the spaces that pad each cell do not count
    quote: str
    names: list[str]
    has_header: bool | None  # None if that is in doubt
    n_title_lines: int
    top: bytes  # those lines, and the header
    declared: CsvOptions

    def facts(self, mark: str, encoding: str | None) -> CsvFacts:
        n_above = (self.declared.skip_rows or 0) + self.n_title_lines
        delimiter, encoding = self.delimiter.replace(_ONE_COLUMN, ""), encoding or "ascii"
        found = CsvOptions(delimiter, mark, n_above, encoding, self.quote, self.has_header)
        title = self.top.splitlines()[0].decode()[:60] if self.n_title_lines else ""
        facts = found._asdict() | {"skip_footer": self.declared.skip_footer or 0, "title": title}
        is_assumed = encoding == ASSUMED_ENCODING and not self.declared.encoding
        return facts | {"assumed_encoding": is_assumed}


def split(lines: Iterable[bytes], delimiter: str, quote: str, is_strict: bool = False) -> Any:
    """A `csv.reader` of the lines."""
    if quote == "backslash":  # the reader's own way would also drop backslashes outside quotes
        quoted = rb'(?s)(?<![^\r\n%s])"[^"\\]*(?:\\.[^"\\]*)*"?' % re.escape(delimiter.encode())
        lines = re.sub(quoted, _with_doubled_quotes, b"".join(lines)).splitlines(keepends=True)
    if delimiter == "  ":
        lines = (re.sub(rb" +(?=[\r\n]|\Z)", b"", line) for line in lines)
    return csv.reader(
        map(bytes.decode, lines),
        delimiter=delimiter[0],
        skipinitialspace=len(delimiter) > 1,
        quoting=csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
        strict=is_strict,
    )


def _with_doubled_quotes(cell: re.Match[bytes]) -> bytes:
    return b"\\".join(part.replace(b'\\"', b'""') for part in cell[0].split(b"\\\\"))


def find_dialect(text: LineWindow, declared: CsvOptions, quote: str) -> Dialect:
    """The dialect that finds a header and the most numbers at the start of a file."""
    lines = text.lines.splitlines(keepends=True)
    if _JSON_OR_XML.match(text.lines) and not declared.delimiter:
        raise InputError(f"{text.path} is JSON or XML, not CSV. Convert it, or give --delimiter.")
    if lines and max(map(lines[0].count, b",;\t|")) > _MAX_COLUMNS:
        raise text.error(text.line, f"has over {_MAX_COLUMNS:,} cells. Transpose the table")
    n_comments = len(list(takewhile(_COMMENT.match, lines))) if declared.skip_rows is None else 0
    hint = _EXCEL_HINT.match(text.lines)
    given = hint[1].decode() if hint and not declared.delimiter else declared.delimiter
    head = re.sub(r'("[^"]*")+', '"', b"".join(lines[n_comments:][:_HEAD_ROWS]).decode())
    found = [f"{one} " if f'{one} "' in head else one for one in _DELIMITERS if one in head]
    choices = {None: [*found, _ONE_COLUMN, " ", "  "], " ": [" ", "  "]}.get(given) or [str(given)]
    tried = [_try(lines, n_comments, one, quote, declared) for one in choices]
    dialect = max(tried, key=lambda pair: pair[0])[1]
    if dialect.has_header is None:
        problem = "could be data or the names of the columns. Give --header or --no-header"
        raise text.error(text.line + dialect.n_title_lines, problem)
    return dialect


def _try(
    lines: Sequence[bytes], n_comments: int, delimiter: str, quote: str, declared: CsvOptions
) -> tuple[tuple[int, ...], Dialect]:
    """How well the delimiter fits, and the dialect that follows from it."""
    reader, n_cells = split(lines[n_comments:], delimiter, quote), 0
    rows, starts = [], [n_comments]  # the line at which each row starts, and the next would
    for cells in reader:
        if len(cells) > 1 or lines[starts[-1]].strip():
            rows.append(cells)
            starts.append(0)
        starts[-1], n_cells = n_comments + reader.line_num, n_cells + len(cells)
        if len(rows) == _HEAD_ROWS or n_cells > _HEAD_CELLS + 4 * len(cells):
            break
    if not rows:
        return (), Dialect(delimiter, quote, [], False, 0, b"".join(lines), declared)
    rows = rows[:-1] if rows[1:] and rows[-1][-1].endswith("\n") else rows  # it may be cut short
    width = Counter(map(len, reversed(rows[len(rows) // 2 :]))).most_common(1)[0][0]
    start, has_header, header = _find_header(rows, width, declared, lines[starts[0]][:1] == b'"')
    first_line, last_line = starts[start : start + 2]
    if n_comments and lines[n_comments - 1].startswith(b"# "):
        comment: list[str] = next(split([lines[n_comments - 1][2:]], delimiter, quote), [])
        if len(comment) == width > 1 and is_number(comment[-1]):  # a row, and no comment
            return _try(lines, 0, delimiter, quote, declared)
        if len(comment) == width and has_header is False and declared.header is None:
            # numpy.savetxt writes the names as a comment.
            has_header, header, first_line, last_line = True, comment, n_comments - 1, n_comments
    names = column_names(header if has_header else [""] * len(header))
    top = b"".join(lines[: last_line if has_header else first_line])
    table = [row for row in (rows[start + 1 :] if has_header else rows) if len(row) == width]
    are_numbers = [is_number(cell) for row in table for cell in row if cell.strip() not in MISSING]
    is_whole = len(names) == width and not (width == 1 and re.search("[,;\t|]", names[0]))
    dialect = Dialect(delimiter, quote, names, has_header, first_line, top, declared)
    if not (is_whole and any(are_numbers)):
        return (0, sum(are_numbers)), dialect
    # Spaces also stand between words, so they win only if they fit the cells better.
    fit = all(are_numbers), len(rows[start]) == width, -"".join(rows[start]).count('"')
    return (1, *fit, delimiter[0] != " ", bool(has_header), sum(are_numbers)), dialect


def _could_be_title(cells: list[str], width: int) -> bool:
    """Whether it is words, or a name and its value, that leave most of the table's width empty."""
    filled = [cell for cell in cells if cell.strip()]
    if len(cells) == width <= 2 * len(filled) and (width == 1 or filled != cells[:1]):
        return False
    return not any(map(is_number, filled if len(filled) > 2 else filled[:1]))


def _find_header(
    rows: list[list[str]], width: int, declared: CsvOptions, is_quoted: bool
) -> tuple[int, bool | None, list[str]]:
    """The row at which the table starts, whether that is a header, and its cells."""

    def names_columns(at: int) -> bool | None:
        below = [row for row in rows[at + 1 :] if len(row) == width and any(map(is_number, row))]
        return is_header(rows[at], below)

    if declared.header is False:
        return 0, False, rows[0]
    titles = takewhile(lambda row: _could_be_title(row, width), rows[:-1])
    start = len(list(titles)) if declared.skip_rows is None else 0
    n_numeric = sum(any(map(is_number, row)) for row in rows[:start])  # most, in another table
    if len(rows[start]) == width and names_columns(start) and 2 * n_numeric <= start + 1:
        return start, True, rows[start]
    if {len(row) - 1 for row in rows[1:]} == {len(rows[0])} and not any(map(is_number, rows[0])):
        if not any(row[-1] for row in rows[1:]):  # each row ends with a delimiter
            return 0, True, [*rows[0], ""]
        keys = [row[0] for row in rows[1:]]
        are_names = is_quoted or keys[:2] in (["0", "1"], ["1", "2"]) or not is_number(keys[0])
        if are_names and len(set(keys)) == len(keys):  # R's row names
            return 0, True, ["", *rows[0]]
    if declared.header or len(rows[0]) != width:  # the parse names an odd line
        return 0, bool(declared.header), rows[0]
    return 0, names_columns(0), rows[0]
