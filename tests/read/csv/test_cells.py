"""The type that each column of a CSV file is given."""

import numpy as np
import pandas as pd
import pytest

from birchdisk.errors import InputError
from birchdisk.read.table_source import ReadingPlan

NAN = float("nan")
N_EARLY = 3000  # rows that fill several chunks


pytestmark = pytest.mark.usefixtures("csv_in_process")


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [("1", "2.5", [1, 2.5]), ("", "7", [NAN, 7]), ("1", "5,5", [1, 5.5])],
)
def test_a_late_cell_decides_the_type(write, read_rows, early, late, values):
    lines = ["a;b;c", *[f"{early};1;x"] * N_EARLY, f'{late};1;"y;z"']
    rows = read_rows(write("\n".join(lines)))
    np.testing.assert_array_equal(rows[:, 0], [values[0]] * N_EARLY + [values[1]])


def test_a_type_holds_across_files(write, read_rows, kept_table):
    write("id,a,b\n1,1,\n", "day=1/part.csv")
    write("id,a,b\n", "day=2/part.csv")
    folder = write("b,a,id\n3,2.5,k2\n", "day=3/part.csv").parents[1]
    np.testing.assert_array_equal(read_rows(folder, columns=("a", "b")), [[1, NAN], [2.5, 3]])
    kept = kept_table(folder, keep=("id", "day"))
    assert kept.to_pydict() == {"id": ["1", "k2"], "day": [1, 3]}


def test_ids_are_kept_as_written(write, read_rows, kept_table):
    ids = {
        "id": ["007", "8"],
        "long_id": ["123456789012345678901", "2"],
        "big_id": [2**62 + 1, 3],
        "part_id": ["1.10", "1.1"],
        "hex_id": ["0x1F", "0x20"],
        "land": ["NA", "PE"],
        "hour": ["09", "10"],
        "zip": ["01234", "1e5"],
        "account": ["1.5", "12345678901234567"],
    }
    path = write(pd.DataFrame(ids).to_csv(index=False))
    assert kept_table(path, keep=tuple(ids)).to_pydict() == ids
    assert read_rows(path, exclude=("zip", "account")).tolist() == [[9], [10]]


def test_a_key_is_kept_as_written(write, kept_table):
    path = write("a,ref,lot\n1,1.10,007\n2,1.1,7\n3,1.2,A7\n")
    kept = kept_table(path, key=("ref", "lot"), keep=())
    assert kept.to_pydict() == {"ref": ["1.10", "1.1", "1.2"], "lot": ["007", "7", "A7"]}


def test_floats_are_read_exactly(write, read_rows):
    rows = np.random.default_rng(0).normal(size=(N_EARLY, 3)) * [1e-30, 1, 1e30]
    assert (read_rows(write(pd.DataFrame(rows).to_csv())) == rows).all()


@pytest.mark.parametrize("cell", ["[1.5, -2e-03, 3]", "[1.5,-0.002,3.0]", "[ 1.5 -0.002\n 3.]"])
def test_a_column_of_lists_is_a_vector(write, read_rows, cell):
    rows = read_rows(write(f'id,v\n1,"{cell}"\n2,\n3,[]\n'))
    np.testing.assert_array_equal(rows, [[1.5, -0.002, 3], [NAN] * 3, [NAN] * 3])


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("choice", [{"exclude": ("b",)}, {"columns": ("a",)}])
def test_only_features_decide_the_decimal_mark(write, read_rows, delimiter, choice):
    assert read_rows(write(f'a{delimiter}b\n5.279{delimiter}"1,6"\n'), **choice) == [[5.279]]


def test_each_delimiter_has_its_own_mark(write, read_rows):
    write("a;b\n1,5;2,5\n", "1.csv")
    folder = write("a,b\n3.125,4.500\n", "2.csv").parent
    assert read_rows(folder).tolist() == [[1.5, 2.5], [3.125, 4.5]]


def test_a_described_column_finds_its_own_mark(write, kept_table):
    options = {"columns": ("a",), "describe": ("z",), "keep": ("z",)}
    assert kept_table(write("a;z\n1;0,25\n2;1,5\n"), **options)["z"].to_pylist() == [0.25, 1.5]
    with pytest.raises(InputError, match="--decimal"):
        kept_table(write("a;z\n1;1,500\n"), **options)


def test_a_column_that_turns_out_to_be_text_decides_no_mark(write, read_rows):
    write("a\tb\n" + "5.279\t1,6\n" * 50, "1.csv")
    folder = write("a\tb\n" + "5.279\tother\n" * 110, "2.csv").parent
    assert read_rows(folder).tolist() == [[5.279]] * 160


def test_a_doubtful_column_can_be_left_out(write, read_rows):
    path = write("a,b,order_id\n1,2,5\n3,oops,k6\n")
    assert read_rows(path, exclude=("b",)).tolist() == [[1], [3]]
    assert read_rows(path, columns=("a",)).tolist() == [[1], [3]]


@pytest.mark.parametrize("cells", ["07 1.50", "TRUE", "12 12 XL", "12 NA"])
def test_a_models_category_stays_as_written(write, open_source, cells):
    values, cells = ("07", "1.50", "12", "NA", "TRUE", "XL"), cells.split()
    path = write("size,spend\n" + "".join(f"{cell},1.5\n" for cell in cells * 3))
    source = open_source(path, columns=("size",), categories={"size": values})
    (block,) = source.blocks(ReadingPlan(100))
    assert [values[at] for at in block.rows.argmax(axis=1)] == cells * 3


def test_a_code_with_a_letter_stops_no_run(write, open_source):
    path = write("InvoiceNo,spend\n536365,1.5\n536366,2.5\n536367,3\nC536379,-2.5\n")
    assert open_source(path).features == ("spend",)
