import bz2
import gzip
import json
import lzma
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.commands.run_summary import closing_summary
from birchdisk.data.csv_format import CsvOptions
from birchdisk.errors import BudgetError, InputError
from birchdisk.read import opening
from birchdisk.read.csv import text as csv_text
from birchdisk.read.table_source import ReadingPlan

NAN = float("nan")
N_EARLY = 3000  # rows that fill several chunks


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.mark.usefixtures("csv_in_process")
class TestReading:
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
    def test_the_same_table_as_people_save_it(self, write, open_source, read_rows, text):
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
    def test_no_row_is_lost_or_gained_at_the_top(self, write, open_source, text, features, rows):
        source = open_source(write(text))
        assert source.features == features
        np.testing.assert_array_equal(next(source.blocks(ReadingPlan(9))).rows, rows)

    @pytest.mark.parametrize(
        ("early", "late", "values"),
        [("1", "2.5", [1, 2.5]), ("", "7", [NAN, 7]), ("1", "5,5", [1, 5.5])],
    )
    def test_a_late_cell_decides_the_type(self, write, read_rows, early, late, values):
        lines = ["a;b;c", *[f"{early};1;x"] * N_EARLY, f'{late};1;"y;z"']
        rows = read_rows(write("\n".join(lines)))
        np.testing.assert_array_equal(rows[:, 0], [values[0]] * N_EARLY + [values[1]])

    @pytest.mark.parametrize("first", ["a,b", "\n", "a,b\n1,2\n"])
    def test_each_file_has_its_own_header(self, write, read_rows, first):
        write(first, "1.csv")
        folder = write("\n" * (first == "\n") + "a,bc,b\n3,4,5\n", "2.csv").parent
        assert read_rows(folder, columns=("a", "b"))[-1].tolist() == [3, 5]

    @pytest.mark.parametrize("name", ["0.csv", "2.csv"])
    def test_a_row_without_numbers_is_no_header_among_files_without(self, write, read_rows, name):
        write("al,1.5\nbo,2\n", "1.csv")
        folder = write("cy,NA\n", name).parent
        with pytest.raises(InputError, match=f"{name} seems to have a header.*--no-header"):
            read_rows(folder)
        assert len(read_rows(folder, csv=CsvOptions(header=False))) == 3

    @pytest.mark.parametrize(("cell", "text"), [(" oak", " oak"), (' "oak, red"', "oak, red")])
    def test_a_space_is_text_unless_a_quote_follows(self, write, kept_table, cell, text):
        assert kept_table(write(f"a, n\n1,{cell}\n"), keep=("n",))["n"].to_pylist() == [text]

    def test_a_type_holds_across_files(self, write, read_rows, kept_table):
        write("id,a,b\n1,1,\n", "day=1/part.csv")
        write("id,a,b\n", "day=2/part.csv")
        folder = write("b,a,id\n3,2.5,k2\n", "day=3/part.csv").parents[1]
        np.testing.assert_array_equal(read_rows(folder, columns=("a", "b")), [[1, NAN], [2.5, 3]])
        kept = kept_table(folder, keep=("id", "day"))
        assert kept.to_pydict() == {"id": ["1", "k2"], "day": [1, 3]}

    def test_ids_are_kept_as_written(self, write, read_rows, kept_table):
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

    def test_a_key_is_kept_as_written(self, write, kept_table):
        path = write("a,ref,lot\n1,1.10,007\n2,1.1,7\n3,1.2,A7\n")
        kept = kept_table(path, key=("ref", "lot"), keep=())
        assert kept.to_pydict() == {"ref": ["1.10", "1.1", "1.2"], "lot": ["007", "7", "A7"]}

    def test_floats_are_read_exactly(self, write, read_rows):
        rows = np.random.default_rng(0).normal(size=(N_EARLY, 3)) * [1e-30, 1, 1e30]
        assert (read_rows(write(pd.DataFrame(rows).to_csv())) == rows).all()

    @pytest.mark.parametrize(
        "compress",
        [gzip.compress, bz2.compress, lzma.compress, lambda b: pa.compress(b, "zstd", True)],
    )
    def test_compressed_files(self, write, read_rows, compress):
        numbers = np.random.default_rng(0).integers(10**9, size=2000)
        packed = compress("\n".join(["a", *map(str, numbers)]).encode())
        assert (read_rows(write(packed))[:, 0] == numbers).all()
        assert len(read_rows(write(packed + compress(b"\n7\n")))) == len(numbers) + 1
        for damaged in packed[:-500], packed[:10] + b"\xff" * 40 + packed[50:]:
            with pytest.raises(InputError, match="corrupt or truncated"):
                read_rows(write(damaged))

    def test_a_name_is_neither_a_glob_nor_sql(self, write, read_rows):
        write("a\n9\n", "x1'; --.csv")
        path = write('"a""); --"\n1\n', "x[1]'; --.csv")
        assert read_rows(path).tolist() == read_rows(f"file://{path}").tolist() == [[1]]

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
    def test_a_doubt_stops_the_run(self, write, read_rows, content, message):
        with pytest.raises(InputError, match=message):
            read_rows(write(content))

    @pytest.mark.parametrize("cell", ["[1.5, -2e-03, 3]", "[1.5,-0.002,3.0]", "[ 1.5 -0.002\n 3.]"])
    def test_a_column_of_lists_is_a_vector(self, write, read_rows, cell):
        rows = read_rows(write(f'id,v\n1,"{cell}"\n2,\n3,[]\n'))
        np.testing.assert_array_equal(rows, [[1.5, -0.002, 3], [NAN] * 3, [NAN] * 3])

    @pytest.mark.parametrize("delimiter", ",\t")
    @pytest.mark.parametrize("choice", [{"exclude": ("b",)}, {"columns": ("a",)}])
    def test_only_features_decide_the_decimal_mark(self, write, read_rows, delimiter, choice):
        assert read_rows(write(f'a{delimiter}b\n5.279{delimiter}"1,6"\n'), **choice) == [[5.279]]

    def test_each_delimiter_has_its_own_mark(self, write, read_rows):
        write("a;b\n1,5;2,5\n", "1.csv")
        folder = write("a,b\n3.125,4.500\n", "2.csv").parent
        assert read_rows(folder).tolist() == [[1.5, 2.5], [3.125, 4.5]]

    def test_a_described_column_finds_its_own_mark(self, write, kept_table):
        options = {"columns": ("a",), "describe": ("z",), "keep": ("z",)}
        assert kept_table(write("a;z\n1;0,25\n2;1,5\n"), **options)["z"].to_pylist() == [0.25, 1.5]
        with pytest.raises(InputError, match="--decimal"):
            kept_table(write("a;z\n1;1,500\n"), **options)

    def test_a_column_that_turns_out_to_be_text_decides_no_mark(self, write, read_rows):
        write("a\tb\n" + "5.279\t1,6\n" * 50, "1.csv")
        folder = write("a\tb\n" + "5.279\tother\n" * 110, "2.csv").parent
        assert read_rows(folder).tolist() == [[5.279]] * 160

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
    def test_what_is_declared_holds(self, write, read_rows, content, options, rows):
        csv = CsvOptions(*map(options.get, CsvOptions._fields))
        assert read_rows(write(content), csv=csv, columns=options.get("columns")).tolist() == rows

    @pytest.mark.parametrize(("city", "encoding"), [("Łódź", "cp1250"), ("Köln", "windows-1252")])
    def test_a_code_page_is_noted_until_it_is_declared(
        self, write, open_source, kept_table, city, encoding
    ):
        path, csv = write(f"id,a\n{city},1\n".encode(encoding)), CsvOptions(encoding=encoding)
        (note,) = open_source(path).notes()
        assert str(path) in note and "--encoding" in note
        assert not open_source(path, csv=csv).notes()
        assert kept_table(path, csv=csv)["id"].to_pylist() == [city]
        assert not open_source(write(f"id,a\n{city},1\n")).notes()

    @pytest.mark.parametrize("text", ["Umeå", "Muñoz", "Tromsø", "m²", "£ plan", "“q”", "Größe"])
    def test_western_text_needs_no_option(self, write, kept_table, text):
        assert kept_table(write(f"id,a\n{text},1\n".encode("cp1252")))["id"].to_pylist() == [text]

    def test_a_late_backslash_escapes_only_within_quotes(self, write, kept_table):
        lines = ["n,a", *["\\\\host\\x,1"] * N_EARLY, r'"say \"hi\", \\",2']
        kept = kept_table(write("\n".join(lines)), keep=("n",))["n"].to_pylist()
        assert kept == [r"\\host\x"] * N_EARLY + ['say "hi", \\']

    def test_long_text_is_read_in_bounded_chunks(self, write, open_source):
        path = write("a,body\n" + "1,x\n" * N_EARLY + ('2,"' + "text\n" * 400 + '"\n') * 200)
        source = open_source(path, keep=("body",))
        assert source.n_rows == N_EARLY + 200
        assert max(body.nbytes for (body,) in source.kept_columns.pieces(0, source.n_rows)) < (
            3 * csv_text.CHUNK_BYTES
        )

    def test_txt_tables_need_a_glob(self, write, read_rows):
        folder = write("a\n1\n", "table.txt").parent
        assert read_rows(folder / "*.txt").tolist() == [[1]]
        with pytest.raises(InputError, match="txt files are passed over"):
            read_rows(folder)

    def test_a_doubtful_column_can_be_left_out(self, write, read_rows):
        path = write("a,b,order_id\n1,2,5\n3,oops,k6\n")
        assert read_rows(path, exclude=("b",)).tolist() == [[1], [3]]
        assert read_rows(path, columns=("a",)).tolist() == [[1], [3]]

    def test_the_source_names_and_watches_the_original(self, write, open_source):
        path = write("a\n1\n")
        source = open_source(path)
        assert [file.path for file in source.files] == [str(path)]
        assert next(pickle.loads(pickle.dumps(source)).blocks(ReadingPlan(9))).rows.tolist() == [
            [1]
        ]
        write("a\n1\n2\n")
        with pytest.raises(InputError, match=r"data\.csv changed"):
            source.check_unchanged()

    def test_a_worker_must_see_both_the_file_and_its_copy(self, write, open_source, tmp_path):
        paths = open_source(path := write("a\n1\n")).locations(range(1))
        assert paths == [str(path), *map(str, tmp_path.glob("csv-*/*.arrow"))]

    def test_an_export_beside_its_original_is_not_counted_twice(self, write, read_rows):
        folder = write("a\n1\n").parent
        pq.write_table(pa.table({"a": [1]}), folder / "data.parquet")
        with pytest.raises(InputError, match=r"data\.csv.*data\.parquet"):
            read_rows(folder)
        with pytest.raises(InputError, match="looks like a copy"):  # as a shell gives folder/*
            read_rows(*folder.iterdir())
        assert len(read_rows(folder / "*.csv", folder / "*.parquet")) == 2


