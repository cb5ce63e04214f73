"""`--levels`: parents that nest exactly, in every file and on every night."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk.algorithms.levels import even_counts, nested_parents
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD
from tests.support.tables import write

PARENTS = ["parent_1", "parent_2"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nested_groups(n, seed=0):
    """Twelve groups, in six pairs, in two halves."""
    random = np.random.default_rng(seed)
    group = random.integers(12, size=n)
    places = np.c_[1000 * (group // 6) + 100 * (group // 2 % 3), 15 * (group % 2)]
    return places + random.normal(size=(n, 2)), group


def assert_parents_are_the_models(labels, out="out"):
    clusters = pd.read_parquet(Path(out, "clusters.parquet")).set_index("cluster")
    names = [name for name in clusters if name.startswith("parent_")]
    assert [name for name in labels if name.startswith("parent_")] == names
    assert np.array_equal(labels[names], clusters.loc[labels.cluster, names])


@given(st.integers(0, 1000), st.lists(st.integers(1, 39), min_size=1, max_size=3, unique=True))
def test_each_level_has_its_count_and_lies_within_the_next(seed, counts):
    random, counts = np.random.default_rng(seed), sorted(counts, reverse=True)
    clusters = CFTable.of(random.normal(size=(40, 3)), random.uniform(1, 50, 40))
    parents = nested_parents(clusters, counts, seed, ONE_THREAD)
    for level, count in enumerate(counts):
        assert set(parents[:, level]) == set(range(count))
        assert len(np.unique(parents[:, level:], axis=0)) == count


def test_auto_divides_by_one_factor():
    assert even_counts(125) == [25, 5] and even_counts(10_000) == [1000, 100, 10]
    assert even_counts(2) == []


def test_a_models_levels_give_way_to_another_k():
    rows = nested_groups(600)[0]
    first = birchdisk.cluster(rows, k=6, levels=[4, 2])
    assert birchdisk.recluster(first, k=3).report["levels"] == [2]
    few = birchdisk.cluster(rows, k=2)
    assert birchdisk.cluster(rows, k=12, levels=[4, 2], match=few).report["levels"] == [4, 2]


@pytest.mark.parametrize("method", ["kmeans", "ward", "density"])
def test_levels_find_the_pairs_and_the_halves(method):
    rows, group = nested_groups(3000)
    result = birchdisk.cluster(rows, k=12, method=method, levels=[6, 2])
    labels = result.labels.to_pandas()
    for name, truth in zip(PARENTS, (group // 2, group // 6), strict=True):
        assert len(set(zip(labels[name], truth, strict=True))) == truth.max() + 1
    assert_parents_are_the_models(labels, result)
    assert result.report["levels"] == [6, 2]


def test_predict_and_recluster_have_levels_and_a_skipped_row_has_no_parent():
    rows = nested_groups(600)[0]
    birchdisk.recluster(birchdisk.cluster(rows, k=12), "model", levels="auto")
    rows[0] = np.nan
    birchdisk.predict("model", rows, "out", labels_format="hdf5")
    with h5py.File("out/labels.h5") as file:
        labels = pd.DataFrame({name: file[name][...] for name in ["cluster", *PARENTS]})
    assert labels.iloc[0].tolist() == [-1, -1, -1]
    assert_parents_are_the_models(labels[1:])


def test_the_labels_of_all_nights_follow_the_levels():
    def night(number, **options):
        write(Path("in", f"{number}.parquet"), nested_groups(600, number)[0])
        model = birchdisk.update("out", "in", "out", overwrite=True, **options).model
        assert_parents_are_the_models(labels := pd.read_parquet("out/labels"))
        assert len(labels) == 600 * (number + 1)
        return model

    write(Path("in", "0.parquet"), nested_groups(600)[0])
    birchdisk.cluster("in", "out", k=12)
    first = night(1, levels="6,2")
    assert np.array_equal(night(2).parents, first.parents)
    assert night(3, k=8, levels=3).parents.shape == (8, 1)
    assert night(4, levels="none").parents.shape == (8, 0)


def test_levels_never_replace_a_kept_column_of_earlier_labels():
    for number in range(2):
        write(Path("in", f"{number}.parquet"), nested_groups(99, number)[0], parent_1=["a"] * 99)
        if not number:
            birchdisk.cluster("in", "out", k=12, keep="parent_1")
    with pytest.raises(birchdisk.InputError, match="keep a column of the input named 'parent_1'"):
        birchdisk.update("out", "in", "out", overwrite=True, levels=2)


@pytest.mark.parametrize(
    ("levels", "message"), [("4,6", "falling"), ("12", "no coarser"), ("0", "falling")]
)
def test_levels_that_cannot_nest_are_refused(levels, message):
    with pytest.raises(birchdisk.InputError, match=message):
        birchdisk.cluster(nested_groups(50)[0], k=12, levels=levels)
