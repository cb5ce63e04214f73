"""predict, update, recluster and stable ids."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError, cli
from tests.support.nights import contents
from tests.support.tables import blobs, clusters, labels, labels_digest, same_partition, write

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def day(number, rows):
    return write(Path(f"days/day={number}/part-0.parquet"), rows)


@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard", "missing": "mean", "refine": 3}, {"metric": "cosine"}]
)
def test_predict_repeats_the_labels_whatever_the_order_of_columns(options):
    rows, _ = blobs(2000, 4, 9, spread=2)
    rows[::50, 2] = np.nan
    birchdisk.cluster(day(1, rows), "model", n_clusters=9, **options)
    table = pq.read_table("days/day=1/part-0.parquet", columns=["x3", "x0", "x2", "x1"])
    pq.write_table(table.append_column("extra", table["x0"]), "reordered.parquet")
    result = birchdisk.predict("model/model.h5", "reordered.parquet", "predicted")
    assert result.report["scans"] == 1
    assert labels_digest("predicted") == labels_digest("model")


def test_what_the_model_fixes_cannot_change():
    birchdisk.cluster(day(1, blobs(300, 3, 2)[0]), "model", n_clusters=2)
    with pytest.raises(InputError, match="no column 'x2'"):
        birchdisk.predict("model", day(2, np.ones((5, 2))), "out")
    Path("scaled.toml").write_text('scale = "standard"')
    with pytest.raises(InputError, match="made with --scale none"):
        birchdisk.update("model", "days", "out", config="scaled.toml")
    with pytest.raises(InputError, match="does not take the option n_clusters"):
        birchdisk.predict("model", "days", "out", n_clusters=3)
    with pytest.raises(InputError, match="3 features"):
        birchdisk.cluster("days/day=2", "out", match="model")


def test_update_takes_only_new_files_and_a_retry_counts_nothing_twice():
    rows, truth = blobs(900, 3, 4)
    birchdisk.cluster(day(1, rows[:500]), "state", n_clusters=4)
    first = labels("state")
    day(2, rows[500:])
    result = birchdisk.update("state", "days", "state", overwrite=True)
    assert result.report["rows"]["total"] == 400 and result.model.summary.weight == 900
    assert same_partition([*first, *labels("state")], truth)
    assert labels("state", "row").tolist() == list(range(400))

    night = contents("state")
    assert birchdisk.update("state", "days", "state", overwrite=True).reused
    assert contents("state") == night
    idle = birchdisk.update("state", "days", "idle")
    assert len(labels("idle")) == 0 and idle.model.summary.weight == 900

    shutil.copytree("days", "moved", copy_function=shutil.copy)
    assert birchdisk.update("state", "moved", "after-move").model.summary.weight == 900


def test_decay_lets_a_cluster_vanish_and_its_id_is_never_used_again():
    def around(*centers):
        return np.vstack([np.random.default_rng(0).normal(c, 1, (500, 2)) for c in centers])

    first = birchdisk.cluster(day(1, around(0, 50, 100)), "one", n_clusters=3).model
    lost = int(first.predict([[100, 100]])[0])
    day(2, around(0.5, 50, -400))
    drift = birchdisk.update("one", "days", "two", decay=1).report["drift"]
    assert (drift["appeared"], drift["vanished"]) == ([3], [lost])
    assert sorted(round(c["shift"], 2) for c in drift["clusters"]) == [0, 0.71]

    day(3, around(100))
    result = birchdisk.update("two", "days", "three", decay=0.5, n_clusters=4, max_drift=1)
    assert set(labels("three")) == {4} and result.model.summary.weight == 1250
    assert [c["size_change"] for c in result.report["drift"]["clusters"]] == [-250] * 3


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_match_keeps_the_ids_through_a_refit(scale):
    rows, _ = blobs(4000, 5, 40)
    birchdisk.cluster(day(1, rows), "old", n_clusters=40, scale=scale)
    kept = np.random.default_rng(1).permutation(len(rows))[:3960]
    birchdisk.cluster(day(2, rows[kept]), "new", n_clusters=40, scale=scale, seed=5, match="old")
    assert (labels("new") == labels("old")[kept]).mean() >= 0.99


@pytest.mark.parametrize(
    "options", [{"n_clusters": 7}, {"n_clusters": "auto"}, {"max_diameter": 8}]
)
def test_recluster_needs_no_input(options):
    rows, truth = blobs(700, 4, 7, spread=50)
    birchdisk.cluster(day(1, rows), "coarse", n_clusters=2)
    shutil.rmtree("days")
    result = birchdisk.recluster("coarse", "fine", **options)
    assert result.report["scans"] == 0 and same_partition(result.model.predict(rows), truth)
    table = clusters("fine")
    assert sorted(table["size"] + table["outliers"]) == sorted(np.bincount(truth))


def perform(line):
    """What a command line prints, without the cost of a new process."""
    command, options = cli.parse_arguments(shlex.split(line)[2:])
    printed = cli._perform(command, options, options.pop("quiet"), last_steps := [])
    for step in last_steps:
        step()
    return printed


def test_the_commands_of_the_nightly_page_work():
    for folder in ("configs", "data_samples"):
        shutil.copytree(ROOT / folder, folder)
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/nightly.md").read_text(), re.DOTALL)
    printed = [
        perform(line)
        for block in blocks
        for line in block.splitlines()
        if line.startswith("$ birchdisk")
    ]
    assert len(printed) >= 5
    assert "6 clusters kept their ids" in printed[1] and "Nothing to do" in printed[2]
    assert birchdisk.load("out/nightly").summary.n_rows > 4000
