"""An update's step: each cluster keeps its id and its rows, and new groups get new ids.

No round cluster is searched for again. Each takes in the new rows that it covers, as in MacQueen's
online k-means, and those of an emerging group move none.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq, pooled
from birchdisk.algorithms.new_groups import Groups, reweighted, summed
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary
from birchdisk.methods.method import Clustering, Problem, Update
from birchdisk.model.calibration import covered, widened_reach
from birchdisk.model.clusters import Clusters
from birchdisk.model.drift import emerging_groups
from birchdisk.model.outlier_rule import normal_reach, spreads
from birchdisk.model.scoring import clustered_features
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import index_for, two_nearest
from birchdisk.system.threads import ThreadPool

_SMALL_QUANTILE, _SMALL_PART = 0.25, 0.5  # a small cluster has half the rows of the lower quartile
_MIN_UPDATE = 0.1  # the share of the model's rows that an update is taken to bring at least
_SHED_FROM = 0.9  # of the largest squared distance, in each step of narrowing a cluster
_FADED_ROWS = 0.5  # a cluster that --decay leaves with less has none


def grown(
    problem: Problem, update: Update, options: ClusteringOptions, threads: ThreadPool
) -> Clustering | None:
    """The earlier clusters with the new rows, and the groups that are still too small for one.

    None if the options, or the loss of clusters, call for clustering the summary anew.
    """
    earlier, unit = update.model, problem.summary.row_weight
    if options.n_clusters not in ("auto", earlier.n_clusters):
        return None
    before, k = earlier.clusters, earlier.n_clusters
    groups = emerging_groups(problem.new, before, earlier, update.fade, unit, threads)
    likely = np.flatnonzero(groups.is_likely)
    whole, drawn = _with_rows(problem, update, groups, options, threads)

    stays = _have_rows(problem.summary, update, before, whole.weight[:k], threads)
    if not stays.any() or not (update.may_add or stays.all()):
        return None
    is_large = are_large(
        problem.summary, update, whole.weight[:k][stays], whole.weight[k:], drawn[k:]
    )
    is_large &= groups.is_sure[likely]
    founded = Clusters.of(whole[k:][is_large], before.space)
    ids = np.r_[before.ids, earlier.next_id + founded.ids]

    centers, radii, sizes = before.centers.copy(), before.radii.copy(), whole.weight[:k].copy()
    moved = (drawn[:k] > 0) if update.fade else sizes > 0
    centers[moved], radii[moved] = before.space.centers_and_radii(whole[:k][moved])
    sizes[sizes == 0] = np.minimum(before.sizes, unit)[sizes == 0]
    lines = (centers, founded.centers), (radii, founded.radii), (sizes, founded.sizes)
    centers, radii, sizes = map(np.concatenate, lines)
    clusters = replace(before, centers=centers, radii=radii, sizes=sizes, ids=ids, parents=None)
    waiting = np.setdiff1d(np.arange(len(groups.whole)), likely[is_large])
    kept = np.flatnonzero(np.r_[stays, np.ones(len(founded), np.bool_)])
    return Clustering(clusters.in_order(kept), waiting=groups.only(waiting))


def within_diameter(
    problem: Problem,
    update: Update,
    options: ClusteringOptions,
    clustered: Callable[[Summary], tuple[CFTable, list[str]]],
    threads: ThreadPool,
) -> Clustering:
    """Each earlier cluster takes the nearest new entries that fit. The others are `clustered`."""
    earlier, unit = update.model, problem.summary.row_weight
    assert options.max_diameter is not None
    # If rows have left, only the entries know which, and so all of those are dealt out again.
    summary, fade = (
        (update.new, update.fade) if update.new and update.fade else (problem.summary, 0)
    )
    old = reweighted(earlier.clusters.as_features(), earlier.sizes * fade)
    features, k = clustered_features(summary, options), len(old)
    labels, fits = covered(earlier, features, threads)
    gaps_sq = distances_sq(features, labels, old)
    while True:
        taken = pooled(features, np.where(fits, labels, k), k + 1)[:k]
        kept = CFTable(summed(old, taken).table, unit)
        too_wide = np.flatnonzero(fits & (kept.diameter > options.max_diameter)[labels])
        if not len(too_wide):
            break
        farthest = np.zeros(k)
        np.maximum.at(farthest, labels[too_wide], gaps_sq[too_wide])
        fits[too_wide] = gaps_sq[too_wide] < _SHED_FROM * farthest[labels[too_wide]]
    stays = (taken.weight > 0) | (old.weight >= _FADED_ROWS * unit) | (fade == 1)
    ids, kept, notes = earlier.ids[stays], kept[stays], list[str]()
    if not fits.all():
        rest, n_rows = features[~fits], round(features.weight[~fits].sum() / unit)
        found, notes = clustered(replace(summary, entries=rest, outliers=rest[:0], n_rows=n_rows))
        ids = np.r_[ids, earlier.next_id + np.arange(len(found), dtype=np.int32)]
        kept = kept.joined(reweighted(found, unit * found.weight))
    return Clustering(replace(Clusters.of(kept, problem.preparation.space), ids=ids), notes)


def emerging_rows(problem: Problem, update: Update, threads: ThreadPool) -> CFTable:
    """The summary's features that are in emerging groups, if those are large together."""
    earlier, features = update.model, problem.summary.features
    unit, cells = problem.summary.row_weight, earlier.clusters.cells
    groups = emerging_groups(problem.new, earlier.clusters, earlier, update.fade, unit, threads)
    totals = (
        unit * one.weight[groups.is_sure].sum(keepdims=True) for one in (groups.whole, groups.new)
    )
    if not are_large(problem.summary, update, update.sizes, *totals).any():
        return features[:0]
    rivals = cells.joined(groups.whole[groups.is_sure])
    best, _, gaps_sq = two_nearest(rivals.mean, features.table, threads)
    reaches = normal_reach(cells.n_features) * np.maximum(rivals.radius, np.median(cells.radius))
    return features[(best >= len(cells)) & (gaps_sq <= reaches[best] ** 2)]


