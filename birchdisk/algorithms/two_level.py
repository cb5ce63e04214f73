"""Clustering into very many clusters, at a cost that grows with the features and not with k.

k-means divides the features into small cells. Ward's method merges within each cell, and all the
dendrograms are cut at one height, so each cell gets the share of k that it needs.
"""

from collections.abc import Iterator

import numpy as np

from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.algorithms.kmeans import KMeans, pooled
from birchdisk.data.arrays import Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

# Ward's method costs each feature about 3 distances to every other in its cell. So a cell has
# about this many values in all, within bounds on its number of features.
_CELL_VALUES, _MIN_CELL, _MAX_CELL = 2**16, 128, 2048
_MAX_PIVOTS, _SAMPLE_PER_PIVOT, _PIVOT_STEPS = 256, 16, 6
# A cell's border may cut through a natural cluster. So the merges are made in rounds, each with
# new cells, and a round leaves this share of them to the later ones.
_SHARES_LEFT = (1 / 3, 1 / 12, 0)
_PIECE_VALUES = 2**19  # of the features that are copied at a time
_MAX_FLAT_EFFORT = 1e10  # k * k * features


def needs_two_levels(k: int, n_features: int) -> bool:
    """Whether a few steps of k-means over the tree's entries would take over a few seconds."""
    return k * k * (n_features + 8) > _MAX_FLAT_EFFORT


def cluster_in_cells(
    first: CFTable, second: CFTable, k: int, seed: int, threads: ThreadPool
) -> CFTable:
    """`k` clusters of the features of both tables, which are too large to be joined."""
    clusters, random = _Clusters(first, second), np.random.default_rng(seed)
    n_merges = max(len(clusters) - k, 0)
    for share_left in _SHARES_LEFT:
        if n_now := max(len(clusters) - k - int(share_left * n_merges), 0):
            cells = list(_cells(clusters, np.arange(len(clusters)), random, threads))
            clusters.merge(_cheapest_merges(clusters, cells, n_now, threads))
    table = np.empty((len(clusters), first.n_features + 2))
    for ids in clusters.in_pieces(np.arange(len(clusters))):
        table[ids] = clusters.take(ids).table
    return CFTable(table, first.row_weight)


class _Clusters:
    """Clusters held as a label for each feature, to save memory. `take` sums a few of them."""

    def __init__(self, first: CFTable, second: CFTable) -> None:
        self._first, self._second, self.n_features = first, second, first.n_features
        self._labels = np.arange(len(first) + len(second))
        self.merge(self._labels)

    def __len__(self) -> int:
        return len(self._sizes)

    def merge(self, new_ids: Indices) -> None:
        self._labels = new_ids[self._labels]
        self._members = np.argsort(self._labels, kind="stable")
        self._sizes = np.bincount(self._labels)
        self._starts = self._sizes.cumsum() - self._sizes

    def take(self, ids: Indices) -> CFTable:
        """The features of the clusters with these ascending ids."""
        sizes = self._sizes[ids]
        shifts = np.repeat(self._starts[ids] - (sizes.cumsum() - sizes), sizes)
        members = np.sort(self._members[shifts + np.arange(len(shifts))])
        split = np.searchsorted(members, len(self._first))
        features = self._first[members[:split]].joined(
            self._second[members[split:] - len(self._first)]
        )
        labels = np.searchsorted(ids, self._labels[members]).astype(np.int32)
        return pooled(features, labels, len(ids))

    def in_pieces(self, ids: Indices) -> list[Indices]:
        n_values = int(self._sizes[ids].sum()) * self.n_features
        return np.array_split(ids, min(n_values // _PIECE_VALUES + 1, len(ids)))


def _cells(
    clusters: _Clusters, ids: Indices, random: np.random.Generator, threads: ThreadPool
) -> Iterator[Indices]:
    """Divide `ids` by k-means over a sample, and again wherever a cell is too large."""
    size = int(np.clip(_CELL_VALUES // clusters.n_features, _MIN_CELL, _MAX_CELL))
    if len(ids) <= 2 * size:
        yield ids
        return
    n_pivots = min(len(ids) // size, _MAX_PIVOTS)
    sample = clusters.take(np.sort(random.choice(ids, _SAMPLE_PER_PIVOT * n_pivots, replace=False)))
    sample.weight[:] = 1  # cells should be even in members, not in rows
    seeds = sample.mean[::_SAMPLE_PER_PIVOT]
    index = index_for(KMeans(sample, 0, threads).converge(seeds, _PIVOT_STEPS).clusters.mean)
    tables = (clusters.take(piece).table for piece in clusters.in_pieces(ids))
    labels = np.concatenate([index.nearest(table, threads)[0] for table in tables])
    if np.bincount(labels).max() > 0.9 * len(ids):  # halve it, or the recursion would crawl
        labels = np.arange(len(ids), dtype=np.int32) * 2 // len(ids)
    for label in np.unique(labels):
        yield from _cells(clusters, ids[labels == label], random, threads)


def _cheapest_merges(
    clusters: _Clusters, cells: list[Indices], n_merges: int, threads: ThreadPool
) -> Indices:
    """The new id of each cluster, after so many merges within the cells."""
    dendrograms: dict[int, Dendrogram] = {}

    def agglomerate(piece: slice) -> None:
        for cell in range(piece.start, piece.stop):
            dendrograms[cell] = Dendrogram(clusters.take(cells[cell]))

    threads.for_slices(agglomerate, len(cells), len(clusters) // len(cells) * _CELL_VALUES)
    heights = [dendrograms[cell].heights for cell in range(len(cells))]
    cheapest = np.argsort(np.concatenate(heights), kind="stable")[:n_merges]
    cell_of_merge = np.repeat(np.arange(len(cells)), [len(merges) for merges in heights])
    merges_in = np.bincount(cell_of_merge[cheapest], minlength=len(cells))
    new_ids, n_used = np.empty(len(clusters), np.int64), 0
    for cell, ids in enumerate(cells):
        new_ids[ids] = n_used + dendrograms[cell].cut_to(len(ids) - merges_in[cell])
        n_used += len(ids) - merges_in[cell]
    return new_ids
