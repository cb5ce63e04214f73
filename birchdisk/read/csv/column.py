"""Reading the cells of a CSV column by the narrowest type that fits every one of them."""

import re
from collections.abc import Set
from contextlib import suppress
from enum import IntEnum

import pyarrow as pa
import pyarrow.compute as pc

from birchdisk.data.prepare.roles import is_named_like_a_code
from birchdisk.errors import InputError
from birchdisk.read.columns.choice import Selection
from birchdisk.read.columns.default_features import is_identifier
from birchdisk.read.csv import numbers
from birchdisk.read.part import NUMBER, Column

_FEWEST_LEADING_NUMBERS = 100  # a column that starts with so many is numeric, whatever follows
# A column moves down this list as it meets cells that do not fit. An INTEGER gives the same text
# back, and DIGITS, with leading zeros or beyond int64, do not. MIXED is a kept column of PLAIN
# numbers and such codes. FORMATTED is such as $1,234.5.
CellType = IntEnum("CellType", "MISSING BOOLEAN INTEGER DIGITS PLAIN MIXED FORMATTED VECTOR TEXT")
_CODE = r"[-+]?(?:0\d+|\d{16,})"  # which a float64 would not give back
_TEXT, _PARSED_TYPES = pa.string(), {CellType.INTEGER: pa.int64(), CellType.PLAIN: pa.float64()}


class CsvColumn:
    """A column of all the files in a run. If its `cell_type` changes, they must be read again."""

    def __init__(self, name: str, selection: Selection, named: Set[str]) -> None:
        """The `named` columns, if any, replace the default features."""
        as_numbers = Column(name, None, NUMBER)
        self._is_identifier = name in selection.key or is_identifier(as_numbers)
        # The values of a model's category may all look like numbers, such as 07 and 1.50.
        is_category = name in (selection.categories or ())
        self.cell_type = CellType.TEXT if is_category else CellType.MISSING
        is_default = not (named or self._is_identifier or is_named_like_a_code(name))
        is_chosen = is_default or name in named or name in (selection.weight, *selection.include)
        self.is_feature = is_chosen and not is_category and name not in selection.exclude
        self._is_used = self.is_feature or name in selection.describe
        self._is_kept = selection.keeps(as_numbers)
        # Only its values, which are not yet known, tell whether it is a counter or a key.
        self._may_be_key = selection.keep is None and name not in selection.describe
        self._unit = ""  # a pattern for the "$" or "%" that all values must share
        self._misfit, self._n_above_misfit = "", 0  # the cell that made it text
        self._counts: dict[tuple[str, int], tuple[int, int]] = {}  # of numbers, and of all values

    @property
    def parsed_type(self) -> pa.DataType:
        """Arrow is quickest if it makes the numbers while it parses."""
        is_text = self._is_kept or (self._is_used and not self.is_feature)
        return _TEXT if is_text else _PARSED_TYPES.get(self.cell_type, _TEXT)

    @property
    def is_kept_as_written(self) -> bool:
        """Whether the labels get its text, because its values would not give that back."""
        lossy = [
            CellType.DIGITS,
            CellType.MIXED,
            *([CellType.PLAIN] if self._is_identifier else []),
        ]
        lossy += [] if self._is_used else [CellType.MISSING, CellType.FORMATTED, CellType.VECTOR]
        is_padded_key = self._may_be_key and self.cell_type is CellType.DIGITS
        return is_padded_key or (self._is_kept and self.cell_type in lossy)

    @property
    def obstacle(self) -> str:
        """The cell that keeps a feature of numbers from being read as such, if any."""
        n_numbers, n_values = map(sum, zip((0, 0), *self._counts.values(), strict=True))
        n_leading = min(n_numbers, self._n_above_misfit)
        is_numeric = 2 * n_numbers >= n_values > 0 or n_leading >= _FEWEST_LEADING_NUMBERS
        return self._misfit if is_numeric else ""

    def read(self, cells: pa.Array, mark: str, path: str, n_above: int) -> pa.Array:
        """The values of `cells`, by the first type from the present one that fits them."""
        if self.cell_type is CellType.INTEGER and (typed := self._parse(cells, mark)) is not None:
            return typed  # identifiers are seldom padded or missing
        if self.cell_type is not CellType.TEXT:
            values = without_missing(cells)
            if self.cell_type is CellType.MISSING and (first := values.drop_null()[:1].to_pylist()):
                self._unit = "".join(map(re.escape, re.findall(numbers.UNIT, first[0])[:1]))
            while self.cell_type is not CellType.TEXT:
                if (typed := self._parse(values, mark)) is not None:
                    return typed
                self.cell_type = CellType(self.cell_type + 1)
            fits = fit(values, f"{numbers.formatted(mark, self._unit)}|{numbers.VECTOR}")
            at = max(pc.index(fits, False).as_py(), 0)
            self._misfit = f"{cells[at].as_py()[:40]!r} in row {n_above + at + 1:,} of {path}"
            self._n_above_misfit = n_above + at
        if self.is_feature:
            distinct, counts = pc.value_counts(cells).flatten()
            values = without_missing(distinct)
            has_digits = pc.match_substring_regex(values, r"\d").true_count  # a far quicker pattern
            n_numbers = has_digits and _sum_where(counts, fit(values, numbers.LIKE_A_NUMBER))
            self._counts[path, n_above] = n_numbers, _sum_where(counts, values.is_valid())
        return as_text(cells)

    def _parse(self, values: pa.Array, mark: str) -> pa.Array | None:
        """None if a value does not fit the type."""
        cell_type = self.cell_type
        if cell_type is CellType.INTEGER:
            with suppress(pa.ArrowInvalid):
                values[:1].cast(pa.int64())  # Arrow is slow to fail on many
                if (integers := values.cast(pa.int64())).cast(pa.string()).equals(values):
                    return integers
            return None
        if cell_type is CellType.PLAIN and self._is_kept and fit(values, _CODE).true_count:
            return None
        is_plain = mark == "." or self._is_used or not self._is_kept  # or else 1,6 is kept as text
        patterns = {
            CellType.BOOLEAN: "(?i:true|false)",
            CellType.DIGITS: r"[-+]?\d+",
            CellType.PLAIN: numbers.plain(mark) if is_plain else "",
            CellType.FORMATTED: numbers.formatted(mark, self._unit),
            CellType.VECTOR: numbers.VECTOR,
        }
        if fit(
            values, patterns.get(CellType.PLAIN if cell_type is CellType.MIXED else cell_type, "")
        ).false_count:
            return None
        if cell_type <= CellType.BOOLEAN:
            return (
                values.cast(pa.bool_()) if cell_type is CellType.BOOLEAN else pa.nulls(len(values))
            )
        if cell_type is CellType.VECTOR:
            items = pc.ascii_trim(pc.replace_substring(values, ",", " "), "[] \t\r\n")
            return pc.ascii_split_whitespace(as_text(items)).cast(pa.list_(pa.float64()))
        if cell_type is CellType.FORMATTED:
            values = pc.replace_substring(values, numbers.MINUS, "-")
            values = pc.replace_substring_regex(values, rf"{self._unit or ' '}|[^-+\w{mark}]", "")
        return pc.replace_substring(values, ",", ".").cast(pa.float64())


