"""`--method kmeans`: a local search over the entries, polished on a sample of the rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.algorithms.kmeans_solvers import solve_kmeans
from birchdisk.algorithms.tree import KEPT_AT_LEAST
from birchdisk.algorithms.two_level import cluster_in_cells, needs_two_levels
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import PAGED_FROM_BYTES
from birchdisk.data.summary import Summary
from birchdisk.methods.effort import EFFORTS
from birchdisk.methods.method import (
    FIT_BYTES_PER_ENTRY,
    WIDE_FEATURES,
    Clustering,
    Footprint,
    Needs,
    Problem,
)
from birchdisk.methods.polish import polish
from birchdisk.methods.round import (
    RoundMethod,
    Search,
    Solved,
    shortfall,
)
from birchdisk.model.clusters import Clusters
from birchdisk.model.scoring import clustered_features, clustered_tables
from birchdisk.scratch.sample_file import Sample
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

# On more features than this, the local search would spend its effort in a few steps.
_MAX_SEARCHED = 8192
# Below this share of a cluster's squared error within its entries, polishing gains little: 0.7 to
# 1.6% on 3 and 5 principal components of real vectors, against up to 5% on all of them.
_MIN_SHARE_WITHIN = 1 / 3
# Of the search's effort, on wide rows. After polishing, the rest would gain under 0.1%.
_SEARCH_BEFORE_POLISH = 1 / 4
_USUAL_AUTO_K = 16
_AMPLE_ENTRIES_PER_CLUSTER = 12  # more gain nothing once the centers are polished
_AMPLE_WIDTH = 256  # an effort's least sample has at most as many values as with rows this wide
_MAX_SAMPLED_VALUES, _MIN_SAMPLED_PER_CLUSTER = 2**30, 32  # 4 GiB, unless that is too few rows
_POLISH_LOST = (
    "The model's centers were polished on its rows, and these come from its summary alone. "
    "birchdisk cluster on the input may give an SSE a few percent lower."
)


class KMeansMethod(RoundMethod):
    @property
    def _has_two_levels(self) -> bool:
        """Very many clusters are found in two levels."""
        return needs_two_levels(self.given_k, self.width) and not self.options.init

    def _needs_polishing(self, n_entries: int) -> bool:
        """Whether so many entries would mix the rows of different clusters."""
        # Zador's law: the squared error of n centers in d dimensions falls as n^(-2/d).
        share_within = ((self.given_k or _USUAL_AUTO_K) / n_entries) ** (2 / self.width)
        return self.options.n_clusters != "leaves" and share_within >= _MIN_SHARE_WITHIN

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        needs = super().needs(n_rows, n_to_summarize)
        k, effort = self.given_k, EFFORTS[self.options.effort]
        if self._has_two_levels:
            needs = needs._replace(least_entries=math.ceil(k / KEPT_AT_LEAST))
        if not self._needs_polishing(needs.useful_entries):
            return needs
        per_cluster = 2 if self._has_two_levels else effort.entries_per_cluster
        least = effort.least_entries
        ample = min(max(_AMPLE_ENTRIES_PER_CLUSTER * k, least // 2), least)
        coarse = max(effort.tree_values // self.width, ample, per_cluster * k)
        least_rows = effort.least_rows * min(_AMPLE_WIDTH / self.width, 1)
        n_sampled = max(effort.rows_per_cluster * k, least_rows)
        n_sampled = min(n_sampled, _MAX_SAMPLED_VALUES / self.width)
        # Choosing k takes a fine tree, since the data may have hundreds of clusters.
        n_entries = min(needs.useful_entries, coarse) if k else needs.useful_entries
        return needs._replace(
            useful_entries=n_entries,
            sampled_rows=max(int(n_sampled), _MIN_SAMPLED_PER_CLUSTER * k),
        )

    def peak_bytes(self, held: Footprint) -> int:
        if held.merges or not self._has_two_levels:
            return super().peak_bytes(held)
        # The entries wait on disk, and pass through memory in pieces.
        fitting = FIT_BYTES_PER_ENTRY * held.n_entries + held.entries + held.spilled
        fitting += max(held.centers, held.entries // 2)
        refining = held.labeling + 2 * held.centers * (self.options.refine > 1)
        return max(held.scanning, held.finishing, max(fitting, refining) + 2 * PAGED_FROM_BYTES)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        if not problem.keeps_numbers or problem.start is None:
            return self._fit(problem, threads)
        # Centers may move far from their start, and only their order here tells which is which.
        features = clustered_features(problem.summary, self.options).in_rows()
        grown = KMeans(features, self.options.seed, threads).converge(problem.start).clusters
        start = grown.mean if len(grown) == len(problem.start) else problem.start
        if problem.sample:  # entries mix clusters, so a good start may be better as it is
            given, moved = (
                _sampled_error_at(one, problem.sample, threads) for one in (problem.start, start)
            )
            if given.weight.all() and given.scatter.sum() <= moved.scatter.sum():
                clusters = replace(Clusters.of(given, problem.preparation.space), polished=True)
                polishing = partial(polish, clusters, problem, self.options, threads, given[:0])
                return Clustering(clusters, polish=polishing, numbered_like=problem.start)
        return self._fit(problem._replace(start=start), threads)._replace(numbered_like=start)

    def _fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        earlier, search = problem.earlier, self._search(problem)
        keeps_polish = self._merges_polished(problem)
        summary = problem.summary
        if earlier and keeps_polish:
            features = earlier.clusters.as_features()
            summary = replace(summary, entries=features, outliers=features[:0])
        if problem.sample and problem.search_effort is None and self.width >= WIDE_FEATURES:
            search = search._replace(effort=_SEARCH_BEFORE_POLISH * search.effort)
        solved = self.solve(summary, threads, search)
        found = solved.clustering(problem.preparation.space, summary.row_weight)
        if keeps_polish:
            return found._replace(clusters=replace(found.clusters, polished=True))
        if earlier:  # a sample of the new rows cannot stand for the earlier ones
            is_lost = earlier.clusters.polished and self._needs_polishing(len(summary.entries))
            return found._replace(notes=[*found.notes, _POLISH_LOST]) if is_lost else found
        if not problem.sample:
            return found
        polishing = partial(polish, found.clusters, problem, self.options, threads)
        return found._replace(
            polish=partial(polishing, solved.far_groups, two_levels=self._has_two_levels)
        )

    def _merges_polished(self, problem: Problem) -> bool:
        """Whether polished clusters of the same rows can stand in for the entries.

        They are a sharper summary, but they can only merge.
        """
        if not ((model := problem.earlier) and model.summary is problem.summary):
            return False
        is_alike = self.options.outliers == (model.settings.get("outliers") or "exclude")
        return model.clusters.polished and is_alike and 0 < self.given_k <= model.n_clusters

    def solve(self, summary: Summary, threads: ThreadPool, search: Search) -> Solved:
        if search.start is not None or not self._has_two_levels:
            return super().solve(summary, threads, search)
        k, seed = int(self.options.n_clusters), self.options.seed
        clusters = cluster_in_cells(*clustered_tables(summary, self.options), k, seed, threads)
        summary.page_out()
        clusters = clusters.in_rows()
        notes = shortfall(clusters, k, bool(clusters.scatter.any()))
        return Solved(clusters, CFTable.none(self.width), notes)

    def k_clusters(self, features: CFTable, k: int, threads: ThreadPool, search: Search) -> CFTable:
        fewer, seed = condensed(features, max(_MAX_SEARCHED, 8 * k)), self.options.seed
        clusters = solve_kmeans(fewer, k, seed, threads, *search)
        if fewer is features:
            return clusters
        return KMeans(features, seed, threads).converge(clusters.mean, 10).clusters


METHOD = KMeansMethod


def _sampled_error_at(centers: Floats, sample: Sample, threads: ThreadPool) -> CFTable:
    """The weight of the rows nearest each center, and their scatter around it, by a sample."""
    index, features = index_for(centers, sample.n_rows, threads), CFTable.of(centers, 0.0)
    for records, weights in sample.weighted_blocks():
        nearest, distance_sq = index.nearest(records, threads)
        features.weight[:] += np.bincount(nearest, weights, len(centers))
        features.scatter[:] += np.bincount(nearest, weights * distance_sq, len(centers))
    return features
