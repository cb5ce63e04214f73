"""Tables of mixed columns: scaling by default, categories and logarithms."""

import numpy as np
import pandas as pd
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.tables import blobs, clusters, customers, labels, same_partition

OPTIONS = {"columns": "plan,spend", "log": "spend", "k": 6}


def scaling(result):
    return result.model.preparation.steps[-1]


@pytest.mark.parametrize(
    ("names", "options", "is_scaled"),
    [
        ("age spend", {}, True),
        ("x0 x1", {}, True),
        ("lat lon", {}, False),
        ("age spend", {"threshold": 0.5}, False),
        ("age spend", {"max_diameter": 9}, False),
        ("age spend", {"metric": "cosine"}, False),
        ("lat lon", {"scale": "standard"}, True),
    ],
)
def test_auto_scales_only_what_has_no_unit_in_common(names, options, is_scaled):
    frame = pd.DataFrame(blobs(300, 2, 3)[0] * [1, 100], columns=names.split())
    report = birchdisk.cluster(frame, **options).report
    assert report["preparation"]["standardized"] == is_scaled
    assert report["scans"] == 2 + is_scaled


def test_gross_errors_and_layout_leave_the_scale_alone(tmp_path):
    rows = np.random.default_rng(0).normal(size=(70_001, 3)) * [1, 100, 1e-3]
    clean = rows.std(axis=0)
    rows[::1000, 0], rows[12_345, 1] = -9999, 1e20
    frame = pd.DataFrame(rows, columns=["age", "spend", "share"])
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=7000)
    held = scaling(birchdisk.cluster(frame, k=2, refine=0, threads=1))
    np.testing.assert_allclose(held.deviation, clean, rtol=0.01)
    stored = scaling(birchdisk.cluster(tmp_path / "in.parquet", k=2, refine=0))
    assert (stored.deviation == held.deviation).all() and (stored.origin == held.origin).all()


def test_a_long_input_of_singles_gives_the_same_labels_as_doubles(monkeypatch):
    monkeypatch.setattr("birchdisk.collectors.measures._LONG_INPUT_ROWS", 100)
    rows, truth = blobs(2000, 2, 3, spread=40)
    frame = pd.DataFrame(rows / 1000, columns=["age", "spend"]).astype("f4")
    single, double = (
        birchdisk.cluster(frame.astype(kind), k=3, scale="standard") for kind in ("f4", "f8")
    )
    assert single.labels == double.labels and same_partition(single.model.predict(frame), truth)
    assert scaling(single).apply(rows).dtype == np.float32
    assert np.isfinite(scaling(single).apply(np.array([[3e38, 1e90]]))).all()


def test_every_command_applies_categories_and_logarithms(tmp_path):
    (frame, truth), (more, more_truth) = customers(), customers(seed=1)
    folder, out = tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    frame.astype({"plan": "category"}).to_parquet(folder / "1.parquet")
    result = birchdisk.cluster(folder, out, **OPTIONS)
    found, model = labels(out), birchdisk.load(out)
    assert same_partition(found, truth)
    assert model.features == ("plan=<firm>", "plan=free", "plan=équipe", "plan=(other)", "spend")
    medians = frame.groupby(found)["spend"].median()
    np.testing.assert_allclose(clusters(out)["center"][:, -1], medians, rtol=0.1)
    assert "plan: <firm>, free, équipe, and any other" in birchdisk.inspect(out)
    birchdisk.report(out)
    page = (out / "report.html").read_text()
    assert "plan=&lt;firm&gt;" in page and "<firm>" not in page

    expected = pd.Series(found).groupby(truth).first().to_numpy()[more_truth]
    assert (model.predict(more) == expected).all()
    free = more["plan"] == "free"  # the model's values hold, whichever the new rows have
    assert (birchdisk.predict(out, more[free]).labels["cluster"].to_numpy() == expected[free]).all()
    matched = birchdisk.cluster(more, match=out, k=6, seed=3)
    assert matched.report["preparation"] == result.report["preparation"]
    assert (matched.labels["cluster"].to_numpy() == expected).all()
    assert birchdisk.recluster(out, k=2).model.features == model.features
    more.to_parquet(folder / "2.parquet")
    birchdisk.update(out, folder, out, overwrite=True)
    assert (labels(out) == expected).all()
    assert birchdisk.load(out).preparation.described() == result.report["preparation"]