def find_decimal_mark(
    columns: dict[str, pa.Array], delimiter: str, path: str
) -> tuple[str, str] | None:
    """The mark that alone fits all the cells of a column, and its name. None if none has a mark."""
    found = doubt = None
    for name, cells in columns.items():
        values = without_missing(cells)
        if marked := values.filter(fit(values, ".*[.,].*"))[:1].to_pylist():
            fits = [mark for mark in ".," if not fit(values, numbers.formatted(mark)).false_count]
            if fits == ["."] or (len(fits) == 2 and delimiter == "," and "," not in marked[0]):
                return ".", name
            found = (",", name) if fits == [","] else found
            doubt = doubt or (len(fits) == 2 and (name, marked[0]))
    if not found and doubt and ("," in doubt[1] or delimiter == ";"):
        raise InputError(
            f"Column {doubt[0]!r} has {doubt[1]!r} in {path}, and no feature shows whether that "
            "mark is for decimals or for thousands. Give --decimal '.' or --decimal ','."
        )
    return found or ((".", doubt[0]) if doubt else None)


def as_text(cells: pa.Array) -> pa.Array:
    """The cells as they are, but null where they are empty."""
    are_filled = pc.binary_length(cells).cast(pa.bool_())
    return pc.if_else(are_filled, cells, None) if are_filled.false_count else cells


def without_missing(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, pa.array(numbers.MISSING)), None, trimmed)


def _sum_where(counts: pa.Array, chosen: pa.Array) -> int:
    return pc.sum(counts.filter(chosen), min_count=0).as_py()


def fit(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")
