import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk.algorithms.tree import UNWEIGHTED, CFTree, TreeFullError
from birchdisk.algorithms.tree_shape import Limit, TreeShape
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ThreadPool
from tests.support import reference
from tests.support.tables import blobs
from tests.support.tree_check import check_tree

DISTANCES, CRITERIA = ["d0", "d1", "d2", "d3", "d4"], ["variance", "radius", "diameter"]


def add_in_blocks(tree, rows):
    while len(rows):
        n_taken, waiting = tree.absorb_rows(rows[:500], UNWEIGHTED, ThreadPool())
        while len(waiting := tree.insert(waiting)):
            tree.rebuild()
        rows = rows[n_taken:]


def add_one_by_one(tree, rows):
    for row in rows:
        _, unabsorbed = tree.absorb_rows(row[None], UNWEIGHTED, ThreadPool())
        assert not len(tree.insert(unabsorbed))


def filled(rows, capacity=200, **options):
    tree = CFTree(TreeShape(rows.shape[1], capacity, 4, 5), **options)
    assert len(tree.insert(CFTable.of(rows))), "the rows should overflow the tree"
    return tree


@pytest.mark.parametrize("refinement", [False, True])
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("distance", DISTANCES)
def test_with_blocks_of_one_row_the_tree_equals_the_plain_reference(
    distance, criterion, refinement
):
    rows, _ = blobs(110, 3, 6, spread=3, seed=DISTANCES.index(distance))
    threshold_sq = {"variance": 0.7, "radius": 0.3, "diameter": 1.0}[criterion]
    tree = CFTree(TreeShape(3, 400, 4, 6), threshold_sq, criterion, distance, refinement)
    plain = reference.Birch(4, 6, threshold_sq, criterion, distance, refinement)
    add_one_by_one(tree, rows)
    for row in rows:
        plain.insert(row)

    check_tree(tree)
    assert tree.height >= 3 and tree.n_entries < len(rows)
    assert [len(leaf) for leaf in tree.leaves()] == [len(leaf) for leaf in plain.leaves()]
    expected = [
        [*entry.mean(axis=0), len(entry), reference.scatter(entry)]
        for leaf in plain.leaves()
        for entry in leaf
    ]
    np.testing.assert_allclose(tree.entries().table, expected, atol=1e-9)


@pytest.mark.parametrize(("slots", "width"), [(4, 1), (7, 2), (7, 3), (32, 5), (32, 6), (70, 5)])
@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_routing_by_keys_finds_what_the_float64_descent_finds(slots, width, scale):
    rows = (blobs(600, width, 10, spread=3)[0] + 1e4) * scale
    by_keys, exact = (
        CFTree(TreeShape(width, 900, slots, slots), scale**2, merge_refinement=True)
        for _ in range(2)
    )
    add_one_by_one(by_keys, rows)
    exact.insert(CFTable.of(rows))
    np.testing.assert_allclose(by_keys.entries().table, exact.entries().table, rtol=1e-8)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 128]), st.sampled_from(CRITERIA), st.booleans())
def test_a_rebuild_makes_room_keeps_every_row_and_never_collapses(seed, width, criterion, refine):
    tree = filled(
        blobs(400, width, 5, spread=1, seed=seed)[0], criterion=criterion, merge_refinement=refine
    )
    before, weight = tree.n_entries, tree.entries().weight.sum()
    tree.rebuild()
    check_tree(tree)
    assert 0.5 * before <= tree.n_entries <= 0.8 * before
    assert tree.entries().weight.sum() == weight
    assert tree.threshold_sq > 0
    assert not len(tree.insert(CFTable.of(np.full((1, width), 1e6))))


def test_a_rebuild_makes_room_when_every_distance_ties():
    tree = filled(np.eye(300))
    before = tree.n_entries
    tree.rebuild()
    check_tree(tree)
    assert 0.5 * before <= tree.n_entries < before


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("measure", ["radius", "diameter"])
def test_a_tree_grows_rather_than_let_an_entry_pass_its_limit(measure, ordered):
    rows, _ = blobs(20_000, 2, 4)
    tree = CFTree(TreeShape(2, 200, max_capacity=10_000, limit=Limit(measure, 0.15)))
    add_in_blocks(tree, rows[np.argsort(rows[:, 0])] if ordered else rows)
    check_tree(tree)
    entries = tree.entries()
    assert 200 < len(entries) < len(rows) / 3 and entries.weight.sum() == len(rows)
    assert getattr(entries, measure).max() <= 0.15 * (1 + 1e-9)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_threshold_that_is_the_limit_never_rises_though_the_tree_is_full(criterion):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    shape = TreeShape(3, 100, max_capacity=800, limit=Limit(criterion, 0.01))
    tree = CFTree(shape, 0.01**2, criterion)
    with pytest.raises(TreeFullError):
        add_in_blocks(tree, rows)
    assert tree.shape.capacity == 800 and tree.threshold_sq == 0.01**2


def test_the_shape_counts_every_array_of_the_tree():
    shape = TreeShape(7, 1000, 40, 20)
    tree = CFTree(shape)
    arrays = [*tree.nodes, tree.keys.slots.base, tree.keys.origin, tree.groups.of_entry]
    assert sum(array.nbytes for array in arrays) == shape.array_bytes


@given(st.integers(1, 800), st.integers(2**14, 2**26))
def test_the_tree_for_a_budget_is_the_largest_that_fits(width, budget):
    shape = TreeShape(width, 1).within(budget)
    assert shape.capacity == 0 or shape.peak_bytes <= budget
    assert TreeShape(width, shape.capacity + 1).peak_bytes > budget


def first_entry(tree):
    return next(tree.leaves())[0]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda t: np.add.at(t.pool.weight, first_entry(t), 1), "not the sum"),
        (lambda t: np.add.at(t.pool.mean, first_entry(t), 1), "not the sum"),
        (lambda t: np.add.at(t.pool.scatter, first_entry(t), 1), "not the sum"),
        (lambda t: np.add.at(t.nodes.parent, first_entry(t), 1), "parent link"),
        (lambda t: np.put(t.nodes.n_children, 0, 6), "overfull"),
        (lambda t: np.put(t.pool.weight, np.argmin(t.pool.weight), 1), "not linked"),
        (lambda t: np.add.at(t.nodes.state["height"], 0, -1), "depth"),
        (lambda t: np.add.at(t.nodes.state["n_entries"], 0, 1), "count of entries"),
        (lambda t: np.put(t.nodes.state["threshold_sq"], 0, 0), "T is exceeded"),
    ],
)
def test_check_finds_a_broken_tree(damage, complaint):
    tree = filled(blobs(400, 2, 5)[0], criterion="radius")
    tree.rebuild()
    check_tree(tree)
    damage(tree)
    with pytest.raises(AssertionError, match=complaint):
        check_tree(tree)
