"""Loops over graphs: summing links, the steps of Leiden's method, and measuring cuts."""

from typing import NamedTuple

import numpy as np

from birchdisk.kernels.features import WEIGHT
from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import Flags, Floats, Ids, IdTable, Indices, Rows, SingleTable, Table


class Graph(NamedTuple):
    """Compressed sparse rows, with each edge in both directions."""

    bounds: Ids
    ends: Ids
    weights: Floats
    volumes: Floats  # of each node: the weight of its edges, and of any that it has absorbed


class Sums(NamedTuple):
    """A sparse accumulator. All its values are 0 between uses."""

    values: Floats
    touched: Ids


class Members(NamedTuple):
    """The positions that have each key, as linked lists that end in -1."""

    first: Ids
    following: Ids


@inlined
def _add(sums: Sums, n_touched: int, key: int, value: float) -> int:
    """Add a value above 0. Returns the number of keys that are now touched."""
    sums.touched[n_touched] = key
    n_touched += sums.values[key] == 0
    sums.values[key] += value
    return n_touched


@kernel
def list_members(keys: Ids, members: Members) -> None:
    members.first[:] = -1
    for at in range(len(keys) - 1, -1, -1):
        members.following[at], members.first[keys[at]] = members.first[keys[at]], at


@kernel
def sum_links(
    members: Members,
    factors: Table,
    ends: IdTable,
    strengths: Rows,
    first_entry: int,
    sums: Sums,
    best_ends: IdTable,
    best_strengths: Table,
) -> None:
    """Add up the lines of links that each entry has a factor for, and keep the strongest."""
    for own in range(len(best_ends)):
        n_touched = 0
        member = members.first[first_entry + own]
        while member >= 0:
            line = member // factors.shape[1]
            factor = factors[line, member % factors.shape[1]]
            for at in range(ends.shape[1]):
                added = factor * strengths[line, at]
                if added > 0:
                    n_touched = _add(sums, n_touched, ends[line, at], added)
            member = members.following[member]
        sums.values[first_entry + own] = 0
        for end in sums.touched[:n_touched]:
            _insert(best_ends[own], best_strengths[own], end, sums.values[end])
            sums.values[end] = 0


@inlined
def _insert(ends: Ids, strengths: Floats, end: int, strength: float) -> None:
    """Put a link among others that are sorted, the strongest first. The weakest drops out."""
    at = len(ends) - 1
    if strengths[at] < strength:
        while at and strengths[at - 1] < strength:
            ends[at], strengths[at] = ends[at - 1], strengths[at - 1]
            at -= 1
        ends[at], strengths[at] = end, strength


@inlined
def _best_label(
    node: int, n_touched: int, price: float, volumes: Floats, labels: Ids, sums: Sums
) -> int:
    """The community with most modularity for a node, whose weight to each is in `sums`."""
    best = labels[node]
    gain = sums.values[best] - price * volumes[best]
    for other in sums.touched[:n_touched]:
        offered = sums.values[other] - price * volumes[other]
        if offered > gain + 1e-9:
            best, gain = other, offered
        sums.values[other] = 0
    return best


@kernel
def move_nodes(
    graph: Graph,
    scale: float,
    queue: Ids,
    is_queued: Flags,
    labels: Ids,
    volumes: Floats,
    counts: Indices,
    sums: Sums,
) -> None:
    """Move nodes until none gains. `queue` has them all; `volumes` and `counts` are by label."""
    n = len(labels)
    head, tail, empty = 0, n, 0
    while head < tail:
        node, n_touched = queue[head % n], 0
        head, is_queued[node], own = head + 1, False, labels[node]
        for edge in range(graph.bounds[node], graph.bounds[node + 1]):
            n_touched = _add(sums, n_touched, labels[graph.ends[edge]], graph.weights[edge])
        volumes[own] -= graph.volumes[node]
        counts[own] -= 1
        if counts[own]:  # it may also do best alone
            while counts[empty]:
                empty = (empty + 1) % n
            sums.touched[n_touched], n_touched = empty, n_touched + 1
        labels[node] = _best_label(
            node, n_touched, scale * graph.volumes[node], volumes, labels, sums
        )
        volumes[labels[node]] += graph.volumes[node]
        counts[labels[node]] += 1
        if labels[node] != own:
            for other in graph.ends[graph.bounds[node] : graph.bounds[node + 1]]:
                if labels[other] != labels[node] and not is_queued[other]:
                    queue[tail % n], is_queued[other], tail = other, True, tail + 1


