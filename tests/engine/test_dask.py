import json
import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_task_stream

import birchdisk
from benchmarks.support.servers import LOOPBACK, DaskCluster, wait_until
from birchdisk import BirchdiskError, InputError
from birchdisk.commands import sample as sample_command
from birchdisk.curation import dedup_plan
from birchdisk.engine.dask import connection
from birchdisk.engine.dask.local_cluster import local_cluster
from birchdisk.engine.plan import MERGE_FAN_IN
from birchdisk.system.progress import Progress
from birchdisk.text import MIB
from birchdisk.write.workspace import Workspace
from tests.support.corpus import WORDS, first_keywords, write_corpus
from tests.support.counts import topic_counts, write_anndata
from tests.support.embeddings import near, with_copies, write_embeddings
from tests.support.shapes import rings
from tests.support.tables import customers, same_partition

K, N_ROWS, GROUP_ROWS = 20, 24_000, 3000
N_THREADS = 8  # of a worker: one for each partition


def write_blobs(path, ordered=False, n_rows=N_ROWS, n_features=8, group_rows=GROUP_ROWS, seed=0):
    centers = np.random.default_rng(0).normal(scale=5, size=(K, n_features))
    random = np.random.default_rng(seed + 1)
    truth = random.integers(K, size=n_rows)
    rows = centers[np.sort(truth) if ordered else truth] + random.normal(size=(n_rows, n_features))
    return write_rows(path, rows, group_rows)


def write_rows(path, rows, group_rows=GROUP_ROWS):
    columns = {"id": np.arange(len(rows))} | {f"x{i}": x for i, x in enumerate(rows.T)}
    pq.write_table(pa.table(columns), path, row_group_size=group_rows)
    return path


def labels_of(out):
    return pq.read_table(out / "labels.parquet")


class Midway(Progress):
    """Calls `act` once, when the first partitions of `phase` are done and others are not."""

    def __init__(self, phase, act):
        super().__init__()
        self._awaited, self._act, self.acted = phase, act, False

    def advance(self, n_rows, **facts):
        super().advance(n_rows, **facts)
        if self._phase == self._awaited and 0 < self._done < self._total and not self.acted:
            self.acted = True
            self._act()


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("blobs") / "blobs.parquet")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.workers = [cluster.add_worker(N_THREADS), cluster.add_worker(N_THREADS)]
        yield cluster


@pytest.fixture(scope="module")
def on_dask(cluster):
    return {"scheduler": cluster.address, "workers": 2, "partition_rows": GROUP_ROWS}


