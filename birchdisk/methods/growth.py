"""An update's step: each cluster keeps its id and its rows, and new groups get new ids.

No round cluster is searched for again. Each takes in the new rows that it covers, as in MacQueen's
online k-means, and those of an emerging group move none.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.new_groups import Groups, summed
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.methods.method import Clustering, Problem
from birchdisk.model.calibration import widened_reach
from birchdisk.model.clusters import Clusters, GraphClusters
from birchdisk.model.drift import emerging_groups
from birchdisk.model.outlier_rule import spreads
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import index_for, two_nearest
from birchdisk.system.threads import ThreadPool

_SMALL_QUANTILE, _SMALL_PART = 0.25, 0.5  # a small cluster has half the rows of the lower quartile
_LEAST_NIGHT = 0.1  # the share of the model's rows that an update is taken to bring at least
_FADED_ROWS = 0.5  # a cluster that --decay leaves with less has none


def grown(
    problem: Problem, options: ClusteringOptions, threads: ThreadPool
) -> tuple[Clustering, Groups] | None:
    """The earlier clusters with the new rows, and the groups that are still too small for one.

    None if the options, or the loss of clusters, call for clustering the summary anew.
    """
    earlier, unit = problem.earlier, problem.summary.row_weight
    if not (earlier and earlier.clusters.is_round) or problem.fade == 0:
        return None
    if options.n_clusters not in ("auto", earlier.n_clusters) or options.max_diameter is not None:
        return None
    before, k = earlier.clusters, earlier.n_clusters
    groups = emerging_groups(problem.new, before, earlier, problem.fade, unit, threads)
    sure = np.flatnonzero(groups.is_sure)
    whole, drawn = _with_rows(problem, groups, options, threads)

    stays = _have_rows(problem, before, whole.weight[:k], threads)
    if not stays.any() or not (problem.may_grow or stays.all()):
        return None
    is_large = _are_large(problem, whole.weight[:k][stays], whole.weight[k:], drawn[k:])
    is_large &= problem.may_grow
    founded = Clusters.of(whole[k:][is_large], before.space)
    ids = np.r_[before.ids, earlier.next_id + founded.ids]

    centers, radii, sizes = before.centers.copy(), before.radii.copy(), whole.weight[:k].copy()
    moved = (drawn[:k] > 0) if problem.fade else sizes > 0
    centers[moved], radii[moved] = before.space.centers_and_radii(whole[:k][moved])
    sizes[sizes == 0] = np.minimum(before.sizes, unit)[sizes == 0]
    lines = (centers, founded.centers), (radii, founded.radii), (sizes, founded.sizes)
    centers, radii, sizes = map(np.concatenate, lines)
    clusters = replace(before, centers=centers, radii=radii, sizes=sizes, ids=ids, parents=None)
    waiting = np.setdiff1d(np.arange(len(groups.whole)), sure[is_large])
    kept = np.flatnonzero(np.r_[stays, np.ones(len(founded), np.bool_)])
    return Clustering(clusters.in_order(kept), keeps_ids=True), groups.only(waiting)


def with_new_groups(
    problem: Problem, found: Clustering, threads: ThreadPool
) -> tuple[Clustering, Groups | None]:
    """Give the large emerging groups ids in a graph that has kept its own, and return the others.

    Its communities show only a new topic that is well apart. A group takes the entries that are
    nearer to it than to any cluster's mean.
    """
    clusters, earlier, unit = found.clusters, problem.earlier, problem.summary.row_weight
    if not (
        earlier and problem.may_grow and found.keeps_ids and isinstance(clusters, GraphClusters)
    ):
        return found, None
    groups = emerging_groups(problem.new, clusters, earlier, problem.fade, unit, threads)
    weights = (unit * one.weight * groups.is_sure for one in (groups.whole, groups.new))
    large, k = np.flatnonzero(_are_large(problem, clusters.sizes, *weights)), len(clusters)
    if not len(large):
        return found, groups
    points, _, sizes, owners, _ = clusters.entries
    entries = clusters.space.clusters_at(points, sizes, clusters.graph.radii)
    rivals = clusters.as_features().joined(groups.whole[large])
    best = two_nearest(rivals.mean, entries.table, threads).best
    moves = best >= k
    moves &= np.isin(owners, owners[~moves])  # or a cluster would be left without entries
    founded, labels = np.unique(np.where(moves, best, owners), return_inverse=True)
    owners, n_new = labels.astype(np.int32), len(founded) - k
    whole = Clusters.of(pooled(entries, owners, k + n_new), clusters.space)
    first_id = max(earlier.next_id, int(clusters.ids.max()) + 1)
    clusters = replace(
        clusters,
        centers=whole.centers,
        radii=whole.radii,
        sizes=whole.sizes,
        ids=np.r_[clusters.ids, first_id + whole.ids[:n_new]],
        entries=clusters.entries._replace(owners=owners),
        graph=clusters.graph._replace(
            first_sizes=np.where(moves, sizes, clusters.graph.first_sizes)
        ),
    )
    waiting = np.setdiff1d(np.arange(len(groups.whole)), large[founded[k:] - k])
    return found._replace(clusters=clusters), groups.only(waiting)


def _with_rows(
    problem: Problem, groups: Groups, options: ClusteringOptions, threads: ThreadPool
) -> tuple[CFTable, Floats]:
    """The clusters and then the sure groups, with all their rows; and their new rows' weight."""
    earlier, summary = problem.earlier, problem.summary
    assert earlier
    clusters, sure, unit = earlier.clusters, groups.whole[groups.is_sure], summary.row_weight
    centers, radii = clusters.space.centers_and_radii(sure)
    index = index_for(np.vstack([clusters.centers, centers]))
    scales = spreads(clusters)
    scales = np.r_[scales, np.maximum(radii, scales.min())]

    def pooled_near(features: CFTable) -> CFTable:
        labels, gaps_sq = index.nearest(features.table, threads)
        if options.outliers == "exclude":
            # These rows set the reach too, since a model of a few rows cannot know its own.
            ratios = np.sqrt(gaps_sq + features.radius**2) / scales[labels]
            labels[ratios > widened_reach(earlier, ratios, features.weight / unit, threads)] = len(
                scales
            )
        return pooled(features, labels, len(scales) + 1)[:-1]

    drawn = CFTable.of(np.zeros((len(scales), sure.n_features)), 0.0)
    for features in _new_rows(problem):
        drawn = summed(drawn, pooled_near(features))
    prior = CFTable.of(sure.mean, sure.weight - groups.new.weight[groups.is_sure])
    prior.scatter[:] = prior.weight * sure.radius**2
    prior.reweight(unit)
    old = clusters.as_features()
    old.reweight(problem.fade or 1)
    old = old.joined(prior)
    if problem.fade is None:  # rows have left, and only the entries know which
        left = pooled_near(summary.features)
        if not clusters.polished:
            return left, drawn.weight
        # A polished center is sharper than the entries, so they only say how much of it is left.
        weights = np.maximum(left.weight - drawn.weight, 0)
        old = CFTable.of(old.mean, weights, weights * old.radius**2)
    return summed(old, drawn), drawn.weight


