"""Improving the tree's centers on a sample of the rows.

In many dimensions a descent often misses the nearest entry, so entries mix the rows of different
clusters, which no search over them can part. docs/algorithm.md describes the method.
"""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.hartigan import Hartigan
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.data.arrays import Floats, Ids, Indices, Rows
from birchdisk.data.cf_table import WEIGHT, CFTable, in_units, largest_first
from birchdisk.data.source import block_rows
from birchdisk.data.summary import Summary
from birchdisk.methods.effort import EFFORTS
from birchdisk.methods.method import Problem
from birchdisk.model.clusters import Clusters
from birchdisk.model.outlier_rule import normal_reach
from birchdisk.model.spread import radii_without_repeats
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.sample_file import Sample
from birchdisk.search import index_for
from birchdisk.search.index import measured
from birchdisk.system.threads import ThreadPool, read_ahead

# Centers move most in the first rounds, so those take only a part of the sample: a quarter of the
# next round's rows, as long as that is enough for a mean and the saving is worth it. Each
# further round must save more, since `is_worth_it` judges less well on a smaller part.
_GROWTH, _ROWS_FOR_A_MEAN, _CHEAP_ROUND = 4, 12, 5e8  # the last in multiplications
_MIN_EXPECTED_ROWS = 12  # a cluster that should draw so many draws none once in e^12 times
# The early rounds have this many spare centers for each one. A spare starts this part of the way
# from a center to one of its rows. Nearer the row, it would often keep only that row.
_SPARE_SHARE, _SPARE_START = 0.5, 0.2
# What a missed center may add to a row's error: twice as much as for a label, since it only moves
# the means a little. That saves a fifth of the search at k = 10,000, for under 0.1% of SSE.
_EXCESS = 0.2
_SCANT_ROWS = 2  # with this few sampled rows, the tree's center is the better estimate
# Even clusters make a better index. A penalty in the sweeps and a bias in the merges add about 0.01
# to its recall, which is all of our lead over faiss, and at most 0.2% to the SSE of real vectors.
# They would add up to 5% unless clusters overlap.
_SIZE_PENALTY, _MAX_SIZE_BIAS = 0.05, 2.0
# Sizes are evened only if this share of the clusters overlap. Among real vectors 79 to 100% do, and
# among separate ones 10 to 25%. A mere majority would even out wide blobs, for 0.4% more SSE.
_MIN_OVERLAPPING, _MAX_TRIED = 0.75, 1024
_MIN_GAIN = 2e-3  # as a share of the SSE
# Of the rows, in the first sweep. Embeddings move 7 to 30%, and well separated clusters 2%.
_MIN_MOVED = 0.04
# Weight that the sample misses can add its share to the SSE, and polishing gains about this much.
_MAX_WEIGHT_ERROR = 0.02
_MAX_OUTLIER_CELLS = 2**20


