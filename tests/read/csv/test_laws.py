"""Any table, in any dialect, reads back equal or is refused by cause."""

import csv
import io
import re
import uuid

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from birchdisk.data.csv_format import CsvOptions
from birchdisk.errors import InputError

pytestmark = pytest.mark.usefixtures("csv_in_process")
many = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
WITH_POINT = re.compile(r"NA|-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?")
TEXTS = st.text("ab1 ,;\t|\"'\\\n\ré€#", max_size=8).map("x{}".format) | st.sampled_from(
    ["1,6", "Model 100", "7 Main St", '"a', " b ", "NA", "[1.5, 2]", "\n"]
)


def written(value, decimals, mark, has_groups):
    text = "NA" if value is None else f"{value / 10**decimals:{',' * has_groups}.{decimals}f}"
    return text.translate(str.maketrans(".,", ",.")) if mark == "," else text


def line_of(cells, delimiter, quote, quotes_all):
    def quoted(cell):
        if not (quotes_all or re.search(f'["\r\n{delimiter}]', cell)):
            return cell
        escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
        return '"' + (escaped if quote == "backslash" else cell.replace('"', '""')) + '"'

    return delimiter.join(map(quoted, cells))


@many
@given(st.data())
def test_a_table_reads_back(tmp_path, read_rows, kept_table, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    delimiter, mark, quote = pick(*",;\t| "), pick(*".,"), pick("double", "double", "backslash")
    names = pick(["a", "b"], ["Weight, kg", "Height, m"], ["Größe; netto", "b c", "d"])
    decimals = [pick(0, 1, 2, 3) for _ in names]
    number = st.integers(-(10**7), 10**7) | st.integers(1000, 9999)
    first = data.draw(st.tuples(*[number] * len(names)))
    rows = [first, *data.draw(st.lists(st.tuples(*[number | st.none()] * len(names)), max_size=5))]
    # Spark's way shows only where a cell has a quote.
    notes = ['x"y', *(data.draw(TEXTS) for _ in rows[1:])]
    n_plain = pick(0, 0, 600)  # so that the odd cells come in a later chunk
    rows, notes = [first, *rows], [pick("x", "Model 100"), *notes]
    has_groups, quotes_all, place = pick(False, True), pick(False, True), pick(0, len(names))
    table = [names, *([*map(written, row, decimals, mark * 3, [has_groups] * 3)] for row in rows)]
    lines = [
        line_of([*cells[:place], note, *cells[place:]], delimiter, quote, quotes_all)
        for cells, note in zip(table, ["note", *notes], strict=True)
    ]
    for listed, at in (rows, 0), (notes, 0), (lines, 1):
        listed[at : at + 1] *= n_plain
    above = pick([], ["Members"], ["Members" + delimiter * len(names), ""], [f"sep={delimiter}"])
    newline, encoding = pick("\n", "\r\n", "\r"), pick("utf-8", "utf-8-sig", "utf-16", "cp1252")
    path = tmp_path / f"{uuid.uuid4()}.csv"
    path.write_bytes((newline.join(above + lines) + newline * pick(0, 1, 3)).encode(encoding))

    options = {"exclude": ("note",), "keep": ("note",)}
    try:
        found = read_rows(path, **options)
    except InputError as error:
        assert re.search("--decimal|--quote none", str(error))
        options["csv"] = CsvOptions(decimal=mark, quote=quote)
        found = read_rows(path, **options)
    expected = np.array(rows, float) / 10.0 ** np.array(decimals)
    # A file with decimal commas can be, byte for byte, another table with decimal points.
    numbers = [cell for row in table[1:] for cell in row]
    has_twin = mark == "," and delimiter != ";" and all(map(WITH_POINT.fullmatch, numbers))
    if not has_twin or "csv" in options:
        np.testing.assert_array_equal(found, expected)
    assert kept_table(path, **options)["note"].to_pylist() == notes


@many
@given(st.text('a,"\n', max_size=14), st.integers(0, 63))
def test_both_parsers_give_the_rows_of_a_plain_reference(tmp_path, kept_table, body, n_before):
    path = tmp_path / f"{uuid.uuid4()}.csv"
    path.write_text(content := f"a,b,c\n1,x,{'y' * n_before}\n2,{body}")  # quotes fall on any bit
    options = {"keep": ("b", "c"), "columns": ("a",), "csv": CsvOptions(",", quote="double")}
    try:
        rows = list(filter(None, csv.reader(io.StringIO(content), strict=True)))[1:]
    except csv.Error:
        rows = [[]]
    if all(len(row) == 3 and row[0].isdecimal() for row in rows):
        kept = kept_table(path, **options).to_pylist()
        assert [[row["b"] or "", row["c"] or ""] for row in kept] == [row[1:] for row in rows]
    elif any(len(row) != 3 for row in rows):
        with pytest.raises(InputError, match=r"line \d"):
            kept_table(path, **options)
