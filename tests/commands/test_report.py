import json
import re
import shutil
import sys
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.commands.report import charts, document
from birchdisk.commands.report.findings import Findings
from birchdisk.commands.report.map_layout import plane_of
from birchdisk.filesystem.result_files import read_report
from birchdisk.text import count, numeral
from tests.support.browser import chromium
from tests.support.tables import blobs, write

NAMES = ("<script>", "$\\nonsense{$", '</svg>"&_[')
MARKUP = "<img src=x onerror=document.write(1)>"

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


class Page(HTMLParser):
    """The tags, the links, the pieces of text of each section, and the scripts' data."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.texts = [], [], set(), {}
        self._section = "top"
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.ids.add(dict(attributes).get("id"))
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag in ("section", "script"):
            self._section = dict(attributes).get("id")

    def handle_data(self, data):
        if self._section == "data":
            self.data, self._section = json.loads(data), None
        elif data.strip() and self._section:
            self.texts.setdefault(self._section, []).append(data.strip())

    def has_only_our_tags(self):
        return self.tags.count("script") == 2 and "img" not in self.tags

    def text(self, section):
        return " ".join(self.texts[section])


def page_of(out):
    return Page(birchdisk.report(out).read_text(encoding="utf-8"))


def words_of(out):
    """The page with empty charts, which take most of the time to draw."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(document, "_svg", lambda figure: " ")
        return page_of(out)


def clustered(folder, columns, **options):
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    birchdisk.cluster(folder / "rows.parquet", folder / "out", **options)
    (folder / "rows.parquet").unlink()
    return folder / "out"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, command):
    """Groups of 3,000, 2,000 and 1,000 rows, each high in one feature. The input is gone."""
    group = np.repeat([0, 1, 2], [3000, 2000, 1000])
    rows = np.random.default_rng(0).normal(100 + 20 * np.eye(3)[group]) * [1, 10, 1000]
    rows[4321, 0] += 12
    columns = dict(zip(NAMES, rows.T, strict=True))
    columns["<b>"] = [f"{MARKUP}{row}" for row in range(len(rows))]
    out = clustered(tmp_path_factory.mktemp("page"), columns, k=3, keep=["<b>"], scale="standard")
    # The page needs no more than the plot extra, which does not bring SciPy.
    (out.parent / "scipy.py").write_text("raise ImportError")
    command("report", out, cwd=out.parent)
    return out


@pytest.fixture(scope="module")
def page(hostile):
    return Page((hostile / "report.html").read_text(encoding="utf-8"))


def test_a_browser_shows_names_as_text_and_the_map_leads_to_a_profile(hostile, tmp_path):
    with chromium(tmp_path) as tab:
        tab.open(hostile / "report.html")
        assert tab.texts("img") == [] and len(tab.texts("script")) == 2
        assert f"{MARKUP}4321" in tab.texts("#farthest bdi")
        tab.click("#map canvas", tab.value("map.onScreen(levels[0][2].place).slice(0, 2)"))
        assert tab.texts("#detail h3")[0].strip() == "#2"
        assert f"▲ {NAMES[2]}: 1" in tab.texts("#detail")[0]
        tab.click("#detail a")
        assert tab.texts("tbody:target a") == ["#2"]
        tab.click("#profiles a[href='#map-1']")
        assert tab.texts("#detail h3")[0].strip() == "#1"


def test_names_and_kept_values_stay_text_in_tables_and_charts(page):
    assert page.has_only_our_tags()
    assert all(name in page.text("segments") for name in NAMES)
    assert NAMES[0] in page.data["axes"][0][0] and "<b>" in page.texts["closest"]


