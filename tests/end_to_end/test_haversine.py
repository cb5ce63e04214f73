"""Places on the globe, against the textbook haversine formula."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import birchdisk
from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.map_layout import plane_of
from birchdisk.data.prepare.coordinates import coordinate_axes
from birchdisk.errors import DriftError, InputError
from tests.support.tables import same_partition

SUVA, TAVEUNI, OSLO, QUITO = (-18.1, 178.4), (-16.8, 180.0), (59.9, 10.8), (-0.2, -78.5)
NORTH_POLE = (90.0, 0.0)
TOWNS = (TAVEUNI, OSLO, QUITO, NORTH_POLE)


def haversine(one, other):
    (lat, lon), (other_lat, other_lon) = (np.radians(np.moveaxis(p, -1, 0)) for p in (one, other))
    across = np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(np.sin((lat - other_lat) / 2) ** 2 + across))


def around(towns, n=800, km=30.0, seed=0):
    """Places about `km` from the towns, in any direction; and the town of each."""
    random = np.random.default_rng(seed)
    town = random.integers(len(towns), size=n)
    lat, lon = np.radians(np.array(towns)[town]).T
    points = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    x, y, z = (points + random.normal(size=(n, 3)) * km / 6371 / 2**0.5).T
    degrees = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return pd.DataFrame({"lat": degrees[0], "lon": degrees[1]}), town


def cluster(data, out=None, **options):
    return birchdisk.cluster(data, out, metric="haversine", **options)


def centers_of(result):
    return np.array(result.clusters["center"].to_pylist())


@pytest.mark.parametrize("options", [{}, {"method": "ward"}, {"method": "average", "refine": 2}])
def test_every_distance_is_in_great_circle_kilometers(tmp_path, options):
    places, town = around(TOWNS, km=300)
    result = cluster(places, tmp_path / "out", k=4, top=4, outliers="off", **options)
    labels, model = result.labels.to_pandas(), birchdisk.load(tmp_path / "out")
    assert same_partition(labels["cluster"], town)
    expected = haversine(places.to_numpy()[:, None], model.centers)
    assert labels["distance"].to_numpy() == pytest.approx(expected.min(axis=1), rel=1e-6)
    assert np.stack(labels["nearest_distances"]) == pytest.approx(np.sort(expected), rel=1e-6)
    assert model.predict(places[["lon", "lat"]], top=4)[1] == pytest.approx(np.sort(expected))
    assert result.report["sse"] == pytest.approx((expected.min(axis=1) ** 2).sum(), rel=1e-3)
    for row in result.clusters.to_pylist():
        own = places[labels["cluster"] == row["cluster"]].to_numpy()
        radius = np.sqrt((haversine(own, np.array(row["center"])) ** 2).mean())
        pairs = haversine(own[:, None], own)[np.triu_indices(len(own), 1)]
        assert row["radius"] == pytest.approx(radius, rel=1e-3)
        assert row["diameter"] == pytest.approx(np.sqrt((pairs**2).mean()), rel=1e-3)
    examples = pd.read_parquet(tmp_path / "out" / "examples.parquet")
    assert examples["distance"].to_numpy() == pytest.approx(expected.min(axis=1)[examples["row"]])


@settings(max_examples=5)
@given(turn=st.floats(0, 360), least=st.sampled_from([-180, 0]), seed=st.integers(0, 99))
def test_turning_the_globe_changes_no_cluster_and_no_distance(turn, least, seed):
    places, _ = around(TOWNS, 200, seed=seed)
    turned = places.assign(lon=(places["lon"] + turn) % 360 + least)[["lon", "lat"]]
    before, after = (cluster(data, k=4).labels.to_pandas() for data in (places, turned))
    assert same_partition(before["cluster"], after["cluster"])
    assert after["distance"].to_numpy() == pytest.approx(before["distance"].to_numpy(), abs=1e-3)


def test_limits_are_in_kilometers_even_across_the_world():
    pair = np.array([[0.0, 0], [0, 90]])  # 10,008 km over the surface, and 9,010 through it
    for limit, k in ((9900, 2), (10_100, 1)):
        assert cluster(pair, max_diameter=limit).report["n_clusters"] == k
        result = cluster(pair, k="leaves", threshold=limit / 2)
        assert (result.report["n_clusters"], result.report["tree"]["threshold"]) == (k, limit / 2)
    assert result.clusters["radius"].to_pylist() == pytest.approx([haversine(*pair) / 2])
    assert result.clusters["diameter"].to_pylist() == pytest.approx([haversine(*pair)])


def test_weights_move_the_center_and_a_row_without_a_place_is_skipped():
    places = pd.DataFrame({"lat": [0, 0, np.nan], "lon": [179.0, -179, 5], "people": [1, 3, 9]})
    result = cluster(places, k=1, weight="people")
    assert result.labels["cluster"].to_pylist() == [0, 0, -1]
    assert centers_of(result)[0] == pytest.approx([0, -179.5], abs=1e-3)


def test_the_date_line_cuts_no_profile_and_no_map(tmp_path):
    places, out = around([TAVEUNI, SUVA, (-21.1, -175.2)], km=20)[0], tmp_path / "out"
    result = cluster(places, out, k=3)
    profiles = pd.read_parquet(out / "profiles.parquet").query("column == 'lon'")
    on_line = profiles.loc[profiles["mean"].abs().idxmax()]
    figures = on_line[["p05", "p25", "median", "p75", "p95"]].to_numpy(float)
    assert (np.diff(figures) > 0).all()
    assert np.abs([*figures, on_line["mean"]]) == pytest.approx(180, abs=0.3)
    longitudes = sorted(abs(one["place"]["longitude"]) for one in result.report["segments"])
    assert longitudes == pytest.approx([175.2, 178.4, 180], abs=0.05)
    findings = Findings(out, result.report)
    assert abs(findings.profiles.overall[1][0]) > 178 and findings.profiles.deviations({})[1] < 4
    plane = plane_of(findings)
    assert np.ptp(plane.entries[:, 0]) < 9
    assert plane.radii[:, 1] * 111.2 == pytest.approx(20, rel=0.15)
    assert "The scale bar holds" in birchdisk.report(out).read_text()
    assert "haversine, in kilometers" in birchdisk.inspect(out)


def test_later_commands_keep_the_metric_and_the_ids(tmp_path):
    (days := tmp_path / "days").mkdir()
    out, (first, _) = tmp_path / "out", around([(-16.8, 179.97), OSLO, QUITO], 1500)
    first.to_parquet(days / "1.parquet")
    cluster(days, out, k=3)
    earlier = birchdisk.load(out)
    second, _ = around([(-16.8, -179.85)] * 9 + [OSLO, QUITO] * 9 + [(55, 12)], 1500, seed=1)
    second.to_parquet(days / "2.parquet")
    drift, model = (
        birchdisk.update(out, days, out, overwrite=True).report["drift"],
        birchdisk.load(out),
    )
    assert [one["shift"] for one in drift["clusters"]] == pytest.approx(
        haversine(earlier.centers, model.centers)
    )
    assert haversine(np.array(drift["emerging"][0]["center"]), np.array([55, 12])) < 15
    assert drift["shifts"][0]["feature"] == "lon"
    assert drift["shifts"][0]["change"] == pytest.approx(0.18, abs=0.05)
    birchdisk.report(out)

    np.radians(first).to_parquet(days / "3.parquet")
    with pytest.raises(DriftError, match=r"3\.parquet"):
        birchdisk.update(out, days, out, overwrite=True)
    expected = model.predict(first).tolist()
    assert birchdisk.predict(out, first).labels["cluster"].to_pylist() == expected
    swapped = first[["lon", "lat"]].sample(frac=0.5, random_state=0)
    matched = cluster(swapped, k=3, match=out, columns="lon,lat")
    assert matched.labels["cluster"].to_pylist() == model.predict(swapped).tolist()
    again = birchdisk.recluster(out, tmp_path / "again", k=4)
    assert haversine(centers_of(again), np.array([55, 12])).min() < 15


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [
        ("pickup_latitude", "pickup_longitude"),
        ("decimalLatitude", "decimalLongitude"),
        ("LAT_DEG", "LON_DEG"),
        ("INTPTLAT", "INTPTLONG"),
        ("Latitude", "lng"),
    ],
)
def test_the_one_pair_is_found_among_other_columns(latitude, longitude):
    table = {"population": [5, 9], longitude: [100.0, 102], "how_long": [1, 2], latitude: [0, 0]}
    result = cluster(pd.DataFrame(table), k=1)
    assert result.report["features"] == [longitude, latitude]
    assert centers_of(result)[0] == pytest.approx([101, 0])


@pytest.mark.parametrize(
    ("features", "axes"),
    [
        (("a", "b"), (0, 1)),
        (("salon", "plate"), (0, 1)),
        (("east", "lat"), (1, 0)),
        (("from_lng", "to_lat"), (1, 0)),
        (("lon_lat[0]", "lon_lat[1]"), (1, 0)),
        (("point[0]", "point[1]"), (0, 1)),
    ],
)
def test_the_latitude_is_first_unless_a_name_tells(features, axes):
    assert coordinate_axes(features) == axes


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            {"a_lat": 1, "a_lon": 2, "b_lat": 3, "b_lon": 4},
            {},
            "a_lat,a_lon, --columns b_lat,b_lon",
        ),
        ({"x": 1, "y": 2}, {}, "no two columns are named so.*x, y"),
        ({"point": [[1.0, 2.0]] * 2}, {}, "The numeric ones are: point"),
        ({"lat": 1, "lon": 2, "z": 3}, {"columns": "lat,lon,z"}, "two features, not 3"),
        ({"a_lat": 1, "b_lat": 2}, {"columns": "a_lat,b_lat"}, "both named as a latitude"),
        ({"lat": "12N", "lon": "3E"}, {}, "'lat' .* is not numeric"),
        ({"lat": [0, 120], "lon": 10}, {}, "Row 1 has 120.0 in 'lat'.*swapped"),
        ({"lat": 0, "lon": [10, -999]}, {}, "Row 1 has -999.0 in 'lon'.*Give degrees"),
        ({"lat": 1, "lon": 2}, {"scale": "standard"}, "--scale standard would distort"),
        ({"lat": 1, "lon": 2}, {"log": "lat"}, "--log would distort"),
        ({"lat": 1, "lon": 2}, {"missing": "mean"}, "make up places"),
    ],
)
def test_what_is_no_place_is_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        cluster(pd.DataFrame(table, index=range(2)), k=1, **options)


def test_the_estimator_points_to_the_function():
    with pytest.raises(InputError, match=r"birchdisk\.cluster"):
        birchdisk.Birch(metric="haversine").fit(np.eye(2))
