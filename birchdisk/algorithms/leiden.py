"""Summing rows into links between entries, and Leiden's method (Traag, Waltman and van Eck)."""

from typing import TYPE_CHECKING

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows, Singles
from birchdisk.data.links import MAX_LINKS, Links
from birchdisk.system.threads import ONE_THREAD, ThreadPool

if TYPE_CHECKING:
    from birchdisk.kernels.graph import Graph, Members, Sums


def links_of_rows(
    neighbors: Ids, weights: Singles, row_weights: Floats, n_entries: int, threads: ThreadPool
) -> Links:
    """Each row links each pair of its neighbors, by the product of their weights."""
    factors = weights * row_weights[:, None]
    return _summed(neighbors, factors, neighbors, weights, n_entries, threads)


def joined_links(links: Links, other: Links, successors: Ids, factors: Floats) -> Links:
    """Add the links of other entries, each faded by its factor and moved to its successor."""
    faded = other.strengths * np.minimum(factors[:, None], factors[other.ends])
    owners = np.r_[: len(links.ends), successors].astype(np.int32)[:, None]
    ends = np.r_[links.ends, successors[other.ends]].astype(np.int32)
    strengths = np.r_[links.strengths, faded]
    return _summed(owners, np.ones(owners.shape), ends, strengths, len(links.ends), ONE_THREAD)


def _summed(
    owners: Ids, factors: Floats, ends: Ids, strengths: Rows, n_entries: int, threads: ThreadPool
) -> Links:
    """Each line of `ends` and `strengths` counts for each of its owners, by that one's factor."""
    links = Links(np.zeros((n_entries, MAX_LINKS), np.int32), np.zeros((n_entries, MAX_LINKS)))
    lines = _members(owners.ravel(), n_entries), factors, ends, strengths

    def add_up(run: slice) -> None:
        best = links.ends[run], links.strengths[run]
        kernels.graph.sum_links(*lines, run.start, _sums(n_entries), *best)

    threads.for_slices(add_up, n_entries, 1 + 30 * owners.size * ends.shape[1] // n_entries)
    return links


def graph_of(links: Links) -> "Graph":
    """Two entries are neighbors if either is linked to the other."""
    is_link, n = links.strengths > 0, len(links.ends)
    starts, ends = np.nonzero(is_link)[0], links.ends[is_link].astype(np.int64)
    keys, places = np.unique(np.r_[starts * n + ends, ends * n + starts], return_inverse=True)
    strengths = np.zeros(len(keys))
    np.maximum.at(strengths, places, np.tile(links.strengths[is_link], 2))
    # The root evens the variance of a count, so that no group of near-duplicates dominates.
    weights = np.sqrt(strengths) / np.sqrt(strengths.mean() if len(keys) else 1)
    starts, ends = np.divmod(keys, n)
    bounds = np.searchsorted(starts, np.arange(n + 1)).astype(np.int32)
    volumes = np.bincount(starts, weights, n).astype(np.float64)
    return kernels.graph.Graph(bounds, ends.astype(np.int32), weights, volumes)


def leiden(graph: "Graph", resolution: float, start: Ids, random: np.random.Generator) -> Ids:
    """Raise the modularity of the communities `start`, by one iteration of the method."""
    scale, sums = resolution / (graph.volumes.sum() or 1), _sums(len(start))
    labels, nodes = start.copy(), np.arange(len(start), dtype=np.int32)
    while True:
        order = random.permutation(n := len(labels)).astype(np.int32)
        totals = np.bincount(labels, graph.volumes, n), np.bincount(labels, minlength=n)
        kernels.graph.move_nodes(
            graph, scale, order.copy(), np.ones(n, bool), labels, *totals, sums
        )
        parts = np.arange(n, dtype=np.int32)
        kernels.graph.refine(graph, scale, order, labels, parts, graph.volumes.copy(), sums)
        if (parts := renumbered(parts)).max() + 1 == n:
            return renumbered(labels[nodes])
        graph, nodes = contracted(graph, parts), parts[nodes]
        of_parts = np.empty(len(graph.volumes), np.int32)
        of_parts[parts] = labels
        labels = renumbered(of_parts)


def contracted(graph: "Graph", parts: Ids) -> "Graph":
    """The graph with a node for each part. Its arrays of edges end in unused room."""
    volumes = np.bincount(parts, graph.volumes).astype(np.float64)
    bounds, n_edges = np.zeros(len(volumes) + 1, np.int32), graph.bounds[-1]
    coarse = kernels.graph.Graph(bounds, np.empty(n_edges, np.int32), np.empty(n_edges), volumes)
    kernels.graph.contract(graph, parts, _members(parts, len(volumes)), _sums(len(volumes)), coarse)
    return coarse


def renumbered(labels: Ids) -> Ids:
    """The same groups, numbered without gaps."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


def _members(keys: Ids, n_keys: int) -> "Members":
    members = kernels.graph.Members(np.empty(n_keys, np.int32), np.empty(len(keys), np.int32))
    kernels.graph.list_members(keys, members)
    return members


def _sums(n_keys: int) -> "Sums":
    return kernels.graph.Sums(np.zeros(n_keys), np.empty(n_keys + 1, np.int32))