def _new_rows(problem: Problem) -> Iterator[CFTable]:
    """A sample of the new rows, if one was taken because their entries blur them; else those."""
    if (sample := problem.sample) and sample.n_rows:
        for records in sample.blocks():
            weights = sample.record_type.weights(records) / sample.share
            yield CFTable.of(records[:, : problem.preparation.width], weights)
    elif problem.new and problem.new.n_entries:
        yield problem.new.features


def _have_rows(problem: Problem, clusters: Clusters, sizes: Floats, threads: ThreadPool) -> Flags:
    summary = problem.summary
    if problem.fade is not None:
        return (sizes >= _FADED_ROWS * summary.row_weight) | (problem.fade == 1)
    # A cluster that got no entry may still have rows, within an entry that lies over its center.
    features, have_rows = summary.features, sizes > 0
    best, _, gaps_sq = two_nearest(features.mean, clusters.centers[~have_rows], threads)
    have_rows[~have_rows] = gaps_sq < features.radius[best] ** 2
    return have_rows


def small_size(sizes: np.ndarray) -> float:
    """The size that a new group must reach to get an id beside clusters of these sizes."""
    return _SMALL_PART * float(np.quantile(sizes, _SMALL_QUANTILE))


def _are_large(problem: Problem, sizes: Floats, groups: Floats, drawn: Floats) -> Flags:
    """Which groups are as large as a small cluster: in all, or among the new rows."""
    small = small_size(sizes)
    share = problem.new.weight / problem.summary.weight if problem.new else 0
    return (groups > 0) & ((groups >= small) | (drawn >= small * max(share, _LEAST_NIGHT)))
