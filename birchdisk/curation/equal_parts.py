"""Sampling equally many rows from each cluster, in one scan."""

from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.model.clusters import Clusters
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot

ROW_BYTES = 64  # for each row of the sample, while the candidates are sorted
_OVERLAP = 0.5  # the squared distance between centers, over the mean squared radius
_MIN_WAITING = 2**16  # new candidates, before all are sorted again


class Chosen(NamedTuple):
    rows: Indices  # ascending
    columns: dict[str, Ids]  # its cluster, and any parents; -1 for a skipped row
    n_skipped: int  # such rows in the whole input


def overlapping_joined(clusters: CFTable) -> Ids:
    """Each cluster's group, by average linkage among those that are near compared with their size.

    k-means cuts a common topic into many clusters, which would each claim a part.
    """
    radius_sq = np.mean(clusters.radius**2)  # not by rows, most of which may be copies of one
    # The mean of a few rows is off by chance. A negative scatter takes that off its distances.
    centers = CFTable.of(clusters.mean, 1, -radius_sq / np.maximum(clusters.weight, 1))
    tree = Dendrogram(centers, kernels.features.D2)
    return tree.cut_to(len(clusters) - sum(one <= _OVERLAP * radius_sq for one in tree.heights))


def equal_parts(sizes: Indices, parents: Ids, n: int) -> Indices:
    """Divide `n` among the clusters: equally among the coarsest parents, and so on down.

    One that has fewer rows than its part gives them all, and its siblings share the rest.
    """
    totals, owners = np.array([min(n, sizes.sum())]), np.zeros(len(sizes), np.int64)
    for level in (*parents.T[::-1], np.arange(len(sizes))):
        _, firsts, groups = np.unique(level, return_index=True, return_inverse=True)
        group_sizes = np.bincount(groups, sizes).astype(np.int64)
        totals, owners = _water_filled(group_sizes, owners[firsts], totals), groups
    return totals


def _water_filled(sizes: Indices, owners: Indices, totals: Indices) -> Indices:
    """Each owner's total, in parts that are as equal as the `sizes` allow."""
    order = np.lexsort((sizes, owners))
    sizes, owners, places = sizes[order], owners[order], np.arange(len(sizes))
    edges = np.searchsorted(owners, np.arange(len(totals) + 1))
    firsts, ends = edges[:-1], edges[1:]
    smaller = sizes.cumsum() - sizes
    smaller -= smaller[firsts][owners]
    n_from_here = ends[owners] - places
    levels = np.maximum.reduceat((totals[owners] - smaller) // n_from_here, firsts)
    parts = np.minimum(sizes, levels[owners])
    # What rounding leaves over is spread evenly, so that it favors neither large nor small ones.
    n_left, n_open = totals - np.add.reduceat(parts, firsts), np.add.reduceat(sizes > parts, firsts)
    n_left, n_open = n_left[owners], np.maximum(n_open[owners], 1)
    parts += (sizes > parts) & ((n_from_here - 1) * n_left % n_open < n_left)
    return parts[np.argsort(order)]


class Candidates(NamedTuple):
    keys: Indices  # a cluster's place in the high half, and the row's rank within it in the low
    rows: Indices
    sizes: Indices  # of each cluster, and last the number of skipped rows


class EqualPartsCollector(Collector[Candidates]):
    """Keeps each cluster's first rows: in a random order, or the nearest to its center first.

    A cluster's part can only shrink as more rows are seen, so few more than `n` need be kept.
    """

    def __init__(
        self, clusters: Clusters, parents: Ids, n: int, is_random: bool, options: ClusteringOptions
    ) -> None:
        self._clusters, self._parents, self._n = clusters, parents, n
        self._is_random, self._seed = is_random, options.seed
        self._approximate = options.approximate

    def start(self, context: ScanContext) -> None:
        none, n_places = np.empty(0, np.int64), len(self._clusters) + 1
        self._held, self._sizes = [(none, none)], np.zeros(n_places, np.int64)
        self._n_waiting, self._limits = 0, np.full(n_places, np.iinfo(np.int64).max)
        if context.rows:
            self._labeler = self._clusters.labeler(
                len(context.rows), context.threads, approximate=self._approximate
            )

    def add(self, batch: Batch) -> None:
        block, first = batch.prepared, batch.first_row
        labels = self._labeler.assign(block.rows, first)
        places = block.padded(labels.position, len(self._clusters)).astype(np.int64)
        if self._is_random:
            # Philox is counter-based, so a row's rank does not depend on where its block starts.
            ranks = np.random.Philox(self._seed, counter=first).random_raw(4 * len(places))[::4]
            ranks = (ranks >> np.uint64(33)).astype(np.int64)
        else:
            ranks = block.padded(labels.distance, 0).view(np.int32)  # whose bits are in order too
        keys = places << 32 | ranks
        taken = np.flatnonzero(keys < self._limits[places])
        self.merge(Candidates(keys[taken], first + taken, np.bincount(places)))

    def merge(self, result: Candidates) -> None:
        self._held.append((result.keys, result.rows))
        self._sizes[: len(result.sizes)] += result.sizes
        self._n_waiting += len(result.keys)
        if self._n_waiting > max(self._n // 4, _MIN_WAITING):
            self.result()

    def result(self) -> Candidates:
        keys, rows = (np.concatenate(arrays) for arrays in zip(*self._held, strict=True))
        self._held, self._n_waiting = [], 0
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
        del order
        # Rounding can raise a part again, by one for each level.
        most = self._parts(self._sizes) + self._parents.shape[1] + 1
        kept, ends = _first_of_each(keys, most)
        self._limits[ends >= 0] = keys[ends[ends >= 0]]
        self._held = [(keys[kept], rows[kept])]
        return Candidates(*self._held[0], self._sizes)

    def _parts(self, sizes: Indices) -> Indices:
        """Skipped rows are taken only if the others are too few."""
        parts = equal_parts(sizes[:-1], self._parents, self._n)
        return np.r_[parts, self._n - parts.sum()]

    def chosen(self, candidates: Candidates, columns: dict[str, Ids]) -> Chosen:
        """The sample. Each of the `columns` has a value for each cluster."""
        kept = _first_of_each(candidates.keys, self._parts(candidates.sizes))[0]
        order = np.argsort(rows := candidates.rows[kept])
        places = candidates.keys[kept][order] >> 32
        columns = {name: np.r_[ids, -1].astype(np.int32)[places] for name, ids in columns.items()}
        return Chosen(rows[order], columns, int(candidates.sizes[-1]))

    def snapshot(self) -> Snapshot:
        return {}, {name: [array] for name, array in self.result()._asdict().items()}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self.merge(Candidates(*(next(arrays[name]) for name in Candidates._fields)))


def _first_of_each(keys: Indices, most: Indices) -> tuple[np.ndarray, Indices]:
    """Which sorted keys are among a cluster's first, and where its others begin, or -1."""
    edges = np.searchsorted(keys, np.arange(len(most) + 1) << 32)
    sizes = np.diff(edges)
    n_kept = np.minimum(sizes, most)
    runs = np.stack([n_kept, sizes - n_kept], axis=1).ravel()
    kept = np.repeat(np.tile([True, False], len(most)), runs)
    return kept, np.where(n_kept < sizes, edges[:-1] + n_kept, -1)
