import datetime
import itertools
import json
import pickle
import shutil
import string
import subprocess
import sys
import uuid
import zlib
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyroaring import BitMap64

import birchdisk
from birchdisk import BudgetError, InputError
from birchdisk.read import find_files
from birchdisk.read.delta import log as delta_log
from birchdisk.read.delta import table as delta_table
from birchdisk.read.delta.files import superseded
from birchdisk.read.table_source import ReadingPlan
from birchdisk.text import MIB


def rows(start, stop, **more):
    ids = np.arange(start, stop)
    constants = {name: [value] * len(ids) for name, value in more.items()}
    return pa.table({"id": ids, "x": ids % 2 * 100.0 + ids / 1000} | constants)


def append(table, data, **options):
    write_deltalake(table, data, mode="append", **options)


def commit(table, *actions):
    """Add a commit that deltalake itself would not write."""
    log = table / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text(
        "\n".join(map(json.dumps, actions))
    )


def add_action(path, **more):
    facts = {"partitionValues": {}, "size": 1, "modificationTime": 1, "dataChange": True}
    return {"add": {"path": path} | facts | more}


def reader_features(*names):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": names, "writerFeatures": names}}


@pytest.fixture(autouse=True)
def log_in_process(monkeypatch):
    """Read logs without a child. A test of the child undoes this."""
    monkeypatch.setattr(delta_log, "_exit_beyond", lambda *_: None)
    monkeypatch.setattr(
        delta_table, "call_in_child", lambda _, __, *given: (delta_log.read_log(*given), 0)
    )


@pytest.fixture
def table(tmp_path):
    return tmp_path / "a table #1"


def test_the_current_rows_are_read_after_every_kind_of_change(table, kept_table):
    append(table, rows(500, 600))
    write_deltalake(table, rows(0, 40), mode="overwrite")
    append(table, rows(40, 80))
    DeltaTable(table).optimize.compact()
    DeltaTable(table).create_checkpoint()
    for old in sorted((table / "_delta_log").glob("*.json"))[:-1]:
        old.unlink()
    DeltaTable(table).delete("id < 10")
    merge = DeltaTable(table).merge(rows(70, 90).set_column(1, "x", [[-1.0] * 20]), "s.id = t.id",
                                    source_alias="s", target_alias="t")  # fmt: skip
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    pq.write_table(rows(900, 910), table / "never-committed.parquet")
    found = kept_table(table, keep=("id", "x")).sort_by("id")
    assert found["id"].to_pylist() == list(range(10, 90))
    assert found["x"].to_pylist() == rows(10, 70)["x"].to_pylist() + [-1.0] * 20


def test_rows_come_by_partition_and_then_as_they_were_written(table, kept_table):
    for batch, day in enumerate([10, 2, 2, 10, 2, 2]):
        append(table, rows(batch, batch + 1, day=day), partition_by=["day"])
    assert kept_table(table)["id"].to_pylist() == [1, 2, 4, 5, 0, 3]
    DeltaTable(table).create_checkpoint()
    assert kept_table(f"file://{table}")["id"].to_pylist() == [1, 2, 4, 5, 0, 3]


def test_a_column_added_later_is_null_in_older_files(table, open_source):
    append(table, rows(0, 2))
    append(table, rows(2, 3, y=7.0, pair=[1.0, 2.0], note="new"), schema_mode="merge")
    source = open_source(table, columns=("pair", "y"), keep=("note",))
    (block,) = source.blocks(source.plan_reading(10, 100 * MIB))
    np.testing.assert_array_equal(block.rows, [[np.nan] * 3, [np.nan] * 3, [1, 2, 7]])
    notes = [note for (piece,) in source.kept_columns.pieces(0, 3) for note in piece.to_pylist()]
    assert notes == [None, None, "new"]
    assert "array<double>" in (text := birchdisk.inspect(table))
    assert text.startswith("Delta table, version 1, 2 files")