def test_a_conversion_that_cannot_fit_is_refused(csv_in_process, write, open_source):
    with pytest.raises(BudgetError, match="300 columns"):
        open_source(write(",".join(["1.5"] * 300)), memory_bytes=173 * 2**20)


def test_a_line_of_too_many_cells_is_refused_at_once(
    csv_in_process, write, open_source, monkeypatch
):
    monkeypatch.setattr(csv_text, "CHUNK_BYTES", 2**20)
    with pytest.raises(InputError, match="line 1 has over 131,072 cells"):
        open_source(write("1," * 2**18 + "1\n"))


def test_csv_gives_the_labels_of_parquet(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(opening, "_QUICK_CSV_BYTES", 0)  # so that even this file is announced
    rows = np.random.default_rng(0).normal(size=(90, 2)) + np.arange(90)[:, None] % 3 * 9
    frame = pd.DataFrame(rows, columns=["a", "b"])
    frame.to_csv(tmp_path / "rows.csv.gz")
    frame.to_parquet(tmp_path / "rows.parquet")
    labels = []
    for name in "rows.csv.gz", "rows.parquet":
        birchdisk.cluster(tmp_path / name, tmp_path / f"out-{name}", k=3, progress=True)
        assert ("of CSV" in capfd.readouterr().err) == ("csv" in name)
        labels.append(pq.read_table(tmp_path / f"out-{name}/labels.parquet")["cluster"])
    assert labels[0] == labels[1]
    assert not list((tmp_path / "out-rows.csv.gz").rglob("*.arrow"))


@pytest.mark.parametrize("cells", ["07 1.50", "TRUE", "12 12 XL", "12 NA"])
def test_a_models_category_stays_as_written(csv_in_process, write, open_source, cells):
    values, cells = ("07", "1.50", "12", "NA", "TRUE", "XL"), cells.split()
    path = write("size,spend\n" + "".join(f"{cell},1.5\n" for cell in cells * 3))
    source = open_source(path, columns=("size",), categories={"size": values})
    (block,) = source.blocks(ReadingPlan(100))
    assert [values[at] for at in block.rows.argmax(axis=1)] == cells * 3


def test_a_code_with_a_letter_stops_no_run(csv_in_process, write, open_source):
    path = write("InvoiceNo,spend\n536365,1.5\n536366,2.5\n536367,3\nC536379,-2.5\n")
    assert open_source(path).features == ("spend",)


def test_the_dialect_is_shown_and_inherited(csv_in_process, write, tmp_path):
    rows = "".join(f"{i % 3 + 1}.{100 + i};x\n" for i in range(30))
    path, out = write(f"Größe <b>\na;n\n{rows}".encode("cp1252")), tmp_path / "out"
    shown = "delimiter ';', decimal mark ',', windows-1252, skipped 1 title line ('Größe <b>')"
    assert shown in closing_summary(birchdisk.cluster(path, out, k=3, decimal=",").report, "out")
    assert shown in birchdisk.inspect(path, decimal=",")
    assert "title line (&#39;Größe &lt;b&gt;" in birchdisk.report(out).read_text()
    assert json.loads((out / "report.json").read_text())["csv"][0]["skip_rows"] == 1
    labels = pq.read_table(out / "labels.parquet")
    assert birchdisk.predict(out, path).labels["cluster"] == labels["cluster"]
    with pytest.raises(InputError, match="--decimal"):
        birchdisk.predict(out, path, decimal="auto")


def test_a_model_remembers_a_decimal_comma_between_tabs(csv_in_process, write):
    model = birchdisk.cluster(write("a\tb\n1.200\t0,5\n9.400\t0,5\n"), k=2, scale="none").model
    distances = birchdisk.predict(model, write("a\tb\n1.200\t1\n")).labels["distance"]
    assert distances.to_pylist() == [0.5]
