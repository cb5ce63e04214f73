"""CSV files as the input of a run."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.commands.run_summary import closing_summary
from birchdisk.errors import BudgetError, InputError
from birchdisk.read import opening
from birchdisk.read.table_source import ReadingPlan


def test_a_name_is_neither_a_glob_nor_sql(csv_in_process, write, read_rows):
    write("a\n9\n", "x1'; --.csv")
    path = write('"a""); --"\n1\n', "x[1]'; --.csv")
    assert read_rows(path).tolist() == read_rows(f"file://{path}").tolist() == [[1]]


def test_txt_tables_need_a_glob(csv_in_process, write, read_rows):
    folder = write("a\n1\n", "table.txt").parent
    assert read_rows(folder / "*.txt").tolist() == [[1]]
    with pytest.raises(InputError, match="txt files are passed over"):
        read_rows(folder)


def test_the_source_names_and_watches_the_original(csv_in_process, write, open_source):
    path = write("a\n1\n")
    source = open_source(path)
    assert [file.path for file in source.files] == [str(path)]
    assert next(pickle.loads(pickle.dumps(source)).blocks(ReadingPlan(9))).rows.tolist() == [[1]]
    write("a\n1\n2\n")
    with pytest.raises(InputError, match=r"data\.csv changed"):
        source.check_unchanged()


def test_a_worker_must_see_both_the_file_and_its_copy(csv_in_process, write, open_source, tmp_path):
    paths = open_source(path := write("a\n1\n")).locations(range(1))
    assert paths == [str(path), *map(str, tmp_path.glob("csv-*/*.arrow"))]


def test_an_export_beside_its_original_is_not_counted_twice(csv_in_process, write, read_rows):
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