def test_partition_values_have_the_types_that_the_table_declares(table, open_source):
    moment = datetime.datetime(2026, 1, 2, 3, 4, 5, 6)
    partitions = pa.table(
        {
            "text": ["a b/c%20=é", "NULL", None],
            "code": ["007", "12", "3"],
            "day": [moment.date(), None, datetime.date(1969, 1, 1)],
            "at": pa.array([moment, moment, None], pa.timestamp("us", "UTC")),
            "local": [moment, None, moment],
            "flag": [True, False, None],
            "rate": [1e-9, -2.5, None],
            "price": [Decimal("1.50"), None, Decimal("0.01")],
            "n": pa.array([-3, None, 4], pa.int16()),
        }
    )
    data = pa.table(
        rows(0, 3).to_pydict() | dict(zip(partitions.column_names, partitions.columns, strict=True))
    )
    append(table, data, partition_by=partitions.column_names)
    source = open_source(table, columns=("id", "flag", "rate", "n"), keep=tuple(data.column_names))
    schema = pa.schema(source.kept_columns.fields())
    kept = pa.Table.from_batches(
        pa.record_batch(p, schema) for p in source.kept_columns.pieces(0, 3)
    )
    assert kept.sort_by("id").equals(data)
    (block,) = source.blocks(ReadingPlan(10))
    expected = [[0, 1, 1e-9, -3], [1, 0, -2.5, np.nan], [2, np.nan, np.nan, 4]]
    np.testing.assert_array_equal(block.rows[block.rows[:, 0].argsort()], expected)


