import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk import InputError, kernels
from birchdisk.commands import sample as sample_command
from birchdisk.curation import coverage, equal_parts, facility_location
from birchdisk.curation.equal_parts import EqualPartsCollector
from tests.support.embeddings import near, topics, write_embeddings
from tests.support.interrupting import interrupted


@pytest.fixture(params=["clusters", "greedy", "balanced"])
def way(request, monkeypatch):
    """The options of each way to choose rows."""
    if request.param == "greedy":
        monkeypatch.setattr(sample_command, "_most_clustered", lambda _: 0)
    return {"strategy": "balanced"} if request.param == "balanced" else {}


def rows_of(result):
    return result.sample["row"].to_numpy()


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=12), st.integers(1, 200), st.integers(1, 4)
)
def test_parts_are_equal_at_each_level_but_for_those_that_run_out(sizes, n, n_parents):
    sizes = np.array(sizes)
    parents = np.arange(len(sizes)) % n_parents
    parts = equal_parts.equal_parts(sizes, parents[:, None], n)
    assert parts.sum() == min(n, sizes.sum()) and (parts <= sizes).all()
    families = [(parts[parents == one], sizes[parents == one]) for one in set(parents)]
    for own, most in [*families, (np.bincount(parents, parts), np.bincount(parents, sizes))]:
        assert (own[own < most] >= own.max() - 1).all()


@given(st.integers(0, 99))
def test_lazy_picks_are_those_of_plain_greed(seed):
    distances = np.random.default_rng(seed).integers(1000, size=(20, 20)).astype("f4")
    nearest, picks, (bounds, gains) = (
        np.full(20, 1000, "f4"),
        np.empty(20, "i4"),
        np.empty((2, 20), "f4"),
    )
    n = kernels.coverage.pick(distances, nearest.copy(), 5.0, bounds, picks, gains)
    for pick, gain in zip(picks[:n], gains, strict=False):
        plain = np.maximum(nearest - distances, 0).sum(axis=1)
        assert gain == plain[pick] == plain.max() >= 5
        nearest = np.minimum(nearest, distances[pick])
    assert np.maximum(nearest - distances, 0).sum(axis=1).max() < 5


@pytest.mark.parametrize("n", [1, 37, 0.5, 297, 300])
def test_there_are_exactly_n_distinct_rows_and_unusable_ones_come_last(way, n):
    rows = topics(300, width=8)[0]
    rows[100:200], rows[[3, 50, 250]] = rows[0], np.nan
    result = birchdisk.sample(rows, n=n, **way)
    chosen, n = rows_of(result), 150 if n == 0.5 else n
    assert len(chosen) == n and (np.diff(chosen) > 0).all()
    assert chosen[result.sample["cluster"].to_numpy() < 0].tolist() == [3, 50, 250] * (n == 300)
    assert result.report["rows"] == {"total": 300, "skipped": 3, "surviving": n}


@pytest.mark.parametrize("way", ["greedy"], indirect=True)
def test_the_few_usable_rows_among_very_many_are_found(way):
    rows = np.full((30_000, 8), np.nan)
    rows[500::1000] = topics(30, width=8)[0]
    assert (rows_of(birchdisk.sample(rows, n=20)) % 1000 == 500).all()


def test_a_common_topic_does_not_drown_the_rare_ones(way, monkeypatch):
    monkeypatch.setattr(facility_location, "MAX_GROUP_ROWS", 400)
    rows, truth = topics(8000)
    rows[2000:], truth[2000:] = near(np.tile(rows[truth == 0][0], (6000, 1)), 0.1), 0
    counts = np.bincount(truth[rows_of(birchdisk.sample(rows, n=200, **way))], minlength=20)
    assert counts.max() <= 40 and counts.min() >= 3  # at random, 150 and 2 would be usual


@pytest.mark.parametrize("way", ["clusters", "greedy"], indirect=True)
def test_a_diverse_sample_covers_better_than_a_random_one(way):
    rows = topics(5000, width=8)[0]
    chosen = rows_of(birchdisk.sample(rows, n=200))
    gaps = [1 - (rows @ some.T).max(axis=1).mean() for some in (rows[chosen], rows[:200])]
    assert gaps[0] < 0.9 * gaps[1]


def test_by_default_a_common_topic_is_one_cluster_however_many_centers_it_draws():
    rows, truth = topics(40_000, 10, width=128)
    taken = (truth == 0) | (np.arange(len(rows)) < 2000)
    result = birchdisk.sample(rows[taken], n=500, strategy="balanced")
    assert np.bincount(truth[taken][rows_of(result)]) == pytest.approx([50] * 10, abs=5)


def test_levels_give_a_parent_of_many_clusters_no_more_than_a_lone_one():
    random = np.random.default_rng(0)
    centers = np.array([[0, 0], [1000, 0], [1000, 30], [1030, 0], [1030, 30]])
    truth = random.integers(5, size=2000)
    rows = centers[truth] + random.normal(size=(2000, 2))
    result = birchdisk.sample(rows, n=80, strategy="balanced", k=5, levels=2, scale="none")
    assert np.bincount(truth[rows_of(result)]).tolist() == [40, 10, 10, 10, 10]
    assert np.bincount(result.sample["parent_1"]).tolist() == [40, 40]


def test_dropping_candidates_early_and_resuming_change_no_row(way, monkeypatch, tmp_path):
    rows, truth = topics(5000, width=512)
    path = write_embeddings(tmp_path / "in.parquet", rows[np.argsort(truth)])
    options = way | {"n": 100, "checkpoint_seconds": 0, "resume": True, "effort": "fast"}
    monkeypatch.setattr(coverage, "piece_rows", lambda _: 2000)
    expected = birchdisk.sample(path, threads=1, **options)
    monkeypatch.setattr(equal_parts, "_MIN_WAITING", 0)
    pick = coverage._Picking._pick

    def pick_until_interrupted(self, *rest):
        if self._n_files:
            raise KeyboardInterrupt
        pick(self, *rest)

    with monkeypatch.context() as patch, interrupted(EqualPartsCollector):
        patch.setattr(coverage._Picking, "_pick", pick_until_interrupted)
        birchdisk.sample(path, tmp_path / "out", **options)
    result = birchdisk.sample(path, tmp_path / "out", threads=3, **options)
    assert result.report["checkpoints"]["resumed"]["choose"] and result.sample == expected.sample


def test_the_command_names_each_row_and_copies_it(command, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        write_embeddings(
            folder / f"{name}.parquet", topics(200, seed=ord(name))[0], cluster=[name] * 200
        )
    summary = command("sample", folder, "-n", 30, "-o", tmp_path / "out", "--copy-rows").stdout
    chosen, copied = (pq.read_table(tmp_path / "out" / f"{n}.parquet") for n in ("sample", "rows"))
    assert chosen.column_names == ["doc_id", "file", "row", "cluster"] and "30 of 400" in summary
    for one, whole in zip(chosen.to_pylist(), copied.to_pylist(), strict=True):
        assert pq.read_table(one["file"]).slice(one["row"], 1).to_pylist() == [whole]
        assert one["doc_id"] == whole["doc_id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs -n"),
        ({"n": 2.5}, "whole number"),
        ({"n": 0}, "a number of rows"),
        ({"n": 11}, "more than the input's 10 rows"),
        ({"n": 3, "levels": "auto"}, "--strategy balanced"),
        ({"n": 3, "similarity": 0.9}, "does not take"),
    ],
)
def test_wrong_options_get_one_message(options, message):
    with pytest.raises(InputError, match=message):
        birchdisk.sample(topics(10)[0], **options)