def polish(
    start: Clusters,
    problem: Problem,
    options: ClusteringOptions,
    threads: ThreadPool,
    far_groups: CFTable,
    temp_folder: Path,
    two_levels: bool = False,
) -> Clusters:
    """The clusters with better centers, or as they are if the problem's sample shows none.

    The `far_groups` got no cluster, and so move no center.
    """
    sample, summary, n_features = problem.sample, problem.summary, problem.preparation.width
    if not (sample and start.radii.any()):
        return start
    polisher = _Polisher(start, summary, far_groups, options, threads)
    effort = EFFORTS[options.effort]
    # Clusters from `--init` should stay in place. Two levels have no room for spares.
    allows_spares = not (two_levels or problem.keeps_numbers)
    allows_spares &= sample.n_rows >= effort.spares_from * len(start)
    steps = _steps(sample.n_rows, len(start), n_features, allows_spares)
    has_spares = allows_spares and len(steps) > 1
    evens_sizes = has_spares and polisher.spacing.overlaps
    with tempfile.TemporaryDirectory(prefix="polish-", dir=temp_folder) as folder:
        parts = _parts(sample, steps, Path(folder))
        for number, (step, part) in enumerate(zip(steps, parts, strict=True)):
            with Path(folder, "candidates").open("w+b") as candidates:
                weight = polisher.assign(part, candidates)
                if step == 1 and not _stands_for_input(sample, weight, summary):
                    return start
                if not number and not polisher.is_worth_it(part, sample, candidates):
                    return start
                if not number and has_spares:
                    polisher.add_spares(part, candidates, options.seed)
                    polisher.assign(part, candidates)
                slacks = effort.last_slacks if number and step == 1 else effort.slacks
                if problem.keeps_numbers:  # bad moves would take a good start far from itself
                    slacks = (0,) * len(slacks)
                polisher.sweep(part, candidates, slacks, _SIZE_PENALTY * evens_sizes)
            polisher.shrink(part.share)
            if number == len(steps) - 2 and has_spares:
                polisher.merge_spares(_MAX_SIZE_BIAS if evens_sizes else 1)
    clusters = polisher.clusters
    del polisher
    clusters = clusters[largest_first(clusters)]
    centers, radii = start.space.centers_and_radii(clusters)
    if not two_levels:  # there, the entries wait on disk
        radii = np.maximum(radii, radii_without_repeats(clusters, summary.entries))
    sizes = clusters.weight * (start.sizes.sum() / clusters.weight.sum())
    return replace(start, centers=centers, radii=radii, sizes=sizes, polished=True)


class _Spacing(NamedTuple):
    overlaps: bool  # most clusters have a radius that reaches beyond the next center
    # On average over the rows, their cluster's squared radius exceeds its squared distance to the
    # next center. To miss a row's nearest center then costs little.
    misses_are_cheap: bool


