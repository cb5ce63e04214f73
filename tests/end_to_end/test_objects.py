"""Python objects through the public functions."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.tables import blobs, write

ROWS, _ = blobs(400, 3, 4, spread=2.0)
FRAME = pd.DataFrame(ROWS, columns=list("abc"))


@pytest.fixture(scope="module")
def of_frame():
    return birchdisk.cluster(FRAME, n_clusters=4)


def clusters_in(result):
    return result.labels["cluster"].to_numpy()


def test_the_same_numbers_give_the_same_labels(tmp_path):
    frame = FRAME.set_axis(["x0", "x1", "x2"], axis=1)  # an array's names, as names decide scaling
    of_frame = birchdisk.cluster(frame, n_clusters=4)
    write(tmp_path / "rows/a.parquet", ROWS)
    for data in (tmp_path / "rows").glob("*.parquet"), ROWS, iter(np.array_split(ROWS, 7)):
        assert birchdisk.cluster(data, n_clusters=4).labels == of_frame.labels


def test_a_model_takes_arrays_in_order_and_frames_by_name(of_frame):
    model, shuffled = of_frame.model, FRAME[list("cab")].assign(more=1.0)
    for make in (
        lambda: ROWS,
        lambda: pd.DataFrame(ROWS),
        lambda: iter([shuffled[:9], shuffled[9:]]),
    ):
        assert (model.predict(make()) == clusters_in(of_frame)).all()
        assert (clusters_in(birchdisk.predict(model, make())) == clusters_in(of_frame)).all()
    assert model.predict([{"a": 1, "b": None, "c": None}]).tolist() == [-1]
    assert model.predict(pd.DataFrame([[1, None, None]])).tolist() == [-1]
    assert model.predict(ROWS[:0]).tolist() == model.predict([]).tolist() == []
    with pytest.raises(InputError, match="3 features"):
        birchdisk.predict(model, ROWS[:, :2])


@pytest.mark.parametrize("columns", [["x0", "x2"], ["x2", "x0", "x1"]])
def test_a_model_picks_its_columns_from_a_matrix_in_its_order(tmp_path, columns):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = ROWS
    result = birchdisk.cluster(tmp_path / "a.h5", dataset="X", columns=columns, n_clusters=4)
    chosen = [ROWS[:, ::2], FRAME[["a", "c"]]] if len(columns) == 2 else []
    for data in (ROWS, ROWS.tolist(), pd.DataFrame(ROWS), *chosen):
        assert (result.model.predict(data) == clusters_in(result)).all()
    assert (
        birchdisk.predict(result, pd.DataFrame(ROWS) if not chosen else ROWS).labels
        == result.labels
    )


def test_an_object_is_never_taken_for_one_seen_before(tmp_path):
    first = birchdisk.cluster(ROWS, tmp_path / "out", n_clusters=4)
    assert first.model.seen == ()
    again = birchdisk.cluster(-ROWS, tmp_path / "out", n_clusters=4, resume=True, overwrite=True)
    assert not again.reused and not np.allclose(again.model.centers, first.model.centers)
    with pytest.raises(InputError, match="Write the new rows to a Parquet file"):
        birchdisk.update(first.model, ROWS, tmp_path / "updated")


@pytest.mark.parametrize("in_spill_dir", [False, True])
def test_the_spool_is_removed_even_if_the_stream_fails(tmp_path, in_spill_dir):
    def failing():
        yield pa.table(FRAME)
        assert len(list(tmp_path.glob(f"{'spill' if in_spill_dir else '.*'}/**/spool-*/0"))) == 1
        raise KeyError("the caller's own")

    (tmp_path / "spill").mkdir()
    with pytest.raises(KeyError, match="the caller's own"):
        spill_dir = tmp_path / "spill" if in_spill_dir else None
        birchdisk.cluster(failing(), tmp_path / "out", spill_dir=spill_dir)
    assert list(tmp_path.rglob("*")) == [tmp_path / "spill"]


def test_a_bad_batch_loses_no_rows_when_ids_are_matched(of_frame):
    batches = iter([FRAME, np.zeros((2, 2, 2)), FRAME])
    with pytest.raises(birchdisk.InputError, match="batch 2"):
        birchdisk.cluster(batches, k=2, match=of_frame.output)


def test_a_missing_spill_folder_is_named_without_an_output(tmp_path):
    with pytest.raises(birchdisk.InputError, match="spill-dir"):
        birchdisk.cluster(np.eye(3), k=2, spill_dir=tmp_path / "absent")


@pytest.mark.parametrize(
    ("index", "keep"), [([], ["b"]), (["cluster"], None), (["when", "cluster"], ["b"])]
)
def test_labels_align_with_a_filtered_frame(index, keep):
    when = pd.date_range("2020", periods=len(FRAME), tz="Europe/Paris")
    frame = FRAME.assign(cluster=FRAME.index.astype(str), when=when)[FRAME.a > FRAME.a.median()]
    frame = frame.set_index(index) if index else frame
    labels = birchdisk.cluster(frame, k=2, keep=keep).labels.to_pandas()
    pd.testing.assert_index_equal(labels.index, frame.index)


def test_row_counters_are_no_features():
    counted = FRAME[:99].reset_index().reset_index()
    levels = FRAME[:99].set_axis(["level_0", "level_1", "level_2"], axis=1)
    for data, features in (
        (counted.assign(**{"Unnamed: 0.1": range(99)}), FRAME),
        (counted.itertuples(), FRAME),
        (levels, levels),
    ):
        assert birchdisk.cluster(data, k=2).report["features"] == list(features)


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        (lambda model: model.predict("x.csv"), r"birchdisk\.predict"),
        (lambda model: model.predict(ROWS[0]), "one row"),
        (lambda model: model.predict(FRAME.assign(name="x").iloc[0]), "one row"),
        (lambda model: birchdisk.predict(model, FRAME.iloc[0]), "one row"),
        (lambda model: model.predict({"a": 1, "b": 2, "c": 3}), "one row"),
        (lambda _: birchdisk.cluster(FRAME, 5), "k=5"),
        (lambda _: birchdisk.cluster(FRAME.to_dict()), "dict of lists"),
        (lambda _: birchdisk.cluster(FRAME, weight=np.ones(99)), "<ndarray> .* its name"),
        (lambda _: birchdisk.cluster(FRAME, random_state=3), "'seed'"),
        (lambda _: birchdisk.sweep(FRAME, "out", memory=["1G"]), "takes paths"),
    ],
)
def test_a_slip_gets_its_remedy(of_frame, slip, remedy):
    with pytest.raises(InputError, match=remedy):
        slip(of_frame.model)
