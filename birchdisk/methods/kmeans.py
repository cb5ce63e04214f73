"""`--method kmeans`: a local search over the entries, polished on a sample of the rows."""

import math
from dataclasses import replace
from functools import partial

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.algorithms.kmeans_solvers import kmeans_solvers
from birchdisk.algorithms.tree import KEPT_AT_LEAST
from birchdisk.algorithms.two_level import cluster_in_cells, needs_two_levels
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import PAGED_FROM_BYTES
from birchdisk.data.summary import Summary
from birchdisk.methods.keep_polish import keep_polish
from birchdisk.methods.method import FIT_BYTES_PER_ENTRY, Clustering, Footprint, Needs, Problem
from birchdisk.methods.online_step import online_step
from birchdisk.methods.polish import polish
from birchdisk.methods.round import (
    RoundMethod,
    Solved,
    Solvers,
    shortfall,
)
from birchdisk.model.scoring import clustered_tables
from birchdisk.system.threads import ThreadPool

# On more features than this, the local search would spend its effort in a few steps.
_MOST_SEARCHED = 8192
# With fewer, a row nearly always reaches its nearest entry, and the tree's centers are as good.
_POLISH_FROM_FEATURES = 8
# With fewer features, a coarse tree merges small separate clusters, which polishing cannot undo.
_COARSE_FROM_FEATURES = 256
_POLISH_LOST = (
    "The model's centers were polished on its rows, and these come from its summary alone. "
    "birchdisk cluster on the input may give an SSE a few percent lower."
)


class KMeansMethod(RoundMethod):
    @property
    def _has_two_levels(self) -> bool:
        """Very many clusters are found in two levels."""
        k = self.options.n_clusters
        return isinstance(k, int) and needs_two_levels(k, self.width)

    @property
    def _polishes(self) -> bool:
        return self.options.n_clusters != "leaves" and self.width >= _POLISH_FROM_FEATURES

    @property
    def _is_coarse(self) -> bool:
        """Polishing makes up for a coarser tree, in less time than a finer one takes."""
        return self._polishes and self.width >= _COARSE_FROM_FEATURES

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        needs = super().needs(n_rows, n_to_summarize)._replace(sample=self._polishes)
        if not self._has_two_levels:
            return needs
        k, useful = int(self.options.n_clusters), needs.useful_entries
        useful = max(min(useful, 16384), 2 * k) if self._polishes else useful
        least = math.ceil(k / KEPT_AT_LEAST)
        return needs._replace(useful_entries=useful, least_entries=least)

    def peak_bytes(self, held: Footprint) -> int:
        if held.merges or not self._has_two_levels:
            return super().peak_bytes(held)
        # The entries wait on disk, and pass through memory in pieces.
        fitting = FIT_BYTES_PER_ENTRY * held.n_entries + held.entries + held.spilled
        fitting += max(held.centers, held.entries // 2)
        refining = held.labeling + 2 * held.centers * (self.options.refine > 1)
        return max(held.scanning, held.finishing, max(fitting, refining) + 2 * PAGED_FROM_BYTES)

    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        if stepped := online_step(problem, self.options, threads):
            return Clustering(stepped, keeps_ids=True)
        earlier, kept = problem.earlier, keep_polish(problem, self.options, threads)
        summary = kept.summary if kept else problem.summary
        solved = self.solve(summary, threads, problem.start)
        found = solved.clustering(problem.preparation.space, summary.row_weight)
        clusters = replace(found.clusters, polished=bool(kept))
        if earlier and not kept:  # a sample of the new rows cannot stand for the earlier ones
            is_lost = earlier.clusters.polished and self._polishes
            return found._replace(notes=[*found.notes, _POLISH_LOST]) if is_lost else found
        if not problem.sample:
            return found._replace(clusters=clusters)
        given = solved.far_groups, kept and kept.earlier, self.options, self._has_two_levels
        return found._replace(polish=partial(polish, clusters, problem, *given, threads))

    def solve(self, summary: Summary, threads: ThreadPool, start: Floats | None) -> Solved:
        if start is not None or not self._has_two_levels:
            return super().solve(summary, threads, start)
        k, seed = int(self.options.n_clusters), self.options.seed
        clusters = cluster_in_cells(*clustered_tables(summary, self.options), k, seed, threads)
        summary.page_out()
        clusters = clusters.in_rows()
        notes = shortfall(clusters, k, bool(clusters.scatter.any()))
        return Solved(clusters, CFTable.none(self.width), notes)

    def solvers(
        self, features: CFTable, k: int, threads: ThreadPool, start: Floats | None
    ) -> Solvers:
        fewer, seed = condensed(features, max(_MOST_SEARCHED, 8 * k)), self.options.seed
        solve_roughly, solve = kmeans_solvers(fewer, seed, threads, start)

        def solve_on_all(k: int) -> CFTable:
            return KMeans(features, seed, threads).converge(solve(k).mean, 10).clusters

        return Solvers(fewer, solve_roughly, solve if fewer is features else solve_on_all)


METHOD = KMeansMethod
