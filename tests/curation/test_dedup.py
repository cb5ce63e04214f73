import json
import shutil
from html import escape

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import birchdisk
from birchdisk import InputError
from birchdisk.curation import comparison, dedup_plan, duplicates, matching, search_collector
from birchdisk.curation.dedup_plan import DedupPlan
from birchdisk.curation.search_collector import SearchCollector
from birchdisk.write.labels.parquet import ParquetSink
from tests.support.embeddings import (
    matches_of,
    near,
    plain_matches,
    topics,
    with_copies,
    write_embeddings,
)
from tests.support.interrupting import interrupted


@pytest.fixture
def buckets(monkeypatch):
    """Use buckets on inputs so small that all their pairs would be compared."""
    monkeypatch.setattr(dedup_plan, "_FEW_PRODUCTS", 0)


def in_runs_of(patch, n_rows):
    patch.setattr(DedupPlan, "run_rows", lambda *_: n_rows)


def missed(rows, matches, similarity):
    kept = rows[matches < 0]
    return (np.tril(kept @ kept.T, -1) >= similarity).any(axis=1).sum()


@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    width=st.sampled_from([1, 2, 7, 70]),
    scale=st.sampled_from([2.0**-80, 1, 2.0**60]),
    dtype=st.sampled_from(["f4", "f8"]),
    radius=st.sampled_from([0, 1, 2.5]),
    run_rows=st.sampled_from([50, 1000]),
    has_reference=st.booleans(),
)
def test_a_small_input_gets_what_a_plain_loop_finds(
    seed, width, scale, dtype, radius, run_rows, has_reference
):
    random = np.random.default_rng(seed)

    def drawn(n):  # whole numbers, so that ties are many and exact
        rows = np.random.default_rng(0).integers(400, size=(100, width))[
            random.integers(100, size=n)
        ]
        rows = rows + (random.random(rows.shape) < 2 / width) * random.integers(3, size=rows.shape)
        return (scale * np.where(random.random((n, 1)) < 0.05, np.nan, rows)).astype(dtype)

    rows, reference = drawn(400), drawn(150) if has_reference else None
    with pytest.MonkeyPatch.context() as patch:
        in_runs_of(patch, run_rows)
        columns = [f"x{axis}" for axis in range(width)]
        result = birchdisk.dedup(rows, within=radius * scale, against=reference, columns=columns)
    expected = plain_matches(rows, radius * scale, reference)
    assert matches_of(result).tolist() == expected.tolist()
    assert result.report["rows"]["skipped"] == np.isnan(rows[:, 0]).sum()
    assert result.report["dedup"]["recall"] == 1


@pytest.mark.parametrize("share", [0.3, 0.02])
def test_buckets_keep_the_guarantee_and_find_nearly_all(buckets, share):
    rows = with_copies(9000, share)
    result = birchdisk.dedup(rows)
    matches, facts = matches_of(result), result.report["dedup"]
    dropped = np.flatnonzero(matches >= 0)
    assert (matches[dropped] < dropped).all() and (matches[matches[dropped]] < 0).all()
    cosines = (rows[dropped] * rows[matches[dropped]]).sum(axis=1)
    assert np.allclose(result.duplicates["similarity"].drop_null(), cosines, atol=1e-6)
    assert cosines.min() > 0.95 - 1e-6
    recall = len(dropped) / (len(dropped) + missed(rows, matches, 0.95))
    assert recall >= 0.99 and abs(recall - facts["recall"]) <= 0.01
    assert facts["buckets"] > 10 * facts["visits"] and facts["duplicates"] == len(dropped)
    sizes = np.bincount(matches[dropped])
    assert facts["groups"] == np.count_nonzero(sizes)
    assert [(one["match"]["row"], one["duplicates"]) for one in facts["largest_groups"]] == [
        (row, sizes[row]) for row in np.argsort(-sizes, kind="stable")[:10]
    ]