def test_the_page_leads_with_the_segments_and_a_categorys_values_stay_text(tmp_path):
    columns = {"x": np.arange(60.0) // 30, "kind": [MARKUP] * 30 + ['"><script>'] * 29 + [None]}
    out = clustered(tmp_path, columns, k=2, describe=["kind"])
    page = words_of(out)
    assert page.has_only_our_tags()
    assert (list(page.texts)[1], list(page.texts)[-1]) == ("segments", "costs")
    assert f"kind = {MARKUP}: 100% vs 51%" in page.text("segments")
    assert MARKUP in page.texts["distributions"] and "3.3% missing" in page.texts["distributions"]
    assert re.search(r"#\d +(0% +100%|100% +0%) +3.3% missing", birchdisk.inspect(out))


def test_every_link_stays_within_the_page(page):
    assert "#cluster-2" in page.links
    targets = page.ids | {f"map-{cluster['id']}" for cluster in page.data["clusters"]}
    assert all(link.startswith("data:") or link[1:] in targets for link in page.links)


def test_a_profile_is_in_the_inputs_units_and_leads_with_what_sets_it_apart(page):
    last = page.text("segments").partition("#2")[2]
    name, value, usual = re.search(r"▲ (\S+): ([\d,]+) vs ([\d,]+)", last).groups()
    assert name == NAMES[2]
    assert float(value.replace(",", "")) == pytest.approx(120_000, rel=0.002)
    assert float(usual.replace(",", "")) == pytest.approx(103_333, rel=0.002)


def test_example_rows_carry_their_own_kept_values(page):
    for section in ("closest", "farthest"):
        pairs = re.findall(rf"(\d+) {re.escape(MARKUP)}(\d+)", page.text(section))
        assert pairs and all(row == kept for row, kept in pairs)
    assert pairs[0][0] == "4321"


def test_an_unusual_row_comes_with_the_columns_that_make_it_so(tmp_path):
    rows = np.random.default_rng(0).normal([10, 50, 90], size=(2000, 3))
    rows[7, 1], rows[8, 2] = 90, 60
    out = clustered(tmp_path, dict(zip("abc", rows.T, strict=True)), k=1)
    words = words_of(out).text("farthest")
    assert "highest score" in words
    assert re.search(r"#0 7 .*▲ b: 90 vs 5\d.* #0 8 .*▼ c: 60 vs (8\d|90)", words)

    report = read_report(out)  # as the release before scores wrote it
    for row in report["examples"]["farthest"]:
        del row["score"], row["reasons"]
    words = Page(document.render(Findings(out, report))).text("farthest")
    assert "farthest from their clusters" in words and "score" not in words


def test_a_cluster_of_nothing_but_outliers_is_still_on_the_page(tmp_path):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    rows[:10] += 40
    out = clustered(tmp_path, dict(zip("abc", rows.T, strict=True)), k=2, scale="none")
    page = words_of(out)
    assert [cluster["size"] > 0 for cluster in page.data["clusters"]] == [True, False]
    assert not re.search(r"\b(nan|inf)\b", " ".join(map(page.text, page.texts)))
    json.dumps(page.data, allow_nan=False)


def test_a_projection_keeps_the_distances_and_radii_of_flat_data(tmp_path):
    random = np.random.default_rng(0)
    flat = random.normal(size=(900, 2)) + 20 * np.eye(3, 2).repeat(300, axis=0)
    rows = flat @ np.linalg.qr(random.normal(size=(30, 2))).Q.T
    out = clustered(tmp_path, {f"x{i}": column for i, column in enumerate(rows.T)}, k=3)
    findings = Findings(out, read_report(out))
    plane = plane_of(findings)
    centers, radii = findings.centers[findings.shown], findings.radii[findings.shown]
    gaps = [np.linalg.norm(at - at[0], axis=1) for at in (plane.centers, centers)]
    np.testing.assert_allclose(*gaps, rtol=1e-6)
    np.testing.assert_allclose(plane.radii.T, [radii] * 2, rtol=0.02)


def test_each_kind_of_run_has_the_sections_that_it_can_fill(tmp_path):
    first, updated, again = (tmp_path / name for name in ("first", "updated", "again"))
    inbox, (rows, _) = tmp_path / "inbox", blobs(180, 2, 3, spread=50)
    birchdisk.cluster(write(inbox / "day=1" / "a.parquet", rows[:90]), first)
    write(inbox / "day=2" / "a.parquet", rows[90:])
    birchdisk.update(first, inbox, updated, labels_format="hdf5")
    birchdisk.update(updated, inbox, again)
    birchdisk.recluster(first, tmp_path / "recut", k=2)
    optional = {"k", "drift", "closest"}
    assert words_of(first).ids & optional == {"k", "closest"}
    assert words_of(tmp_path / "recut").ids & optional == set()
    assert "the sizes are the model's" in words_of(again).text("top")
    page = page_of(updated)
    assert "3 clusters kept their ids" in page.text("drift")
    assert "day=2" in page.text("closest")


@pytest.mark.parametrize(
    ("shape", "options", "phrase"),
    [
        ((500, 1), {"k": 3}, "its bar reaches one radius"),
        ((1100, 2), {"k": 1010, "refine": 0}, "the 1,000 largest clusters"),
        ((100, 60), {"k": 6, "metric": "cosine"}, "All 60 columns"),
        ((1, 768), {"k": 1}, "by x (768 numbers)"),
        ((1, 3), {"k": 1}, "1 cluster in 1 row"),
    ],
)
def test_extreme_shapes_give_a_page_of_modest_size(tmp_path, monkeypatch, shape, options, phrase):
    monkeypatch.setattr(charts, "costs", lambda _: "")  # it does not depend on the shape
    rows = np.random.default_rng(0).normal(size=shape)
    out = clustered(tmp_path, {f"x{i}": column for i, column in enumerate(rows.T)}, **options)
    page = page_of(out)
    text = " ".join(map(page.text, page.texts))
    assert phrase in text
    assert not re.search(r"\b(nan|inf|None)\b|mathdefault", text)
    json.dumps(page.data, allow_nan=False)
    assert (out / "report.html").stat().st_size < 3 * 2**20


@pytest.mark.parametrize("as_stream", [False, True])
def test_equal_rows_of_several_files_each_show_their_own_kept_values(tmp_path, as_stream):
    names = [f"row {row}" for row in range(100)]
    table = pa.table({"x": [0.0, 9.0] * 50, "name": names})
    for part, (start, n_rows) in enumerate([(0, 3), (3, 0), (3, 97)]):
        pq.write_table(table.slice(start, n_rows), tmp_path / f"part-{part}.parquet", 10)
    inputs = iter(table.to_batches(3)) if as_stream else sorted(tmp_path.iterdir())
    result = birchdisk.cluster(inputs, tmp_path / "out", k=2, keep=["name"])
    closest = Findings(tmp_path / "out", result.report).closest
    assert {row["row"]: row["kept"]["name"] for row in closest} == dict(enumerate(names[:6]))


def test_kept_times_and_nulls_are_shown_as_text(tmp_path):
    columns = {
        "x": [1.0, 2.0],
        "a/b": pa.array([86_400_000, None], pa.timestamp("ms")),
        "row": pa.array([None, 2], pa.date32()),
    }
    out = clustered(tmp_path, columns, k=1, keep=["a/b", "row"], labels_format="hdf5")
    assert [row["kept"] for row in Findings(out, read_report(out)).closest] == [
        {"a/b": "1970-01-02 00:00:00.000", "input_row": ""},
        {"a/b": "", "input_row": "1970-01-03"},
    ]


def test_our_page_is_replaced_and_goes_with_its_result_but_another_is_left(hostile, tmp_path):
    out = shutil.copytree(hostile, tmp_path / "out")
    (out / "labels.parquet").unlink()  # labels are large, so people delete them
    assert MARKUP in words_of(out).text("closest")
    birchdisk.recluster(hostile, out, k=2, overwrite=True)
    assert not (out / "report.html").exists()
    (out / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not written by birchdisk"):
        birchdisk.report(out)
    assert (out / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["report.json", "model.h5", "clusters.parquet", "profiles.parquet", "examples.parquet"]
)
def test_a_damaged_file_is_named(hostile, tmp_path, name):
    out = shutil.copytree(hostile, tmp_path / "out")
    (out / name).write_bytes((out / name).read_bytes()[:200])
    with pytest.raises(InputError, match=name):
        birchdisk.report(out)


def test_a_url_and_a_missing_extra_are_refused_in_one_line(hostile, monkeypatch):
    with pytest.raises(InputError, match="local folder"):
        birchdisk.report("s3://bucket/out")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(InputError, match="'plot' extra"):
        birchdisk.report(hostile)


def test_numbers_have_the_digits_that_their_spread_calls_for():
    assert numeral(1_700_000_012.3456, spread=5) == "1,700,000,012.35"
    assert numeral(1.23456e-25, spread=1e-26) == "1.235e-25"
    assert numeral(-0.0001, spread=20) == "0.0"
    assert [count(n, short=True) for n in (99_999, 999_999, 1_234_567)] == ["99,999", "1M", "1.23M"]
