"""Finding how a CSV file is written: its delimiter, the lines above its table, and its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from birchdisk.data.csv_format import CsvOptions
from birchdisk.storage.inputs.csv.header import column_names, is_header
from birchdisk.storage.inputs.csv.numbers import is_number

ONE_COLUMN = "\x1f"  # the delimiter of a file that has none
# Ties go to the earlier one. With a last space, the spaces that pad each cell do not count.
_DELIMITERS = ("\t", "; ", ";", "|", ", ", ",", ONE_COLUMN, " ", "  ")
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*[\r\n]')
_COMMENT = re.compile(rb"\s*$|#[#\s]|" + _EXCEL_HINT.pattern)
_HEAD_ROWS, _HEAD_CELLS = 64, 20_000


class Dialect(NamedTuple):
    delimiter: str
    quote: str
    names: list[str]
    has_header: bool | None  # None if that is in doubt
    n_title_lines: int
    top: bytes  # those lines, and the header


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


def find_dialect(lines: Sequence[bytes], declared: CsvOptions, quote: str) -> Dialect:
    """The dialect that finds a header, and the most digits in numbers, in a file's first lines.

    This is a form of the data consistency measure of van den Burg, Nazábal and Sutton (2019).
    """
    n_comments = len(list(takewhile(_COMMENT.match, lines))) * (declared.skip_rows is None)
    given = declared.delimiter or (
        (hint := _EXCEL_HINT.match(b"".join(lines[:1]))) and hint[1].decode()
    )
    unquoted = re.sub(r'"[^"]*"', "", b"".join(lines[n_comments:][:_HEAD_ROWS]).decode())
    delimiters = [
        delimiter
        for delimiter in _DELIMITERS
        if given in (None, delimiter[0])
        and (delimiter[0] in unquoted or delimiter == ONE_COLUMN)
        and (delimiter[0] == " " or unquoted.count(delimiter[0]) == unquoted.count(delimiter))
    ]
    tried = [_try(lines, n_comments, one, quote, declared) for one in delimiters or [str(given)]]
    return max(tried, key=lambda pair: pair[0])[1]


def _try(
    lines: Sequence[bytes], n_comments: int, delimiter: str, quote: str, declared: CsvOptions
) -> tuple[tuple[int, ...], Dialect]:
    """How well the delimiter fits, and the dialect that follows from it."""
    reader, above, n_cells = split(lines[n_comments:], delimiter, quote), n_comments, 0
    rows, extents = [], []
    for cells in reader:
        if len(cells) > 1 or lines[above].strip():
            rows.append(cells)
            extents.append((above, n_comments + reader.line_num))
        above, n_cells = n_comments + reader.line_num, n_cells + len(cells)
        if len(rows) == _HEAD_ROWS or n_cells > _HEAD_CELLS + 4 * len(cells):
            break
    if not rows:
        return (), Dialect(delimiter, quote, ["x0"], False, 0, b"".join(lines))
    rows = rows[:-1] if rows[1:] and rows[-1][-1].endswith("\n") else rows  # it may be cut short
    width = Counter(map(len, reversed(rows[len(rows) // 2 :]))).most_common(1)[0][0]
    start, has_header, header = _find_header(rows, width, declared)
    first_line, last_line = extents[start]
    if has_header is False and lines[n_comments - 1].startswith(b"# ") and n_comments:
        comment = next(split([lines[n_comments - 1][2:]], delimiter, quote))
        if len(comment) == width and declared.header is None:  # as numpy.savetxt writes names
            has_header, header, first_line, last_line = True, comment, n_comments - 1, n_comments
    numbers = (cell for row in rows[start:] if len(row) == width for cell in row if is_number(cell))
    n_digits = len(re.sub(r"\D+", "", "".join(numbers)))
    is_named = bool(has_header) and len(rows[start]) == width
    is_named &= width > 1 or not re.search("[,;\t|]", header[0])
    names = column_names(header if has_header else [""] * len(header))
    top = b"".join(lines[: last_line if has_header else first_line])
    score = (is_named and n_digits > 0, n_digits, is_named)
    return score, Dialect(delimiter, quote, names, has_header, first_line, top)


def _could_be_title(cells: list[str]) -> bool:
    """Whether it is a line of words, or a name and its value."""
    filled = [cell for cell in cells if cell.strip()]
    return not any(map(is_number, filled if len(filled) > 2 else filled[:1]))


def _find_header(
    rows: list[list[str]], width: int, declared: CsvOptions
) -> tuple[int, bool | None, list[str]]:
    """The row at which the table starts, whether that is a header, and its cells."""

    def below(at: int) -> list[list[str]]:
        return [row for row in rows[at + 1 :] if len(row) == width and any(map(is_number, row))]

    # The header is the line that names the most columns, with nothing but titles above it.
    n_titles = len(list(takewhile(_could_be_title, rows[:-1]))) * (declared.skip_rows is None)
    places = [at for at in range(n_titles + 1) if len(rows[at]) == width]
    for at in sorted(places, key=lambda at: -sum(bool(cell.strip()) for cell in rows[at])):
        if declared.header is not False and is_header(rows[at], below(at)):
            return at, True, rows[at]
    if {len(row) - 1 for row in rows[1:]} == {len(rows[0])} and not any(map(is_number, rows[0])):
        keys = [row[0] for row in rows[1:]]
        if not any(row[-1] for row in rows[1:]):  # each row ends with a delimiter
            return 0, True, [*rows[0], ""]
        if len(set(keys)) == len(keys) and not re.search(r"(?m)^-?\d+[.,]\d+$", "\n".join(keys)):
            return 0, True, ["", *rows[0]]  # R's row names
    if declared.header is not None or len(rows[0]) != width:  # the parse names an odd line
        return 0, bool(declared.header), rows[0]
    return 0, is_header(rows[0], below(0)), rows[0]
