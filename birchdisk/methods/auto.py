"""`--method auto`: k-means, or the graph for wide rows whose clusters are not separate balls."""

from birchdisk.algorithms.scores import silhouette
from birchdisk.methods.graph import Graph
from birchdisk.methods.kmeans import KMeansMethod
from birchdisk.methods.method import Clustering, Footprint, Method, Needs, Problem
from birchdisk.system.threads import ThreadPool

WIDE_FEATURES = 64  # from here on, rows are taken for embeddings or images
_FAIR_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's bound for a reasonable structure


class Auto(Method):
    @property
    def _kmeans(self) -> Method:
        return KMeansMethod(self.options, self.width)

    @property
    def _costliest(self) -> Method:
        return Graph(self.options, self.width) if self.width >= WIDE_FEATURES else self._kmeans

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        return self._costliest.needs(n_rows, n_to_summarize)

    def peak_bytes(self, held: Footprint) -> int:
        return max(self._costliest.peak_bytes(held), self._kmeans.peak_bytes(held))

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        balls = self._kmeans.fit(problem, threads)._replace(method="kmeans")
        if self.width < WIDE_FEATURES:
            return balls
        if silhouette(problem.summary.entries, balls.clusters.centers, threads) >= _FAIR_SILHOUETTE:
            return balls
        communities = self._costliest.fit(problem, threads)._replace(method="graph")
        is_stable = not communities.k_choice or communities.k_choice["structure"]
        return communities if is_stable else balls


METHOD = Auto