@pytest.fixture(scope="module")
def undisturbed(blobs, on_dask, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed") / "out"
    birchdisk.cluster(blobs, out, k=K, **on_dask)
    return out


def assert_same_result(out, other):
    assert labels_of(out).equals(labels_of(other))
    assert (out / "clusters.parquet").read_bytes() == (other / "clusters.parquet").read_bytes()
    assert sorted(path.relative_to(out) for path in out.rglob("*")) == sorted(
        path.relative_to(other) for path in other.rglob("*")
    )


@pytest.mark.parametrize("ordered", [False, True])
def test_the_error_is_within_a_percent_of_one_process(ordered, on_dask, tmp_path):
    source = write_blobs(tmp_path / "blobs.parquet", ordered)
    options = {"k": K, "tree_memory": "200KiB"}  # which every partition overflows
    alone = birchdisk.cluster(source, tmp_path / "alone", **options).report
    report = birchdisk.cluster(source, tmp_path / "out", **options, **on_dask).report
    assert report["sse"] < 1.01 * alone["sse"]
    assert (report["workers"], alone["workers"]) == (2, 0)
    assert report["tree"]["rebuilds"] >= report["dask"]["partitions"] == N_ROWS // GROUP_ROWS
    assert on_dask["scheduler"] not in json.dumps(report)


@pytest.mark.parametrize("method", ["density", "graph"])
def test_shapes_are_found_though_each_partition_holds_only_a_part(on_dask, tmp_path, method):
    rows, truth = rings(15_000, noise=0)
    order = np.argsort(rows[:, 0])
    source = write_rows(tmp_path / "in.parquet", rows[order])
    birchdisk.cluster(source, tmp_path / "out", method=method, **on_dask)
    assert same_partition(labels_of(tmp_path / "out")["cluster"].to_numpy(), truth[order])


def test_workers_give_a_mixtures_probabilities_and_keywords(on_dask, tmp_path):
    truth = write_corpus(source := tmp_path / "in.parquet", 1000)
    on_dask = on_dask | {"partition_rows": 400}
    result = birchdisk.cluster(source, tmp_path / "out", method="mixture", k=6, **on_dask)
    names, labels = first_keywords(result), labels_of(tmp_path / "out")
    assert [names[one] for one in labels["cluster"].to_pylist()] == [WORDS[one] for one in truth]
    assert labels["probability"].to_numpy().min() > 0.99
    assert result.report["dask"]["partitions"] == 3


def test_workers_read_projected_rows_with_their_weights(on_dask, tmp_path):
    counts, truth = topic_counts()
    path = write_anndata(tmp_path / "a.h5ad", counts.tocsc(), truth)
    options = {"k": 3, "counts": "lognorm", "project": 5, "keep": "kind", "weight": "age"}
    result = birchdisk.cluster(
        path, tmp_path / "out", **options, **on_dask | {"partition_rows": 100}
    )
    found = result.labels["cluster"].to_numpy()
    assert found[1] == -1 and same_partition(found[2:], truth[2:])


def test_other_readers_open_the_parts_in_input_order(undisturbed):
    folder = undisturbed / "labels.parquet"
    assert sorted(path.name for path in folder.iterdir()) == [
        f"part-{i:05}.parquet" for i in range(N_ROWS // GROUP_ROWS)
    ]
    in_duckdb = duckdb.sql(f"select id from '{folder}/*.parquet'").fetchnumpy()["id"]
    assert np.array_equal(in_duckdb, np.arange(N_ROWS))
    assert np.array_equal(labels_of(undisturbed)["id"], np.arange(N_ROWS))
    assert [path.name for path in undisturbed.parent.iterdir()] == ["out"]


def test_one_worker_and_two_give_the_same_result(blobs, on_dask, undisturbed, tmp_path):
    result = birchdisk.cluster(blobs, tmp_path / "out", k=K, **on_dask | {"workers": 1})
    assert result.report["workers"] == 1
    assert_same_result(tmp_path / "out", undisturbed)


@pytest.mark.parametrize("phase", ["summarize", "label"])
def test_killing_a_worker_changes_nothing(phase, blobs, cluster, on_dask, undisturbed, tmp_path):
    def replace_worker():
        cluster.workers.pop(0).kill()
        cluster.workers.append(cluster.add_worker(N_THREADS))

    progress = Midway(phase, replace_worker)
    birchdisk.cluster(blobs, tmp_path / "out", k=K, progress=progress, **on_dask)
    assert progress.acted
    assert_same_result(tmp_path / "out", undisturbed)


def test_a_callers_client_predicts_as_one_process_does(blobs, cluster, undisturbed, tmp_path):
    alone = birchdisk.predict(undisturbed, blobs, tmp_path / "alone").report
    with Client(cluster.address, set_as_default=False) as client:
        options = {"scheduler": client, "partition_rows": 2 * GROUP_ROWS}
        report = birchdisk.predict(undisturbed, blobs, tmp_path / "out", **options).report
        assert client.status == "running"
        wait_until(lambda: not client.who_has())
    assert labels_of(tmp_path / "out").equals(labels_of(tmp_path / "alone"))
    assert report["sse"] == pytest.approx(alone["sse"])
    assert (report["rows"], report["examples"]) == (alone["rows"], alone["examples"])
    profiles, own = (
        pq.read_table(tmp_path / name / "profiles.parquet") for name in ("out", "alone")
    )
    assert profiles.drop_columns("mean") == own.drop_columns("mean")
    assert profiles["mean"].to_pylist() == pytest.approx(own["mean"].to_pylist())


def test_workers_read_an_object_from_its_spool(blobs, on_dask, undisturbed, tmp_path):
    table = pa.Table.from_batches(pq.ParquetFile(blobs).iter_batches(GROUP_ROWS))
    assert birchdisk.cluster(table, tmp_path / "out", k=K, **on_dask).labels == labels_of(
        undisturbed
    )


def test_an_update_adds_the_new_rows_to_the_model(blobs, on_dask, undisturbed, tmp_path):
    new = write_blobs(tmp_path / "new.parquet", n_rows=7000, seed=1)
    result = birchdisk.update(undisturbed, [blobs, new], tmp_path / "out", **on_dask)
    assert result.model.summary.weight == pytest.approx(N_ROWS + 7000)
    labels = labels_of(tmp_path / "out")
    assert set(labels["file"].to_pylist()) == {str(new)}
    rows = pq.read_table(new).drop(["id"]).to_pandas()
    assert np.mean(birchdisk.load(undisturbed).predict(rows) == labels["cluster"]) > 0.999

    write_blobs(new, n_rows=5000, seed=2)
    (tmp_path / "out/labels/part-000001.parquet").unlink()
    result = birchdisk.update(tmp_path / "out", [blobs, new], tmp_path / "next", **on_dask)
    assert result.model.summary.weight == pytest.approx(N_ROWS + 5000)
    assert len(result.labels) == 5000
    assert len(pq.read_table(tmp_path / "next/labels")) == N_ROWS + 5000


def test_scaling_refining_and_skipped_rows_add_up_over_partitions(on_dask, tmp_path):
    rows = np.random.default_rng(0).normal([5, -300], [1, 100], size=(4 * GROUP_ROWS, 2))
    rows[GROUP_ROWS : 2 * GROUP_ROWS + 7, 0] = np.nan  # a whole partition, and more
    source = write_rows(tmp_path / "gaps.parquet", rows)
    options = {"k": 4, "scale": "standard", "refine": 2, "missing": "skip"}
    result = birchdisk.cluster(source, tmp_path / "out", **options, **on_dask)
    whole = ~np.isnan(rows[:, 0])
    assert result.model.preparation.steps[0].deviation == pytest.approx(rows[whole].std(axis=0))
    assert (result.report["scans"], result.report["rows"]["skipped"]) == (4, GROUP_ROWS + 7)
    assert np.array_equal(labels_of(tmp_path / "out")["cluster"].to_numpy() >= 0, whole)
    partial = birchdisk.cluster(source, tmp_path / "partial", k=4, **on_dask)
    assert partial.model.preparation.steps[0].deviation == pytest.approx(np.nanstd(rows, axis=0))
    assert partial.report["rows"]["clustered"] == partial.model.summary.weight == len(rows)


def test_partitions_prepare_a_table_as_one_process_does(on_dask, tmp_path):
    frame, truth = customers(4 * GROUP_ROWS)
    frame.to_parquet(source := tmp_path / "in.parquet", row_group_size=GROUP_ROWS)
    options = {"columns": "plan,spend", "log": "spend", "k": 6}
    here = birchdisk.cluster(source, **options).model.preparation
    there = birchdisk.cluster(source, tmp_path / "out", **options, **on_dask).model.preparation
    assert same_partition(labels_of(tmp_path / "out")["cluster"].to_numpy(), truth)
    assert np.array_equal(here.to_space(np.eye(5)), there.to_space(np.eye(5)))


def test_rows_that_are_rare_in_every_partition_make_a_cluster_together(on_dask, tmp_path):
    rows = np.random.default_rng(0).normal(size=(N_ROWS, 2))
    rows[:: GROUP_ROWS // 4] += 1000
    first = write_rows(tmp_path / "first.parquet", rows[:GROUP_ROWS])
    outliers = birchdisk.cluster(first, tmp_path / "first", k=2).model.summary.outliers
    assert outliers.weight[outliers.mean[:, 0] > 500].sum() == 4
    source = write_rows(tmp_path / "all.parquet", rows)
    model = birchdisk.cluster(source, tmp_path / "out", k=2, **on_dask).model
    assert model.centers[1] == pytest.approx([1000, 1000], abs=1)


def test_four_levels_of_summaries_merge_within_the_budget_and_two_percent(tmp_path):
    source = write_blobs(tmp_path / "in.parquet", n_rows=14_000, n_features=4, group_rows=800)
    alone = birchdisk.cluster(source, tmp_path / "alone", k=K, refine=0).report
    options = {"k": K, "refine": 0, "memory": "340MiB", "partition_rows": 200}
    with DaskCluster(tmp_path) as cluster:
        cluster.add_worker(n_threads=4)
        report = birchdisk.cluster(
            source, tmp_path / "out", scheduler=cluster.address, **options
        ).report
    assert report["dask"]["partitions"] == 70 > MERGE_FAN_IN**3
    assert report["sse"] < 1.02 * alone["sse"]
    assert 100 * MIB < report["dask"]["worker_peak_bytes"] < 340 * MIB


def test_workers_with_many_threads_share_a_scan(blobs, cluster, on_dask, tmp_path):
    with Client(cluster.address, set_as_default=False) as client, get_task_stream(client) as stream:
        birchdisk.cluster(blobs, tmp_path / "out", k=K, refine=0, **on_dask | {"scheduler": client})
    scans = Counter(task["worker"] for task in stream.data if "summarize" in str(task["key"]))
    assert scans.total() == 8 and max(scans.values()) <= 6


def test_a_workers_complaint_reads_as_that_of_one_process(command, cluster, tmp_path):
    rows = np.ones((20_000, 2))
    rows[12_345, 1] = np.nan
    job = ("cluster", write_rows(tmp_path / "gap.parquet", rows), "-o", tmp_path / "out", "--quiet")
    with pytest.raises(InputError, match="Row 12,345") as alone:
        birchdisk.cluster(job[1], job[3], missing="error")
    options = ("--missing", "error", "--scheduler", cluster.address, "--partition-rows", 5000)
    assert command(*job, *options, code=2).stderr == f"birchdisk: {alone.value}\n"
    assert [path.name for path in tmp_path.iterdir()] == ["gap.parquet"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
@pytest.mark.parametrize("hidden", ["input", "output", "spill_dir"])
def test_a_path_that_workers_cannot_see_is_named(hidden, blobs, on_dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    private = Path("/proc/self/cwd/private")
    private.mkdir()
    options = {"inputs": blobs, "output": tmp_path / "out"}
    if hidden == "input":
        options["inputs"] = write_blobs(private / "blobs.parquet", n_rows=100)
    elif hidden == "output":
        monkeypatch.setattr(Workspace, "make_parts_folder", lambda _: str(private))
    else:
        options["spill_dir"] = private
    with pytest.raises(InputError, match=f"The Dask worker on .* {private}"):
        birchdisk.cluster(**options, **on_dask)


def test_an_unreachable_scheduler_is_named(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match=f"Cannot reach a Dask scheduler at '{address}'"):
            birchdisk.cluster(blobs, tmp_path / "out", scheduler=address)


def test_a_run_waits_neither_for_absent_workers_nor_a_lost_scheduler(blobs, tmp_path, monkeypatch):
    class Killing(Progress):
        def advance(self, n_rows, **facts):
            cluster.kill()

    with DaskCluster(tmp_path) as cluster:
        with monkeypatch.context() as patch, pytest.raises(BirchdiskError, match="has 0 workers"):
            patch.setattr(connection, "WORKER_PATIENCE_SECONDS", 0.2)
            birchdisk.cluster(blobs, tmp_path / "out", scheduler=cluster.address)
        with pytest.raises(BirchdiskError, match="connection to the Dask scheduler was lost"):
            birchdisk.cluster(
                blobs, tmp_path / "out", scheduler=cluster.address, progress=Killing()
            )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2}, "--workers is for Dask"),
        ({"scheduler": "local", "labels_format": "hdf5"}, "Use --labels-format parquet"),
        ({"scheduler": 8786}, "not this int"),
        ({"scheduler": f"tcp://me:hunter2@{LOOPBACK}:0"}, "holds no credentials"),
        ({"scheduler": "locl"}, "use --scheduler local"),
        ({"scheduler": ""}, "use --scheduler local"),
        ({"scheduler": f"tls://{LOOPBACK}:0"}, "check your TLS configuration"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, blobs, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        birchdisk.cluster(blobs, tmp_path / "out", **options)
    assert "hunter2" not in str(refusal.value)


def test_resuming_goes_on_after_the_first_scan(blobs, on_dask, undisturbed, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    options = {"k": K, "checkpoint_seconds": 0, **on_dask}
    with pytest.raises(KeyboardInterrupt):
        birchdisk.cluster(blobs, tmp_path / "out", progress=Midway("label", interrupt), **options)
    assert not (tmp_path / "out").exists()
    report = birchdisk.cluster(blobs, tmp_path / "out", resume=True, **options).report
    assert "summarize" not in report["seconds"]
    assert_same_result(tmp_path / "out", undisturbed)


def test_a_plain_script_runs_locally_in_silence_and_leaves_no_trace(blobs, undisturbed, tmp_path):
    script, scratch = tmp_path / "script.py", tmp_path / "scratch"
    script.write_text(
        "import os, sys, birchdisk\n"
        "before = dict(os.environ)\n"
        f"birchdisk.cluster({str(blobs)!r}, 'alone', k=1)\n"
        "assert 'dask' not in sys.modules\n"
        f"birchdisk.cluster({str(blobs)!r}, 'out', k={K}, scheduler='local', workers=1,"
        f" partition_rows={GROUP_ROWS})\n"
        "assert dict(os.environ) == before\n"
    )
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"script.py", "scratch", "alone", "out"}
    assert not list(scratch.iterdir())
    assert_same_result(tmp_path / "out", undisturbed)


def test_a_local_cluster_listens_on_loopback_only(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with local_cluster(1, 1, str(tmp_path)):
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [found for process in started for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {LOOPBACK}
    assert not list(tmp_path.iterdir())


def test_workers_keep_the_sample_for_polishing(on_dask, tmp_path):
    np.save(source := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(9000, 32)))
    options = {"k": 20, "tree_memory": "300KiB"}
    alone = birchdisk.cluster(source, tmp_path / "alone", **options)
    on_dask = on_dask | {"partition_rows": 2000}
    result = birchdisk.cluster(source, tmp_path / "out", **options, **on_dask)
    assert result.model.clusters.polished and result.report["dask"]["partitions"] > 1
    assert result.report["sse"] < 1.003 * alone.report["sse"]
    assert not list(tmp_path.rglob("sample-*"))


@pytest.mark.parametrize("way", ["dedup", "against", "greedy", "balanced"])
def test_workers_curate_as_one_machine_does(on_dask, blobs, tmp_path, monkeypatch, way):
    monkeypatch.setattr(dedup_plan, "_FEW_PRODUCTS", 0)
    monkeypatch.setattr(sample_command, "_most_clustered", lambda _: 0)
    path = write_embeddings(tmp_path / "in.parquet", rows := with_copies(9000))
    other = write_embeddings(tmp_path / "other.parquet", near(rows[::-1], 0.3))
    run = {
        "dedup": lambda **run: birchdisk.dedup(path, **run).duplicates,
        "against": lambda **run: birchdisk.dedup(path, against=other, **run).duplicates,
        "greedy": lambda **run: birchdisk.sample(path, n=300, **run).sample,
        "balanced": lambda **run: birchdisk.sample(
            blobs, n=300, strategy="balanced", k=K, **run
        ).sample["row"],
    }[way]
    assert run(**on_dask) == run()
