"""Carrying cluster ids over from an earlier model."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq
from birchdisk.data.arrays import Flags, Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.model.coverage import OUTLIER_RADII, Balls
from birchdisk.model.emerging import own_clusters
from birchdisk.model.model import Model
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_CACHED_COSTS = 2**20
_NO_MATCH = 2.0  # a cost above that of no partner


def with_matched_ids(model: Model, earlier: Model, threads: ThreadPool) -> Model:
    """`model` with the ids of the earlier clusters that match; the others get unused ids."""
    cores = Balls.of_cores(model, threads)
    emerged, still_emerging = _emerged(model, cores, earlier)
    if model.clusters.is_round and earlier.clusters.is_round:
        costs = _costs_by_distance(model, earlier, cores, emerged, threads)
    else:
        costs = _costs_by_overlap(model, earlier, threads)
    # In many dimensions most pairs are in reach, so the matching asks for a row many times.
    costs = lru_cache(_CACHED_COSTS // earlier.n_clusters)(costs)
    partner = cheapest_matching(costs, model.n_clusters, earlier.n_clusters)
    ids = earlier.ids[partner]
    n_fresh = int(np.count_nonzero(partner < 0))
    ids[partner < 0] = earlier.next_id + np.arange(n_fresh)
    clusters = replace(model.clusters, ids=ids).in_order(np.argsort(ids))
    next_id = earlier.next_id + n_fresh
    return replace(model, clusters=clusters, next_id=next_id, emerging=still_emerging)


def _costs_by_distance(
    model: Model, earlier: Model, cores: Balls, emerged: Flags, threads: ThreadPool
) -> Callable[[int], Floats]:
    old = CFTable.of(in_space_of(model, earlier, earlier.clusters.centers))
    new = CFTable.of(model.clusters.centers)
    # A cluster is still itself within its radius, or nearer than halfway to its old neighbor.
    neighbor = two_nearest(old.mean, old.table, threads).second
    halfway_sq = distances_sq(old, neighbor, old) / 4 if len(old) > 1 else np.full(1, np.inf)
    new_radii_sq, were = model.radii**2, Balls.of_clusters(earlier, threads)

    def costs(cluster: int) -> Floats:
        allowed_sq = np.maximum(halfway_sq, max(new_radii_sq[cluster], 1e-300))
        found = distances_sq(old, np.full(len(old), cluster, np.int32), new) / allowed_sq
        # It is another segment if the old cluster would call both its center and its core outliers.
        near = np.flatnonzero(found < _NO_MATCH)
        places = in_space_of(earlier, model, np.array([new.mean[cluster], cores.centers[cluster]]))
        gaps = np.linalg.norm(were.centers[near] - places[:, None], axis=2).min(axis=0)
        found[near[emerged[cluster] | (gaps > OUTLIER_RADII * were.radii[near])]] = _NO_MATCH
        return found

    return costs


def _costs_by_overlap(model: Model, earlier: Model, threads: ThreadPool) -> Callable[[int], Floats]:
    """Two rings may share a center, so shapes are matched by the rows that both cover (Jaccard)."""
    entries = model.summary.entries

    def covering(one: Model) -> Ids:
        """Each entry's cluster, or one past the last."""
        points = CFTable.of(in_space_of(one, model, entries.mean))
        nearest, reach = Balls.of_clusters(one, threads).assign(points, threads)
        return np.where(reach <= OUTLIER_RADII, one.clusters.owners_of(nearest), one.n_clusters)

    new, old, n_old = covering(model), covering(earlier), earlier.n_clusters
    old_sizes = np.bincount(old, entries.weight, n_old)[:n_old]

    def costs(cluster: int) -> Floats:
        weights = entries.weight[own := new == cluster]
        shared, size = np.bincount(old[own], weights, n_old)[:n_old], weights.sum()
        jaccard = shared / np.maximum(size + old_sizes - shared, 1e-300)
        return np.where(2 * shared > np.minimum(size, old_sizes), 1 - jaccard, _NO_MATCH)

    return costs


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
    columns = dict(zip(other.features, other.preparation.to_input_units(points).T, strict=True))
    rows = np.empty((len(points), len(means)))
    for axis, name in enumerate(model.features):
        rows[:, axis] = columns.get(name, means[axis])
    return np.ascontiguousarray(model.preparation.to_space(rows), np.float64)


def _emerged(model: Model, cores: Balls, earlier: Model) -> tuple[Flags, CFTable | None]:
    """The clusters that are now mostly a group that was emerging, and the groups that still are."""
    emerged, groups = np.zeros(model.n_clusters, np.bool_), earlier.emerging
    if groups is None or not len(groups):
        return emerged, groups
    # A refit may scale the features anew. A point one radius away shows by how much.
    centers = in_space_of(model, earlier, groups.mean)
    corner = in_space_of(
        model, earlier, groups.mean + groups.radius[:, None] / groups.n_features**0.5
    )
    scatter = groups.weight * ((corner - centers) ** 2).sum(axis=1)
    groups = CFTable.of(centers, groups.weight, scatter)
    own = own_clusters(groups, model, cores)
    emerged[model.clusters.owners_of(own[own >= 0])] = True
    return emerged, groups[own < 0]
