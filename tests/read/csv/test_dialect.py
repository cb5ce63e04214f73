"""Finding how a CSV file is written, and stopping in doubt."""

import numpy as np
import pytest

from birchdisk.data.csv_format import CsvOptions
from birchdisk.errors import InputError
from birchdisk.read.table_source import ReadingPlan

NAN = float("nan")
N_EARLY = 3000  # rows that fill several chunks


pytestmark = pytest.mark.usefixtures("csv_in_process")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2000\n-3,4\n",
        "\ufeffa\tb\r\n1.5\t2000\r\n-3\t4",
        "a|b\r1.5|2e3\n  \n-3|+4\r\n\n",
        '"a","b"\n"1.5","2,000"\n"-3","4"\n',
        " a , b \n 1.5 , 2000 \n -3 , 4 \n",
        "a;b\n1,5;2.000\n\N{MINUS SIGN}3;4\n",
        "a;b\n1,50 €;2\N{NO-BREAK SPACE}000\n-3,00 €;4\n",
        'a,b,\n1.5%,"$2,000.00",\n-3%,$4,\n',
        "Survey of 2024\n\na,b\n1.5,2000\n-3,4\n",
        "# made by savetxt\n# a,b\n1.5,2000\n-3,4\n",
        ",a,b\n0,1.5,2000\n1,-3,4\n",
        "n,a,b\n'tis,1.5,2000\nboys',-3,4\n",
        'n,a,b\n"x,""y""\nz",1.5,2000\n#1,-3,4\n',
        "sep=:\na:b\n1.5:2000\n-3:4\n",
        "Survey;;;;\n;;;;\nRows;2;;;\nn;a;b;;\nx;1,5;2000;;\ny;-3;4;;\n",
        ",Sizes,\nn,a,b\nx,1.5,2000\ny,-3,4\n",
        '"a" "b"\n"1" 1.5 2000\n"2" -3 4\n',
        "a,b\n1.5,2000,\n-3,4,\n",
        "   a     b\n 1.5  2000 \n  -3     4 \n",
        'n, a, b\n"x, y", 1.5, 2000\nz, -3, 4\n',
        'n\ta\tb\n"Help" by them\t1.5\t2000\n12"\t-3\t4\n',
        "Product name,a,b\nModel 100,1.5,2000\nModel 101,-3,4\n",
        "<n>,a,b\nx,1.5,2000\ny,-3,4\n",
        'n,a,b\n"1 Main St, 4, B\nRome",1.5,2000\ny,-3,4\n',
        "# n,a,b\n# x,1.5,2000\ny,-3,4\n",
        "tags,a,b\nx;444,1.5,2000\ny;555,-3,4\n",
        "n;a;b\nZürich;1,5;2000\n€;-3;4\n".encode("cp1252"),
        "a\tb\r\n1.5\t2000\r\n-3\t4\r\n".encode("utf-16"),
    ],
)
def test_the_same_table_as_people_save_it(write, open_source, read_rows, text):
    assert open_source(write(text)).features == ("a", "b")
    assert read_rows(write(text)).tolist() == [[1.5, 2000], [-3, 4]]


