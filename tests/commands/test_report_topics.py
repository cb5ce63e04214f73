"""The report of vectors: its map, its tree and its search, in a real browser where it has one."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

import birchdisk
from birchdisk.commands.report.layout import as_circles, nearest_others, tsne
from tests.commands.test_report import MARKUP, words_of
from tests.support.browser import chromium
from tests.support.corpus import WORDS, corpus, write_corpus
from tests.support.tables import blobs

TEXTS = [
    f"</script><script>document.write(1)</script> {MARKUP} otter",
    "<!--<script> {{ 7 * 7 }} &amp; ${alert(1)} \u2028 violin",
    "\u202eمن کتاب می\u200cبینم",  # an override that is never ended, and a joiner within a word
    "東京の天気はどうですか",
    "Un Café très glacé",
    "שלום עולם, otter",
]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A topic for each of the texts. Their column has a name that examples.parquet uses too."""
    table, truth = corpus(600)
    texts = [f"{TEXTS[topic]} {row}" for row, topic in enumerate(truth)]
    table = pa.table({"distance": texts, "embedding": table["embedding"]})
    folder = tmp_path_factory.mktemp("topics") / "out"
    birchdisk.cluster(table, folder, k=6, levels="3,2", text="distance")
    birchdisk.report(folder)
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, out):
    browser.open(out / "report.html")
    return browser


def quotes(tab):
    """The typical texts on show, without their rows' numbers."""
    return {text.rpartition(" ")[0] for text in tab.texts("#detail blockquote")}


@pytest.mark.parametrize(
    ("query", "topic"),
    [("</SCRIPT>", 0), ("{{ violin", 1), ("کتاب", 2), ("天気", 3), ("GLACE cafe", 4), ("עולם", 5)],
)
def test_a_search_finds_a_topic_and_shows_its_texts_as_they_are(tab, query, topic):
    tab.search(query)
    assert tab.texts("#found")[0].startswith("Found 1 topic")
    tab.click("#tree .node:not(.group)")
    assert quotes(tab) == {TEXTS[topic]} and tab.texts("#detail blockquote mark")
    assert tab.texts("img") == [] and len(tab.texts("script")) == 2
    direction = tab.value("getComputedStyle(document.querySelector('blockquote')).direction")
    assert direction == ("rtl" if query == "کتاب" or query == "עולם" else "ltr")


def test_a_search_takes_ids_and_is_no_pattern(tab):
    tab.search("#4")
    assert tab.texts("#found") == ["Found 1 topic"] and "#4 · " in tab.texts("#detail")[0]
    tab.search(".*")
    assert tab.texts("#tree .node") == [] and "Nothing matches" in tab.texts("#detail")[0]
    tab.search("otter")
    assert len(tab.texts("#tree .node:not(.group)")) == 2


def test_the_tree_opens_to_a_topic_that_is_clicked_on_the_map(tab, out):
    labels = pq.read_table(out / "labels.parquet")
    sizes = np.bincount(labels["cluster"], ~labels["outlier"].to_numpy())
    assert tab.texts("#found") == ["6 topics in 3 groups in 2 groups"]
    assert sum(map(int, tab.texts("#tree > ul > li > .node > small"))) == sizes.sum() < 600
    tab.click("#map canvas", tab.value("map.onScreen(levels[0][5].place).slice(0, 2)"))
    (size,) = tab.texts("#tree ul ul ul [aria-current='true'] > small")
    assert int(size) == sizes.min() and len(quotes(tab)) == 1
    tab.click("#detail .path button")
    assert "parent_2=" in tab.texts("#detail")[0]
    tab.click("#zoom-fit")
    tab.click("#zoom-in")
    assert tab.value("map.view.zoom") == 2


def test_a_long_list_grows_on_demand_and_needs_no_text_or_levels(browser, tmp_path):
    birchdisk.cluster(corpus(600)[0], tmp_path / "out", k=250, text="none", effort="fast")
    browser.open(birchdisk.report(tmp_path / "out"))
    assert browser.texts("#found") == ["250 clusters"] and len(browser.texts("#tree .node")) == 100
    browser.click("#tree .more")
    assert len(browser.texts("#tree .node")) == 200
    assert re.fullmatch(r"row \d+", browser.texts("#detail blockquote")[0])


