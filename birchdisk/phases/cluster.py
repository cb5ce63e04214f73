"""The global step: from a summary to the centers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.algorithms.choose_k import MOST_AUTO_CLUSTERS, KChoice, choose_k
from birchdisk.algorithms.far_groups import (
    RARE_SHARE,
    SLIVER_SHARE,
    Division,
    excess_of_heavy_rows,
    is_tight_majority,
    make_room,
    set_aside_far_groups,
    set_aside_sentinels,
)
from birchdisk.algorithms.kmeans import KMeans, Solution, distances_sq, pooled
from birchdisk.algorithms.tree import CFTree
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.algorithms.two_level import cluster_in_cells, needs_two_levels
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import pieces
from birchdisk.data.preparation import Preparation
from birchdisk.data.summary import Summary
from birchdisk.model.coverage import FEW_ROWS
from birchdisk.model.model import Model
from birchdisk.model.spread import radii_without_repeats, with_tails
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# In multiplications: about 0.2 s for the local search, and 10 s for an agglomeration.
_SEARCH_EFFORT = 2e10
_AGGLOMERATION_EFFORT = 1e10
# On more features than this, the local search would spend its effort in a few steps.
_MOST_SEARCHED = 8192
# With more clusters than this, there is room for every far group.
_MOST_CONTESTED_CLUSTERS = 600


class Clustering(NamedTuple):
    model: Model
    k_choice: dict[str, Any] | None
    notes: list[str]
    far_groups: CFTable  # those that got no cluster, and so move no center


def cluster(
    summary: Summary,
    preparation: Preparation,
    options: ClusteringOptions,
    threads: ThreadPool,
    start: Floats | None = None,
) -> Clustering:
    """Cluster the summary's features. k-means goes on from the centers `start`, if given."""
    if start is None and has_two_levels(options, summary.entries.n_features):
        k = int(options.n_clusters)
        clusters = cluster_in_cells(*_clustered_tables(summary, options), k, options.seed, threads)
        summary.page_out()
        clusters, k_choice = clusters.in_rows(), None
        far_groups, spreads = CFTable.none(clusters.n_features), clusters.radius
        notes = _shortfall(clusters, k, bool(clusters.scatter.any()))
    else:
        features = clustered_features(summary, options).in_rows()
        clusters, far_groups, k_choice, notes = _solve(features, options, threads, start)
        has_k = options.n_clusters != "leaves" and options.max_diameter is None
        if has_k and len(features) == len(summary.entries):
            clusters = with_tails(clusters, summary.outliers.in_rows(), threads)
        spreads = radii_without_repeats(clusters, features)
    order = largest_first(clusters)
    clusters = clusters[order]
    centers, radii = preparation.space.centers_and_radii(clusters)
    radii = np.maximum(radii, spreads[order])
    ids = np.arange(len(clusters), dtype=np.int32)
    sizes = clusters.weight * summary.row_weight
    model = Model(preparation, summary, centers, ids, radii, sizes, len(ids))
    return Clustering(model, k_choice, notes, far_groups)


def largest_first(clusters: CFTable) -> Indices:
    """In single precision, so that rounding does not decide between equal sizes."""
    return np.argsort(-clusters.weight.astype(np.float32), kind="stable")


def has_two_levels(options: ClusteringOptions, n_features: int) -> bool:
    k = options.n_clusters
    return options.method == "kmeans" and isinstance(k, int) and needs_two_levels(k, n_features)


def _solve(
    features: CFTable, options: ClusteringOptions, threads: ThreadPool, start: Floats | None
) -> tuple[CFTable, CFTable, dict[str, Any] | None, list[str]]:
    """The clusters, the far groups that got none, how k was chosen, and notes."""
    k, far_groups, k_choice, notes = options.n_clusters, features[:0], None, []
    if k == "leaves":
        clusters = features
    elif options.max_diameter is not None:
        clusters = _agglomerated(features, options.method, options.max_diameter, threads)
        if n_wide := np.count_nonzero(clusters.diameter > options.max_diameter * (1 + 1e-9)):
            notes.append(
                f"{n_wide:,} clusters are single leaf entries wider than --max-diameter. "
                "birchdisk cluster --max-diameter, without --tree-memory, keeps within it."
            )
    else:
        if isinstance(k, int):
            clusters, far_groups = _with_given_k(features, k, options, threads, start)
        else:
            clusters, far_groups, choice = _with_automatic_k(features, options, threads, start)
            k, points = len(clusters), [point._asdict() for point in choice.curve]
            k_choice = {"k": k, "structure": choice.structure, "curve": points}
            if not choice.structure:
                notes.append(
                    "The data shows no clear cluster structure: no k stands out, so the clusters "
                    "only divide it up. Give the -k that suits your purpose."
                )
        notes += _shortfall(clusters, k, bool(features.scatter.any()))
    return clusters, far_groups, k_choice, notes


