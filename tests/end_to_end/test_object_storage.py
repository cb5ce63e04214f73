import gzip
import io
import json
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow.fs import FileSelector, FileSystem, FileType

import birchdisk
from benchmarks.support.measuring import measure
from benchmarks.support.servers import DaskCluster, ObjectStore
from birchdisk import BirchdiskError, BudgetError, InputError
from birchdisk.filesystem import locations, objects
from birchdisk.text import MIB
from tests.support import publishing
from tests.support.publishing import RESULT

N_ROWS = 3000

# The command, which waits for a line on stdin before each call of one function.
PAUSING = """
import sys
from birchdisk import cli
from birchdisk.system.progress import Progress
from birchdisk.filesystem import objects

owner, name = {"scan": (Progress, "phase"), "copy": (objects, "copy")}[sys.argv.pop(1)]
awaited, original = sys.argv.pop(1), getattr(owner, name)

def pausing(first, second, *rest):
    if second.endswith(awaited):
        print("paused", flush=True)
        sys.stdin.readline()
    return original(first, second, *rest)

setattr(owner, name, pausing)
cli.main()
"""


class Folder:
    """A test's own part of the bucket."""

    def __init__(self, filesystem, scheme):
        self._files, self._scheme = filesystem, scheme
        self._path = f"{ObjectStore.BUCKET}/{uuid.uuid4().hex}"

    def url(self, name):
        return f"{self._scheme}://{self._path}/{name}"

    def write(self, name, content):
        with self._files.open_output_stream(f"{self._path}/{name}") as stream:
            stream.write(content)
        return self.url(name)

    def read(self, name):
        with self._files.open_input_file(f"{self._path}/{name}") as stream:
            return stream.read()

    def names(self, folder):
        selector = FileSelector(f"{self._path}/{folder}", recursive=True, allow_not_found=True)
        found = self._files.get_file_info(selector)
        paths = [info.path for info in found if info.type == FileType.File]
        return sorted(path.partition(f"{self._path}/{folder}/")[2] for path in paths)

    def labels(self, out):
        return pq.read_table(f"{self._path}/{out}/labels.parquet", filesystem=self._files)

    def report(self, out):
        return json.loads(self.read(f"{out}/report.json"))


def blobs(seed=0, n_rows=N_ROWS, n_features=3):
    random = np.random.default_rng(seed)
    return random.normal(size=(n_rows, n_features)) + 20 * random.integers(4, size=(n_rows, 1))


