"""The report, `inspect` and the closing summary, for clusters by density."""

import numpy as np
import pandas as pd
import pytest

import birchdisk
from birchdisk.commands.report import charts
from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.icicles import icicles
from birchdisk.commands.report.map_layout import plane_of
from birchdisk.filesystem.result_files import read_report
from tests.commands.test_report import page_of
from tests.support.shapes import rings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def by_density(out, rows, **options):
    birchdisk.cluster(rows, out, method="density", **options)
    return Findings(out, read_report(out))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rings") / "out"
    by_density(folder, pd.DataFrame(rings(4000)[0], columns=["x", "y"]))
    return folder


@pytest.fixture(scope="module")
def findings(out):
    return Findings(out, read_report(out))


def test_rings_fill_the_view_and_each_id_is_on_its_ring(findings):
    plane = plane_of(findings)
    assert 12 < plane.view[0, 1] < 16 and plane.outliers.max() > 20  # the noise reaches 30
    assert findings.model.predict(plane.centers).tolist() == findings.shown.tolist()
    assert sorted(np.hypot(*plane.centers.T)) == pytest.approx([4, 8, 12], abs=1)


def test_the_words_are_those_of_shapes(out):
    page = page_of(out)
    words = " ".join(map(page.text, page.texts))
    assert "circle" not in words and "nearest center" not in words and "each center" not in words
    assert "hierarchy" in page.ids and "#cluster-2" in page.links
    method = "density, with a least cluster size of 1% of the rows"
    assert method in words and method in birchdisk.inspect(out)
    assert method in birchdisk.inspect(out / "model.h5")


def test_later_runs_name_their_own_method(out, tmp_path):
    birchdisk.recluster(out, tmp_path / "sized", min_cluster_size=50)
    birchdisk.predict(tmp_path / "sized", rings(100)[0], tmp_path / "labeled")
    assert "least cluster size of 50 rows" in birchdisk.inspect(tmp_path / "labeled")
    birchdisk.recluster(out, tmp_path / "round", method="kmeans", k=3)
    assert "density" not in birchdisk.inspect(tmp_path / "round")


def test_hot_spots_across_the_date_line_lie_together_and_have_levels_in_kilometers(tmp_path):
    spots = np.repeat([(-17, 179.98), (-17, -179.98), (50, 10), (35, 140)], 100, axis=0)
    spots += np.random.default_rng(0).normal(0, 0.003, spots.shape)
    places = pd.DataFrame(spots, columns=["lat", "lon"])
    findings = by_density(tmp_path / "out", places, metric="haversine", min_cluster_size=60)
    fiji, plane = list(set(findings.model.predict(places[:200]))), plane_of(findings)
    assert len(fiji) == 2 and np.ptp(plane.entries[np.isin(plane.owners, fiji), 0]) < 0.1
    axes = icicles(findings, findings.model.clusters.hierarchy, {}).axes[0]
    assert "km" in axes.get_ylabel()
    levels = {tag.get_text(): tag.xy[1] for tag in axes.texts}
    assert all(levels[f"#{cluster}"] < 4.3 for cluster in fiji)  # they are 4.3 km apart


def test_a_map_does_not_cut_a_long_shape_opposite_the_most_rows(tmp_path):
    random = np.random.default_rng(0)
    longitudes = np.r_[random.normal(0, 1, 900), random.uniform(150, 210, 300)]
    places = pd.DataFrame({"lon": (longitudes + 180) % 360 - 180, "lat": random.normal(size=1200)})
    findings = by_density(tmp_path / "out", places, metric="haversine", k=2)
    plane = plane_of(findings)
    assert max(np.ptp(plane.entries[plane.owners == at, 0]) for at in range(2)) < 61


def test_hundreds_of_nodes_lie_within_their_parents(tmp_path):
    grid = np.repeat(np.indices((11, 11)).reshape(2, -1).T, 16, axis=0)
    rows = np.random.default_rng(0).normal(grid, 0.02)
    findings = by_density(tmp_path / "out", rows, min_cluster_size=10)
    tree = findings.model.clusters.hierarchy
    paths = icicles(findings, tree, {}).axes[0].collections[0].get_paths()
    corners = np.array([path.vertices[:4] for path in paths])
    own, parents = corners[:-1], corners[tree.parents[:-1]]
    assert len(corners) == 241 and np.allclose(own[:, 0, 1], parents[:, 2, 1])
    assert (own[:, 0, 0] > parents[:, 3, 0] - 1e-9).all()
    assert (own[:, 1, 0] < parents[:, 2, 0] + 1e-9).all()


@pytest.mark.parametrize(
    ("rows", "k", "words"),
    [
        (np.ones((1, 2)), 1, "never split"),
        (np.repeat([[0.0, 1], [5, 1]], 40, axis=0), 2, "in color"),
        (
            np.random.default_rng(0).normal(np.arange(400)[:, None] % 2 * 20),
            2,
            "height of its row count",
        ),
        (np.c_[rings(900, 0, (4, 12), 0)[0], np.zeros((900, 4))], 2, "principal components"),
    ],
    ids=["one row", "repeated rows", "one feature", "six features"],
)
def test_other_results_get_a_map_and_a_hierarchy(tmp_path, monkeypatch, rows, k, words):
    for chart in ("sizes", "costs"):  # which are those of round clusters
        monkeypatch.setattr(charts, chart, lambda *_: "")
    by_density(tmp_path / "out", rows, scale="none")
    page = page_of(tmp_path / "out")
    assert words in page.text("map") + page.text("hierarchy")
    assert {f"#{cluster}" for cluster in range(k)} <= set(page.texts["hierarchy"])
    assert {at for _, at, _ in page.data["dots"]} == set(range(k))
