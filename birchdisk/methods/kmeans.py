"""`--method kmeans`: a local search over the entries, polished on a sample of the rows."""

import math
from pathlib import Path

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.algorithms.kmeans_solvers import kmeans_solvers
from birchdisk.algorithms.tree import KEPT_AT_LEAST
from birchdisk.algorithms.two_level import cluster_in_cells, needs_two_levels
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Preparation
from birchdisk.data.summary import Summary
from birchdisk.methods.keep_polish import keep_polish
from birchdisk.methods.method import Clustering, KeptPolish, Needs
from birchdisk.methods.online_step import online_step
from birchdisk.methods.polish import polish
from birchdisk.methods.round import (
    RoundMethod,
    Solved,
    Solvers,
    as_clustering,
    clustered_tables,
    shortfall,
)
from birchdisk.model.model import Model
from birchdisk.scratch.sample_file import Sample
from birchdisk.system.threads import ThreadPool

# On more features than this, the local search would spend its effort in a few steps.
_MOST_SEARCHED = 8192
# With fewer, a row nearly always reaches its nearest entry, and the tree's centers are as good.
_POLISH_FROM_FEATURES = 8
# With fewer features, a coarse tree merges small separate clusters, which polishing cannot undo.
_COARSE_FROM_FEATURES = 256


class KMeansMethod(RoundMethod):
    @property
    def pages_entries(self) -> bool:
        """Very many clusters are found in two levels."""
        k = self.options.n_clusters
        return isinstance(k, int) and needs_two_levels(k, self.width)

    @property
    def polishes(self) -> bool:
        return self.options.n_clusters != "leaves" and self.width >= _POLISH_FROM_FEATURES

    @property
    def _is_coarse(self) -> bool:
        """Polishing makes up for a coarser tree, in less time than a finer one takes."""
        return self.polishes and self.width >= _COARSE_FROM_FEATURES

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        needs = super().needs(n_rows, n_to_summarize)
        if not self.pages_entries:
            return needs
        k, useful = int(self.options.n_clusters), needs.useful_entries
        useful = max(min(useful, 16384), 2 * k) if self.polishes else useful
        return needs._replace(useful_entries=useful, least_entries=math.ceil(k / KEPT_AT_LEAST))

    def fit(
        self,
        summary: Summary,
        preparation: Preparation,
        threads: ThreadPool,
        start: Floats | None = None,
    ) -> Clustering:
        if start is not None or not self.pages_entries:
            return super().fit(summary, preparation, threads, start)
        k, seed = int(self.options.n_clusters), self.options.seed
        clusters = cluster_in_cells(*clustered_tables(summary, self.options), k, seed, threads)
        summary.page_out()
        clusters = clusters.in_rows()
        notes = shortfall(clusters, k, bool(clusters.scatter.any()))
        solved = Solved(clusters, CFTable.none(self.width), notes)
        return as_clustering(solved, clusters.radius, summary, preparation)

    def solvers(
        self, features: CFTable, k: int, threads: ThreadPool, start: Floats | None
    ) -> Solvers:
        fewer, seed = condensed(features, max(_MOST_SEARCHED, 8 * k)), self.options.seed
        solve_roughly, solve = kmeans_solvers(fewer, seed, threads, start)

        def solve_on_all(k: int) -> CFTable:
            return KMeans(features, seed, threads).converge(solve(k).mean, 10).clusters

        return Solvers(fewer, solve_roughly, solve if fewer is features else solve_on_all)

    def polish(
        self,
        found: Clustering,
        sample: Sample,
        threads: ThreadPool,
        temp_folder: Path | None = None,
        earlier: CFTable | None = None,
    ) -> Model:
        return polish(
            found, sample, self.options, self.pages_entries, threads, temp_folder, earlier
        )

    def keep_polish(
        self, model: Model, summary: Summary, new: Summary | None, threads: ThreadPool
    ) -> KeptPolish | None:
        return keep_polish(model, summary, new, self.options, threads)

    def step(self, model: Model, new: Summary, fade: float, threads: ThreadPool) -> Model | None:
        return online_step(model, new, fade, self.options, threads)


METHOD = KMeansMethod