def as_parquet(rows):
    table = pa.table({"id": np.arange(len(rows))} | {f"x{i}": x for i, x in enumerate(rows.T)})
    content = io.BytesIO()
    pq.write_table(table, content, row_group_size=len(rows) // 6, use_dictionary=False)
    return content.getvalue()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    with ObjectStore(tmp_path_factory.mktemp("weed")) as store:
        yield store


@pytest.fixture
def folder(request, monkeypatch):
    """A folder in the store, unless the test asks for one in memory, where requests are cheap."""
    if getattr(request, "param", "s3") == "memory":
        return Folder(FileSystem.from_uri("fsspec+memory://")[0], "fsspec+memory")
    store = request.getfixturevalue("store")
    for name, value in store.env.items():
        monkeypatch.setenv(name, value)
    return Folder(store.filesystem, "s3")


in_memory = pytest.mark.parametrize("folder", ["memory"], indirect=True)


@pytest.fixture
def job(folder, tmp_path):
    """The options of a run from the store to the store."""
    (work := tmp_path / "work").mkdir()
    folder.write("in/day=1/part-0.parquet", as_parquet(blobs()))
    return {"inputs": folder.url("in"), "output": folder.url("out"), "k": 4, "spill_dir": work}


def as_arguments(job):
    options = ("-o", job["output"], "-k", job["k"], "--spill-dir", job["spill_dir"])
    return ["cluster", job["inputs"], *map(str, options)]


def test_the_main_job_runs_from_s3_to_s3_and_records_no_credential(
    command, store, folder, job, tmp_path
):
    done = command(*as_arguments(job))
    assert folder.names("out") == folder.report("out")["files"] == RESULT
    assert not list(job["spill_dir"].iterdir())
    (local := tmp_path / "day=1").mkdir()
    (local / "part-0.parquet").write_bytes(as_parquet(blobs()))
    birchdisk.cluster(local, tmp_path / "out", k=4)
    assert folder.labels("out").equals(pq.read_table(tmp_path / "out" / "labels.parquet"))
    written = [folder.read(f"out/{name}") for name in RESULT]
    for text in (*written, done.stdout.encode(), done.stderr.encode()):
        assert store.ACCESS_KEY.encode() not in text and store.SECRET_KEY.encode() not in text


@in_memory
def test_a_model_in_a_store_is_updated_in_place_once(folder, job):
    birchdisk.cluster(**job)
    new = folder.write("in/day=2/part-0.parquet", as_parquet(blobs(1, 600)))
    result = birchdisk.update(job["output"], **job, overwrite=True)
    assert result.model.summary.n_rows == N_ROWS + 600
    assert birchdisk.update(job["output"], **job, overwrite=True).reused
    assert set(folder.labels("out")["file"].to_pylist()) == {new}
    parts = [
        "labels/part-000000.parquet",
        "labels/part-000001.parquet",
        "summaries/part-000001.bin",
    ]
    assert folder.names("out") == sorted(
        [*RESULT, *parts, *(f"history/000001/{n}" for n in RESULT)]
    )

    written = locations.look_up(folder.url(f"out/{parts[0]}"))
    folder.write("in/day=2/part-0.parquet", as_parquet(blobs(2, 500)))
    assert (
        birchdisk.update(job["output"], **job, overwrite=True).model.summary.n_rows == N_ROWS + 500
    )
    assert [
        len(pq.read_table(io.BytesIO(folder.read(f"out/{n}"))))
        for n in (parts[0], "labels/part-000002.parquet")
    ] == [N_ROWS, 500]
    assert locations.look_up(written.location) == written
    for n_rows in (N_ROWS + 600, N_ROWS):
        assert birchdisk.rollback(job["output"]).model.summary.n_rows == n_rows
    assert folder.names("out") == RESULT


@pytest.mark.parametrize("name", ["rows.h5", "rows.npy", "rows.csv"])
def test_arrays_in_s3_give_the_labels_that_they_give_on_disk(name, folder, tmp_path):
    if name.endswith(".h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("rows", data=blobs(), chunks=(500, 3), compression="gzip")
    elif name.endswith(".csv"):
        with gzip.open(tmp_path / name, "wt") as file:
            np.savetxt(file, blobs(), delimiter=",")
    else:
        np.save(tmp_path / name, blobs())
    url = folder.write(name, (tmp_path / name).read_bytes())
    for source, out in ((url, "remote"), (tmp_path / name, "local")):
        birchdisk.cluster(source, tmp_path / out, k=4)
    remote, local = (pq.read_table(tmp_path / o / "labels.parquet") for o in ("remote", "local"))
    assert remote.equals(local)


@in_memory
def test_only_birchdisks_own_files_are_replaced_and_only_when_asked(folder, job):
    folder.write("out/notes.txt", b"mine")
    folder.write("out/labels.h5", b"mine")
    birchdisk.cluster(**job)
    with pytest.raises(InputError, match="Use --overwrite"):
        birchdisk.cluster(**job)
    with pytest.raises(InputError, match=r"labels\.h5 that is not part of a birchdisk result"):
        birchdisk.cluster(**job, overwrite=True, labels_format="hdf5")
    birchdisk.cluster(**job, overwrite=True, refine=0)
    assert folder.names("out") == sorted({*RESULT, "notes.txt", "labels.h5"} - {"labels.parquet"})
    assert folder.read("out/labels.h5") == b"mine"


def test_workers_upload_their_own_parts_in_place_of_older_ones(folder, job, tmp_path):
    birchdisk.cluster(**job)
    with DaskCluster(tmp_path) as cluster:
        cluster.add_worker()
        for n_parts in (3, 2):
            options = {"scheduler": cluster.address, "partition_rows": N_ROWS // n_parts}
            birchdisk.cluster(**job, **options, overwrite=True)
            parts = [f"labels.parquet/part-{i:05}.parquet" for i in range(n_parts)]
            assert folder.names("out") == [*RESULT[:2], *parts, *RESULT[3:]]
    assert folder.report("out")["files"] == RESULT
    labels, truth = folder.labels("out"), (blobs().mean(axis=1) / 20).round()
    assert np.array_equal(labels["id"], np.arange(N_ROWS))
    assert len(set(zip(labels["cluster"].to_pylist(), truth, strict=True))) == 4


def test_the_budget_holds_with_the_s3_client_loaded(folder, job):
    folder.write("in/day=1/part-0.parquet", as_parquet(blobs(n_rows=2_000_000, n_features=2)))
    with pytest.raises(BudgetError) as refusal:
        birchdisk.cluster(**job, memory="100MiB")
    least = int(str(refusal.value).partition("needs --memory ")[2].partition("MiB")[0])
    arguments = [*as_arguments(job), "--memory", f"{least}MiB"]
    assert measure([sys.executable, "-m", "birchdisk", *arguments]).peak_bytes < least * MIB
    assert folder.report("out")["rows"]["clustered"] == 2_000_000


def test_mistakes_in_the_url_or_the_credentials_are_named_but_not_shown(command, store, job):
    message = command(*as_arguments(job), env={"AWS_SECRET_ACCESS_KEY": "hunter2"}, code=1).stderr
    assert "credentials" in message and "hunter2" not in message and message.count("\n") == 1
    with pytest.raises(BirchdiskError, match=r"Cannot write in s3://absent/out.* Check the bucket"):
        birchdisk.cluster(**job | {"output": "s3://absent/out"})
    with pytest.raises(InputError, match="URL holds credentials") as refusal:
        birchdisk.cluster(**job | {"output": f"s3://me:hunter2@{store.BUCKET}/out"})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("moment", [("scan", "label"), ("copy", "model.h5")], ids="-".join)
def test_a_server_that_goes_away_leaves_nothing_that_looks_complete(moment, store, folder, job):
    birchdisk.cluster(**job | {"k": 2})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = [*moment, *as_arguments(job), "--checkpoint-seconds", "0", "--overwrite", "--quiet"]
    with subprocess.Popen([sys.executable, "-c", PAUSING, *arguments], text=True, **pipes) as run:
        assert run.stdout.readline() == "paused\n"
        try:
            with store.outage():
                _, message = run.communicate("\n", timeout=120)
        finally:
            run.kill()
    assert (run.returncode, message.count("\n")) == (1, 1), message
    old_result_stands = moment[0] == "scan"
    assert ("report.json" in folder.names("out")) == old_result_stands
    assert birchdisk.load(job["output"]).n_clusters == 2, "the only copy of a model is never lost"
    if old_result_stands:
        assert folder.report("out")["n_clusters"] == 2
        assert len(folder.labels("out")["cluster"].unique()) == 2

    assert ("is as it was" if old_result_stands else "may be partly replaced") in message

    result = birchdisk.cluster(**job, resume=old_result_stands, overwrite=old_result_stands)
    assert folder.names("out") == RESULT
    assert folder.report("out")["n_clusters"] == 4
    assert "fit" in result.report["checkpoints"]["resumed"] if old_result_stands else result.reused


@pytest.mark.parametrize(
    ("folder", "fault", "old_parts", "new_parts"),
    [
        ("s3", "outage", 0, 1),
        ("memory", "outage", 0, 2),
        ("memory", "signal", 2, 1),
        ("memory", "error", None, 0),
        ("memory", "error", 2, 0),
    ],
    indirect=["folder"],
)
def test_a_fault_at_any_request_loses_neither_result(fault, old_parts, new_parts, folder, tmp_path):
    def fresh(step):
        if old_parts is not None:
            for path, content in publishing.files_of("old", old_parts).items():
                folder.write(f"{step}/{path}", content)
        return folder.url(str(step))

    def visible(out):
        name = locations.name_of(out)
        paths = [path for path in folder.names(name) if not path.startswith(".")]
        return {path: folder.read(f"{name}/{path}") for path in paths}

    places = [(objects, name) for name in ("upload", "copy", "remove_file", "remove_folder")]
    n_steps = publishing.check_every_step(
        fault, places, fresh, visible, old_parts, new_parts, spill_dir=str(tmp_path)
    )
    assert n_steps > 12 and not list(tmp_path.iterdir())


def test_sigterm_while_files_are_replaced_finishes_and_says_so(folder, job):
    birchdisk.cluster(**job | {"k": 2})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = ["copy", "model.h5", *as_arguments(job), "--overwrite", "--quiet"]
    with subprocess.Popen([sys.executable, "-c", PAUSING, *arguments], text=True, **pipes) as run:
        assert run.stdout.readline() == "paused\n"
        run.send_signal(signal.SIGTERM)
        _, message = run.communicate(timeout=120)
    assert run.returncode == 143 and f"{job['output']} holds the new result." in message
    assert folder.names("out") == RESULT and birchdisk.load(job["output"]).n_clusters == 4


@in_memory
def test_an_update_in_place_that_fails_after_its_model_keeps_its_labels(folder, job, monkeypatch):
    def copy_all_but_the_report(url, target):
        (publishing.refuse if target.endswith("out/report.json") else copy)(url, target)

    birchdisk.cluster(**job)
    folder.write("in/day=2/part-0.parquet", as_parquet(blobs(1, 600)))
    copy = objects.copy
    with monkeypatch.context() as patch, pytest.raises(BirchdiskError, match="partly replaced"):
        patch.setattr(objects, "copy", copy_all_but_the_report)
        birchdisk.update(job["output"], **job, overwrite=True)
    assert birchdisk.load(job["output"]).summary.n_rows == N_ROWS + 600

    shutil.rmtree(job["spill_dir"])  # the retry runs on another machine
    job["spill_dir"].mkdir()
    assert birchdisk.update(job["output"], **job, overwrite=True).report["rows"]["total"] == 600
    assert len(folder.labels("out")) == 600 and set(RESULT) < set(folder.names("out"))


def test_an_upload_that_is_cut_short_never_reaches_the_model(folder, job, monkeypatch):
    class Interrupted(io.BytesIO):
        def read(self, _):
            raise KeyboardInterrupt

    def upload_part(file, url):
        upload(Interrupted() if url.endswith("model.h5") else file, url)

    birchdisk.cluster(**job)
    upload = objects.upload
    monkeypatch.setattr(objects, "upload", upload_part)
    with pytest.raises(KeyboardInterrupt) as caught:
        birchdisk.cluster(**job | {"k": 2}, overwrite=True)
    assert caught.value.__notes__ == [f"{job['output']} is as it was."]
    assert birchdisk.load(job["output"]).n_clusters == 4 and folder.names("out") == RESULT


@pytest.mark.parametrize("limit", ["_QUICK_COPY_BYTES", "_LARGEST_COPY_BYTES"])
def test_large_objects_are_copied_too(limit, folder, monkeypatch):
    monkeypatch.setattr(objects, limit, 10)
    objects.copy(folder.write("a", content := bytes(range(256)) * 5000), folder.url("b"))
    assert folder.read("b") == content


def test_a_user_who_has_only_the_keys_below_out_can_publish(command, store, tmp_path):
    np.save(rows := tmp_path / "rows.npy", blobs(n_rows=200))
    out, options = f"s3://{store.BUCKET}/{store.PREFIX}", ("-k2", "--spill-dir", tmp_path)
    command("cluster", rows, "-o", out, *options, env=store.limited_env)
    np.save(rows := tmp_path / "more.npy", blobs(1, 200))
    command("update", out, rows, "-o", out, "--overwrite", *options, env=store.limited_env)
    listed = store.filesystem.get_file_info(FileSelector(out.removeprefix("s3://")))
    updated = {*RESULT, "history", "labels", "summaries"}
    assert sorted(info.base_name for info in listed) == sorted(updated)
    command("rollback", out, env=store.limited_env)
    listed = store.filesystem.get_file_info(FileSelector(out.removeprefix("s3://")))
    assert sorted(info.base_name for info in listed if info.is_file) == RESULT
    refusal = command("cluster", rows, "-o", f"{out}-2", *options, env=store.limited_env, code=1)
    assert "credentials" in refusal.stderr


def test_a_delta_table_is_read_from_its_last_checkpoint(folder, tmp_path):
    table, rows = tmp_path / "table", blobs(n_rows=900)
    data = pa.table({"id": np.arange(900), "x": rows[:, 0], "site": ["a b", "c/d", "é"] * 300})
    write_deltalake(table, data.slice(0, 100), partition_by=["site"])
    write_deltalake(table, data, mode="overwrite")
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("id < 50")
    for file in filter(Path.is_file, table.rglob("*")):
        folder.write(f"table/{file.relative_to(table)}", file.read_bytes())
    birchdisk.cluster(folder.url("table"), tmp_path / "out", k=4, keep=["id", "site"])
    labels = pq.read_table(tmp_path / "out" / "labels.parquet", columns=["id", "site"])
    assert labels.sort_by("id").equals(data.slice(50).select(["id", "site"]))


def test_a_corpus_is_curated_from_store_to_store(folder, job):
    del job["k"]
    reference = folder.write("reference.parquet", as_parquet(blobs()[:100]))
    birchdisk.dedup(**job, against=reference, within=0, copy_rows=True)
    assert folder.names("out") == ["duplicates.parquet", "report.json", "rows.parquet"]
    job |= {"inputs": folder.url("out/rows.parquet"), "output": folder.url("few")}
    assert birchdisk.sample(**job, n=N_ROWS - 100).sample["id"].to_pylist() == [*range(100, N_ROWS)]
    assert not list(job["spill_dir"].iterdir())