def test_the_reported_recall_shows_when_too_few_buckets_are_visited(buckets, monkeypatch):
    monkeypatch.setattr(duplicates, "calibrated", lambda centers, *_: duplicates.Router(centers))
    result = birchdisk.dedup(rows := with_copies(9000))
    matches = matches_of(result)
    recall = (matches >= 0).sum() / ((matches >= 0).sum() + missed(rows, matches, 0.95))
    assert recall < 0.9 and result.report["dedup"]["recall"] == pytest.approx(recall, abs=0.04)


def test_neither_the_threads_nor_the_memory_change_the_result(buckets, monkeypatch):
    expected = birchdisk.dedup(rows := with_copies(9000), threads=1)
    in_runs_of(monkeypatch, 1300)
    result = birchdisk.dedup(rows, threads=3)
    assert result.duplicates == expected.duplicates
    assert result.report["dedup"] == expected.report["dedup"]


def test_ruling_pairs_out_by_leading_features_changes_no_match(buckets, monkeypatch):
    rows = with_copies(6000, width=128)
    rows[1::50, :96] = rows[::50, :96]  # alike where they are compared first, and no match
    widths, choose = [], duplicates.quickest_width
    monkeypatch.setattr(
        duplicates, "quickest_width", lambda *given: widths.append(choose(*given)) or widths[0]
    )
    result = birchdisk.dedup(rows)
    monkeypatch.setattr(duplicates, "quickest_width", lambda *_: 128)
    assert widths[0] <= 96 and birchdisk.dedup(rows).duplicates == result.duplicates


def test_rows_that_drift_are_not_dropped_through_a_chain(buckets):
    angles = np.arange(6000) * 0.001
    rows = np.c_[np.cos(angles), np.sin(angles)]
    kept = np.flatnonzero(matches_of(birchdisk.dedup(rows, similarity=np.cos(0.1005))) < 0)
    assert kept.tolist() == list(range(0, 6000, 101))


def test_many_copies_of_a_row_get_one_bucket_and_one_match(buckets):
    rows = topics(20_000)[0]
    rows[5000:] = near(np.tile(rows[0], (15_000, 1)), 0.05)
    result = birchdisk.dedup(rows)
    assert matches_of(result).tolist() == [-1] * 5000 + [0] * 15_000
    assert result.report["dedup"]["visits"] < 10


def test_the_counts_for_other_thresholds_bound_those_of_real_runs():
    rows = np.r_[with_copies(1000, noise=0.2), near(topics(600)[0], 0.45, 5)]
    for one in birchdisk.dedup(rows).report["dedup"]["thresholds"]:
        real = (plain_matches(rows, (2 - 2 * one["value"]) ** 0.5) >= 0).sum()
        assert real <= one["duplicates"] <= (real if one["value"] == 0.95 else 1.15 * real)
        for pair in one["pairs"]:
            cosine = rows[pair["row"]["row"]] @ rows[pair["match"]["row"]]
            assert one["value"] <= pair["value"] == pytest.approx(cosine, abs=1e-6)


def test_a_reference_gives_its_own_rows_and_identifiers(buckets, monkeypatch, tmp_path):
    train, test = topics(7000)[0], topics(5000, seed=1)[0]
    test[::5] = near(train[6000:], 0.2)
    test[1] = test[2]  # which is no leak
    (folder := tmp_path / "train").mkdir()
    for at, start in enumerate((0, 6500)):
        own = train[start : start + 6500]
        table = {"train_id": 7 * (start + np.arange(len(own))), "vector": list(own.astype("f8"))}
        pq.write_table(pa.table(table), folder / f"{at}.parquet")
    in_runs_of(monkeypatch, 3000)
    result = birchdisk.dedup(write_embeddings(tmp_path / "test.parquet", test), against=folder)
    table = result.duplicates.to_pandas()
    leaks = table[table.duplicate]
    assert len(leaks) >= 990 and (leaks.duplicate_of == 6000 + leaks.index / 5).all()
    assert (leaks.match_train_id == 7 * leaks.duplicate_of).all()
    assert result.report["dedup"]["recall"] >= 0.99 and result.report["dedup"]["buckets"] > 1


