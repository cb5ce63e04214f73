"""Which new partitions the gate holds back, and which features it blames."""

import numpy as np

import birchdisk
from birchdisk.algorithms.summarizer import Summarizer
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.data.source import Block
from birchdisk.nightly.gate import Gate
from birchdisk.options.settings import Settings
from birchdisk.system.threads import ONE_THREAD


def around(centers, n_rows, seed):
    centers = np.atleast_2d(centers)
    noise = np.random.default_rng(seed).normal(size=(n_rows, centers.shape[1]))
    return centers[np.arange(n_rows) % len(centers)] + noise


def misfit(model, rows):
    settings, prepared = Settings({}), model.preparation.apply(Block(rows, None))
    with Summarizer(TreeShape(rows.shape[1], 256), settings.tree, ONE_THREAD) as summarizer:
        summarizer.add_rows(prepared.rows)
        summary = summarizer.finish()
    gate = Gate(model, settings.clustering.max_drift, ONE_THREAD)
    return gate.misfit("day=1", summary, prepared.skipped)


def test_a_unit_too_small_is_held_back_though_it_makes_no_outliers():
    centers = [[0, 0], [0, 20], [20, 0]]
    model = birchdisk.cluster(around(centers, 1200, 0), k=3).model
    assert not misfit(model, around(centers[0], 300, 1)), "as small, but like their cluster's rows"
    assert misfit(model, around(centers, 300, 2) / 100).features == ["x0", "x1"]


def test_a_logged_column_in_cents_is_held_back():
    rows = np.random.default_rng(0).lognormal(3, 2, (1800, 4))
    model = birchdisk.cluster(rows[:1500], k=4, log=["x0", "x1", "x2", "x3"]).model
    assert not misfit(model, rows[1500:])
    assert misfit(model, rows[1500:] * (100, 1, 1, 1)).features == ["x0"]


def test_steady_nights_pass_with_heavy_tails_many_gaps_and_few_rows():
    def rows(n_rows, seed):
        random = np.random.default_rng(seed)
        values = random.lognormal(0, 1.5, (n_rows, 3))
        values[random.random(n_rows) < 0.6, 1] = np.nan
        return np.column_stack([values, np.full(n_rows, seed % 7)])  # and the day of the week

    week = np.vstack([rows(400, seed) for seed in range(7)])
    model = birchdisk.cluster(week, k=4, missing="skip", scale="standard").model
    for seed, n_rows in enumerate((2, 5, 40, 2000, 300) * 3, 7):
        assert not misfit(model, rows(n_rows, seed))


def test_usual_values_in_a_new_combination_are_not_explained_by_equal_ranges():
    model = birchdisk.cluster(around([[0, 0], [100, 100]], 1200, 0), k=2).model
    said = " ".join(misfit(model, around([[0, 100], [100, 0]], 300, 1)).causes)
    assert "is mostly" not in said and "from the row's nearest center" in said
