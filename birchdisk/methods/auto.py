"""`--method auto`: k-means, a mixture or the graph, whichever has the best cut silhouette."""

from dataclasses import replace
from functools import partial

from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.data.arrays import Ids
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

_MAX_COMPONENTS = 64  # a mixture of more would take longer than the other two together
# Of the graph, while k is chosen for a table. Four times as many gain under 0.01 in AMI.
_NARROW_ENTRIES = 1024


class Auto(Method):
    @property
    def _is_wide(self) -> bool:
        """To choose k, wide rows get a larger graph, from a sample, and no mixture."""
        return self.width >= WIDE_FEATURES

    @property
    def _kmeans(self) -> KMeansMethod:
        return KMeansMethod(self.options, self.width)

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.options, self.width)

    @property
    def _graph(self) -> Graph:
        is_whole = self._is_wide or self.given_k
        return Graph(self.options, self.width, None if is_whole else _NARROW_ENTRIES)

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        method = self._graph if self._is_wide or self.given_k else self._kmeans
        return method.needs(n_rows, n_to_summarize)

    def peak_bytes(self, held: Footprint) -> int:
        k = min(self.given_k or _MAX_COMPONENTS, _MAX_COMPONENTS)
        methods = (
            self._kmeans,
            Mixture(replace(self.options, n_clusters=k), self.width),
            self._graph,
        )
        return max(method.peak_bytes(held) for method in methods)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        if self.given_k:
            return self._with_given_k(problem, threads)
        return self._with_automatic_k(problem, threads)

    def _with_given_k(self, problem: Problem, threads: ThreadPool) -> Clustering:
        found = {"kmeans": self._kmeans.fit(problem, threads)}
        if self.given_k <= _MAX_COMPONENTS:
            found["mixture"] = self._mixture.fit(problem, threads)
        linked = self._graph.linked(problem, threads)
        criterion = self._graph.criterion(linked, threads)
        found["graph"] = self._graph.cut_to_k(linked, criterion, problem)
        points, most = criterion.features.table, max(len(one.clusters) for one in found.values())
        labels = {
            name: one.clusters.labeler(len(points), threads).assign(points).cluster
            for name, one in found.items()
            if len(one.clusters) == most  # a mixture can lose components
        }
        best = self._best(labels, criterion, problem)
        listed = (f"{name} {criterion.score(one):.2f}" for name, one in labels.items())
        note = (
            f"--method auto took {best}, whose cut silhouette is the best or within its standard "
            f"error: {', '.join(listed)}."
        )
        return found[best]._replace(method=best, notes=[*found[best].notes, note])

    def _with_automatic_k(self, problem: Problem, threads: ThreadPool) -> Clustering:
        if self._is_wide:  # the graph has as many entries as the criterion takes, and better ones
            linked = self._graph.linked(problem, threads)
            selection = self._kmeans.select_k(linked.entries.in_rows(), threads, linked.projection)
        else:
            linked = self._graph.linked(problem._replace(sample=None), threads)
            features = clustered_features(problem.summary, self.options)
            selection = self._kmeans.select_k(features.in_rows(), threads)
        finish = partial(replace(self._kmeans, selection=selection).fit, problem, threads)
        criterion, proposals = selection.criterion, {"kmeans": Proposal(selection.choice, finish)}
        # Along a line, every shape is an interval. A score of 1 is for a few repeated rows.
        tries_others = self.width > 1 and selection.choice.score < 1 and selection.choice.k > 1
        if tries_others:
            proposals["graph"] = self._graph.propose(linked, criterion, problem)
        real = {name: one.choice for name, one in proposals.items() if one.choice.structure}
        best = self._best({name: one.labels for name, one in real.items()}, criterion, problem)
        # Where distances show the groups, the graph finds them as well as a mixture does.
        if tries_others and not self._is_wide and (not real or problem.matched_method == "mixture"):
            thin = self._mixture.propose(criterion.dequantized, problem, threads)
            if thin.choice.structure:
                best, proposals["mixture"] = "mixture", thin
        found = proposals[best].finish()
        tried = {name: {"k": one.k, "score": one.score} for name, (one, _) in proposals.items()}
        tried[best]["k"] = len(found.clusters)
        return found._replace(method=best, k_choice={**(found.k_choice or {}), "methods": tried})

    def _best(self, labels: dict[str, Ids], criterion: CutSilhouette, problem: Problem) -> str:
        """Prefer the matched method, and then the usual one, unless another scores clearly more."""
        distinct: dict[float, str] = {}
        for name, one in labels.items():  # of those that found the same clusters, the first
            distinct.setdefault(round(criterion.score(one), 9), name)
        usual = "graph" if self._is_wide else "kmeans"
        names = sorted(
            distinct.values(), key=lambda name: (name != problem.matched_method, name != usual)
        )
        return names[criterion.simplest([labels[name] for name in names])] if names else "kmeans"


METHOD = Auto