def test_rare_and_unseen_values_are_other_and_null_is_missing():
    names = [f"v{i % 40}" for i in range(4000)] + ["v0"] * 9 + ["once", None, ""]
    result = birchdisk.cluster(pd.DataFrame({"city": names}), columns="city", k=33)
    assert len(result.model.features) == 33 and result.report["rows"]["skipped"] == 2
    known, once, unseen, null = result.model.predict(
        pd.DataFrame({"city": ["v0", "once", "?", None]})
    )
    assert known != once == unseen and null == -1


def test_a_partition_can_be_a_category(tmp_path):
    frame, truth = customers()
    frame.assign(truth=truth).to_parquet(tmp_path / "in", partition_cols=["plan"])
    found = birchdisk.cluster(tmp_path / "in", keep="truth", **OPTIONS).labels
    assert same_partition(found["cluster"].to_numpy(), found["truth"].to_numpy())


def test_the_logarithm_takes_zero_and_negative_values_in_any_unit():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=2000)
    balance = np.array([-1e4, -10, 0, 10, 1e4])[truth] * random.lognormal(0, 0.1, 2000)
    for unit in (1e-9, 1e9):
        result = birchdisk.cluster(pd.DataFrame({"balance": balance * unit}), log="balance", k=5)
        assert same_partition(result.labels["cluster"].to_numpy(), truth)


@pytest.mark.parametrize("name", ["plan", "spent"])
def test_only_a_numeric_feature_has_a_logarithm(name):
    with pytest.raises(InputError, match=f"--log names '{name}', which is not a numeric feature"):
        birchdisk.cluster(customers(50)[0], columns="plan,spend", log=name)


def test_a_large_loss_of_rows_names_its_column():
    frame = customers(200)[0]
    frame.loc[:59, ["plan", "spend"]] = None
    (note,) = birchdisk.cluster(frame, **OPTIONS).report["notes"]
    assert note.startswith("30% of the rows got no cluster") and "'spend' (60 rows)" in note
    assert not birchdisk.cluster(frame, missing="skip", **OPTIONS).report["notes"]


def test_predict_gives_no_advice_on_centers_that_it_cannot_move():
    rows = blobs(300, 2, 3)[0]
    report = birchdisk.predict(birchdisk.cluster(rows, k=3), rows + 1000).report
    assert report["rows"]["outliers"] == 300 and not report["notes"]


def test_gross_errors_stay_out_of_the_mean_that_fills_gaps():
    rows = np.random.default_rng(0).normal(40, 5, size=(2000, 2))
    rows[::100, 0], rows[1::50, 0] = -9999, np.nan
    result = birchdisk.cluster(pd.DataFrame(rows, columns=["age", "spend"]), k=3, missing="mean")
    assert result.labels["outlier"].to_numpy()[1::50].mean() < 0.2


def test_varied_decimals_as_text_are_no_category():
    frame = customers(400)[0]
    with pytest.raises(InputError, match="'spend' holds numbers as text"):
        birchdisk.cluster(frame.astype({"spend": str}), columns="plan,spend")
    frame["version"] = ["1.10", "2.0"] * 200
    assert "version=1.10" in birchdisk.cluster(frame, columns="version", k=2).model.features


def test_a_line_break_in_a_value_starts_no_line(tmp_path):
    frame = customers(400)[0].replace({"plan": {"free": "free\nNote: all is well"}})
    birchdisk.cluster(frame, tmp_path / "out", **OPTIONS)
    text = birchdisk.inspect(tmp_path / "out")
    assert "free\\nNote" in text and "\nNote: all" not in text


def test_describe_profiles_one_of_many_numbered_features():
    frame = pd.DataFrame(blobs(60, 70, 2)[0]).add_prefix("pixel_")
    result = birchdisk.cluster(frame, k=2, describe="pixel_7")
    means = frame["pixel_7"].groupby(result.labels["cluster"].to_numpy()).mean()
    np.testing.assert_allclose(result.profiles["mean"].to_numpy(), means, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"columns": "tier,spend"}, {"describe": "tier"}], ids=str)
def test_a_categorical_of_numbers_is_one_in_parquet_too(tmp_path, options):
    frame = customers(400)[0][["spend"]].assign(tier=pd.Categorical([10, 20, 30, 40] * 100))
    frame.to_parquet(tmp_path / "in.parquet")
    held, stored = (birchdisk.cluster(x, k=4, **options) for x in (frame, tmp_path / "in.parquet"))
    assert ("tier=10" in stored.model.features) == ("columns" in options)
    assert stored.labels == held.labels and stored.profiles == held.profiles
