"""Tables with no options: gaps, sentinels, long tails, flags and dates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk import InputError
from birchdisk.data.prepare.filling import fill_gaps
from tests.support.tables import blobs, labels, same_partition


def people(n=3000, seed=0):
    """Three groups, each of which two of the four columns suffice to tell apart."""
    random = np.random.default_rng(seed)
    truth = random.integers(3, size=n)
    rows = (20 + 15 * truth[:, None] + random.normal(size=(n, 4))) * [1, 900, 0.01, 4]
    return pd.DataFrame(rows, columns=["age", "income", "share", "visits"]), truth


def found(result):
    return result.labels["cluster"].to_numpy()


def profile(result, column):
    return result.profiles.to_pandas().set_index("column").loc[[column]]


@given(st.integers(1, 600), st.integers(2, 9), st.sampled_from([0, 1e12]))
def test_a_gap_is_filled_from_the_donor_nearest_by_the_other_cells(n_donors, width, offset):
    random = np.random.default_rng(n_donors)
    rows, donors = (offset + 100 * random.normal(size=(n, width)) for n in (400, n_donors))
    rows[:, 1:][random.random((400, width - 1)) < 0.3] = np.nan
    nearest = np.nansum((rows[:, None] - donors) ** 2, axis=2).argmin(axis=1)
    expected = np.where(np.isnan(rows), donors[nearest], rows)
    fill_gaps(rows, donors)
    assert (rows == expected).all()


@pytest.mark.parametrize("method", ["kmeans", "density"])
def test_rows_with_gaps_are_labeled_and_pull_no_center(method):
    frame, truth = people()
    means = frame.groupby(truth).mean().to_numpy()
    frame = frame.mask(np.arange(len(frame))[:, None] % 4 == np.arange(4))  # no row is complete
    frame.iloc[0, :3] = np.nan
    result = birchdisk.cluster(frame, k=3, method=method)
    assert found(result)[0] == -1 and same_partition(found(result)[1:], truth[1:])
    np.testing.assert_allclose(np.sort(result.model.centers, axis=0), means, rtol=0.01)
    np.testing.assert_allclose(profile(result, "income")["missing"], 0.25, atol=0.05)
    assert (result.model.predict(frame) == found(result)).all()


def test_a_distance_covers_the_cells_that_a_row_has():
    rows = blobs(500, 4, 3)[0]
    model = birchdisk.cluster(rows, k=3, scale="none").model
    rows[::2, 1], rows[::3, 2] = np.nan, np.inf
    present = np.where(np.isfinite(rows), rows, np.nan)
    distances = np.sqrt(np.nansum((present[:, None] - model.centers) ** 2, axis=2))
    predicted = birchdisk.predict(model, rows).labels
    assert (predicted["cluster"].to_numpy() == model.ids[distances.argmin(axis=1)]).all()
    np.testing.assert_allclose(predicted["distance"].to_numpy(), distances.min(axis=1), rtol=1e-5)


def test_a_gap_that_the_sample_missed_costs_no_scan_and_no_label():
    rows, truth = blobs(40_000, 4, 3)
    rows[3000, 0] = np.nan
    result = birchdisk.cluster(rows, k=3, scale="none")
    assert result.report["scans"] == 2 and same_partition(found(result), truth)


def test_a_category_counts_as_one_cell():
    frame = people(400)[0][["age", "income"]].assign(plan=list("abcdefgh") * 50)
    frame.loc[0, "plan"], frame.loc[1, ["age", "income"]] = None, np.nan
    assert (found(birchdisk.cluster(frame, k=3, include="plan"))[:2] == -1).tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("share", [0.004, 0.12])
def test_a_sentinel_is_a_missing_cell_for_every_command(tmp_path, share):
    (tmp_path / "in").mkdir()
    out = tmp_path / "out"
    for night in range(2):
        frame, truth = people(seed=night)
        frame.loc[: share * len(frame) - 1, ["age", "income"]] = 999, -9999
        frame.to_parquet(tmp_path / "in" / f"{night}.parquet")
        if night:
            result = birchdisk.update(out, tmp_path / "in", out, overwrite=True)
        else:
            result = birchdisk.cluster(tmp_path / "in", out, k=3)
        assert same_partition(labels(out), truth)
        assert result.report["preparation"]["sentinels"] == {"age": [999], "income": [-9999]}
        ages = profile(result, "age")
        np.testing.assert_allclose(sorted(ages["mean"]), [20, 35, 50], atol=0.2)
        assert ages["missing"] @ ages["rows"] == pytest.approx(share * len(frame), abs=3)
    assert "--sentinels age=none" in " ".join(birchdisk.cluster(frame, k=3).report["notes"])
    assert "999 in age, -9999 in income" in birchdisk.inspect(out)
    report = birchdisk.cluster(frame, k=3, missing="skip").report
    assert "sentinels" not in report["preparation"] and "sentinels" not in str(report["notes"])


def test_a_true_price_of_999_is_a_segment():
    frame, truth = people()
    result = birchdisk.cluster(frame[["visits"]].assign(price=np.array([19, 49, 999])[truth]))
    assert same_partition(found(result), truth) and profile(result, "price")["mean"].max() == 999
    assert "--sentinels price=999" in " ".join(result.report["notes"])


@pytest.mark.parametrize("missing", ["partial", "skip"])
def test_sentinels_are_named_or_denied_and_the_model_keeps_them(tmp_path, missing):
    frame = people()[0].astype({"income": "float32"})
    frame.loc[:20, "age"], frame.loc[30:39, "income"] = 999, np.float32(0.1)
    options = {"k": 3, "missing": missing, "sentinels": "0.1, age=none, visits=5,6"}
    birchdisk.cluster(frame, out=(out := tmp_path / "out"), **options)
    for later in birchdisk.cluster(frame, k=3, match=out), birchdisk.predict(out, frame):
        kept = later.report["preparation"]["sentinels"]
        assert kept == {"income": [0.1], "share": [0.1], "visits": [5, 6]}
    assert np.count_nonzero(found(later) < 0) == (10 if missing == "skip" else 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sentinels": "agge=9"}, "Did you mean"),
        ({"sentinels": "age"}, "give numbers or none"),
        ({"sentinels": -1, "project": 2}, "needs the input's columns"),
    ],
)
def test_sentinels_that_cannot_apply_are_refused(options, message):
    with pytest.raises(birchdisk.InputError, match=message):
        birchdisk.cluster(people()[0], **options)


def test_a_night_with_a_known_sentinel_in_every_row_is_held_back(tmp_path):
    frame = people()[0]
    frame.loc[:20, "age"] = 999
    frame.to_parquet(first := tmp_path / "1.parquet")
    people(seed=1)[0].assign(age=999.0).to_parquet(second := tmp_path / "2.parquet")
    birchdisk.cluster(first, out := tmp_path / "out", k=3)
    with pytest.raises(birchdisk.DriftError, match="age"):
        birchdisk.update(out, [first, second], out, overwrite=True)


def test_a_stored_model_without_a_rule_for_gaps_still_skips_them():
    model = birchdisk.load(Path(__file__).parent / "version_2/out")
    rows = model.centers.copy()
    rows[0, 0] = np.nan
    assert birchdisk.predict(model, rows).labels["cluster"][0].as_py() == -1
    assert min(found(birchdisk.predict(model, rows, missing="partial"))) >= 0


def test_a_long_tail_is_taken_on_a_logarithmic_scale_under_any_name():
    random = np.random.default_rng(0)
    truth = random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    rows = np.c_[random.lognormal(3 * truth, 0.3), random.normal(truth, 0.1)]
    result = birchdisk.cluster(rows, k=3)
    assert result.report["preparation"]["log"] == ["x0"] and same_partition(found(result), truth)
    for options in ({"scale": "standard"}, {"log": ""}):
        assert not birchdisk.cluster(rows, k=3, **options).report["preparation"]["log"]


def test_a_rare_flag_is_a_feature_that_takes_no_cluster():
    frame, truth = people()
    result = birchdisk.cluster(frame.assign(is_new=np.arange(len(frame)) % 50 == 0), k=3)
    assert result.report["roles"]["is_new"] == "flag" and same_partition(found(result), truth)
    assert result.model.preparation.steps[-1].deviation[-1] == 1
    assert "flag: is_new" in birchdisk.inspect(result.output)
    marked = birchdisk.cluster(frame.assign(is_old=truth == 2)[["age", "is_old"]], k=3)
    assert "often is_old (100% vs 3" in birchdisk.inspect(marked.output)


def test_values_overrule_names_and_a_range_alone_makes_no_date():
    random, truth = np.random.default_rng(0), np.arange(400) % 2
    amounts = random.normal(1.2e9 + 7e8 * truth, 1e7).round()
    columns = {
        "revenue": amounts,
        "paid_at": amounts,
        "day": 20260101 + truth * random.integers(28),
    }
    columns |= {"index": random.normal(truth, 0.1), "has_id": truth, "shop_id": 7 + truth}
    result = birchdisk.cluster(pd.DataFrame(columns).assign(rare=[1.5, 2.5, *[None] * 398]), k=2)
    assert result.model.features == ("revenue", "index", "has_id", "rare")
    notes = " ".join(result.report["notes"])
    assert "'revenue' could be a time" in notes and "'rare' is missing in most rows" in notes


def test_only_degrees_share_a_unit_by_their_names():
    rows = np.random.default_rng(0).normal(size=(300, 2)) * [1, 20]
    for names, is_standardized in (["x", "y"], True), (["lat", "lon"], False):
        report = birchdisk.cluster(pd.DataFrame(rows, columns=names), k=2).report
        assert report["preparation"]["standardized"] == is_standardized


def test_a_model_fixes_which_features_are_dates():
    frame = with_dates()[0].dropna()
    seconds = frame.assign(seen=frame["seen"].astype("int64"))
    for first, later in (frame, seconds), (seconds, frame):
        with pytest.raises(InputError, match=r"'seen' was a .* when the model was made"):
            birchdisk.predict(birchdisk.cluster(first, k=2, include="seen"), later)


def test_a_padded_key_in_a_csv_file_keeps_its_text(csv_in_process, tmp_path):
    frame = people(300)[0].assign(account=[f"{at:07}" for at in range(300)])
    frame.to_csv(path := tmp_path / "in.csv", index=False)
    first = birchdisk.cluster(path, k=3)
    for result in first, birchdisk.predict(first, path):
        assert result.labels["account"].to_pylist() == list(frame["account"])


DATE_FORMS = {
    "timestamp": lambda dates: dates,
    "zoned": lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "date": lambda dates: dates.dt.date,
    "text": lambda dates: dates.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
}


def with_dates(form="timestamp"):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=400)
    days = pd.Series(18_000 + 2000.0 * truth + random.integers(20, size=400)).mask(
        truth.cumsum() == 9
    )
    dates = DATE_FORMS[form](pd.to_datetime(days, unit="D"))
    return pd.DataFrame({"spend": random.normal(truth, 0.1), "seen": dates}), days, truth


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("form", DATE_FORMS)
def test_a_date_counts_as_days_and_shows_as_a_date(csv_in_process, tmp_path, form, suffix):
    (frame, days, truth), path = with_dates(form), tmp_path / f"in.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    for option in ("describe", "include"):
        result = birchdisk.cluster(path, k=2, outliers="include", **{option: "seen"})
        assert same_partition(found(result), truth)
        np.testing.assert_allclose(
            profile(result, "seen")["mean"], days.groupby(found(result)).mean()
        )
        assert "late seen (2024-10-1" in birchdisk.inspect(result.output)
    assert result.model.features == ("spend", "seen")
    assert (result.model.predict(frame) == found(result)).all()
    assert "late seen (2024-10-1" in birchdisk.inspect(birchdisk.recluster(result, k=2).output)


@pytest.mark.filterwarnings("ignore:serializing objects with pickle")  # by pandas' writer
@pytest.mark.parametrize("place", ["in.h5", "in.npy", "partitions"])
def test_dates_are_read_wherever_they_are_stored(tmp_path, place):
    (frame, days, _), path = with_dates(), tmp_path / place
    frame, days = frame.dropna(), days.dropna()
    if place == "partitions":
        frame.assign(seen=frame["seen"].dt.date).to_parquet(
            path, partition_cols=["seen"], index=False
        )
    elif place == "in.h5":
        frame.to_hdf(path, key="rows")
    else:
        np.save(path, frame.to_records(index=False))
    center = birchdisk.cluster(path, k=1, include="seen", outliers="off").model.centers[0]
    np.testing.assert_allclose(center, [frame["spend"].mean(), days.mean()])


def test_a_text_that_is_no_date_is_named():
    frame = with_dates("text")[0]
    frame.loc[5, "seen"] = "2026-02-30T00:00:00Z"
    with pytest.raises(InputError, match=r"'seen' .* has a text that is no date"):
        birchdisk.cluster(frame, k=2, include="seen")


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y", "%b %d, %Y", "%d-%b-%y"]
)
def test_dates_that_would_need_a_guess_are_refused_unless_declared_a_category(form):
    frame = with_dates()[0].dropna()
    frame["seen"] = frame["seen"].dt.strftime(form)
    with pytest.raises(InputError, match=r"'seen' holds dates as text.* like 2026-01-31"):
        birchdisk.cluster(frame, k=2, include="seen")
    declared = birchdisk.cluster(frame.astype({"seen": "category"}), k=1, include="seen")
    assert "seen" in declared.report["preparation"]["categories"]


def test_keys_found_by_value_reach_every_runs_labels_and_may_begin_anew(tmp_path):
    def night(day, n_rows):
        frame = people(seed=day)[0][:n_rows]
        frame = frame.assign(X=range(1, n_rows + 1), member=np.arange(n_rows)[::-1] + day * 1000)
        frame.to_parquet(source / f"{day}.parquet")
        return frame

    (source := tmp_path / "in").mkdir()
    first, out = night(0, 300), tmp_path / "out"
    kept = birchdisk.cluster(source, out, k=3).labels.to_pandas()
    assert kept[["X", "member"]].equals(first[["X", "member"]])
    second = night(1, 100)  # too short to show what its columns are
    later = birchdisk.update(out, source, out, overwrite=True)
    assert later.labels["member"].to_pylist() == list(second["member"])
    assert later.report["model"]["rows"] == 400
    assert birchdisk.predict(out, second.drop(columns="X")).report["kept"] == ["member"]
    assert birchdisk.cluster(first, k=3, keep="age").report["kept"] == ["age"]


def test_the_summary_offers_include_and_inspect_shows_the_roles(tmp_path):
    with_dates()[0].assign(n=range(400)).to_parquet(path := tmp_path / "in.parquet")
    assert "--include" in birchdisk.inspect(birchdisk.cluster(path, tmp_path / "out", k=2).output)
    lines = [" ".join(line.split()) for line in birchdisk.inspect(path).splitlines()]
    assert {"spend double quantity", "n int64 left out: row counter"} <= set(lines)
    assert birchdisk.cluster(path, k=2, include="n").model.features == ("spend", "n")


def test_a_trait_is_the_column_that_divides_two_neighbors():
    random = np.random.default_rng(0)
    truth = random.choice(3, 3000, p=[0.49, 0.49, 0.02])
    centers = np.array([[1990, 10], [1990, 100], [2008, 1e4]])[truth]
    frame = pd.DataFrame(centers + random.normal(size=(3000, 2)) / 10, columns=["year", "spend"])
    result = birchdisk.cluster(frame, k=3, scale="none")
    assert all("spend" in [t["column"] for t in one["traits"]] for one in result.report["segments"])
    assert "high year (2008 vs" in birchdisk.inspect(result.output)


def test_a_named_sentinel_is_found_where_float32_has_rounded_it():
    frame = people()[0].astype({"income": "float32"})
    frame.loc[:9, "income"] = np.float32(99_999_999)
    result = birchdisk.cluster(frame, k=3, missing="skip", sentinels="income=99999999")
    assert np.count_nonzero(found(result) < 0) == 10
