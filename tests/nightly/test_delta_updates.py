"""Updates from a Delta table, whose log tells which rows have gone."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import birchdisk
from tests.read.test_delta import WITH_VECTORS, delete_rows
from tests.support.nights import (
    ids,
    labeled,
    put,
    weight,
)


def append_to_delta(day):
    write_deltalake("table", pq.read_table(put(f"{day}.parquet", ids(day))), mode="append")


def update_from_delta(**options):
    return birchdisk.update("out", "table", "out", overwrite=True, **options)


def test_a_delta_table_gets_restored_rows_back_and_goes_on_decaying():
    append_to_delta(1), append_to_delta(2)
    birchdisk.cluster("table", "out", n_clusters=3)
    DeltaTable("table").delete("row_id >= 210")
    update_from_delta()
    assert weight() == 40
    DeltaTable("table").restore(1)
    update_from_delta()
    assert weight() == 60 and labeled() == ids(1, 2)
    append_to_delta(3)
    assert not update_from_delta(decay=0.5).report["notes"] and weight() == 60


def test_a_delta_table_that_is_optimized_under_a_window_loses_no_row():
    append_to_delta(1), append_to_delta(2)
    birchdisk.cluster("table", "out", n_clusters=3)
    update_from_delta(window=3)
    for day in (3, 4):
        DeltaTable("table").optimize.compact()
        update_from_delta()
        append_to_delta(day)
        update_from_delta()
        assert weight() == 90 and labeled() == ids(*range(1, day + 1))


def test_a_deletion_vector_rewrites_its_file():
    write_deltalake("table", pq.read_table(put("1.parquet", ids(1))), configuration=WITH_VECTORS)
    birchdisk.cluster("table", "out", n_clusters=3)
    delete_rows(Path("table").absolute(), [0, 1, 2])
    update_from_delta()
    assert weight() == 27 and labeled() == ids(1)[3:] and update_from_delta().reused


def test_rows_removed_from_a_shallow_clone_leave_the_model():
    append_to_delta(1), append_to_delta(2)
    shutil.copytree("table/_delta_log", "clone/_delta_log")
    for log in Path("clone/_delta_log").glob("*.json"):
        log.write_text(
            log.read_text().replace('"path":"', f'"path":"{Path("table").resolve().as_uri()}/')
        )
    birchdisk.cluster("clone", "out", n_clusters=3)
    lines = Path("clone/_delta_log", f"{1:020}.json").read_text().splitlines()
    (path,) = (json.loads(line)["add"]["path"] for line in lines if '"add"' in line)
    removal = {"remove": {"path": path, "dataChange": True, "deletionTimestamp": 1}}
    Path("clone/_delta_log", f"{2:020}.json").write_text(json.dumps(removal))
    birchdisk.update("out", "clone", "out", overwrite=True)
    assert weight() == 30 and labeled() == ids(1)
