"""`--method auto`: k-means, or the graph for wide rows whose clusters are not separate balls."""

from birchdisk.algorithms.choose_k import WIDE_SEPARATION, median_separation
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
        if self.width < WIDE_FEATURES:
            return self._kmeans.fit(problem, threads)._replace(method="kmeans")
        graph = self._costliest.fit(problem, threads)._replace(method="graph")
        if not _are_apart(graph, problem, threads):
            return graph
        # The graph joins small balls and may halve a large one, where k-means counts them exactly.
        balls = self._kmeans.fit(problem, threads)._replace(method="kmeans")
        is_fine = len(graph.clusters) < 2 * len(balls.clusters)
        return balls if is_fine and _are_apart(balls, problem, threads) else graph


def _are_apart(found: Clustering, problem: Problem, threads: ThreadPool) -> bool:
    """Whether their number stood out, and a typical cluster has a wide gap to its neighbor."""
    if found.k_choice and not found.k_choice["structure"]:
        return False
    centers = CFTable.of(found.clusters.centers)
    return median_separation(problem.summary.entries, centers, threads) > WIDE_SEPARATION


METHOD = Auto
