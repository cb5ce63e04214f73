import json
import pickle

import duckdb
import pyarrow as pa
import pytest

import birchdisk
from birchdisk.commands.sweep import saved_runs
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read import find_files, paths_or_object
from tests.support.reading import found_names, touch


def test_parts_come_in_natural_order_and_inputs_in_the_order_given(tmp_path):
    touch(tmp_path, "b/day=10/part-1", "b/day=9/part-10", "b/day=9/part-2", "a")
    assert found_names(tmp_path, tmp_path / "b", tmp_path / "a") == [
        "b/day=9/part-2",
        "b/day=9/part-10",
        "b/day=10/part-1",
        "a",
    ]


def test_the_summary_names_the_files_that_were_not_read(tmp_path, write_parquet):
    folder = write_parquet("in/a.parquet", {"x": [0.5, 9.5]}).parent
    touch(folder, "table.txt", "_old/b.parquet", "_SUCCESS", ".a.parquet.crc")
    unread = {f"{folder}/_old": "hidden", f"{folder}/table.txt": "named like a note"}
    assert birchdisk.cluster(folder, folder / "out", k=2).report["unread"] == unread
    for described in (folder, folder / "out"):
        assert f"{folder}/table.txt (named like a note)" in birchdisk.inspect(described)
    assert list(find_files([folder, folder / "table.txt"])[0].unread.reasons) == [f"{folder}/_old"]
    assert list(find_files([folder / "**/a*"])[0].unread.reasons) == [f"{folder}/_old"]


def test_unread_files_are_not_repeated_for_each_file_that_is_read(tmp_path):
    touch(tmp_path, *(f"{i}.{kind}" for i in range(50) for kind in ("npy", "json")))
    files = find_files([tmp_path])
    assert ".json" not in repr(files)
    assert pickle.dumps(files).count(b".json") == 50


def test_an_empty_csv_part_is_passed_over_until_it_has_rows(tmp_path, csv_in_process):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("x\n0.5\n9.5\n")
    (late := folder / "b.csv").touch()
    for inputs in (folder / "*.csv", folder):
        result = birchdisk.cluster(inputs, k=2)
        assert result.report["unread"] == {str(late): "empty"}
    with pytest.raises(InputError, match=r"b\.csv is empty"):
        birchdisk.cluster(late, k=2)
    birchdisk.cluster(folder, out := tmp_path / "out", k=2)
    for text, n_rows in (("", 2), ("x\n1.5\n", 3), ("", 3), ("x\n1.5\n2.5\n", 4)):
        late.write_text(text)
        model = birchdisk.update(out, folder, out, overwrite=True).model
        assert sum(file.n_rows for file in model.seen if not file.gone) == n_rows
    (folder / "c.parquet").touch()
    with pytest.raises(InputError, match=r"c\.parquet is empty"):
        birchdisk.cluster(folder, k=2)


def test_a_file_url_is_decoded_once(tmp_path):
    touch(tmp_path, "my data/100%25 é?")
    (file,) = find_files([(tmp_path / "my data").as_uri()])
    assert locations.name_of(file.path) == "100%25 é?"
    assert find_files([file.path]) == [file]


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "shell"])
def test_markers_notes_and_outputs_are_not_input(tmp_path, pattern):
    touch(tmp_path, "000000_0", "_SUCCESS", ".000000_0.crc", "_metadata", "_temporary/0/part-0")
    if pattern == "shell":
        inputs = list(tmp_path.iterdir())
    else:
        touch(tmp_path, "README.md", ".out.work/a", "o/model.h5", "o/report.json", "o/labels.h5")
        inputs = [tmp_path / pattern]
    assert found_names(tmp_path, *inputs) == ["000000_0"]


def test_a_table_of_licenses_is_no_note(tmp_path):
    touch(tmp_path, "LICENSE", "licence.csv.gz", "license.npz", "readme.adoc")
    assert found_names(tmp_path, tmp_path) == ["licence.csv.gz", "license.npz"]


def test_the_parent_of_a_link_is_the_one_that_the_system_means(tmp_path):
    touch(tmp_path, "a", "far/a", "far/below/b")
    (tmp_path / "link").symlink_to(tmp_path / "far/below")
    assert found_names(tmp_path, tmp_path / "link/../a") == ["far/a"]
    assert found_names(tmp_path, tmp_path / "far/../link/b") == ["link/b"]


def test_a_set_of_paths_has_one_order_in_every_process():
    paths = [f"part-{number:02}" for number in range(20)]
    assert paths_or_object(set(paths)) == paths


def test_a_file_named_twice_or_through_a_link_counts_once(tmp_path):
    touch(tmp_path, "d/a")
    (tmp_path / "link").symlink_to(tmp_path / "d/a")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    assert found_names(tmp_path, tmp_path / "d", tmp_path / "d/../d/a", tmp_path / "link") == [
        "d/a"
    ]


def test_a_glob_matches_by_folder_and_a_real_name_wins_over_a_glob(tmp_path):
    touch(tmp_path, "a/1.h5", "a/1.npy", "a/b/2.npy", "a[1].npy", "a1.npy")
    assert found_names(tmp_path, tmp_path / "*/*.npy") == ["a/1.npy"]
    assert found_names(tmp_path, tmp_path / "a/**/*.npy") == ["a/1.npy", "a/b/2.npy"]
    assert found_names(tmp_path, tmp_path / "a[1].npy") == ["a[1].npy"]