def test_many_matches_end_a_search_early_and_always_at_the_same_one(buckets, monkeypatch):
    rows, reference = (near(np.tile(topics(90, width=256)[0], (n, 1)), 0.1, n) for n in (50, 110))
    monkeypatch.setattr(dedup_plan, "piece_rows", lambda _: 5000)
    expected = matches_of(birchdisk.dedup(rows, against=reference))
    assert (expected % 90 == np.arange(len(rows)) % 90).all() and expected.max() < 8192
    in_runs_of(monkeypatch, 3000)
    monkeypatch.setattr(matching, "MAX_VISITS", 1000)
    assert (
        matches_of(birchdisk.dedup(rows, against=reference, checkpoint_seconds=0)) == expected
    ).all()


def test_exact_copies_in_a_reference_are_compared_once(monkeypatch):
    sizes, lists = [], search_collector.InvertedLists
    monkeypatch.setattr(
        search_collector,
        "InvertedLists",
        lambda rows, *rest: sizes.append(len(rows)) or lists(rows, *rest),
    )
    rows = topics(3)[0]
    assert matches_of(birchdisk.dedup(rows, against=np.tile(rows[1:], (500, 1)))).tolist() == [
        -1,
        0,
        1,
    ]
    assert set(sizes) == {2}


@pytest.mark.parametrize("reference", [None, np.ones((3, 8))])
def test_an_input_with_no_usable_row_is_all_kept(reference):
    result = birchdisk.dedup(np.zeros((20, 8)), similarity=0.9, against=reference)
    assert result.report["rows"] == {"total": 20, "skipped": 20, "surviving": 20}


def test_a_long_value_that_many_rows_match_is_written_a_piece_at_a_time(monkeypatch, tmp_path):
    texts, sizes, write = ["x" * 30_000, *["y"] * 999], [], ParquetSink.write
    path = write_embeddings(tmp_path / "in.parquet", np.ones((1000, 4), "f4"), text=texts)
    monkeypatch.setattr(
        ParquetSink, "write", lambda sink, batch: (sizes.append(batch.nbytes), write(sink, batch))
    )
    assert birchdisk.dedup(path, keep="text").duplicates["match_text"].to_pylist() == [
        None,
        *texts[:1] * 999,
    ]
    assert max(sizes) < 2**21


def test_no_run_replaces_its_own_input_or_reference(tmp_path):
    path, out = write_embeddings(tmp_path / "in.parquet", topics(50)[0]), tmp_path / "out"
    birchdisk.dedup(path, out, copy_rows=True)
    (link := tmp_path / "link.parquet").symlink_to(out / "rows.parquet")
    for run in (
        lambda: birchdisk.sample(out / "rows.parquet", out, n=3, overwrite=True),
        lambda: birchdisk.cluster(link, out, overwrite=True),
        lambda: birchdisk.dedup(path, out, against=link, copy_rows=True, overwrite=True),
    ):
        with pytest.raises(InputError, match="is an input"):
            run()
    assert pq.read_metadata(link).num_rows == 50


def test_a_reference_goes_by_names_only_if_both_have_them():
    frame = pd.DataFrame({"a": [1.5, 2.5], "b": [7.5, 4.5]})
    for reference in (
        frame[["b", "a"]][::-1],
        frame.to_numpy()[::-1],
        pa.table({"v": [[2.5, 4.5], [1.5, 7.5]]}),
    ):
        assert matches_of(birchdisk.dedup(frame, against=reference, within=0)).tolist() == [1, 0]
    with pytest.raises(InputError, match="same ones"):
        birchdisk.dedup(frame, against=frame.add_prefix("other_"), within=0)


