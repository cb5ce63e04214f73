"""`--method density`: HDBSCAN over the summary's weighted features."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.granularity import observation_weight, rounding_steps
from birchdisk.algorithms.hierarchy import Hierarchy
from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.reachability import Neighborhoods, neighborhoods, spanning_tree
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.prepare.space import Space
from birchdisk.data.quantiles import quantiles_by_label
from birchdisk.data.summary import Summary
from birchdisk.methods.method import (
    WIDE_FEATURES,
    Clustering,
    Footprint,
    Method,
    Needs,
    Problem,
    Update,
    prototype_bytes,
)
from birchdisk.model.calibration import covered
from birchdisk.model.clusters import Clusters, ClusterTree, DensityClusters, Prototypes
from birchdisk.model.stable_ids import with_matched_ids
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.system.threads import ThreadPool

# A density is measured over this many rows (HDBSCAN's min_samples), or this many average entries.
_NEIGHBORHOOD_ROWS, _NEIGHBORHOOD_ENTRIES = 15, 2
_SURE_NEIGHBORHOODS = 4  # a cluster of fewer may be only an uneven cut of the entries
_FEWEST_ENTRIES = 1024  # fewer are repeated rows, which a wide neighborhood would only blur
# The logarithm of such a density varies by chance with the rows that it is measured over, and by
# this variance with where entries happen to meet. A cluster must stand out by so many deviations.
_ENTRY_VARIANCE, _MIN_DEVIATIONS = 0.045, 0.9
# Rows along a curve need more contrast, since one sparse spot splits them.
_CURVE_EXPONENT = 1.4
# A cluster's fringe is left out from this many times its usual level, a quantile of its rows'.
_FRINGE_LEVELS, _USUAL_QUANTILE = 2.5, 0.8
_GROWTH_STEPS = 10
_GRID_SHARE = 0.1  # of the least size; a lighter value of a feature could not pass for a cluster

_SPANNING_EFFORT = 4e10  # in multiplications; about five seconds
_USUAL_ENTRIES, _ENTRIES_OF_SMALLEST = 16_384, 8
_MAX_OUTLIERS = 4096  # which are mostly noise, and need no fine drawing
# Each entry slows both scans, so a long file gets half of them. Beyond these features, labeling
# compares each row with every entry, so there a shorter file gets a quarter.
_LONG_ROWS, _MAX_QUICK_FEATURES, _LONG_WIDE_ROWS = 2**23, 5, 2**18


class Density(Method):
    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        most_clusters = math.ceil(n_rows / _least_rows(self.options, n_rows))
        n_entries = _wanted_entries(self.options, n_rows, self.width)
        return Needs(n_entries, 2 * self.given_k, most_clusters, labels_by_entries=True)

    def peak_bytes(self, held: Footprint) -> int:
        # The outliers of a scan may be as many as its entries.
        n_prototypes = 2 * held.n_entries if held.scanning else held.n_entries
        prototypes = n_prototypes * prototype_bytes(held.entries // held.n_entries)
        return max(held.scanning + 4 * held.entries, prototypes + held.labeling)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        return _cluster(problem.summary, problem.preparation, self.options, threads)

    def update(self, problem: Problem, update: Update, threads: ThreadPool) -> Clustering | None:
        found = self.fit(problem, threads)
        clusters = _with_earlier_ones(found.clusters, problem.summary, update, threads)
        return found._replace(clusters=clusters)


METHOD = Density


def _cluster(
    summary: Summary, preparation: Preparation, options: ClusteringOptions, threads: ThreadPool
) -> Clustering:
    entries = condensed(summary.entries.in_rows(), _most_entries(preparation.width))
    features = entries.joined(condensed(summary.outliers.in_rows(), _MAX_OUTLIERS))
    n_rows = float(features.weight.sum())
    least_size = _least_rows(options, n_rows)
    unit = observation_weight(features, summary.design_effect)
    resolution = _NEIGHBORHOOD_ENTRIES * n_rows / max(len(features), _FEWEST_ENTRIES)
    neighborhood_weight = max(min(_NEIGHBORHOOD_ROWS, least_size) * unit, resolution)
    near = neighborhoods(features, neighborhood_weight, threads)
    steps = rounding_steps(features, preparation, max(_GRID_SHARE * least_size, 2))
    near = near._replace(cores=np.maximum(near.cores, steps))
    tree = spanning_tree(features, near.cores, near.dimension)

    contrast = _least_contrast(neighborhood_weight / unit, near.dimension)
    hierarchy = Hierarchy.of(tree, features.weight, least_size, contrast)
    chosen, n_clear = hierarchy.most_persistent(), hierarchy.n_leaves
    n_unasked = int(chosen.sum())
    if isinstance(k := options.n_clusters, int):
        if n_clear < k:
            hierarchy = Hierarchy.of(tree, features.weight, least_size, 0.0)
        chosen = hierarchy.most_persistent_k(k)
    clusters = _clusters(
        features,
        neighborhood_weight,
        near,
        hierarchy,
        chosen,
        preparation.space,
        summary.row_weight,
    )
    notes = [_count_note(k, len(clusters), n_clear, n_unasked, least_size, n_rows)]
    if (sure_size := _SURE_NEIGHBORHOODS * resolution) > max(least_size, _NEIGHBORHOOD_ROWS):
        notes.append(
            f"The summary is too coarse to be sure of clusters under {sure_size:,.0f} rows. "
            "birchdisk cluster with this --min-cluster-size makes a finer one, as far as "
            "--memory and any --tree-memory allow."
        )
    if preparation.width >= WIDE_FEATURES:
        notes.append(
            "Among so many features, densities differ little, and only the widest gaps show. "
            "For topics in embeddings, use --method graph."
        )
    return Clustering(clusters, list(filter(None, notes)))


def _with_earlier_ones(
    found: Clusters, summary: Summary, update: Update, threads: ThreadPool
) -> Clusters:
    """The clusters under the earlier ids, and those earlier ones that they lack but that have rows.

    New rows may bridge two clusters, or outgrow one until it is under the least size.
    """
    earlier = update.model
    today = replace(earlier, summary=summary, clusters=found)
    found, before = with_matched_ids(today, earlier, threads).clusters, earlier.clusters
    assert isinstance(found, DensityClusters)

    def within_earlier(features: CFTable) -> tuple[Ids, Floats]:
        """Each one's earlier cluster or -1, and the weight in each of those."""
        nearest, is_covered = covered(earlier, features, threads)
        owners = np.where(is_covered, before.owners_of(nearest), -1)
        return owners, np.bincount(owners + 1, features.weight, len(before) + 1)[1:].astype(float)

    new, old = found.prototypes, before.prototypes
    homes, dense = within_earlier(CFTable.of(new.points, new.sizes))
    features = summary.features
    sizes = within_earlier(CFTable.of(features.mean, features.weight))[1]
    # Noise gives any cluster some rows, so one that is no longer dense needs half of its own.
    # Under --decay 1 it has none left, and the new rows must be half as many.
    least = np.maximum(before.sizes if update.fade == 0 else update.sizes, summary.row_weight) / 2
    # More rows may show a gap within an earlier cluster. Its pieces keep its id.
    own_ids = found.ids.copy()
    for at in np.flatnonzero(~np.isin(own_ids, before.ids) & (len(before) > 1)):
        within = np.bincount(homes[new.owners == at] + 1, new.sizes[new.owners == at])
        if 2 * within[1:].max(initial=0) > within.sum():
            own_ids[at] = before.ids[within[1:].argmax()]
    fresh = ~np.isin(own_ids, before.ids)
    own_ids[fresh] = earlier.next_id + np.arange(fresh.sum())
    stays = ~np.isin(before.ids, own_ids) & ((dense > 0) | (sizes >= least))
    is_wanted = ~fresh | (update.may_add or (fresh.all() and not stays.any()))
    is_kept, is_back = ~np.append(stays, False)[homes], stays[old.owners]
    is_kept |= ~np.isin(new.owners, new.owners[is_kept])  # or a cluster would have no prototype
    is_kept &= is_wanted[new.owners]
    ids = np.union1d(own_ids[is_wanted], before.ids[stays])
    places = np.append(np.where(is_wanted, ids.searchsorted(own_ids), -1), -1).astype(np.int32)
    new = new._replace(owners=places[new.owners])
    old = old._replace(
        sizes=old.sizes * (np.maximum(sizes, dense) / before.sizes)[old.owners],
        owners=ids.searchsorted(before.ids[old.owners]).astype(np.int32),
    )
    pairs: Iterable[tuple[np.ndarray, np.ndarray]] = zip(new, old, strict=True)
    entries = Prototypes(*(np.concatenate([one[is_kept], other[is_back]]) for one, other in pairs))
    if np.array_equal(ids, found.ids) and not stays.any():
        return found
    members = found.space.clusters_at(entries.points, entries.sizes, entries.radii)
    whole = Clusters.of(pooled(members, entries.owners, len(ids)), found.space)
    tree = found.hierarchy._replace(owners=places[found.hierarchy.owners])
    return DensityClusters(**vars(replace(whole, ids=ids)), entries=entries, hierarchy=tree)


