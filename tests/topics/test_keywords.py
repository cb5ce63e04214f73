"""Keywords: the counts against a plain reference, and the words through each command."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk.algorithms.keywords import count_terms, keywords
from birchdisk.collectors.text_sample import TextSample
from tests.support.corpus import WORDS, corpus, first_keywords, write_corpus


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counted(texts, groups):
    groups = np.array(groups, np.int32)
    return count_terms(texts, groups, np.bincount(groups, minlength=3).astype(float), 50)


def as_dict(counts):
    names = [counts.names[term] for term in counts.terms]
    return dict(zip(zip(counts.groups, names, strict=True), counts.counts, strict=True))


def assert_named(result, truth):
    names = first_keywords(result)
    assert [names[one] for one in result.labels["cluster"].to_pylist()] == [WORDS[t] for t in truth]


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.sampled_from(WORDS), max_size=6))))
def test_a_count_is_the_number_of_a_groups_rows_with_a_term_that_repeats(rows):
    terms = [{*words, *map(" ".join, pairwise(words))} for _, words in rows]
    totals, groups = Counter(term for own in terms for term in own), [row[0] for row in rows]
    pairs = ((group, term) for group, own in zip(groups, terms, strict=True) for term in own)
    expected = Counter(pair for pair in pairs if totals[pair[1]] > 1)
    counts = counted([" ".join(words) for _, words in rows], groups)
    assert as_dict(counts) == pytest.approx(expected)
    tripled = {pair: 3 * n for pair, n in expected.items()}
    assert as_dict(counts.plus(counts, np.full(3, 2))) == pytest.approx(tripled)


def test_case_and_punctuation_are_no_part_of_a_word_and_end_a_phrase():
    counts = counted(
        ['"Don\u2019t" 42 ASP.NET, <p>C# rocks!</p>', "don't 42 asp.net c# Rocks"], [0, 0]
    )
    assert set(counts.names) == {"don't", "asp.net", "c#", "rocks", "c# rocks"}


def test_a_phrase_stands_for_its_words_and_shared_words_score_nothing():
    texts = 5 * ["in the new york"] + 5 * ["in the sea"] + 5 * ["in the"]
    found = keywords(counted(texts, np.arange(15) // 5), np.arange(3, dtype=np.int32), 3)
    assert found == [["new york"], ["sea"], []]


def test_samples_of_two_runs_of_rows_add_up_to_the_least_hashes():
    def sample(hashes, rows):
        return TextSample(np.array([[*hashes, max(hashes)]]), np.array([rows]), np.ones(1))

    (total := sample([5.0, np.inf], [0, -1])).absorb(sample([7.0, 1.0], [10, 11]))
    assert (total.rows.tolist(), total.keys.tolist()) == ([[11, 0]], [[1, 5, 5]])


def test_the_command_names_clusters_parents_and_examples(command):
    truth = write_corpus("in.parquet", 900)
    said = command("cluster", "in.parquet", "-k", 6, "--levels", 2, "-o", "out").stdout
    assert all(word in said for word in WORDS[:6]) and "--describe" not in said
    clusters, labels = (pq.read_table(f"out/{name}.parquet") for name in ("clusters", "labels"))
    for row in clusters.to_pylist():
        own = truth[labels["parent_1"].to_numpy() == row["parent_1"]]
        assert set(row["parent_1_keywords"]) == {WORDS[topic] for topic in own}
    texts = pq.read_table("in.parquet")["text"].to_pylist()
    examples = pq.read_table("out/examples.parquet").to_pylist()
    assert [one["text"] for one in examples] == [texts[one["row"]] for one in examples]


@pytest.mark.parametrize("form", ["dictionary", "view", "nulls", "pandas", "csv", "stream"])
def test_text_in_any_form_gives_the_same_keywords(csv_in_process, form):
    table, truth = corpus(400)
    texts, data = table["text"].to_pylist(), None
    if form == "csv":
        frame = table.to_pandas()
        frame.assign(embedding=frame.embedding.map(np.ndarray.tolist)).to_csv(data := "in.csv")
    elif form in ("pandas", "stream"):
        data = table.to_pandas() if form == "pandas" else table.to_reader(100)
    else:
        column = {
            "dictionary": pa.array([None, *texts[1:]]).dictionary_encode(),
            "view": pa.array(texts, pa.string_view()),
            "nulls": pa.array([text if row % 3 else None for row, text in enumerate(texts)]),
        }[form]
        data = table.set_column(0, "text", column)
    assert_named(birchdisk.cluster(data, k=6), truth)


def test_the_default_text_is_the_wordiest_and_only_beside_a_vector():
    table, truth = corpus(300)
    table = table.append_column("source", pa.array([f"site {one}x" for one in truth]))
    table = table.append_column("footer", pa.array(["This is meant for you alone. " * 9] * 300))
    late = table.set_column(0, "text", pa.array([None] * 280 + table["text"].to_pylist()[280:]))
    assert birchdisk.cluster(late, k=6).report["text"] == "text"
    assert "0x" in first_keywords(birchdisk.cluster(table, k=6, text="source")).values()
    plain = table.drop_columns("embedding").append_column("x", pa.array(truth + 0.5))
    for data, options in (
        (table, {"text": "none"}),
        (table, {"exclude": "text,footer"}),
        (plain, {}),
    ):
        assert "keywords" not in birchdisk.cluster(data, k=6, **options).clusters.column_names
    assert_named(birchdisk.cluster(plain, k=6, text="text"), truth)
    with pytest.raises(birchdisk.InputError, match="'embedding' is not one"):
        birchdisk.cluster(table, text="embedding")


def test_recluster_and_predict_keep_the_words_with_no_text():
    table, truth = corpus(600)
    fewer = birchdisk.recluster(birchdisk.cluster(table, k=30), k=6)
    assert_named(birchdisk.predict(fewer, table.drop_columns("text")), truth)


def test_an_update_keeps_the_words_of_absent_topics_and_names_a_new_one(command):
    write_corpus("in/0.parquet", 600)
    before = first_keywords(birchdisk.cluster("in", "out", k=6))
    write_corpus("in/1.parquet", 400, topics=[0, 0, 1, 1, 6], seed=1)
    said = command("update", "out", "in", "-o", "next", "-k", 7).stdout
    after = pq.read_table("next/clusters.parquet").to_pydict()
    assert [words[0] for words in after["keywords"]] == [*before.values(), "saffron"]
    assert "1 appeared (#6 [saffron" in said


def test_a_divided_cluster_has_no_keywords_until_predict_counts_them():
    table, truth = corpus(600)
    finer = birchdisk.recluster(birchdisk.cluster(table, k=2), k=6)
    assert all(len(words) <= 1 for words in finer.clusters["keywords"].to_pylist())
    assert any("Labeling rows that have their text" in note for note in finer.report["notes"])
    assert_named(birchdisk.predict(finer, table), truth)
    assert_named(birchdisk.predict(birchdisk.cluster(table, k=6, refine=0), table), truth)


@pytest.mark.parametrize("method", ["kmeans", "graph"])
def test_the_words_of_expired_rows_name_no_cluster(method):
    write_corpus("in/day=0/a.parquet", 600)
    birchdisk.cluster("in", "out", method=method)
    for day in (1, 2):
        write_corpus(f"in/day={day}/a.parquet", 300, range(3), seed=day)
        result = birchdisk.update("out", "in", "out", overwrite=True, window=2)
    assert {word for words in result.clusters["keywords"].to_pylist() for word in words} == {
        *WORDS[:3]
    }


def test_another_text_option_drops_the_earlier_words():
    write_corpus("in/0.parquet", 300)
    first = birchdisk.cluster("in", "out", k=6)
    write_corpus("in/1.parquet", 300, seed=1)
    for result in (
        birchdisk.predict(first, "in", text="none"),
        birchdisk.update(first, "in", "next", text="none"),
    ):
        assert not result.model.terms and not result.report["text"]


def test_rows_count_by_their_weight():
    table, truth = corpus(600)
    is_heavy = np.arange(600) % 10 == 0
    frame = table.to_pandas().assign(weight=is_heavy * 1.0)
    frame.loc[~is_heavy, "text"] = [f"a decoy{topic} here" for topic in truth[~is_heavy]]
    assert_named(birchdisk.cluster(frame, k=6, weight="weight"), truth)