def test_no_kind_of_run_shows_a_coordinate(tmp_path):
    inbox, first = tmp_path / "inbox", tmp_path / "first"
    write_corpus(inbox / "1.parquet", 600)
    birchdisk.cluster(inbox, first, k=6, levels="2")
    write_corpus(inbox / "2.parquet", 600, range(7), seed=1)
    birchdisk.update(first, inbox, tmp_path / "update", max_drift=1)
    birchdisk.predict(first, corpus(60, range(2))[0], tmp_path / "predict")
    birchdisk.recluster(first, tmp_path / "recluster", k=4)
    for name in ("first", "update", "predict", "recluster"):
        page = words_of(tmp_path / name)
        assert "embedding[" not in (tmp_path / name / "report.html").read_text("utf-8")
        assert list(page.texts)[1] == "map" and "profiles" not in page.ids
        assert ("drift" in page.ids) == (name == "update")
        largest = page.data["clusters"][0]
        assert largest["keywords"][0] in WORDS
        assert bool(largest["examples"]) == (name != "recluster")
        if largest["examples"]:
            assert largest["keywords"][0] in largest["examples"][0].lower()


def test_an_unusual_row_is_shown_by_its_text(tmp_path):
    table = corpus(600)[0].to_pydict()
    table["text"][5], table["embedding"][5] = TEXTS[0], [9.0] * 64
    birchdisk.cluster(pa.table(table), tmp_path / "out", k=6)
    page = words_of(tmp_path / "out")
    assert page.has_only_our_tags() and TEXTS[0] in page.texts["farthest"]
    assert "embedding" not in page.text("farthest")


def test_a_described_column_keeps_its_profile_beside_a_vector(tmp_path):
    table, truth = corpus(300)
    table = table.append_column("source", pa.array(np.where(truth, "web", "mail")))
    birchdisk.cluster(table, tmp_path / "out", k=6, describe=["source"])
    page = words_of(tmp_path / "out")
    assert "source = mail: 100%" in page.text("profiles") and "embedding" not in page.text(
        "profiles"
    )
    assert "source = mail" in json.dumps(page.data)


def test_the_map_keeps_groups_together_that_two_components_would_mix():
    random, groups = np.random.default_rng(0), np.arange(720) % 60
    points = random.normal(size=(60, 50))[groups] + 0.5 * random.normal(size=(720, 50))
    centers, radii = as_circles(tsne(points)[0], random.uniform(1, 9, 720))
    assert (groups[nearest_others(centers, 5)[0]] == groups[:, None]).mean() > 0.95
    assert (pdist(centers) > 0.9 * squareform(radii[:, None] + radii, checks=False)).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 1e6])), min_size=1, max_size=9))
def test_few_or_equal_or_empty_clusters_each_get_a_place_of_their_own(clusters):
    corners, sizes = map(np.array, zip(*clusters, strict=True))
    centers, radii = as_circles(tsne(np.eye(4)[corners])[0], sizes)
    assert np.isfinite(centers).all() and (radii > 0).all()
    assert (pdist(centers) > 0.9 * squareform(radii[:, None] + radii, checks=False)).all()


@pytest.mark.parametrize("has_vectors", [True, False])
def test_a_graph_is_not_described_as_density(tmp_path, has_vectors):
    rows = corpus(600)[0] if has_vectors else blobs(600, 2, 3, spread=50)[0]
    birchdisk.cluster(rows, tmp_path / "out", method="graph")
    page = words_of(tmp_path / "out")
    assert "cut silhouette" in page.text("k") and not page.data["outliers"]
    words = " ".join(page.text(section) for section in page.texts if section not in ("top", "run"))
    assert not re.search(r"dens|in no cluster|embedding\[", words)