def test_the_budget_that_is_advised_will_do(tmp_path):
    paths = [
        write_embeddings(tmp_path / f"{name}.parquet", topics(3000, width=768)[0]) for name in "ab"
    ]
    with pytest.raises(birchdisk.BudgetError) as refusal:
        birchdisk.dedup(paths[0], against=paths[1], memory="1MiB")
    result = birchdisk.dedup(paths[0], against=paths[1], memory=refusal.value.needed_bytes)
    assert result.report["rows"]["surviving"] == 0


def test_one_file_is_its_own_reference_only_by_another_dataset(tmp_path):
    with h5py.File(path := tmp_path / "both.h5", "w") as file:
        file["train"], file["test"] = (rows := topics(30)[0]), 3 * rows[27:]
    with pytest.raises(InputError, match=r"match itself.*--against-dataset"):
        birchdisk.dedup(path, dataset="train", against=path)
    result = birchdisk.dedup(
        path, dataset="train", against=path, against_dataset="test", metric="cosine", within=0
    )
    assert matches_of(result).tolist() == [-1] * 27 + [0, 1, 2]


def test_sparse_rows_are_compared_as_they_are_and_copied():
    rows = sparse.random_array((40, 5000), density=0.01, rng=0).tocsr()[[*range(40), 7]]
    result = birchdisk.dedup(rows, copy_rows=True)
    assert matches_of(result).tolist() == [-1] * 40 + [7]
    again = birchdisk.dedup(rows, against=f"{result.output}/rows.parquet", within=0)
    assert matches_of(again).tolist() == [*range(40), 7]


