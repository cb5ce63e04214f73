"""What the methods share that give each cluster one center: choosing k, and far groups."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from birchdisk.algorithms.choose_k import MAX_AUTO_CLUSTERS, Choice, choose_k
from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.algorithms.far_groups import (
    Division,
    make_room,
    set_aside_far_groups,
    whole_groups,
)
from birchdisk.algorithms.kmeans_solvers import clusters_of
from birchdisk.algorithms.new_groups import FEW_ROWS
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.prepare.space import Space
from birchdisk.data.projection import Projection
from birchdisk.data.summary import Summary
from birchdisk.methods.effort import EFFORTS
from birchdisk.methods.growth import grown, within_diameter
from birchdisk.methods.method import Clustering, Method, Needs, Problem, Update
from birchdisk.model.clusters import Clusters
from birchdisk.model.scoring import clustered_features
from birchdisk.model.spread import radii_without_repeats, with_tails
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# With more clusters than this, there is room for every far group.
_MAX_CONTESTED_CLUSTERS = 600
_USUAL_K = 5  # beside which a far group is rare, until k is chosen
# If the rest has no clusters, far groups count as clusters once they hold this share of the rows.
_NOTABLE_SHARE = 0.005


class Search(NamedTuple):
    """Where a method that improves centers begins, and how much it may spend, as in `Problem`."""

    start: Floats | None
    effort: float


class KSelection(NamedTuple):
    """The choice of k, which is made on the `rest` of the features, without their far groups."""

    rest: CFTable
    far_groups: CFTable
    criterion: CutSilhouette
    choice: Choice


class Solved(NamedTuple):
    clusters: CFTable
    far_groups: CFTable  # those that got no cluster
    notes: list[str]
    k_choice: dict[str, Any] | None = None
    least_radii: Floats | None = None  # where repeated rows make a cluster seem tighter than it is

    def clustering(self, space: Space, row_weight: float) -> Clustering:
        order = largest_first(self.clusters)
        clusters = Clusters.of(self.clusters[order], space, row_weight)
        least_radii = self.clusters.radius if self.least_radii is None else self.least_radii
        clusters = replace(clusters, radii=np.maximum(clusters.radii, least_radii[order]))
        return Clustering(clusters, self.notes, self.k_choice)


@dataclass(frozen=True)
class RoundMethod(Method):
    selection: KSelection | None = None  # if `select_k` has been called already

    @abstractmethod
    def k_clusters(self, features: CFTable, k: int, threads: ThreadPool, search: Search) -> CFTable:
        """k clusters of the features, or as many as there can be."""

    def _search(self, problem: Problem) -> Search:
        effort = problem.search_effort
        return Search(
            problem.start, EFFORTS[self.options.effort].search if effort is None else effort
        )

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        k = self.given_k
        # Half the entries cost about 0.1% in SSE, and save a quarter of a long first scan.
        is_long = n_to_summarize * self.width > 2**26
        useful = max(2048 if k and is_long else 4096, min(12 * k, 16384), 4 * k)
        return Needs(useful, 2 * k, MAX_AUTO_CLUSTERS)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        solved = self.solve(problem.summary, threads, self._search(problem))
        return solved.clustering(problem.preparation.space, problem.summary.row_weight)

    def update(self, problem: Problem, update: Update, threads: ThreadPool) -> Clustering | None:
        if not update.model.clusters.is_round or update.fade == 0:
            return None
        if self.options.max_diameter is None:
            return grown(problem, update, self.options, threads)

        def clustered(rest: Summary) -> tuple[CFTable, list[str]]:
            solved = self.solve(rest, threads, Search(None, 0))
            return solved.clusters, solved.notes

        return within_diameter(problem, update, self.options, clustered, threads)

    def solve(self, summary: Summary, threads: ThreadPool, search: Search) -> Solved:
        options = self.options
        features = clustered_features(summary, options).in_rows()
        solved = self._solve(features, threads, search)
        has_k = options.n_clusters != "leaves" and options.max_diameter is None
        if has_k and len(features) == len(summary.entries):
            clusters = with_tails(solved.clusters, summary.outliers.in_rows(), threads)
            solved = solved._replace(clusters=clusters)
        return solved._replace(least_radii=radii_without_repeats(solved.clusters, features))

    def _solve(self, features: CFTable, threads: ThreadPool, search: Search) -> Solved:
        k, rows_merged = self.options.n_clusters, bool(features.scatter.any())
        if k == "leaves":
            return Solved(features, features[:0], [])
        if isinstance(k, int):
            clusters, far_groups = self._with_given_k(features, k, threads, search)
            return Solved(clusters, far_groups, shortfall(clusters, k, rows_merged))
        selection = self.selection or self.select_k(features, threads)
        return self._with_automatic_k(selection, threads, search)

    def _with_given_k(
        self, features: CFTable, k: int, threads: ThreadPool, search: Search
    ) -> tuple[CFTable, CFTable]:
        """k clusters, and the rare far groups for which the rest could spare none."""
        if self.options.outliers != "exclude" or k > _MAX_CONTESTED_CLUSTERS:
            return self.k_clusters(features, k, threads, search), features[:0]
        rest, groups, _ = division = set_aside_far_groups(features, k, threads)
        clusters = self.k_clusters(rest, k, threads, search)
        if len(groups) and len(fewer := make_room(division, clusters, k, threads)) < len(clusters):
            clusters = self.k_clusters(rest, len(fewer), threads, search._replace(start=fewer.mean))
        return clusters.joined(groups[: k - len(clusters)]), groups[k - len(clusters) :]

    def select_k(
        self, features: CFTable, threads: ThreadPool, axes: Projection | None = None
    ) -> KSelection:
        """Choose k for these features, weighed in rows. `axes` are their principal ones."""

        def selection(rest: CFTable, groups: CFTable) -> KSelection:
            own = None if len(groups) else axes  # far groups would have turned them
            criterion = CutSilhouette(rest, self.options.seed, threads, own)
            return KSelection(rest, groups, criterion, choose_k(criterion, threads))

        rest, groups, members = without_far_groups(features, self.options, threads)
        found, is_large = selection(rest, groups), groups.weight >= FEW_ROWS
        if not (len(members) and is_large.any()):
            return found
        # Far groups may be ordinary clusters that happen to be small. Then they count best with
        # the others. Beside a plain cloud, a few far rows must not leave it in one piece.
        own = two_nearest(groups.mean, members.table, threads).best
        is_large &= np.bincount(own, minlength=len(groups)) > 0
        share = groups.weight[is_large].sum() / features.weight.sum()
        if share <= (0 if found.choice.structure else _NOTABLE_SHARE):
            return found
        together = selection(rest.joined(members[is_large[own]]), groups[~is_large])
        # Rows that fit no cluster would cost about their share of the score.
        to_beat = found.choice.score - share if found.choice.structure else 0
        return together if together.choice.structure and together.choice.score > to_beat else found

    def _with_automatic_k(
        self, selection: KSelection, threads: ThreadPool, search: Search
    ) -> Solved:
        rest, groups, criterion, choice = selection
        k, start = choice.k, clusters_of(criterion.features, choice.labels).mean
        clusters = self.k_clusters(rest, k, threads, search._replace(start=start))
        n_kept = min(int((groups.weight >= FEW_ROWS).sum()), k, MAX_AUTO_CLUSTERS - k)
        clusters = clusters.joined(groups[:n_kept])
        return Solved(clusters, groups[n_kept:], [], choice.facts(len(clusters)))


def without_far_groups(
    features: CFTable, options: ClusteringOptions, threads: ThreadPool
) -> Division:
    """The features to judge clusters by, and the far groups that would take the first cut."""
    if options.outliers != "exclude":
        return Division(features, features[:0], features[:0])
    division = set_aside_far_groups(features, _USUAL_K, threads)
    return division._replace(far_groups=whole_groups(division, threads))


def shortfall(clusters: CFTable, k: int, rows_merged: bool) -> list[str]:
    note = (
        f"There are fewer clusters than the {k:,} asked for: the data has only "
        f"{len(clusters):,} {'leaf entries' if rows_merged else 'distinct rows'}."
    )
    return [note] if len(clusters) < k else []
