"""`--method auto`: k-means, or the graph for wide rows whose clusters are not separate balls."""

from birchdisk.algorithms.choose_k import WIDE_SEPARATION, median_separation
from birchdisk.algorithms.scores import STRONG_SILHOUETTE, silhouette
from birchdisk.data.cf_table import CFTable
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
        entries, centers = problem.summary.entries, balls.clusters.centers
        if silhouette(entries, centers, threads) > STRONG_SILHOUETTE:
            return balls
        communities = self._costliest.fit(problem, threads)._replace(method="graph")
        if communities.k_choice and not communities.k_choice["structure"]:
            return balls
        # The graph joins small balls and may halve a large one, where k-means counts them exactly.
        are_apart = median_separation(entries, CFTable.of(centers), threads) > WIDE_SEPARATION
        return balls if are_apart and len(communities.clusters) < 2 * len(centers) else communities


METHOD = Auto