def _shortfall(clusters: CFTable, k: int, rows_merged: bool) -> list[str]:
    note = (
        f"There are fewer clusters than the {k:,} asked for: the data has only "
        f"{len(clusters):,} {'leaf entries' if rows_merged else 'distinct rows'}."
    )
    return [note] if len(clusters) < k else []


def clustered_features(summary: Summary, options: ClusteringOptions, step: int = 1) -> CFTable:
    """The features that the global step takes, or one in every `step` of them."""
    entries, outliers = _clustered_tables(summary, options)
    if step == 1:
        return entries.joined(outliers)
    samples = [
        piece[-run.start % step :: step].copy()
        for features in (entries, outliers)
        for run, piece in pieces(features.table)
    ]
    return CFTable(np.concatenate(samples), entries.row_weight)


def _clustered_tables(summary: Summary, options: ClusteringOptions) -> tuple[CFTable, CFTable]:
    """The entries, and also the outliers if they are included or the entries are too few."""
    too_few = isinstance(options.n_clusters, int) and len(summary.entries) < options.n_clusters
    excluded = options.outliers == "exclude" and not too_few
    return summary.entries, summary.outliers[:0] if excluded else summary.outliers


def _with_given_k(
    features: CFTable, k: int, options: ClusteringOptions, threads: ThreadPool, start: Floats | None
) -> tuple[CFTable, CFTable]:
    """k clusters, and the rare far groups for which the rest could spare none."""
    clusters = _solvers(features, k, options, threads, start).thorough(k)
    if options.outliers != "exclude" or k > _MOST_CONTESTED_CLUSTERS:
        return clusters, clusters[:0]
    solve = _quick_kmeans(k, options.seed, threads)
    rest, clusters, groups, members = set_aside_far_groups(
        features, clusters, solve, RARE_SHARE, threads, excess_of_heavy_rows(features, k)
    )
    if not len(groups):
        return clusters, groups
    clusters = _solvers(rest, k, options, threads, start).thorough(k)
    division = Division(rest, clusters, groups, members)
    if len(fewer := make_room(division, k, threads)) < len(clusters):
        clusters = _solvers(rest, k, options, threads, fewer.mean).thorough(len(fewer))
    return clusters.joined(groups[: k - len(clusters)]), groups[k - len(clusters) :]


def _with_automatic_k(
    features: CFTable, options: ClusteringOptions, threads: ThreadPool, start: Floats | None
) -> tuple[CFTable, CFTable, KChoice]:
    """Likewise, with k chosen without the far groups that would take the first cut."""
    groups = features[:0]
    if options.outliers == "exclude":
        features, groups = set_aside_sentinels(features)
        halve = _quick_kmeans(2, options.seed, threads)
        division = set_aside_far_groups(features, halve(features), halve, SLIVER_SHARE, threads)
        if not is_tight_majority(division, FEW_ROWS):
            features, groups = division.rest, groups.joined(division.far_groups)
    solvers = _solvers(features, 1, options, threads, start)
    choice = choose_k(solvers.features, solvers.rough, threads)
    n_kept = min(int((groups.weight >= FEW_ROWS).sum()), choice.k, MOST_AUTO_CLUSTERS - choice.k)
    return solvers.thorough(choice.k).joined(groups[:n_kept]), groups[n_kept:], choice


class _Solvers(NamedTuple):
    features: CFTable  # condensed, if they were too many
    rough: Callable[[int], CFTable]  # for trying many k
    thorough: Callable[[int], CFTable]


