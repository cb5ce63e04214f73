"""Folders whose files are subject to a table format or to a log of commits."""

import json
from urllib.parse import quote

import pytest

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read import find_files
from tests.support.reading import found_names, touch

UUID = "019d3c25-7e58-7cfd-a1ea-d83222a57b7a"


@pytest.mark.parametrize(
    ("markers", "name"),
    [
        (["metadata/v1.metadata.json"], "Iceberg"),
        ([f"metadata/00003-{UUID}.gz.metadata.json"], "Iceberg"),
        ([".hoodie/hoodie.properties"], "Hudi"),
        (["schema/schema-0", "snapshot/snapshot-1"], "Paimon"),
        ([f"data/ab/day=1/ducklake-{UUID}.parquet"], "DuckLake"),
    ],
)
def test_a_table_that_keeps_deleted_rows_is_refused_by_name(tmp_path, markers, name):
    touch(tmp_path / "lake/t", *markers, "data/ab/day=1/a.parquet")
    deep = tmp_path / "lake/t/data/ab/day=1"
    (tmp_path / "link").symlink_to(deep)
    (tmp_path / "links").mkdir()
    for file in deep.iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    for given in ("lake", "lake/t/data/ab", "lake/t/**/*.parquet", "link", "links"):
        for root in (tmp_path, f"file://{tmp_path}"):
            with pytest.raises(InputError, match=f"{name} table, whose files also .* Arrow stream"):
                find_files([f"{root}/{given}"])
    assert len(find_files([deep / "a.parquet"])) == 1


def test_ducklake_is_known_by_its_default_folder_too(tmp_path):
    touch(tmp_path, "my.ducklake.files/main/t/added.parquet")
    with pytest.raises(InputError, match="DuckLake table"):
        find_files([tmp_path / "my.ducklake.files/main/t"])


def test_folders_that_only_resemble_a_table_are_read(tmp_path):
    touch(tmp_path, "metadata/run.metadata.json", "schema/schema-1.sql", "snapshot/snapshot-1")
    touch(tmp_path, "other/_delta_log/0.json", "data/ducklake-2024-01.parquet", ".hoodie")
    assert found_names(tmp_path, tmp_path / "data") == ["data/ducklake-2024-01.parquet"]


def test_folders_above_a_url_cost_a_few_requests_and_may_be_forbidden(monkeypatch):
    files = [f"s3://b/team/t/day={day}/a" for day in range(50)]
    above = []

    def look_up(location):
        if not location.startswith("s3://b/team/t"):
            above.append(location)
            raise OSError("AWS Error ACCESS_DENIED")
        assert location == "s3://b/team/t"  # all below it is known from listings
        return locations.Entry(location, True, 0, 0)

    def list_folder(folder):
        names = {file[len(folder) :].split("/")[1] for file in files if f"{folder}/" in file}
        return {n: locations.Entry(f"{folder}/{n}", n != "a", 1, 0) for n in names}

    monkeypatch.setattr(locations, "look_up", look_up)
    monkeypatch.setattr(locations, "list_folder", list_folder)
    assert [file.path for file in find_files(["s3://b/team/t"])] == files
    assert len(above) == len(set(above)) <= 10


def log_batch(sink, batch, added, deleted=()):
    records = [
        json.dumps({"path": f"s3a://old/place/{quote(name, safe='/=')}", "action": action})
        for action, names in (("add", added), ("delete", deleted))
        for name in names
    ]
    (sink / "_spark_metadata").mkdir(exist_ok=True)
    (sink / "_spark_metadata" / batch).write_text("\n".join(["v1", *records]))


def test_only_the_files_in_the_log_of_a_spark_sink_are_read(tmp_path):
    sink, valid = tmp_path / "sink", ["at=1%3A0 h/a", "at=2/b"]
    touch(sink, *valid, "at=2/a", "at=2/expired", "at=2/deleted", "_spark_metadata/.11.tmp")
    log_batch(sink, "8", ["at=2/expired"])
    log_batch(sink, "9.compact", [valid[0], "at=2/deleted"])
    log_batch(sink, "10", [valid[1]], deleted=["at=2/deleted"])
    (tmp_path / "link").symlink_to(sink / "at=2")
    assert found_names(sink, sink) == found_names(sink, sink / "*/*") == valid
    assert found_names(sink, *sorted(sink.glob("at*/*"))) == valid
    assert found_names(f"file://{sink}", f"file://{sink}/at=2") == ["at=2/b"]
    assert found_names(tmp_path, tmp_path / "link") == ["link/b"]

    log_batch(sink, "11", ["at=2/lost"])
    unread = {f"{sink}/at=2/{name}": "not committed" for name in ("a", "deleted", "expired")}
    unread[f"{sink}/at=2/lost"] = "in Spark's log, but gone"
    for inputs in (sink, sink / "at=2", sink / "*/*"):
        assert find_files([inputs])[0].unread.reasons == unread
    assert find_files([sink / "at=1*"])[0].unread is None

    touch(sink, "export/c", "at=3/pending")
    assert found_names(sink, sink) == valid
    assert found_names(sink, sink / "export") == ["export/c"]
    with pytest.raises(InputError, match="No input file is committed"):
        find_files([sink / "at=3"])


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("_spark_metadata/0", "is damaged"),
        ("_spark_metadata/2", "lacks batch 0"),
        ("_committed_1", "is damaged"),
    ],
)
def test_a_damaged_commit_log_is_refused(tmp_path, log, cause):
    touch(tmp_path, "part-0", log)
    with pytest.raises(InputError, match=cause):
        find_files([tmp_path])


def test_only_the_files_that_databricks_committed_are_read(tmp_path):
    old, new, retried, pending, vacuumed = (
        f"part-0-tid-{transaction}-{task}.parquet" for task, transaction in enumerate("12234")
    )
    touch(tmp_path, old, new, retried, pending, vacuumed, "z.parquet", "_started_2", "_started_3")
    (tmp_path / "_committed_1").write_text(json.dumps({"added": [old], "removed": []}))
    (tmp_path / "_committed_2").write_text(json.dumps({"added": [new], "removed": [old]}))
    (tmp_path / "_committed_3").touch()
    for inputs in ([tmp_path], [tmp_path / "*.parquet"], sorted(tmp_path.glob("*.parquet"))):
        assert found_names(tmp_path, *inputs) == [new, vacuumed, "z.parquet"]
