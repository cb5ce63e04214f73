"""Which cluster of a new model takes over the rows of each earlier one, for rows that have gone."""

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.model.model import Model
from birchdisk.search import index_for


def successors_of(earlier: Model, model: Model, keeps_ids: bool) -> dict[int, int]:
    """The ids of `earlier` that change, each with the id of the cluster nearest to most of it.

    If `model` `keeps_ids`, only those change that it lacks. The two must share a feature.
    """
    changing = np.setdiff1d(earlier.ids, model.ids) if keeps_ids else earlier.ids
    prototypes = earlier.clusters.prototypes
    old_ids = earlier.ids[prototypes.owners]
    if not (chosen := np.isin(old_ids, changing)).any():
        return {}
    points = _in_space_of(model, earlier, prototypes.points[chosen])
    nearest = index_for(model.clusters.prototypes.points).assign(CFTable.of(points).table).best
    pairs = np.column_stack([old_ids[chosen], model.ids[model.clusters.owners_of(nearest)]])
    pairs, pair_of = np.unique(pairs, axis=0, return_inverse=True)
    votes = np.bincount(pair_of, prototypes.sizes[chosen])
    heaviest = dict(pairs[np.argsort(votes, kind="stable")].tolist())
    return {old: new for old, new in heaviest.items() if old != new}


def _in_space_of(model: Model, earlier: Model, points: Floats) -> Floats:
    """A feature that `earlier` lacks is given the mean of the centers."""
    values = earlier.preparation.to_input_units(points)
    rows = np.tile(np.average(model.centers, axis=0, weights=model.sizes), (len(points), 1))
    axes = {name: axis for axis, name in enumerate(earlier.features)}
    for axis, name in enumerate(model.features):
        if name in axes:
            rows[:, axis] = values[:, axes[name]]
    return np.ascontiguousarray(model.preparation.to_space(rows), np.float64)
