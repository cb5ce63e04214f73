"""`--method auto`: k-means, or the graph for wide rows whose clusters are not separate balls."""

from birchdisk.algorithms.scores import STRONG_SILHOUETTE, silhouette
from birchdisk.methods.graph import Graph
from birchdisk.methods.kmeans import KMeansMethod
from birchdisk.methods.method import WIDE_FEATURES, Clustering, Footprint, Method, Needs, Problem
from birchdisk.system.threads import ThreadPool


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
        if silhouette(problem.summary.entries, balls.clusters.centers, threads) > STRONG_SILHOUETTE:
            return balls
        communities = self._costliest.fit(problem, threads)._replace(method="graph")
        # The graph joins small balls and may halve a large one, where k-means counts them exactly.
        adds_little = _has_structure(balls) and len(communities.clusters) < 2 * len(balls.clusters)
        is_chance = communities.k_choice and not _has_structure(communities)
        return balls if adds_little or is_chance else communities


def _has_structure(found: Clustering) -> bool:
    return bool(found.k_choice and found.k_choice["structure"])


METHOD = Auto
