"""`--top` and `--approximate`."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.engine.job import slow_labeling_notice
from birchdisk.errors import InputError
from birchdisk.methods.method import Needs
from birchdisk.options.settings import Settings
from tests.support.reference import pair_distances_sq


def lists(result):
    return (np.array(result.labels[name].to_pylist()) for name in ("nearest", "nearest_distances"))


@pytest.mark.parametrize(("labels_format", "top"), [("parquet", 3), ("hdf5", 3), ("parquet", 50)])
def test_top_lists_the_nearest_clusters(tmp_path, labels_format, top):
    rows = np.random.default_rng(0).normal(size=(900, 20))
    rows[7, :11] = np.nan
    options = {"top": top, "labels_format": labels_format, "progress": False}
    fitted = birchdisk.cluster(rows, tmp_path / "fit", n_clusters=9, **options)
    model = birchdisk.load(tmp_path / "fit")
    predicted = birchdisk.predict(model, rows, tmp_path / "new", **options)
    distances = np.sqrt(pair_distances_sq(rows, model.centers))
    expected = distances.argsort()[:, :top]
    expected[7] = -1
    for nearest, found in (lists(fitted), lists(predicted), model.predict(rows, top=top)):
        assert nearest.dtype.kind == "i"
        np.testing.assert_array_equal(nearest, expected)
        np.testing.assert_allclose(found, np.sort(distances)[:, :top], rtol=1e-6)
    assert fitted.labels["cluster"].to_pylist() == expected[:, 0].tolist()
    assert "nearest" not in birchdisk.predict(model, rows, progress=False).labels.column_names
    with pytest.raises(InputError, match="top"):
        model.predict(rows, top=0)


@pytest.mark.parametrize("labels_format", ["parquet", "hdf5"])
def test_update_inherits_top(tmp_path, labels_format):
    inbox, out = tmp_path / "inbox", tmp_path / "out"
    inbox.mkdir()

    def arrive(day):
        x, y = np.random.default_rng(day).normal(size=(2, 200))
        pq.write_table(pa.table({"x": x, "y": y}), inbox / f"{day}.parquet")

    def update(day, **options):
        arrive(day)
        return birchdisk.update(
            out, inbox, out, overwrite=True, labels_format=labels_format, progress=False, **options
        )

    arrive(0)
    birchdisk.cluster(inbox, out, n_clusters=4, top=2, progress=False)
    with pytest.raises(InputError, match="--refine 0 writes none"):
        update(1, refine=0, top=2)
    update(1, refine=0)
    update(2)
    labels = pq.read_table(out / "labels")
    assert [len(ids) for ids in labels["nearest"].to_pylist()] == [2] * 600
    assert len(update(3, top=3).labels["nearest"][0]) == 3


def test_approximate_says_when_it_stays_exact():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    (note,) = birchdisk.cluster(rows, n_clusters=3, approximate=True, progress=False).report[
        "notes"
    ]
    assert "labels are exact" in note


def test_approximate_labels_are_as_accurate_as_reported():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(12, 256))
    rows = random.normal(size=(9000, 12)) @ mixing
    rows[4500:] += random.normal(size=(4500, 256)) * 3  # later rows are harder to place
    fitted = birchdisk.cluster(rows[:2100], n_clusters="leaves", progress=False).model
    one, two = (
        birchdisk.predict(fitted, rows, approximate=True, top=2, threads=n, progress=False)
        for n in (1, 2)
    )
    assert one.labels.equals(two.labels)
    nearest, distances = lists(one)
    accuracy = (nearest[:, 0] == fitted.predict(rows)).mean()
    assert 0.95 < accuracy < 1
    assert one.report["approximate"]["accuracy"] == pytest.approx(accuracy, abs=0.01)
    true = np.linalg.norm(rows - fitted.centers[nearest[:, 1]], axis=1)
    np.testing.assert_allclose(distances[:, 1], true, rtol=1e-6)


def test_slow_exact_labeling_is_announced():
    def notice(**options):
        source = SimpleNamespace(n_rows=2_000_000, features=range(256))
        plan = SimpleNamespace(needs=Needs(0, 0, 0))
        job = {"settings": Settings(options), "source": source, "plan": plan, "input_model": None}
        return slow_labeling_notice(SimpleNamespace(**job))

    assert "--approximate" in notice(n_clusters=50_000)
    assert not notice(n_clusters=50_000, approximate=True)
    assert not notice(n_clusters=1000)


def test_long_lists_fit_a_small_budget_and_are_whole(tmp_path):
    rows = np.random.default_rng(0).normal(size=(7000, 3))
    result = birchdisk.cluster(rows, tmp_path / "out", k=120, top=100, memory="320MiB")
    found = np.stack(result.labels["nearest"].to_numpy())
    assert np.array_equal(found, result.model.predict(rows, top=100)[0])
