"""Carrying cluster ids over from an earlier model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.model.calibration import covered
from birchdisk.model.model import Model
from birchdisk.search import index_for, two_nearest
from birchdisk.system.threads import ThreadPool

_PROTOTYPE_SHARE = 0.1
_NO_MATCH = 2.0  # a cost above that of no partner


def with_matched_ids(model: Model, earlier: Model, threads: ThreadPool) -> Model:
    """`model` with the ids of the earlier clusters that match; the others get unused ids."""
    costs = _costs_by_overlap(model, earlier, threads)
    partner = cheapest_matching(costs, model.n_clusters, earlier.n_clusters)
    ids = earlier.ids[partner]
    n_fresh = int(np.count_nonzero(partner < 0))
    ids[partner < 0] = earlier.next_id + np.arange(n_fresh)
    clusters = replace(model.clusters, ids=ids).in_order(np.argsort(ids))
    next_id = earlier.next_id + n_fresh
    return replace(model, clusters=clusters, next_id=next_id)


def _costs_by_overlap(model: Model, earlier: Model, threads: ThreadPool) -> Callable[[int], Floats]:
    """Clusters are matched by the rows that both cover (Jaccard), which must be most of one's."""
    # The prototypes count too, since a cluster that was polished need not be nearest to any entry.
    points, _, sizes, *_ = model.clusters.prototypes
    entries, n_old = model.summary.entries, earlier.n_clusters
    weights = np.r_[entries.weight, _PROTOTYPE_SHARE * sizes]

    def covering(one: Model) -> Ids:
        """The cluster of each of those, or one past the last."""
        places = CFTable.of(in_space_of(one, model, np.vstack([entries.mean, points])))
        nearest, is_covered = covered(one, places, threads)
        return np.where(is_covered, one.clusters.owners_of(nearest), one.n_clusters)

    new, old = covering(model), covering(earlier)
    old_sizes, order = np.bincount(old, weights, n_old)[:n_old], np.argsort(new)
    starts = np.searchsorted(new[order], np.arange(model.n_clusters + 1))

    def costs(cluster: int) -> Floats:
        own = order[starts[cluster] : starts[cluster + 1]]
        shared, size = np.bincount(old[own], weights[own], n_old)[:n_old], weights[own].sum()
        jaccard = shared / np.maximum(size + old_sizes - shared, 1e-300)
        return np.where(2 * shared > np.minimum(size, old_sizes), 1 - jaccard, _NO_MATCH)

    return costs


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


def closest_numbering(centers: Floats, earlier: Floats) -> Indices:
    """The numbers from 0 for `centers`, each as far as may be that of its match in `earlier`."""
    old, new = CFTable.of(earlier[: len(centers)]), CFTable.of(centers)
    if len(np.unique(nearest := two_nearest(old.mean, new.table).best)) == len(new):
        return nearest.astype(np.int64)
    # No pair is farther apart than this, so a match always costs less than none.
    extent_sq = 2 * (np.ptp(np.vstack([old.mean, centers]), axis=0) ** 2).sum() or 1.0

    def costs(cluster: int) -> Floats:
        return distances_sq(old, np.full(len(old), cluster, np.int32), new) / extent_sq

    numbers = cheapest_matching(costs, len(new), len(old))
    numbers[numbers < 0] = np.arange(len(old), len(new))
    return numbers


def cheapest_matching(costs: Callable[[int], Floats], n_rows: int, n_columns: int) -> Indices:
    """The column of each row, or -1, with the least total cost; no partner costs a row 1.

    Shortest augmenting paths. `costs(row)` is called when needed, so no matrix is held.
    """
    column_of, row_of = np.full(n_rows, -1), np.full(n_columns, -1)
    row_price, column_price = np.zeros(n_rows), np.zeros(n_columns)
    for start in range(n_rows):
        path, came_from = np.full(n_columns, np.inf), np.full(n_columns, -1)
        settled = np.zeros(n_columns, np.bool_)
        row, length, column = start, 0.0, -1
        giving_up, quitter = np.inf, -1
        while row >= 0:
            if length + 1 - row_price[row] < giving_up:
                giving_up, quitter = length + 1 - row_price[row], row
            through = length + costs(row) - row_price[row] - column_price
            shorter = (through < path) & ~settled
            path[shorter], came_from[shorter] = through[shorter], row
            open_path = np.where(settled, np.inf, path)
            column = int(open_path.argmin())
            if giving_up < open_path[column]:
                length, column = giving_up, -1
                break
            length, settled[column], row = path[column], True, row_of[column]
        row_price[start] += length
        taken = settled & (row_of >= 0)
        row_price[row_of[taken]] += length - path[taken]
        column_price[settled] -= length - path[settled]
        if column < 0:
            column, column_of[quitter] = column_of[quitter], -1
        while column >= 0:
            row = row_of[column] = came_from[column]
            column, column_of[row] = column_of[row], column
    return column_of


def in_space_of(model: Model, other: Model, points: Floats) -> Floats:
    """Points of `other`'s prepared space, in that of `model`.

    A feature that `other` lacks is given the mean of the centers.
    """
    if model.preparation.space.takes_coordinates and other.preparation.space.takes_coordinates:
        return points
    means = np.average(model.centers, axis=0, weights=model.sizes)
    points = other.preparation.to_input_units(points)
    if model.components and other.components and model.components is not other.components:
        points = model.components.converted(points, other.components)
    columns = dict(zip(other.features, points.T, strict=True))
    rows = np.empty((len(points), len(means)))
    for axis, name in enumerate(model.features):
        rows[:, axis] = columns.get(name, means[axis])
    return np.ascontiguousarray(model.preparation.to_space(rows), np.float64)
