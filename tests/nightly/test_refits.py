"""The labels of a nightly OUT when its clusters change."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.write import history
from tests.support.nights import (
    cluster,
    clusters_by_id,
    contents,
    flat,
    hive,
    ids,
    labeled,
    put,
    update,
    values,
    weight,
)
from tests.support.tables import blobs, sse, write


@pytest.mark.parametrize("step", ["refit", "recluster", "update"])
def test_rows_that_have_gone_take_their_clusters_successor(step):
    hive(1), cluster(top=2), hive(2), update()
    shutil.rmtree("in/day=1")
    before = contents()
    if step == "refit":  # whose ids mean other things
        birchdisk.cluster("in", "out", n_clusters=2, columns="x1", overwrite=True)
    elif step == "recluster":
        birchdisk.recluster("out", "out", n_clusters=2, overwrite=True)
    else:
        hive(3), update(n_clusters=2)
    model, found = birchdisk.load("out"), clusters_by_id()
    rows = values(ids(1, 2))[:, -len(model.features) :]
    assert [found[one] for one in ids(1, 2)] == model.predict(rows).tolist()
    nearest = pq.read_table("out/labels")["nearest"].combine_chunks().flatten()
    assert set(nearest.to_pylist()) == set(model.ids)
    birchdisk.rollback("out")
    assert contents() == before


def test_what_a_refit_left_out_keeps_its_labels_and_returns_only_if_named():
    hive(1), cluster(), hive(2), update()
    birchdisk.cluster("in/day=2", "out", n_clusters=3, overwrite=True)
    birchdisk.update("out", "in/day=2", "out", overwrite=True)
    assert weight() == 30 and labeled() == ids(1, 2)
    update()
    assert weight() == 60 and labeled() == ids(1, 2)


def test_the_update_after_a_recluster_labels_afresh_though_nothing_is_new():
    hive(1), birchdisk.cluster("in", "out", n_clusters=2), hive(2), update()
    birchdisk.recluster("out", "out", n_clusters=3, overwrite=True)
    model = update().model
    assert [clusters_by_id()[one] for one in ids(1, 2)] == model.predict(values(ids(1, 2))).tolist()


def test_another_model_may_not_replace_labels_that_cannot_be_made_again():
    hive(1), cluster(), hive(2), update()
    shutil.rmtree("in/day=1")
    other, before = birchdisk.cluster("in", "other", n_clusters=2).model, contents()
    for command, model in ((birchdisk.predict, other), (birchdisk.update, "other")):
        with pytest.raises(InputError, match="labels/ of another model"):
            command(model, "in", "out", overwrite=True)
    pq.write_table(pa.table({"height": [1.0, 2.5, 3.5]}), "heights.parquet")
    for rows, why in (("heights.parquet", "other features"), (values(ids(2)), "Python object")):
        with pytest.raises(InputError, match=why):
            birchdisk.cluster(rows, "out", n_clusters=2, overwrite=True)
    assert contents() == before
    Path("out/report.json").unlink()
    with pytest.raises(InputError, match=r"report\.json in out is missing"):
        update()


def test_two_outs_may_take_turns():
    hive(1), cluster(), update()
    for seed, (model, output) in enumerate([("out", "other"), ("other", "out")], 1):
        put("day=1/a.parquet", ids(1), seed)
        birchdisk.update(model, "in", output, overwrite=True)
    assert labeled() == ids(1)


@pytest.mark.parametrize("step", ["refit", "recluster"])
def test_the_first_runs_labels_of_an_expired_day_outlast_a_step_in_place(step):
    hive(1, 2), cluster(), shutil.rmtree("in/day=1")
    if step == "refit":
        hive(3)
        assert "30 earlier rows" in cluster(match="out", labels_format="hdf5").report["notes"][-1]
    else:
        birchdisk.recluster("out", "out", n_clusters=2, overwrite=True)
    assert labeled() == (ids(1, 2, 3) if step == "refit" else ids(1, 2))


def test_resume_tells_apart_models_that_differ_only_in_their_preparation():
    rows = values(ids(1))
    path = write(Path("rows.parquet"), rows)
    for factor in (1, 4):
        model = birchdisk.cluster(rows * factor, n_clusters=3, scale="standard").model
        result = birchdisk.predict(model, path, "out", resume=True, overwrite=True)
        assert result.labels["cluster"].to_pylist() == model.predict(rows).tolist()


def test_fewer_rows_than_clusters_move_only_their_own_clusters():
    rows = blobs(4000, 2, 3)[0]
    write(Path("in/1.parquet"), rows)
    first = birchdisk.cluster("in", "out", n_clusters=100, outliers="off").model
    write(Path("in/2.parquet"), new := rows[:20] + 0.01)
    model = update().model
    moved = np.flatnonzero((model.centers != first.centers).any(axis=1))
    assert model.ids.tolist() == first.ids.tolist() and set(moved) == set(first.predict(new))
    np.testing.assert_allclose(model.sizes @ model.centers, rows.sum(axis=0) + new.sum(axis=0))
    write(Path("in/3.parquet"), rows[:90] / 100 + 500)
    assert update(max_drift=1).model.centers.max() > 400


def test_predict_and_recluster_in_place_keep_the_labels_of_deleted_files():
    flat(1)
    cluster()
    update()
    shutil.rmtree("in")
    flat(2)
    birchdisk.predict("out", "in", "out", overwrite=True)
    update()
    shutil.rmtree("in")
    flat(3)
    birchdisk.recluster("out", "out", n_clusters=4, overwrite=True)
    assert update().model.n_clusters == 4 and labeled() == ids(1, 2, 3)
    birchdisk.rollback("out")
    assert birchdisk.rollback("out").model.n_clusters == 3 and labeled() == ids(1, 2)


def test_fifteen_updates_end_near_one_run_over_everything_and_stay_bounded(monkeypatch):
    monkeypatch.setattr(history, "KEPT_UPDATES", 1)  # since each step makes publishing slower
    rows, sizes = blobs(16 * 2000, 6, 8, spread=2)[0], []
    for day, own in enumerate(np.split(rows, 16)):
        write(Path(f"in/day={day}/a.parquet"), own)
        if day:
            model = update(refine=0).model
            sizes.append(Path("out/model.h5").stat().st_size)
        else:
            birchdisk.cluster("in", "out", n_clusters=8, tree_memory="256KiB")
    assert model.summary.weight == len(rows) and model.ids.tolist() == list(range(8))
    refit = birchdisk.cluster("in", "all", n_clusters=8)
    assert sse(rows, model.predict(rows)) < 1.02 * refit.report["sse"]
    assert max(sizes[8:]) < 1.5 * max(sizes[:3])