def _with_rows(
    problem: Problem,
    update: Update,
    groups: Groups,
    options: ClusteringOptions,
    threads: ThreadPool,
) -> tuple[CFTable, Floats]:
    """The clusters and then the likely groups, with all their rows; and their new rows' weight."""
    earlier, summary = update.model, problem.summary
    clusters, likely, unit = earlier.clusters, groups.whole[groups.is_likely], summary.row_weight
    centers, radii = clusters.space.centers_and_radii(likely)
    index = index_for(np.vstack([clusters.centers, centers]))
    scales = spreads(clusters)
    scales = np.r_[scales, np.maximum(radii, scales.min())]

    def pooled_near(features: CFTable) -> CFTable:
        labels, gaps_sq = index.nearest(features.table, threads)
        if options.outliers == "exclude":
            # These rows set the reach too, since a model of a few rows cannot know its own.
            ratios = np.sqrt(gaps_sq + features.radius**2) / scales[labels]
            reach = widened_reach(earlier, ratios, features.weight / unit, threads)
            labels[ratios > reach] = len(scales)
        return pooled(features, labels, len(scales) + 1)[:-1]

    drawn = CFTable.of(np.zeros((len(scales), likely.n_features)), 0.0)
    for features in _new_rows(problem):
        drawn = summed(drawn, pooled_near(features))
    prior = reweighted(likely, unit * (likely.weight - groups.new.weight[groups.is_likely]))
    old = reweighted(clusters.as_features(), update.sizes).joined(prior)
    if update.fade is None:  # rows have left, and only the entries know which
        left = pooled_near(summary.features)
        if not clusters.polished:
            return left, drawn.weight
        # A polished center is sharper than the entries, so they only say how much of it is left.
        old = reweighted(old, np.maximum(left.weight - drawn.weight, 0))
    return summed(old, drawn), drawn.weight


def _new_rows(problem: Problem) -> Iterator[CFTable]:
    """A sample of the new rows, if one was taken because their entries blur them; else those."""
    if (sample := problem.sample) and sample.n_rows:
        for records, weights in sample.weighted_blocks():
            yield CFTable.of(records[:, : problem.preparation.width], weights)
    elif problem.new and problem.new.n_entries:
        yield problem.new.features


def _have_rows(
    summary: Summary, update: Update, clusters: Clusters, sizes: Floats, threads: ThreadPool
) -> Flags:
    if update.fade is not None:
        return (sizes >= _FADED_ROWS * summary.row_weight) | (update.fade == 1)
    # A cluster that got no entry may still have rows, within an entry that lies over its center.
    features, have_rows = summary.features, sizes > 0
    best, _, gaps_sq = two_nearest(features.mean, clusters.centers[~have_rows], threads)
    have_rows[~have_rows] = gaps_sq < features.radius[best] ** 2
    return have_rows


def small_size(sizes: np.ndarray) -> float:
    """The size that a new group must reach to get an id beside clusters of these sizes."""
    return _SMALL_PART * float(np.quantile(sizes, _SMALL_QUANTILE))


def are_large(
    summary: Summary, update: Update, sizes: np.ndarray, groups: np.ndarray, drawn: np.ndarray
) -> Flags:
    """Which groups are as large as a small cluster: in all, or among the new rows."""
    small = small_size(sizes)
    share = update.new.weight / summary.weight if update.new else 0
    is_large = (groups >= small) | (drawn >= small * max(share, _MIN_UPDATE))
    return is_large & (groups > 0) & update.may_add