def _least_rows(options: ClusteringOptions, n_rows: float) -> float:
    """The size of the smallest cluster."""
    size = options.min_cluster_size
    return size if size >= 1 else max(size * n_rows, _NEIGHBORHOOD_ROWS)


def _wanted_entries(options: ClusteringOptions, n_rows: int, width: int) -> int:
    """The tree that draws shapes finely, and gives the smallest cluster several entries."""
    usual = _USUAL_ENTRIES // 2 if n_rows > _LONG_ROWS else _USUAL_ENTRIES
    if width > _MAX_QUICK_FEATURES and n_rows > _LONG_WIDE_ROWS:
        usual = _USUAL_ENTRIES // 4
    usual = min(usual, _most_entries(width) // 2)
    resolving = math.ceil(_ENTRIES_OF_SMALLEST * n_rows / _least_rows(options, n_rows))
    return max(usual, min(resolving, _most_entries(width)))


def _most_entries(width: int) -> int:
    return math.isqrt(int(_SPANNING_EFFORT / (width + 8)))


def _least_contrast(n_rows: float, dimension: float) -> float:
    """By how much the logarithm of a cluster's level must be below that of its surroundings."""
    deviation = math.sqrt(1 / n_rows + _ENTRY_VARIANCE)
    deviation *= max(2 / dimension, 1) ** _CURVE_EXPONENT
    return _MIN_DEVIATIONS * deviation / dimension


def _clusters(
    features: CFTable,
    neighborhood_weight: float,
    near: Neighborhoods,
    hierarchy: Hierarchy,
    chosen: Flags,
    space: Space,
    unit: float,
) -> Clusters:
    """Each chosen node is a cluster, and its features, but for a sparse fringe, its prototypes."""
    k, owners = int(chosen.sum()), hierarchy.owners(chosen)
    node_labels = np.where(owners >= 0, np.cumsum(chosen)[owners] - 1, -1).astype(np.int32)
    inside = np.flatnonzero(node_labels[hierarchy.homes] >= 0)
    labels, levels = node_labels[hierarchy.homes[inside]], hierarchy.levels[inside]
    # Capped, or one repeated row could outvote the rest.
    votes = np.minimum(features.weight[inside], neighborhood_weight)
    kept = np.ones(len(inside), bool)

    def of_own_cluster(values: Floats, quantile: float) -> Floats:
        return quantiles_by_label(values[kept], votes[kept], labels[kept], k, quantile)[labels]

    # Grown from the dense part, since the noise around a cluster may outweigh it.
    usual = of_own_cluster(levels, 1 - _USUAL_QUANTILE)
    for _ in range(_GROWTH_STEPS):
        kept = levels <= _FRINGE_LEVELS * usual
        usual = of_own_cluster(levels, _USUAL_QUANTILE)
    typical = levels <= of_own_cluster(levels, 0.5)
    # An entry of one row has no radius, but the next row will fall about a spacing from it.
    spacings = of_own_cluster(np.minimum(near.spacings, near.cores)[inside], _USUAL_QUANTILE)
    members = features[inside[kept]]
    points, radii = space.centers_and_radii(members)
    radii = np.maximum(np.hypot(radii, spacings[kept]), 1e-12 * np.abs(points).max(axis=1))
    whole = pooled(members, labels[kept], k)
    entries = Prototypes(points, radii, members.weight * unit, labels[kept], typical[kept])
    tree = ClusterTree(
        hierarchy.parents, hierarchy.weights * unit, hierarchy.births, hierarchy.deaths, node_labels
    )
    clusters = DensityClusters(
        **vars(Clusters.of(whole, space, unit)), entries=entries, hierarchy=tree
    )
    return replace(clusters.in_order(largest_first(whole)), ids=clusters.ids)


def _count_note(
    k: int | str, n_found: int, n_clear: int, n_unasked: int, least_size: float, n_rows: float
) -> str:
    """`n_clear` regions stand out from chance, and without a k there would be `n_unasked`."""
    if k != 1 and 2 * least_size > n_rows:
        return (
            f"{n_rows:,.0f} rows cannot hold two clusters of {least_size:,.0f}. "
            "Give a smaller --min-cluster-size."
        )
    if not isinstance(k, int):
        if n_found > 1:
            return ""
        return (
            f"The data shows no cluster structure by density: no two regions of {least_size:,.0f} "
            "rows or more have a clearly sparser gap between them. Try a smaller "
            "--min-cluster-size, or --method kmeans to divide it up."
        )
    if n_found < k:
        return (
            f"There are fewer clusters than the {k:,} asked for: no more dense regions have "
            f"{least_size:,.0f} rows. Give a smaller --min-cluster-size."
        )
    if n_clear < k:
        return (
            f"The data shows no structure of {k:,} clusters by density: some of the gaps between "
            f"them could be chance. -k auto gives {n_unasked:,}."
        )
    if not 1 < k < n_unasked:
        return ""
    return (
        f"-k auto gives {n_unasked:,} clusters. Those that -k {k:,} has no room for are merged, "
        "or their rows are flagged as outliers."
    )