def test_a_part_of_a_table_gives_its_current_rows(table, tmp_path, kept_table):
    for day in (1, 2):
        append(table, rows(10 * day, 10 * day + 4, day=day), partition_by=["day"])
    DeltaTable(table).delete("id in (10, 11, 20)")
    (tmp_path / "link").symlink_to(table / "day=1")
    for inputs, ids in [
        ([table / "day=2"], [21, 22, 23]),
        ([tmp_path / "link"], [12, 13]),
        ([table / "**/*.parquet"], [12, 13, 21, 22, 23]),
        (sorted(table.iterdir()), [12, 13, 21, 22, 23]),  # as a shell expands table/*
        ([table / "day=2", tmp_path], [21, 22, 23, 12, 13]),
    ]:
        found = kept_table(*inputs, keep=("id", "day"))
        assert found.to_pydict() == {"id": ids, "day": [i // 10 for i in ids]}


def test_the_log_decides_where_files_lie_and_which_columns_count(table, tmp_path, kept_table):
    append(table, rows(0, 1, day=1), partition_by=["day"])
    pq.write_table(rows(1, 2, day=99, dropped=5.0), outside := tmp_path / "cloned from.parquet")
    commit(table, add_action(outside.as_uri(), partitionValues={"day": "2"}))
    found = kept_table(table, keep=("id", "day")).sort_by("id")
    assert found.to_pydict() == {"id": [0, 1], "day": [1, 2]}
    with pytest.raises(InputError, match="no column 'dropped'"):
        kept_table(table, keep=("dropped",))


def z85(data):
    digits = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(data + bytes(-len(data) % 4), ">u4").tolist()
    return "".join(digits[word // 85**place % 85] for word in words for place in (4, 3, 2, 1, 0))


def delete_rows(table, positions, storage_type="u"):
    """Give the table's first file a deletion vector, as Spark would. Returns the vector's file."""
    actions = (
        json.loads(line)
        for path in sorted((table / "_delta_log").glob("*.json"))
        for line in path.read_text().splitlines()
    )
    added = [action["add"] for action in actions if "add" in action]
    old = [add for add in added if add["path"] == added[0]["path"]][-1]
    bitmap = (1681511377).to_bytes(4, "little") + BitMap64(positions).serialize()
    name = uuid.uuid4()
    path = table / "ab" / f"deletion_vector_{name}.bin"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\1" + len(bitmap).to_bytes(4) + bitmap + zlib.crc32(bitmap).to_bytes(4))
    place = {"u": "ab" + z85(name.bytes), "p": path.as_uri(), "i": z85(bitmap)}[storage_type]
    vector = {"storageType": storage_type, "pathOrInlineDv": place, "sizeInBytes": len(bitmap)}
    vector |= {"cardinality": len(positions)} | ({} if storage_type == "i" else {"offset": 1})
    commit(table, {"remove": old}, {"add": old | {"deletionVector": vector}})
    return path


WITH_VECTORS = {"delta.enableDeletionVectors": "true"}


@pytest.mark.parametrize("storage_type", ["u", "p", "i"])
def test_deleted_rows_are_left_out_of_any_range(tmp_path, open_source, storage_type):
    table, groups = tmp_path / "table", WriterProperties(max_row_group_size=100)
    append(table, rows(0, 500), configuration=WITH_VECTORS, writer_properties=groups)
    append(table, rows(500, 520))
    delete_rows(table, [7])
    deleted = [0, 1, *range(95, 310), *range(320, 500, 3), 499]
    delete_rows(table, deleted, storage_type)
    ids = sorted(set(range(520)) - set(deleted))
    assert sorted(pa.table(DeltaTable(table).scan())["id"].to_pylist()) == ids
    source = pickle.loads(pickle.dumps(open_source(table, columns=("id",))))
    assert source.n_rows == len(ids) and source.boundaries()[:3] == [0, 93, ids.index(400)]
    for start, stop in itertools.combinations([0, 1, 92, 93, 94, 150, len(ids) - 20, len(ids)], 2):
        blocks = source.blocks(ReadingPlan(37), range(start, stop))
        assert np.concatenate([block.rows[:, 0] for block in blocks]).tolist() == ids[start:stop]
        pieces = source.kept_columns.pieces(start, stop)
        assert [value for (piece,) in pieces for value in piece.to_pylist()] == ids[start:stop]


@pytest.mark.parametrize(("position", "odd"), [(0, [9.0]), (3, [9.0] * 50), (499, [9.0])])
def test_a_ragged_list_in_a_deleted_row_stops_nothing(table, read_rows, position, odd):
    expected = np.arange(1497.0).reshape(499, 3)
    lists = expected.tolist()
    lists.insert(position, odd)
    append(table, pa.table({"v": lists}), configuration=WITH_VECTORS)
    delete_rows(table, [position])
    np.testing.assert_array_equal(read_rows(table), expected)


def test_labels_and_examples_hold_no_deleted_row(table):
    append(table, rows(0, 40, note="text"), configuration=WITH_VECTORS)
    delete_rows(table, range(30))
    result = birchdisk.cluster(table, k=2, describe=["id", "note"])
    assert result.labels["id"].to_pylist() == list(range(30, 40))
    assert set(result.examples["id"].to_pylist()) <= set(range(30, 40))
    assert sorted(result.clusters["size"].to_pylist()) == [5, 5]


def test_a_new_deletion_vector_shows_and_a_bad_one_stops_the_run(table, open_source):
    append(table, rows(0, 9), configuration=WITH_VECTORS)
    states = [find_files([table])[0].deletion_vector]
    for positions in ([1], [1, 2]):
        vector_file = delete_rows(table, positions)
        states.append(find_files([table])[0].deletion_vector.unique_id)
    assert states[0] is None and states[1] != states[2]
    vector_file.write_bytes(vector_file.read_bytes()[:-5] + bytes(5))
    with pytest.raises(InputError, match=r"deletion vector of .*checksum is wrong"):
        open_source(table)
    vector_file.unlink()
    with pytest.raises(InputError, match=r"deletion vector of .*No such file"):
        open_source(table)
    delete_rows(table, [9])
    with pytest.raises(InputError, match="a row that the file lacks"):
        open_source(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: commit(table, reader_features("teleportation")), "'teleportation'"),
        (lambda table: commit(table, add_action("lost.parquet")), "lost.parquet .* does not exist"),
        (lambda table: commit(table, "damaged"), "whose log deltalake cannot read"),
        (lambda table: (table / "_delta_log" / f"{2:020}.json").touch(), r"No such .*01\.json"),
        (lambda table: DeltaTable(table).delete(), "no current rows .* version 1"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(table, change, message):
    append(table, rows(0, 9))
    change(table)
    with pytest.raises(InputError, match=message):
        find_files([table])


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_after_renaming_and_dropping(table, tmp_path, kept_table, mode):
    data = rows(0, 4, day=1, old=5.0, info={"a": 1, "b": [{"c": "text"}]})
    append(table, data, partition_by=["day"], configuration={"delta.columnMapping.mode": mode})
    first_commit = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (metadata,) = (json.loads(line)["metaData"] for line in first_commit if '"metaData"' in line)
    schema = json.loads(metadata["schemaString"])
    _, x, _, old, info = schema["fields"]
    x["name"], info["type"]["fields"][1]["name"] = "new x", "renamed"
    for number, field in enumerate([old, info["type"]["fields"][0]], 98):  # dropped, then added
        field["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"col-{number}",
        }
    commit(table, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    found = kept_table(table, columns=("new x",), keep=("new x", "day", "old", "info"))
    info = {"a": None, "renamed": [{"c": "text"}]}
    assert found.to_pylist()[1] == {"new x": 100.001, "day": 1, "old": None, "info": info}

    (file,) = find_files([table])
    moved = shutil.copytree(table, tmp_path / "moved")
    assert not superseded(find_files([moved])[0].table, [file.path])
    (action,) = (json.loads(line)["add"] for line in first_commit if '"add"' in line)
    shutil.copy(file.path, moved / "compacted.parquet")
    commit(moved, {"remove": action}, {"add": action | {"path": "compacted.parquet"}})
    assert superseded(find_files([moved])[0].table, [file.path]) == {file.path}


def test_timestamps_of_spark_and_of_delta_rs_have_the_type_of_the_table(table, kept_table):
    far = datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)
    append(table, rows(0, 1, at=far))
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(rows(1, 2, AT=far), table / "spark.parquet", **spark)
    commit(table, add_action("spark.parquet"))
    assert kept_table(table, keep=("at",))["at"].to_pylist() == [far, far]


def test_a_root_may_have_a_percent_sign(tmp_path, kept_table):
    append(tmp_path / "table", rows(0, 3, at="12:30"), partition_by=["at"])
    root = (tmp_path / "table").rename(tmp_path / "run=12%3A30")
    for name in (root, root.as_uri()):
        assert kept_table(name)["id"].to_pylist() == [0, 1, 2]


def test_a_long_log_takes_little_memory(table, monkeypatch):
    monkeypatch.undo()
    append(table, pa.table({f"x{i}": [1.0] for i in range(32)}))
    (file,) = find_files([table])
    log = table / "_delta_log"
    for version in range(1, 1001):
        action = add_action(f"{(version - 1) // 2}.parquet")["add"]
        kind = "add" if version % 2 else "remove"
        (log / f"{version:020}.json").write_text(json.dumps({kind: action}))
    (again,) = find_files([table], file.table.log_peak_bytes + 15 * MIB)
    assert (again.path, again.table.version) == (file.path, 1000)
    assert len(list(log.glob("*.json"))) == 1001


def test_a_missing_extra_is_named(table, monkeypatch):
    append(table, rows(0, 9))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"^This needs deltalake.*'delta' extra[^\n]*$"):
        find_files([table])


def test_the_log_is_read_in_a_child_that_keeps_to_the_budget(table, monkeypatch):
    monkeypatch.undo()
    append(table, rows(0, 9))
    with pytest.raises(BudgetError, match=r"log of the Delta table .* Raise --memory"):
        find_files([table], 16 * MIB)
    script = "import sys; from birchdisk.read import find_files; find_files(sys.argv[1:])"
    check = "; assert 'deltalake' not in sys.modules"
    subprocess.run([sys.executable, "-c", script + check, table], check=True)


def test_update_takes_appended_rows_and_rewritten_ones_once(table, tmp_path):
    out = tmp_path / "out"

    def rows_after_update(source):
        # x rises with the id, so the gate would hold later rows back.
        return birchdisk.update(out, source, out, overwrite=True, max_drift=1).model.summary.n_rows

    append(table, rows(0, 40, day=1), partition_by=["day"])
    birchdisk.cluster(table, out, k=2)
    append(table, rows(40, 60, day=1))
    assert rows_after_update(table) == 60
    DeltaTable(table).optimize.compact()
    append(table, rows(60, 70, day=2))
    moved = shutil.copytree(table, tmp_path / "moved")
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert rows_after_update(table / "day=1") == 60
    birchdisk.rollback(out)
    assert rows_after_update(table / "day=2") == 70
    assert rows_after_update(table) == 70
    birchdisk.rollback(out)
    birchdisk.rollback(out)
    assert rows_after_update(moved) == 70
    DeltaTable(moved).delete("day = 1")
    assert rows_after_update(moved) == 10 == len(pq.read_table(out / "labels"))


def test_a_data_file_named_alone_is_read_as_the_log_has_it(tmp_path, open_source):
    append(tmp_path / "t", rows(0, 10, day=1), partition_by=["day"])
    (old,) = tmp_path.glob("t/day=1/*.parquet")
    assert find_files([old])[0].table
    DeltaTable(tmp_path / "t").delete("id < 9")
    with pytest.raises(InputError, match=r"no current rows .* copy it out of the table"):
        open_source(old)
