"""Which cluster of a new model takes over the rows of each earlier one, for rows that have gone."""

import numpy as np

from birchdisk.data.cf_table import CFTable
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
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
    points = in_space_of(model, earlier, prototypes.points[chosen])
    nearest = index_for(model.clusters.prototypes.points).assign(CFTable.of(points).table).best
    pairs = np.column_stack([old_ids[chosen], model.ids[model.clusters.owners_of(nearest)]])
    pairs, pair_of = np.unique(pairs, axis=0, return_inverse=True)
    votes = np.bincount(pair_of, prototypes.sizes[chosen])
    heaviest = dict(pairs[np.argsort(votes, kind="stable")].tolist())
    return {old: new for old, new in heaviest.items() if old != new}