@pytest.mark.parametrize("has_reference", [False, True])
def test_an_interrupted_run_goes_on_to_the_same_result(
    buckets, monkeypatch, tmp_path, has_reference
):
    path = write_embeddings(tmp_path / "in.parquet", rows := with_copies(6000, width=256))
    (spill := tmp_path / "spill").mkdir()
    options = {"checkpoint_seconds": 0, "spill_dir": spill, "resume": True}
    if has_reference:
        options["against"] = write_embeddings(tmp_path / "other.parquet", near(rows[::-1], 0.3))
    in_runs_of(monkeypatch, 2000)
    expected, decide = (
        birchdisk.dedup(path, tmp_path / "one", **options),
        comparison.Comparison._decide,
    )

    def decide_until_interrupted(self, run, *rest):
        decide(self, run, *rest)
        if run.stop == 6000:
            raise KeyboardInterrupt

    with interrupted(SearchCollector):
        birchdisk.dedup(path, tmp_path / "out", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(comparison.Comparison, "_decide", decide_until_interrupted)
        birchdisk.dedup(path, tmp_path / "out", **options)
    result = birchdisk.dedup(path, tmp_path / "out", **options)
    assert result.report["checkpoints"]["resumed"]["compare"] == 4000
    assert result.duplicates == expected.duplicates
    assert result.report["dedup"] == expected.report["dedup"]
    assert not list(spill.iterdir())
    assert birchdisk.dedup(path, tmp_path / "out", **options).reused


def test_the_command_cleans_a_corpus_and_its_page_shows_text_as_text(command, tmp_path):
    rows = with_copies(600)
    rows[3], rows[4], rows[5] = 0, 0, np.nan
    texts = [f"<b>text</b> number {at} of {at % 7}" for at in range(600)]
    path = write_embeddings(tmp_path / "in.parquet", rows, text=texts, row=np.arange(600) / 2)
    summary = command("dedup", path, "-o", out := tmp_path / "out", "--copy-rows").stdout
    table, matches = (
        pq.read_table(out / "duplicates.parquet").to_pandas(),
        plain_matches(rows, 0.1**0.5),
    )
    matches[4] = -1  # a zero vector has no direction
    assert list(table) == ["doc_id", "duplicate", "duplicate_of", "similarity", "match_doc_id"]
    assert table.match_doc_id.fillna("d-1").tolist() == [f"d{at}" for at in matches]
    surviving = pq.read_table(path).filter(matches < 0).to_pandas()
    pd.testing.assert_frame_equal(pq.read_table(out / "rows.parquet").to_pandas(), surviving)
    assert f"{(matches >= 0).sum()} of 600 rows" in summary and "3 with missing" in summary
    assert birchdisk.inspect(out) == summary.rstrip("\n")
    pair = json.loads((out / "report.json").read_text())["dedup"]["thresholds"][2]["pairs"][0]
    page = birchdisk.report(out).read_text()
    assert escape(texts[pair["match"]["row"]]) in page and "<b>text" not in page


def test_copied_rows_of_a_csv_file_are_as_written(csv_in_process, tmp_path):
    (path := tmp_path / "in.csv").write_text("zip,name,x,y\n007,a,1.5,2\n010,b,1.5,2\n020,c,3,4\n")
    rows = birchdisk.dedup(path, within=0, columns="x,y", copy_rows=True).rows.to_pydict()
    assert rows == {"zip": ["007", "020"], "name": ["a", "c"], "x": [1.5, 3], "y": [2, 4]}


def test_places_match_within_kilometers_and_a_frame_keeps_its_index():
    places = {"lat": [48.85, 48.86, 51.5], "lon": [2.35, 2.35, -0.1]}
    result = birchdisk.dedup(pd.DataFrame(places, list("abc")), metric="haversine", within=2)
    table = result.duplicates.to_pandas()
    assert table.duplicate.to_dict() == {"a": False, "b": True, "c": False}
    assert table.distance["b"] == pytest.approx(1.112, abs=1e-3)


def test_a_result_beside_the_input_is_not_read_as_input(tmp_path):
    write_embeddings(tmp_path / "in.parquet", with_copies(100))
    for _ in range(2):
        result = birchdisk.dedup(tmp_path, tmp_path, copy_rows=True, overwrite=True)
        assert result.report["rows"]["total"] == 100
    birchdisk.dedup(tmp_path, tmp_path, overwrite=True)
    assert not (tmp_path / "rows.parquet").exists()


TABLE = pd.DataFrame({"age": [31.0, 45, 52], "income": [4e4, 9e4, 7e4], "town": list("aab")})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no vector.*--within 0"),
        ({"similarity": 0.9, "within": 1}, "takes the place of"),
        ({"similarity": 95}, "from 0 to 1"),
        ({"metric": "euclidean"}, "--within"),
        ({"within": 0, "columns": "age,town"}, "town holds text"),
        ({"within": 0, "against": TABLE[["age"]]}, "income"),
        ({"within": 0, "columns": "age", "k": 3}, "does not take"),
    ],
)
def test_wrong_options_get_one_message(options, message):
    with pytest.raises(InputError, match=message):
        birchdisk.dedup(TABLE, **options)


def test_a_reference_of_another_width_is_refused():
    with pytest.raises(InputError, match=r"64 features.*--against has 32"):
        birchdisk.dedup(topics(9)[0], against=topics(9, width=32)[0])


def test_too_little_disk_is_refused_before_any_scan(monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(duplicates, "draw")
    with pytest.raises(InputError, match=r"scratch space.*--spill-dir"):
        birchdisk.dedup(topics(100)[0], tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("quick_search")
def test_a_nightly_result_is_not_replaced(tmp_path):
    (folder := tmp_path / "days").mkdir()
    write_embeddings(folder / "1.parquet", topics(200)[0])
    out = birchdisk.cluster(folder, tmp_path / "out", k=2).output
    write_embeddings(folder / "2.parquet", topics(200, seed=1)[0])
    birchdisk.update(out, folder, out, overwrite=True)
    with pytest.raises(InputError, match="nightly job"):
        birchdisk.dedup(folder, out, overwrite=True)
