"""`--method graph`: communities of entries that the same rows lie between.

The entries are a few thousand polished k-means centers. docs/algorithm.md describes the method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.choose_k import Choice, readable_k
from birchdisk.algorithms.communities import Communities, Cut
from birchdisk.algorithms.cut_silhouette import N_AXES, CutSilhouette
from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.leiden import joined_links, links_of_rows
from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.links import MAX_LINKS, Links
from birchdisk.data.projection import Projection
from birchdisk.data.summary import Summary
from birchdisk.methods.graph_update import EarlierGraph, grown, with_earlier_entries
from birchdisk.methods.kmeans import KMeansMethod
from birchdisk.methods.method import (
    Clustering,
    Footprint,
    Method,
    Needs,
    Problem,
    Proposal,
    Update,
)
from birchdisk.methods.round import shortfall, without_far_groups
from birchdisk.model.clusters import Clusters, EntryGraph, GraphClusters, Prototypes
from birchdisk.model.scoring import clustered_features
from birchdisk.scratch.sample_file import Sample
from birchdisk.search import index_for
from birchdisk.search.neighbors import N_NEIGHBORS, Neighbors
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

_USUAL_ENTRIES, _ENTRIES_PER_CLUSTER = 4096, 8
_ROWS_PER_ENTRY = 16  # in the sample. On images and texts, 40 gain nothing.
_MAX_CLUSTERS = 1000  # under -k auto
# For each entry: its sampled rows' neighbors while they are sorted, or the copies of its links.
_LINKING_BYTES = max(24 * _ROWS_PER_ENTRY * N_NEIGHBORS, 400 * MAX_LINKS) + 8 * 3 * N_AXES


class Linked(NamedTuple):
    """The graph, before it is cut."""

    entries: CFTable
    projection: Projection
    links: Links
    communities: Communities
    earlier: EarlierGraph | None
    threads: ThreadPool


class _Quantizer(KMeansMethod):
    @property
    def _has_two_levels(self) -> bool:
        """The usual entries take so few merges that one level is quicker at any width."""
        return self.given_k > _USUAL_ENTRIES and super()._has_two_levels


@dataclass(frozen=True)
class Graph(Method):
    usual_entries: int | None = None  # in place of the default

    @property
    def _n_entries(self) -> int:
        return max(self.usual_entries or _USUAL_ENTRIES, _ENTRIES_PER_CLUSTER * self.given_k)

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        n, least = self._n_entries, 2 * self.given_k
        return Needs(2 * n, least, _MAX_CLUSTERS, _ROWS_PER_ENTRY * n, True, can_approximate=False)

    def peak_bytes(self, held: Footprint) -> int:
        n = min(self._n_entries, held.n_entries)
        table = n * (held.entries // held.n_entries)
        summary = (held.entries + held.spilled) * (2 if held.merges else 1)
        fitting = summary + 8 * table + n * _LINKING_BYTES
        return max(super().peak_bytes(held), fitting, summary + held.labeling + 6 * table)

    def update(self, problem: Problem, update: Update, threads: ThreadPool) -> Clustering | None:
        entries, _, links, communities, earlier, _ = linked = self.linked(problem, threads)
        assert earlier
        cut, ids, first_sizes = grown(earlier, entries, links, communities)
        return Clustering(replace(_clusters(linked, cut, first_sizes, problem), ids=ids))

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        linked = self.linked(problem, threads)
        criterion = self.criterion(linked, threads)
        if self.given_k:
            return self.cut_to_k(linked, criterion, problem)
        choice, finish = self.propose(linked, criterion, problem)
        if choice.structure:
            return finish()
        cut = _exactly(linked, readable_k(criterion.distinct), criterion)
        clusters = _ordered(linked, cut, problem)
        return Clustering(clusters, [], choice.facts(len(clusters)))

    def criterion(self, linked: Linked, threads: ThreadPool) -> CutSilhouette:
        rest = without_far_groups(linked.entries.in_rows(), self.options, threads).rest
        return CutSilhouette(rest, self.options.seed, threads)

    def cut_to_k(self, linked: Linked, criterion: CutSilhouette, problem: Problem) -> Clustering:
        k, entries = self.given_k, linked.entries
        clusters = _ordered(linked, _exactly(linked, k, criterion), problem)
        return Clustering(clusters, shortfall(entries, k, bool(entries.scatter.any())))

    def propose(self, linked: Linked, criterion: CutSilhouette, problem: Problem) -> Proposal:
        """The communities at the resolution that scores best."""
        nearest = criterion.nearest(linked.entries.mean)
        tried = linked.communities.tried(lambda labels: criterion.score(labels[nearest]))
        curve = [
            {"k": int(cut.labels.max()) + 1, "score": score, "resolution": cut.resolution}
            for score, cut in tried
        ]
        score, cut = max(tried, key=lambda one: one[0])
        k = int(cut.labels.max()) + 1
        labels = cut.labels[nearest]
        choice = Choice(k, score, criterion.beats_chance(labels), labels, curve)

        def finish() -> Clustering:
            clusters = _ordered(linked, cut, problem)
            return Clustering(clusters, k_choice=choice.facts(len(clusters)))

        return Proposal(choice, finish)

    @one_blas_thread()
    def linked(self, problem: Problem, threads: ThreadPool) -> Linked:
        """The entries and their links: of the new rows, added to any that the earlier model has."""
        earlier = problem.earlier.clusters if problem.earlier else None
        summary, sample = problem.summary, problem.sample
        if isinstance(earlier, GraphClusters):
            new = problem.new
        else:  # a sample of the new rows cannot stand for the earlier ones
            new, sample = summary, None if earlier else sample
        entries = self._entries(problem, new, sample, threads) if new else summary.entries[:0]
        carried = None
        if isinstance(earlier, GraphClusters):
            entries, carried = with_earlier_entries(problem, entries, self._n_entries, threads)
        projection = Projection.principal(entries.mean, entries.weight, N_AXES, self.options.seed)
        points = problem.preparation.space.centers_and_radii(entries)[0]
        n_rows = sample.n_rows if sample else new.n_entries if new else 0
        links = _links(_weighted_rows(new, sample), n_rows, points, projection, threads)
        if carried:
            links = joined_links(links, carried.links, carried.successors, carried.factors)
        entries = replace(entries, row_weight=summary.row_weight)
        communities = Communities(entries, links, self.options.seed, threads)
        return Linked(entries, projection, links, communities, carried, threads)

    def _entries(
        self, problem: Problem, summary: Summary, sample: Sample | None, threads: ThreadPool
    ) -> CFTable:
        """Polished k-means centers of these rows, or the summary's entries if they are few."""
        features = clustered_features(summary, self.options)
        if len(features) <= self._n_entries and not (sample and features.scatter.any()):
            return CFTable(features.table.copy())
        k = min(self._n_entries, len(features))
        kmeans = _Quantizer(replace(self.options, n_clusters=k, effort="fast"), self.width)
        found = kmeans.fit(Problem(summary, problem.preparation, sample), threads)
        clusters = found.polish(problem.folder) if found.polish else found.clusters
        return clusters.as_features(np.flatnonzero(clusters.sizes > 0))


