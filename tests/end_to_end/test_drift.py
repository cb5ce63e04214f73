"""What `update` holds back and reports: emerging groups, idle clusters, shifts, stable ids."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import birchdisk
from birchdisk import DriftError
from birchdisk.collectors.tally import TallyCollector
from birchdisk.commands.run_summary import closing_summary
from tests.support.nights import contents, update
from tests.support.tables import write

CENTERS = np.array([[40.0, 5, 100], [60, 25, 100], [40, 25, 130], [90, 5, 130]])
NEW = np.array([130.0, 5, 130])  # nearest to the last of them


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def around(centers, n_rows, seed):
    centers = np.atleast_2d(centers)
    noise = np.random.default_rng(seed).normal(size=(n_rows, centers.shape[1]))
    return centers[np.arange(n_rows) % len(centers)] + noise


def day(number, *rows, **columns):
    write(Path(f"in/day={number}/part.parquet"), np.vstack(rows), **columns)


def fit(rows=None, k=4, **options):
    day(0, around(CENTERS, 1200, 0) if rows is None else rows)
    return birchdisk.cluster("in", "out", n_clusters=k, **options).model


def held_back(**options):
    before = contents()
    with pytest.raises(DriftError) as raised:
        update(**options)
    assert before == contents()
    return raised.value


@pytest.mark.parametrize(("factor", "scale"), [(100, "none"), (0.1, "standard")])
def test_one_partition_in_another_unit_is_named_and_can_be_skipped(factor, scale):
    fit(scale=scale)
    for number in (1, 2, 3):
        day(number, around(CENTERS, 300, number) * (1, 1, factor if number == 2 else 1))
    assert held_back().partitions == {"day=2": ["x2"]}
    shutil.move("in/day=2", "aside")
    assert update().model.summary.weight == 1800


@pytest.mark.parametrize(
    ("missing", "null_type"), [(None, pa.null()), ("skip", pa.float64()), ("mean", pa.null())]
)
def test_a_column_gone_null_is_held_back_and_can_be_accepted(missing, null_type):
    fit(missing=missing)
    day(1, around(CENTERS, 300, 1), x1=pa.nulls(300, null_type))
    error = held_back()
    assert error.partitions == {"day=1": ["x1"]} and "x1 is missing" in str(error)
    assert update(max_drift=1).model.summary.weight == (1200 if missing == "skip" else 1500)


def test_a_night_of_null_vectors_is_held_back():
    def vectors(number, values):
        write(Path(f"in/day={number}/part.parquet"), np.empty((300, 0)), v=values)

    vectors(0, around(CENTERS, 300, 0).tolist())
    birchdisk.cluster("in", "out", n_clusters=4)
    vectors(1, pa.nulls(300, pa.list_(pa.float64())))
    assert held_back().partitions == {"day=1": ["v[0]", "v[1]", "v[2]"]}


def test_the_command_exits_with_3_and_its_remedy_holds_for_later_nights(command):
    fit(around(CENTERS, 12_000, 0))
    day(1, around(CENTERS[3] + (15, 0, 0), 200, 1))
    arguments = ("update", "out", "in", "-o", "out", "--overwrite", "--resume")
    said = command(*arguments, code=3).stderr
    assert "day=1" in said and "x0 is mostly" in said and "--max-drift 1" in said
    assert update(max_drift=1, resume=True).report["drift"]["appeared"] == [4]
    day(2, around(CENTERS[3] + (15, 0, 0), 200, 2))
    assert set(update().labels["cluster"].to_pylist()) == {4}


def test_the_limit_is_the_users():
    fit()
    day(1, around(CENTERS, 450, 1), around(NEW, 50, 1))
    held_back(max_drift=0.08)
    update(max_drift=0.12)


def test_a_group_and_an_idle_cluster_are_reported_nightly_until_the_group_is_large_enough():
    model = fit(scale="standard")
    idle = int(model.predict(CENTERS[3:])[0])
    for number in range(1, 20):
        day(number, around(CENTERS[:3], 600, number), around(NEW, 30, number))
        result = update()
        drift = result.report["drift"]
        if drift["appeared"]:
            break
        (group,) = drift["emerging"]
        assert group["size"] == 30 and np.allclose(group["center"], NEW, atol=1)
        assert drift["idle"] == [idle] and group["features"][0]["feature"] == "x0"
        assert f"#{idle} drew no new rows" in closing_summary(result.report, "out")
        if number == 2:  # a larger night makes it as large as a small cluster
            day(99, around(CENTERS[:3], 600, 99), around(NEW, 170, 99))
    assert (number, drift["appeared"], drift["vanished"], drift["emerging"]) == (3, [4], [], [])
    assert result.model.sizes[4] == pytest.approx(260, abs=3)
    assert result.model.predict([*CENTERS, NEW]).tolist() == [*model.predict(CENTERS), 4]
    np.testing.assert_allclose(result.model.centers[idle], CENTERS[3], atol=0.2)


def test_two_groups_and_a_shift_are_told_apart_and_recluster_keeps_the_ids():
    model = fit(around(CENTERS, 4000, 0), scale="standard")
    moved = CENTERS + np.outer([0, 1, 0, 0], [0, 0, 1.5])
    day(1, around(moved, 1000, 1), around(NEW, 30, 1), around([130, 5, 145], 20, 1))
    drift = update().report["drift"]
    assert [group["size"] for group in drift["emerging"]] == [30, 20] and drift["idle"] == []
    shift = drift["shifts"][0]
    assert (shift["cluster"], shift["feature"]) == (model.predict(CENTERS)[1], "x2")
    assert (shift["before"], shift["after"]) == pytest.approx((100, 101.5), abs=0.2)
    page = Path(birchdisk.report("out")).read_text()
    assert "2 groups of new rows are emerging" in page and "Largest shifts" in page

    finer = birchdisk.recluster("out", "finer", n_clusters=5).model
    assert finer.predict([*CENTERS, NEW]).tolist() == [*model.predict(CENTERS), 4]


def test_a_group_that_grows_slowly_in_noise_is_found():
    def noise(seed):
        return np.random.default_rng(seed).uniform(0, 200, (len(CENTERS) * 20, 3))

    fit(np.vstack([around(CENTERS, 6000, 0), *map(noise, range(10, 15))]))
    for number, n_rows in enumerate((4, 8, 9, 14), 1):
        day(number, around(CENTERS, 1200, number), noise(number), around(NEW, n_rows, number))
        emerging = update().report["drift"]["emerging"]
    assert [group["size"] for group in emerging] == [14]


def test_embeddings_show_a_new_topic_and_hold_back_those_of_another_model():
    topics = np.random.default_rng(99).normal(size=(10, 96))
    fit(around(topics[:5], 1000, 0), k=5, metric="cosine")
    day(1, around(topics[:5], 500, 1), around(topics[5], 25, 11))
    assert [group["size"] for group in update().report["drift"]["emerging"]] == [25]
    day(2, around(topics[6:], 100, 2))
    assert list(held_back().partitions) == ["day=2"]


def test_a_resumed_update_reports_the_same_group_by_weight(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    day(0, around(CENTERS, 1200, 0), w=np.full(1200, 0.5))
    birchdisk.cluster("in", "out", n_clusters=4, weight="w")
    day(1, around(CENTERS, 400, 1), around(NEW, 20, 1), w=np.full(420, 0.5))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TallyCollector, "start", interrupt)
        update(checkpoint_seconds=0)
    report = update(resume=True).report
    assert "fit" in report["checkpoints"]["resumed"]
    assert [group["size"] for group in report["drift"]["emerging"]] == pytest.approx([10], abs=1)


def test_a_refit_takes_the_models_features_and_gives_a_new_segment_a_new_id():
    model = fit()
    now = np.vstack([CENTERS[:3], CENTERS[3] + (12, 0, 0)])
    write(Path("later/a.parquet"), around(now, 400, 1))
    write(Path("later/b.parquet"), around(now, 400, 2), gained=np.linspace(0, 1e4, 400))
    refit = birchdisk.cluster("later", "refit", n_clusters=4, match="out").model
    assert refit.predict(now).tolist() == [*model.predict(CENTERS[:3]), 4]
