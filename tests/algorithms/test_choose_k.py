import numpy as np
import pyarrow.parquet as pq
import pytest

from birchdisk.algorithms.choose_k import choose_k
from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD


def choice_for(features):
    return choose_k(CutSilhouette(features, 0, ONE_THREAD), ONE_THREAD)


@pytest.mark.parametrize("k", [2, 7, 23])
def test_separate_groups_are_counted(k):
    rows = 15 * np.eye(k)[np.arange(300) % k] + np.random.default_rng(k).normal(size=(300, k))
    choice = choice_for(CFTable.of(rows))
    assert (choice.k, choice.structure) == (k, True)
    assert max(choice.curve, key=lambda point: point["score"])["k"] == k


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.random((3000, 2)),
        lambda random: random.normal(size=(3000, 5)),
        lambda random: random.lognormal(0, 0.7, (3000, 1)) * random.lognormal(0, 0.2, (3000, 4)),
    ],
    ids=["square", "normal", "skewed"],
)
def test_one_cloud_has_no_structure_and_is_cut_into_a_few_parts(draw):
    choice = choice_for(condensed(CFTable.of(draw(np.random.default_rng(0))), 400))
    assert not choice.structure and 2 < choice.k <= 32


@pytest.mark.parametrize(("side", "width"), [(17, 2), (4, 4)])
def test_hundreds_of_groups_are_counted_from_a_few_entries_each(side, width):
    centers = 12 * np.indices([side] * width).reshape(width, -1).T
    rows = centers.repeat(40, axis=0)
    rows = rows + np.random.default_rng(0).normal(size=rows.shape)
    assert choice_for(condensed(CFTable.of(rows), 3000)).k == len(centers)


def test_counts_on_a_lattice_are_no_clusters():
    values, counts = np.unique(
        np.random.default_rng(0).poisson(3, (20_000, 3)), axis=0, return_counts=True
    )
    assert not choice_for(CFTable.of(values, counts)).structure


def test_a_few_repeated_rows_are_a_cluster_each():
    assert choice_for(CFTable.of(np.eye(5), weight=10)).k == 5


def test_two_rows_are_one_cluster():
    assert choice_for(CFTable.of(np.eye(2)))[:3] == (1, 0, False)


@pytest.mark.parametrize(
    ("name", "k"), [("s1", 15), ("a3", 50), ("unbalance", 8), ("birch_rg2", 100)]
)
def test_the_choice_is_near_the_truth_of_published_sets(shared_data, name, k):
    table = pq.read_table(shared_data / "public" / f"{name}.parquet")
    choice = choice_for(condensed(CFTable.of(np.c_[table["x0"], table["x1"]]), 1500))
    assert abs(choice.k - k) <= 0.05 * k and choice.structure