METHOD = Graph


def _weighted_rows(summary: Summary | None, sample: Sample | None) -> Iterator[tuple[Rows, Floats]]:
    """The sampled rows, or else the summary's entries, with the weight that each stands for."""
    if sample:
        yield from sample.weighted_blocks()
    elif summary:
        yield summary.entries.table, summary.entries.weight
        yield summary.outliers.table, summary.outliers.weight


def _links(
    blocks: Iterator[tuple[Rows, Floats]],
    n_rows: int,
    points: Floats,
    projection: Projection,
    threads: ThreadPool,
) -> Links:
    neighbors, position = Neighbors(points, projection, n_rows), 0
    found = np.empty((n_rows, neighbors.n_each), np.int32)
    weights, row_weights = np.empty(found.shape, np.float32), np.empty(n_rows)
    for rows, own in blocks:
        run = slice(position, position := position + len(rows))
        (found[run], weights[run]), row_weights[run] = neighbors.of(rows, threads), own
    return links_of_rows(found, weights, row_weights, len(points), threads)


def _exactly(linked: Linked, k: int, criterion: CutSilhouette) -> Cut:
    cuts, nearest = linked.communities.cuts_into(k), criterion.nearest(linked.entries.mean)
    return cuts[criterion.simplest([cut.labels[nearest] for cut in cuts])]


def _ordered(linked: Linked, cut: Cut, problem: Problem) -> GraphClusters:
    clusters = _clusters(linked, cut, linked.entries.weight, problem)
    return replace(clusters.in_order(largest_first(clusters.as_features())), ids=clusters.ids)


def _clusters(linked: Linked, cut: Cut, first_sizes: Floats, problem: Problem) -> GraphClusters:
    entries, projection, links, *_ = linked
    space, k = problem.preparation.space, int(cut.labels.max()) + 1
    points, radii = space.centers_and_radii(entries)
    # An entry of one row has no radius, but the next row will fall about a spacing from it.
    spacings = np.sqrt(index_for(points, top=2).ranked(points, 2, linked.threads)[1][:, -1])
    reaches = np.hypot(radii, spacings * np.minimum(problem.summary.row_weight / entries.weight, 1))
    whole = replace(Clusters.of(pooled(entries, cut.labels, k), space), projection=projection)
    return GraphClusters(
        **vars(whole),
        entries=Prototypes(
            points, reaches, entries.weight.copy(), cut.labels, np.ones(len(points), bool)
        ),
        links=links,
        graph=EntryGraph(radii, first_sizes.copy(), np.array([cut.resolution])),
    )