def _spacing(clusters: Clusters, threads: ThreadPool) -> _Spacing:
    tried = slice(None, None, -(-len(clusters) // _MAX_TRIED))
    two_sq = index_for(clusters.centers).ranked(clusters.centers[tried].copy(), 2, threads)[1]
    reach_sq = clusters.radii[tried] ** 2 - two_sq[:, -1]
    shares = clusters.sizes[tried] / clusters.sizes.sum()
    return _Spacing(bool(np.mean(reach_sq > 0) >= _MIN_OVERLAPPING), bool(shares @ reach_sq > 0))


def _stands_for_input(sample: Sample, weight: float, summary: Summary) -> bool:
    """Whether the sample has its share of the weight. If not, a few heavy rows decide the means."""
    tolerance = max(_MAX_WEIGHT_ERROR, 4 / math.sqrt(sample.n_rows + 1))  # 4 standard errors
    return bool(abs(weight / sample.share - summary.weight) <= tolerance * summary.weight)


def _steps(n_rows: float, k: int, n_features: int, has_spares: bool) -> list[int]:
    """For each round, it takes one sampled row in so many."""
    steps, least_rows = [1], _ROWS_FOR_A_MEAN * k
    while n_rows * k * n_features > _CHEAP_ROUND * len(steps) ** 2:
        # Spares gain 0.2% more from two rounds than from one, even if the first is only half.
        halves = has_spares and len(steps) <= 2 and n_rows < _GROWTH * least_rows
        growth = 2 if halves else _GROWTH
        if (n_rows := n_rows / growth) < least_rows:
            break
        steps.insert(0, steps[0] * growth)
    return steps


def _parts(sample: Sample, steps: list[int], folder: Path) -> list[Sample]:
    """The rows of each round. Each part is drawn from the next, so the sample is read once."""
    parts = [sample.thinned(1, folder / "rows")]
    for finer, step in pairwise(reversed(steps)):
        parts.insert(0, parts[0].thinned(step // finer, folder / f"rows-{step}"))
    return parts


class _Polisher:
    """A round is `assign`, `sweep` and `shrink`. Between rounds, weights are of the whole input.

    It holds at most four tables of centers in all, as labeling does; with spares, seven.
    """

    def __init__(
        self,
        start: Clusters,
        summary: Summary,
        far_groups: CFTable,
        options: ClusteringOptions,
        threads: ThreadPool,
    ) -> None:
        self._start, self._threads = start, threads
        self._approximate, self._unit = options.approximate, summary.row_weight
        self._n_candidates = min(EFFORTS[options.effort].n_candidates, len(start))
        self.spacing = _spacing(start, threads)
        self._recall = EFFORTS[options.effort].recall
        self.clusters = start.as_features()
        self.clusters.table[:, WEIGHT:] = in_units(self.clusters.table[:, WEIGHT:], self._unit)
        self._start_weight, self._start_radius = self.clusters.weight.copy(), self.clusters.radius
        self._starts = np.arange(len(start))  # the first cluster that each one comes from
        outliers = summary.outliers.joined(far_groups)
        self._excludes = options.outliers == "exclude" and len(outliers) > 0
        # A plan for two levels has no room for a copy of many outliers, so distance alone decides.
        fits = outliers.table.size <= _MAX_OUTLIER_CELLS
        self._outliers = index_for(outliers.mean) if self._excludes and fits else None

    def assign(self, sample: Sample, file: BinaryIO) -> float:
        """Put each row in its nearest cluster, and its candidates in `file`. Returns the weight."""
        clusters, threads = self.clusters, self._threads
        centers, radii = self._start.space.centers_and_radii(clusters)
        approximate = self._approximate or self.spacing.misses_are_cheap
        index = index_for(
            centers, sample.n_rows, threads, approximate, self._n_candidates, self._recall, _EXCESS
        )
        # Up to a row's weight stands for the unsampled rows, so that a rare cluster stays put.
        clusters.scatter[:] = (1 - sample.share) * clusters.radius**2
        clusters.weight[:] = 1 - sample.share
        self._weights_sq, total = np.zeros(len(centers)), 0.0
        file.seek(0)
        for rows, weights in self._blocks(sample):
            total += float(weights.sum())
            candidates = index.top(rows, self._n_candidates, threads)
            labels = candidates[:, 0].copy()
            left_out = self._outlying(rows, labels, centers, radii)
            weights[left_out], candidates[left_out] = 0, 0  # with no other candidate, none moves
            kernels.hartigan.add_rows(rows, weights, labels, clusters.table)
            self._weights_sq += np.bincount(labels, weights**2, len(centers))
            file.write(candidates.data)
        return total * self._unit

    def is_worth_it(self, part: Sample, whole: Sample, file: BinaryIO) -> bool:
        """Whether the centers are off by more than a sample's would be, or many rows would move.

        It is also worth it if a center draws no row, though the tree gave it many.
        """
        is_empty = self.clusters.weight <= 1 - part.share
        if (part.share * self._start_weight[is_empty] >= _MIN_EXPECTED_ROWS).any():
            return True
        weight, share, error = self.clusters.weight, part.share, self.clusters.scatter.sum()
        noise = weight @ self._variances()
        shifts_sq = np.concatenate([shift_sq for *_, shift_sq in self._shifts()])
        bias = weight @ shifts_sq - noise * (1 - share)
        final_noise = noise * share / whole.share * (1 - whole.share)
        # Further steps gain about as much again as the first, and `shrink` keeps a part of that.
        gain = 2 * max(float(bias), 0)
        if gain**2 > (gain + final_noise) * _MIN_GAIN * error:
            return True
        return self.sweep(part, file, [0.0]) >= _MIN_MOVED * part.n_rows

    def sweep(
        self, sample: Sample, file: BinaryIO, slacks: Sequence[float], size_penalty: float = 0.0
    ) -> int:
        """Returns the number of moves."""
        are_directions = not self._start.space.keeps_magnitudes
        hartigan = Hartigan(self.clusters, are_directions, size_penalty)
        n_moves = 0
        for slack in slacks:
            slack /= math.sqrt(self.clusters.n_features)
            for rows, weights, candidates in self._with_candidates(sample, file):
                n_moves += hartigan.improve(rows, weights, candidates, slack, self._threads)
                file.seek(-candidates.nbytes, os.SEEK_CUR)
                file.write(candidates.data)
        return n_moves

    def shrink(self, share: float) -> None:
        """Take back the part of each move that sampling alone explains (James and Stein)."""
        clusters, noise = self.clusters, self._variances() * (1 - share)
        drawn, starts = clusters.weight - (1 - share), self._starts
        if len(clusters) > len(self._start):
            noise[drawn > _SCANT_ROWS] = 0  # or spares would fall back toward the centers they left
        kept = np.empty(len(clusters))
        for run, start, shift, shift_sq in self._shifts():
            explained = noise[run] / np.maximum(shift_sq, noise[run] + 1e-300)
            kept[run] = np.where(drawn[run] > 0, 1 - explained, 0)
            shift *= kept[run, None]
            np.add(start, shift, out=clusters.mean[run])
        spread = kept * clusters.radius**2 + (1 - kept) * self._start_radius[starts] ** 2
        start_weight = self._start_weight[starts] / np.bincount(starts)[starts]
        clusters.weight[:] = kept * drawn / share + (1 - kept) * start_weight
        clusters.scatter[:] = clusters.weight * spread

    def add_spares(self, sample: Sample, file: BinaryIO, seed: int) -> None:
        """Split clusters toward random rows, which find the small topics that the tree mixes."""
        clusters, drawn = self.clusters, np.zeros(sample.n_rows, np.bool_)
        drawn[: int(_SPARE_SHARE * len(clusters))] = True
        np.random.default_rng(seed).shuffle(drawn)
        tables, starts = [clusters.table], [self._starts]
        for rows, _, candidates in self._with_candidates(sample, file):
            chosen = drawn[: len(rows)] & candidates.any(axis=1)  # an outlier's are all 0
            drawn, spares = drawn[len(rows) :], clusters[candidates[chosen, 0]]
            spares.mean[:] += _SPARE_START * (rows[chosen, : clusters.n_features] - spares.mean)
            tables.append(spares.table)
            starts.append(candidates[chosen, 0].astype(np.int64))
        self.clusters, self._starts = CFTable(np.concatenate(tables)), np.concatenate(starts)

    def merge_spares(self, most_bias: float) -> None:
        k = len(self._start)
        self.clusters, stay = merge_cheapest(self.clusters, k, most_bias, self._threads)
        self._starts = self._starts[stay]

    def _variances(self) -> Floats:
        """Of each cluster's mean, were its rows drawn with replacement."""
        spread = np.maximum(self.clusters.radius, self._start_radius[self._starts]) ** 2
        return spread * (self._weights_sq / np.maximum(self.clusters.weight, 1e-100) ** 2)

    def _shifts(self) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """Runs of clusters, with their first means, their shifts from those, and the squares."""
        step = block_rows(self.clusters.n_features) // 32
        for first in range(0, len(self.clusters), step):
            run = slice(first, first + step)
            start = self._start.as_features(self._starts[run]).mean
            shift = self.clusters.mean[run] - start
            yield run, start, shift, np.einsum("ij,ij->i", shift, shift)

    def _blocks(self, sample: Sample) -> Iterator[tuple[Rows, Floats]]:
        weights_of, unit = sample.record_type.weights, self._unit
        weighted = ((records, in_units(weights_of(records), unit)) for records in sample.blocks())
        with closing(read_ahead(weighted, 1, self._threads)) as blocks:
            yield from blocks

    def _with_candidates(
        self, sample: Sample, file: BinaryIO
    ) -> Iterator[tuple[Rows, Floats, Ids]]:
        file.seek(0)
        for rows, weights in self._blocks(sample):
            candidates = np.empty((len(rows), self._n_candidates), np.int32)
            file.readinto(candidates.data)  # type: ignore[attr-defined]
            yield rows, weights, candidates

    def _outlying(self, rows: Rows, labels: Ids, centers: Floats, radii: Floats) -> Indices:
        """The rows far from their centers that lie where the first scan found outliers."""
        if not self._excludes:
            return np.empty(0, np.int64)
        distances_sq = measured(centers, rows, labels[:, None]).ravel()
        far = np.flatnonzero(distances_sq > (normal_reach(centers.shape[1]) * radii[labels]) ** 2)
        if self._outliers is None:
            return far
        return far[self._outliers.nearest(rows[far], self._threads)[1] < distances_sq[far]]
