"""`--method auto`: k-means, a mixture or the graph, whichever has the best cut silhouette."""

from dataclasses import replace
from functools import partial

from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.data.cf_table import CFTable
from birchdisk.methods.graph import Graph
from birchdisk.methods.kmeans import KMeansMethod
from birchdisk.methods.method import (
    WIDE_FEATURES,
    Clustering,
    Footprint,
    Method,
    Needs,
    Problem,
    Proposal,
)
from birchdisk.methods.mixture import Mixture
from birchdisk.model.scoring import clustered_features
from birchdisk.system.threads import ThreadPool

_LEAST_GAIN = 0.03  # of a method's score, so that chance does not decide
_WELL_SEPARATED = 0.9  # a score that leaves too little to gain for trying the others
_MOST_COMPONENTS = 64  # a mixture of more would take longer than the other two together
_NARROW_ENTRIES = 1024  # of the graph. On tables, four times as many gain under 0.01 in AMI.
# Labeling more rows of a table by a mixture or the graph would cost more than the rest of the run.
_MOST_TABLE_ROWS = 200_000


class Auto(Method):
    @property
    def _is_thorough(self) -> bool:
        """Whether the graph gets all its entries and a sample of its own, as when it is named."""
        return self.width >= WIDE_FEATURES or isinstance(self.options.n_clusters, int)

    @property
    def _kmeans(self) -> KMeansMethod:
        return KMeansMethod(self.options, self.width)

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.options, self.width)

    @property
    def _graph(self) -> Graph:
        graph = Graph(self.options, self.width)
        return graph if self._is_thorough else replace(graph, least_entries=_NARROW_ENTRIES)

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        return (self._graph if self._is_thorough else self._kmeans).needs(n_rows, n_to_summarize)

    def peak_bytes(self, held: Footprint) -> int:
        methods = self._kmeans, self._mixture, self._graph
        return max(method.peak_bytes(held) for method in methods)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        if isinstance(self.options.n_clusters, int):
            return self._with_given_k(problem, threads)
        return self._with_automatic_k(problem, threads)

    def _with_given_k(self, problem: Problem, threads: ThreadPool) -> Clustering:
        linked = self._graph.linked(problem, threads)
        criterion = self._graph.criterion(linked, threads)
        found = {
            "kmeans": self._kmeans.fit(problem, threads),
            "mixture": self._mixture.fit(problem, threads),
            "graph": self._graph.cut_to_k(linked, criterion, problem),
        }
        points, most = criterion.features.table, max(len(one.clusters) for one in found.values())
        scores = {
            name: criterion.score(one.clusters.labeler(len(points), threads).assign(points).cluster)
            for name, one in found.items()
            if len(one.clusters) == most  # a mixture can lose components
        }
        best, listed = self._best(scores), (f"{name} {scores[name]:.2f}" for name in scores)
        note = f"--method auto took {best}. The cut silhouettes were: {', '.join(listed)}."
        return found[best]._replace(method=best, notes=[*found[best].notes, note])

    def _with_automatic_k(self, problem: Problem, threads: ThreadPool) -> Clustering:
        proposals = self._proposals(problem, threads)
        choices = {name: one.choice for name, one in proposals.items()}
        scores = {name: one.score for name, one in choices.items() if one.structure}
        best, notes = self._best(scores) if scores else "kmeans", []
        if best != "kmeans" and not self._is_thorough and problem.summary.n_rows > _MOST_TABLE_ROWS:
            notes.append(
                f"--method {best} may suit this table better than k-means, but labels so many "
                "rows several times as slowly."
            )
            best = "kmeans"
        found = proposals[best].finish()
        tried = {name: {"k": one.k, "score": one.score} for name, one in choices.items()}
        tried[best]["k"] = len(found.clusters)
        k_choice = {**(found.k_choice or {}), "methods": tried}
        return found._replace(method=best, notes=[*found.notes, *notes], k_choice=k_choice)

    def _proposals(self, problem: Problem, threads: ThreadPool) -> dict[str, Proposal]:
        def by_kmeans(features: CFTable) -> tuple[Proposal, CutSilhouette]:
            counted = self._kmeans.count(features.in_rows(), threads)
            finish = partial(replace(self._kmeans, counted=counted).fit, problem, threads)
            return Proposal(counted.choice, finish), counted.criterion

        kmeans, criterion = by_kmeans(clustered_features(problem.summary, self.options))
        # A few clear clusters score little, and may hide finer shapes. In wide rows, looking for
        # those would cost several times the rest of the run.
        apart = criterion.mean(kmeans.choice.labels) if self._is_thorough else kmeans.choice.score
        if apart > _WELL_SEPARATED or self.width == 1:  # along a line, every shape is an interval
            return {"kmeans": kmeans}
        sample = problem.sample if self._is_thorough else None
        linked = self._graph.linked(problem._replace(sample=sample), threads)
        if sample:  # the entries are then polished, and follow the groups better than the tree's
            kmeans, criterion = by_kmeans(linked.entries)
        proposals = {"kmeans": kmeans, "graph": self._graph.propose(linked, criterion, problem)}
        choices = (one.choice for one in proposals.values())
        if starts := [one for one in choices if one.structure and one.k <= _MOST_COMPONENTS]:
            start = max(starts, key=lambda one: one.score)
            proposals["mixture"] = self._mixture.propose(start, criterion, problem, threads)
        return proposals

    def _best(self, scores: dict[str, float]) -> str:
        """The usual method for rows of this width, unless a later one is clearly better."""
        order = ["graph", "kmeans"] if self.width >= WIDE_FEATURES else ["kmeans", "graph"]
        best, *others = (name for name in [*order, "mixture"] if name in scores)
        for name in others:
            if scores[name] - scores[best] > _LEAST_GAIN * abs(scores[best]):
                best = name
        return best


METHOD = Auto