@kernel
def refine(
    graph: Graph, scale: float, order: Ids, labels: Ids, parts: Ids, volumes: Floats, sums: Sums
) -> None:
    """Join nodes that are still alone to connected `parts` of their community, with `volumes`."""
    for node in order:
        if volumes[node] == graph.volumes[node]:
            n_touched, volumes[node] = 0, 0
            for edge in range(graph.bounds[node], graph.bounds[node + 1]):
                if labels[graph.ends[edge]] == labels[node]:
                    n_touched = _add(sums, n_touched, parts[graph.ends[edge]], graph.weights[edge])
            parts[node] = _best_label(
                node, n_touched, scale * graph.volumes[node], volumes, parts, sums
            )
            volumes[parts[node]] += graph.volumes[node]


@kernel
def contract(graph: Graph, parts: Ids, members: Members, sums: Sums, coarse: Graph) -> None:
    """Fill in the edges of the graph that has a node for each part."""
    n_edges = 0
    for part in range(len(coarse.volumes)):
        n_touched, node = 0, members.first[part]
        while node >= 0:
            for edge in range(graph.bounds[node], graph.bounds[node + 1]):
                other = parts[graph.ends[edge]]
                if other != part:
                    n_touched = _add(sums, n_touched, other, graph.weights[edge])
            node = members.following[node]
        for other in sums.touched[:n_touched]:
            coarse.ends[n_edges], coarse.weights[n_edges] = other, sums.values[other]
            n_edges, sums.values[other] = n_edges + 1, 0
        coarse.bounds[part + 1] = n_edges


@kernel
def turn_heights(table: Table, labels: Ids, heights: Floats, middles: Floats, sums: Table) -> None:
    """A step of 2-means in each cluster, whose halves lie below and above its mean height.

    The new heights are along the line between the halves' means. `sums` has 0s for each half.
    """
    d = table.shape[1] - 2
    for i in range(len(table)):
        feature, half = table[i], sums[2 * labels[i] + (heights[i] > middles[labels[i]])]
        weight = feature[WEIGHT]
        for axis in range(d):
            half[axis] += weight * feature[axis]
        half[d] += weight
    for cluster in range(len(middles)):
        low, high = sums[2 * cluster], sums[2 * cluster + 1]
        for axis in range(d):
            low[axis] = high[axis] / high[d] - low[axis] / low[d] if low[d] and high[d] else 0.0
    for i in range(len(table)):
        feature, direction, height = table[i], sums[2 * labels[i]], 0.0
        for axis in range(d):
            height += feature[axis] * direction[axis]
        heights[i] = height


@kernel
def best_cuts(
    order: Indices, heights: Floats, weights: Floats, labels: Ids, sizes: Floats, state: Table
) -> None:
    """Otsu's threshold in each cluster, for heights that are centered there and sorted by `order`.

    `state` begins as 0s, and has the weight so far, its moment, the best gain and its threshold.
    """
    for i in order:
        own, size = state[labels[i]], sizes[labels[i]]
        own[0] += weights[i]
        own[1] += weights[i] * heights[i]
        gain = own[1] ** 2 / max(own[0] * (size - own[0]), 1e-9 * size**2)
        if gain > own[2] or not own[2]:
            own[2], own[3] = gain, heights[i]


@kernel
def cut_shares(
    neighbors: IdTable,
    lengths_sq: SingleTable,
    halves: Ids,
    last_ranks: Floats,
    reaches_sq: Floats,
    cut: Table,
) -> None:
    """The shares of each point's links that go to its cluster's other half, and to other clusters.

    Cluster c has the halves 2c and 2c + 1. Its links fade to 0 at its last rank and its reach.
    """
    for i in range(len(halves)):
        by_rank = np.float32(1 / last_ranks[halves[i] // 2])
        by_length = np.float32(1 / reaches_sq[halves[i] // 2])
        one, zero = np.float32(1), np.float32(0)
        total = inner = outer = zero
        for rank in range(neighbors.shape[1]):
            link = max(one - np.float32(rank) * by_rank, zero)
            link *= max(one - lengths_sq[i, rank] * by_length, zero)
            crossing = halves[np.uint32(neighbors[i, rank])] ^ halves[i]
            total += link
            inner += link if crossing == 1 else zero
            outer += link if crossing > 1 else zero
        cut[0, i], cut[1, i] = (inner / total, outer / total) if total else (zero, zero)