@pytest.mark.parametrize(
    ("text", "features", "rows"),
    [
        ("1,2\n3,4\n", ("x0", "x1"), [[1, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4,5\n", ("x0", "x1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("NA,2\n3,4\n", ("x0", "x1"), [[NAN, 2], [3, 4]]),
        ("oak,$1,2\nelm,$3,4\n", ("x1", "x2"), [[1, 2], [3, 4]]),
        ("0,1,2\n0.5,1.5,2\n", ("0", "1", "2"), [[0.5, 1.5, 2]]),
        ("id,0,1\n7,5,6\n", ("0", "1"), [[5, 6]]),
        ("1.0e+00 -2.5e+00\n3.0e+00 4.0e+00\n", ("x0", "x1"), [[1, -2.5], [3, 4]]),
        ("# a b\n1 2\n3 4\n", ("a", "b"), [[1, 2], [3, 4]]),
        ("# made by savetxt\n1 2\n3 4\n", ("x0", "x1"), [[1, 2], [3, 4]]),
        ('"n" "a" "b"\n"x y" 1 2\n"z" 3 4\n', ("a", "b"), [[1, 2], [3, 4]]),
        ("a\n1 234\n5 678\n", ("a",), [[1234], [5678]]),
        (",0,1\n0,5,6\n1,7,8\n", ("0", "1"), [[5, 6], [7, 8]]),
        ("land,2019,2020\nPeru,1.5,2\n", ("2019", "2020"), [[1.5, 2]]),
        ("0,oak\n1.5,elm\n", ("x0",), [[0], [1.5]]),
        ("n,2,4,5,6,7,8,9,9.5\nx" + ",1" * 8, (*"2456789", "9.5"), [[1] * 8]),
        ("A name,b\nModel 100,20\nModel 101,21\n", ("b",), [[20], [21]]),
        ("23 Mar 2019 20:21,7.5\n24 Mar 2019 20:22,5\n", ("x1",), [[7.5], [5]]),
        ("1,5 2,5\n3,5 4,5\n", ("x0", "x1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("the 0.5\nof 1.5\n7 2.5\nto 3.5\n", ("x1",), [[0.5], [1.5], [2.5], [3.5]]),
        ("a\n1,5\n2,25\n", ("a",), [[1.5], [2.25]]),
        ("1,2,3\n4,5,6\n7,8,9\n10,11,12\n", ("x0", "x1", "x2"), np.arange(1, 13).reshape(4, 3)),
        ("n a b\nx 0 1,000.5\n", ("a", "b"), [[0, 1000.5]]),
        ('n "a, b"\n"x y" 2,5\n', ("a, b",), [[2.5]]),
        ("CDF,y\n1,2\n", ("CDF", "y"), [[1, 2]]),
        ("a,a,\n1,2,3\n", ("a", "a.1", "x2"), [[1, 2, 3]]),
        ("a,b\nN/A,null\n#N/A,1\n2,\n", ("a", "b"), [[NAN, NAN], [NAN, 1], [2, NAN]]),
    ],
)
def test_no_row_is_lost_or_gained_at_the_top(write, open_source, text, features, rows):
    source = open_source(write(text))
    assert source.features == features
    np.testing.assert_array_equal(next(source.blocks(ReadingPlan(9))).rows, rows)


@pytest.mark.parametrize("first", ["a,b", "\n", "a,b\n1,2\n"])
def test_each_file_has_its_own_header(write, read_rows, first):
    write(first, "1.csv")
    folder = write("\n" * (first == "\n") + "a,bc,b\n3,4,5\n", "2.csv").parent
    assert read_rows(folder, columns=("a", "b"))[-1].tolist() == [3, 5]


@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_a_row_without_numbers_is_no_header_among_files_without(write, read_rows, name):
    write("al,1.5\nbo,2\n", "1.csv")
    folder = write("cy,NA\n", name).parent
    with pytest.raises(InputError, match=f"{name} seems to have a header.*--no-header"):
        read_rows(folder)
    assert len(read_rows(folder, csv=CsvOptions(header=False))) == 3


@pytest.mark.parametrize(("cell", "text"), [(" oak", " oak"), (' "oak, red"', "oak, red")])
def test_a_space_is_text_unless_a_quote_follows(write, kept_table, cell, text):
    assert kept_table(write(f"a, n\n1,{cell}\n"), keep=("n",))["n"].to_pylist() == [text]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n" + "1,2\n" * N_EARLY + "3,oops\n", "'b'.*'oops' in row 3,001 .*--exclude"),
        ("a,b\n" + "1,2\n" * 200 + "3,oops\n" * 900, "'b'.*'oops' in row 201 "),
        ("a,b\n1,$2\n3,€4\n", "'b'.*'€4' in row 2 "),
        ("a,b\n1,(2)\n3,(4)\n", r"'b'.*'\(2\)' in row 1 "),
        ("a,b\n1,2 kg\n", "'b'.*'2 kg' in row 1 "),
        ("a;b\n1;2.5\n3;4,5\n", "'b'.*'4,5' in row 2 "),
        ('a,b\n1,"1,234"\n', "'b' has '1,234' in .*decimals or for thousands"),
        ("a;b\n1;1.234\n", "'b' has '1.234' in .*decimals or for thousands"),
        ("Title,2nd\na,b\n1,2\n3,4\n", "'a' in row 1 .*--skip-rows"),
        ("0,1\n0.5,1.5\n", "could be data or the names"),
        ("oops,1.5,2.5\n1,2.5,3.5\n", "could be data or the names"),
        ("oops,5\n1,7\n2,8\n", "could be data or the names"),
        ("0.1,0.5,0.9\n" + "2.5,6.5,8.5\n3.5,4.5,9.5\n" * 2, "could be data or the names"),
        ("5,50,95\n" + "2.5,60.5,80.5\n7.5,40.5,99.5\n" * 2, "could be data or the names"),
        ("a,b\n1.5,1,oak\n2.5,3,elm\n", "line 2 .*count of 3"),
        ('n,v\nx,"[1.5 ... 2.5]"\n', r"'v'.*'\[1.5 ... 2.5\]' in row 1 "),
        ('a,b\n5.279,"1,6"\n', "'b'.*'1,6' in row 1 .*--decimal"),
        ("n,a,b\n" + "x,1,2\n" * 9 + "n,a,b,c\n" + "x,1,2,3\n" * 90, "line 11 .*count of 4"),
        ('n\ta\n"x\t1\ny\t2\nz"\t3\n', "line 2 has a quote .*--quote none"),
        ('"n","a"\n"x",1\n"y"z,2\n', "line 3 has a quote"),
        ("a,b\n1,2\n3," + "4" * 2**17 + "\n", "line 3 starts a row of over"),
        (",n,v\n0,ann,unknown\n1,b,2.5\n2,c,3.5\n", "'unknown' in row 1 "),
        ("p,0.5\n" * 9 + "n,v\n" + "q,1.5\n" * 9, "'v' in row 10 "),
        ("a,b\n12,50,7\n13,60,8\n", "line 2 "),
        ('a,n\n1,"x\ny"\n2,"a\n3,b\n4,5"\n', "line 4 has a quote that joins"),
        ('a,b,n\n1,"0.5","ok"\n2,"1.5","o', "line 3 has a quote"),
        ("a,b\n" + "1,2\n" * N_EARLY + "0x10,3\n", "'0x10' in row 3,001 "),
        ("a,b\n" + "1,2\n" * N_EARLY + "0X10,3\n", "'0X10' in row 3,001 "),
        ("n,0.0,1.0,2.0\n" + "x,9.5,8.5,7.5\n" * 3, "could be data or the names"),
        ("n,a\n" + "p,0.5\n" * 9 + "n,a,b\n" + "q,1.5,2\n" * 20, "line 11 "),
        ("0,1\n5,6\n", "could be data or the names"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9,1\n", "line 4 .*count of 3"),
        ("a,b\n" + "1,2\n" * N_EARLY + "3\n", "line 3,002 "),
        ('a,b\n1,2\n3,"4\n5,6\n', "'\"4' in row 2 |line 3 "),
        ("n,a\nx,1\ny,2\nTotal,3\n", "row 3, starts with 'Total'.*--skip-footer"),
        ("é,b\n".encode() + b"1,x\n" * N_EARLY + b"1,caf\xe9\n", "line 3,002 .*--encoding"),
        ('{"v": [1, 2, 3]}\n{"v": [4, 5, 6]}\n', "JSON"),
        ("a,b\n", "no rows"),
        ("\n\n", "no rows"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_doubt_stops_the_run(write, read_rows, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(write(content))


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a;b\n1.234;5\n", {"decimal": ","}, [[1234, 5]]),
        ("a;b\n1.234;5\n", {"decimal": "."}, [[1.234, 5]]),
        ("1,5\n2,5\n", {"delimiter": ";"}, [[1.5], [2.5]]),
        ("a~b\n1~2\n", {"delimiter": "~"}, [[1, 2]]),
        ("1,2,3\n" * N_EARLY + "a,b\n4,5\n", {"skip_rows": N_EARLY}, [[4, 5]]),
        ("0,1\n5,6\n", {"header": True}, [[5, 6]]),
        ("0,1\n5,6\n", {"header": False}, [[0, 1], [5, 6]]),
        ('n\ta\n"x\t1\nz"\t3\n', {"quote": "none"}, [[1], [3]]),
        ('n\ta\n"x\t1\nz"\t3\n', {"quote": "double"}, [[3]]),
        (
            "表|b\n1|2\nポ|3\n".encode("cp932"),
            {"encoding": "cp932", "columns": ("b",)},
            [[2], [3]],
        ),
        ("a,b\n1,2\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, [[1, 2]]),
        ("n,a\nx,1\nTotal,3\n", {"skip_footer": 0}, [[1], [3]]),
        ("a\n" + "1\n" * N_EARLY + "Total\r\nEnd\n\n", {"skip_footer": 2}, [[1]] * N_EARLY),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_declared_holds(write, read_rows, content, options, rows):
    csv = CsvOptions(*map(options.get, CsvOptions._fields))
    assert read_rows(write(content), csv=csv, columns=options.get("columns")).tolist() == rows


def test_a_late_backslash_escapes_only_within_quotes(write, kept_table):
    lines = ["n,a", *["\\\\host\\x,1"] * N_EARLY, r'"say \"hi\", \\",2']
    kept = kept_table(write("\n".join(lines)), keep=("n",))["n"].to_pylist()
    assert kept == [r"\\host\x"] * N_EARLY + ['say "hi", \\']