@pytest.mark.parametrize("pattern", ["", "*", "**/*", "shell"])
def test_a_folder_that_was_an_output_loses_only_the_result(tmp_path, pattern):
    data = ["a.parquet", "labels.h5", "more/clusters.parquet"]
    touch(tmp_path, *data, "labels.parquet/part-0", "model.h5", "report.html")
    touch(tmp_path, saved_runs.TABLE, saved_runs.PICTURE)
    listed = ["labels.parquet", "model.h5", "report.json"]
    report = {"versions": {"birchdisk": "0.1.0"}, "files": listed}
    (tmp_path / "report.json").write_text(json.dumps(report))
    (tmp_path / saved_runs.STATE).write_text(json.dumps({"format": saved_runs.SWEEP_FORMAT}))
    inputs = sorted(tmp_path.iterdir()) if pattern == "shell" else [tmp_path / pattern]
    assert found_names(tmp_path, *inputs) == data


def test_the_report_of_another_program_hides_nothing(tmp_path):
    touch(tmp_path, "labels.parquet", "model.h5")
    (tmp_path / "report.json").write_text('{"files": ["labels.parquet"]}')
    assert found_names(tmp_path, tmp_path) == ["labels.parquet", "model.h5"]


def test_the_partition_value_null_is_text_except_among_numbers(tmp_path, write_parquet, kept_table):
    for folder in ("k=NULL/n=1", "k=__HIVE_DEFAULT_PARTITION__/n=NULL", "k=a/n=2"):
        write_parquet(f"t/{folder}/a", {"x": [1.0]})
    kept = kept_table(tmp_path / "t", keep=("k", "n"))
    assert kept.to_pydict() == {"k": ["NULL", None, "a"], "n": [1, None, 2]}
    assert kept_table(tmp_path / "t/k=NULL", keep=("k",)).to_pydict() == {"k": ["NULL"]}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("absent", "does not exist"),
        ("*.npy", "matches no data files"),
        ("empty", "holds no data files"),
        ("out", "is a birchdisk output"),
    ],
)
def test_an_input_without_files_is_refused(tmp_path, given, cause):
    touch(tmp_path, "empty/_SUCCESS", "out/model.h5", "out/report.json")
    with pytest.raises(InputError, match=cause):
        find_files([tmp_path / given])


def test_partition_values_are_kept_or_clustered_only_when_named(
    tmp_path, open_source, read_rows, kept_table
):
    rows = "(values (1.5, 2, 'a b'), (2.5, 10, null)) t(x, day, city)"
    duckdb.sql(f"copy (from {rows}) to '{tmp_path}/t' (format parquet, partition_by (day, city))")
    source = open_source(tmp_path / "t")
    assert (source.features, source.kept) == (("x",), ())
    assert source.left_out == {"day": "partition", "city": "partition"}
    kept = kept_table(tmp_path / "t", keep=("city", "day"))
    assert kept.to_pydict() == {"city": ["a b", None], "day": [2, 10]}
    assert read_rows(tmp_path / "t", columns=("day", "x")).tolist() == [[2, 1.5], [10, 2.5]]
    assert read_rows(tmp_path / "t", columns=("day",)).tolist() == [[2], [10]]


def test_a_partition_column_that_is_also_stored_is_no_feature(tmp_path, write_parquet, open_source):
    write_parquet("t/day=007/a", {"x": [1.0], "day": pa.array([7], pa.int8())})
    assert open_source(tmp_path / "t").features == ("x",)


def test_a_url_is_listed_and_read_like_a_path(tmp_path, write_parquet, open_source, read_rows):
    for day in (10, 2):
        write_parquet(f"t/day={day}/a b.parquet", {"x": [day, day + 1]})
    touch(tmp_path, "t/_SUCCESS")
    for url in (f"file://{tmp_path}/t/", f"file://{tmp_path}/t/*/*.parquet"):
        assert read_rows(url).ravel().tolist() == [2, 3, 10, 11]
    source = pickle.loads(pickle.dumps(open_source(f"file://{tmp_path}/t")))
    assert source.files[0].path == f"file://{tmp_path}/t/day=2/a b.parquet"
    assert 0 < source.plan_reading(10, 2**30).n_bytes < 2**26


def test_a_query_stays_at_the_end_of_a_url():
    url = locations.locate("s3://bucket/a/?region=r&endpoint_override=host:1")
    assert locations.join(url, ("b",)) == "s3://bucket/a/b?region=r&endpoint_override=host:1"
    assert locations.split(url) == ("s3://bucket?region=r&endpoint_override=host:1", ("a",))


@pytest.mark.parametrize("url", ["s3://me:hunter/2@bucket/a", "abfs://box/a?sv=1&sig=hunter2"])
def test_a_url_with_credentials_is_refused_without_showing_them(url):
    with pytest.raises(InputError, match="holds credentials") as caught:
        locations.locate(url)
    assert "hunter" not in str(caught.value)


def test_an_unknown_scheme_is_refused():
    with pytest.raises(InputError, match="Check the URL"):
        find_files(["nonesuch://a/b"])