def _solvers(
    features: CFTable, k: int, options: ClusteringOptions, threads: ThreadPool, start: Floats | None
) -> _Solvers:
    """The method's ways from a number of clusters, `k` or any small one, to the clusters."""
    if options.method != "kmeans":
        fewer = condensed(features, max(_most_agglomerated(features), 2 * k))
        dendrogram = Dendrogram(fewer, options.method)

        def cut(k: int) -> CFTable:
            return _clusters_of(fewer, dendrogram.cut_to(k))

        return _Solvers(fewer, cut, cut)
    fewer = condensed(features, max(_MOST_SEARCHED, 8 * k))
    solve_roughly, solve = _kmeans_solvers(fewer, options.seed, threads, start)

    def solve_on_all(k: int) -> CFTable:
        return KMeans(features, options.seed, threads).converge(solve(k).mean, 10).clusters

    return _Solvers(fewer, solve_roughly, solve if fewer is features else solve_on_all)


def _quick_kmeans(k: int, seed: int, threads: ThreadPool) -> Callable[[CFTable], CFTable]:
    return lambda features: _kmeans_solvers(features, seed, threads, None)[0](k)


def model_clusters(model: Model, which: slice | Indices = slice(None)) -> CFTable:
    """The features that have the model's centers, sizes and radii."""
    parts = model.prepared_centers[which], model.sizes[which], model.radii[which]
    return model.preparation.space.clusters_at(*parts)


def _clusters_of(features: CFTable, labels: Ids) -> CFTable:
    return pooled(features, labels, labels.max() + 1)


def _most_agglomerated(features: CFTable) -> int:
    return math.isqrt(int(_AGGLOMERATION_EFFORT / (features.n_features + 8)))


def _agglomerated(features: CFTable, method: str, diameter: float, threads: ThreadPool) -> CFTable:
    """Clusters of a diameter of at most `diameter`."""
    alone = features[:0]
    if len(features) > _most_agglomerated(features):
        # Agglomeration takes quadratic time, so spare it the entries that are near no other.
        neighbor = two_nearest(features.mean, features.table, threads).second
        is_near = distances_sq(features, neighbor, features) <= diameter**2
        if not is_near.any():
            return features
        features, alone = features[is_near], features[~is_near]
    return _clusters_of(features, Dendrogram(features, method).cut_at(diameter)).joined(alone)


def _kmeans_solvers(
    features: CFTable, seed: int, threads: ThreadPool, start: Floats | None
) -> tuple[Callable[[int], CFTable], Callable[[int], CFTable]]:
    """A quick solver, for trying many k, and a thorough one. Each starts from a nearby k."""
    kmeans = KMeans(features, seed, threads)
    # Only labels are kept, since the centers of every k tried would outweigh the summary.
    tried: dict[int, Ids] = {}

    def nearest_tried(k: int) -> Solution:
        if not tried:
            return kmeans.single()
        labels = tried[min(tried, key=lambda other: abs(math.log(other / k)))]
        return kmeans.converge(_clusters_of(features, labels).mean, steps=1)

    def solve_roughly(k: int) -> CFTable:
        solution = kmeans.search(kmeans.resized(nearest_tried(k), k), _SEARCH_EFFORT / 8, 3)
        tried[k] = solution.labels
        return solution.clusters

    def solve(k: int) -> CFTable:
        first = nearest_tried(k) if start is None else kmeans.converge(start)
        # One trial would far exceed the effort, and for such wide rows polishing gains more.
        is_costly = start is None and len(features) * k * features.n_features > _SEARCH_EFFORT / 12
        return kmeans.search(
            kmeans.resized(first, k), _SEARCH_EFFORT * (not is_costly), 30
        ).clusters

    return solve_roughly, solve


def condensed(features: CFTable, most: int) -> CFTable:
    """Phase 2: at most `most` features that hold the same rows."""
    if len(features) <= most:
        return features
    tree = CFTree(TreeShape(features.n_features, most))
    # Shuffled, since the first leaves alone would set a poor threshold for the rest.
    order = np.random.default_rng(0).permutation(len(features))
    for start in range(0, len(order), 1024):
        waiting = features[order[start : start + 1024]]
        while len(waiting := tree.insert(waiting)):
            tree.rebuild()
    return tree.entries()
