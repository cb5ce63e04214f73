"""HDBSCAN's condensed tree of clusters, and the choice of the most persistent ones.

Campello, Moulavi and Sander (2013), with weights, and without the splits that chance would give.
A level is a mutual reachability distance: the lower, the denser.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from birchdisk.algorithms.reachability import SpanningTree
from birchdisk.data.arrays import Flags, Floats, Ids

# Below this share of the rows, the contrast needed grows as this power of the share's logarithm.
# With a power of 1, 300,000 uniform rows still give a dozen chance clusters of 50 rows.
_SMALL_SHARE, _SMALL_POWER = 0.01, 2


class Hierarchy(NamedTuple):
    """A binary tree of the clusters at all levels. Siblings are adjacent, and the root is last."""

    parents: Ids  # -1 for the root
    weights: Floats  # of each node, when it parts from its sibling
    births: Floats  # the level at which it does
    persistence: Floats  # HDBSCAN's stability: the excess of mass
    homes: Ids  # for each feature, the last node that it is in
    levels: Floats  # for each feature, the level at which it leaves that node

    @classmethod
    def of(cls, tree: SpanningTree, weights: Floats, least_size: float, contrast: float) -> Self:
        """Condense the spanning tree: a cluster splits where both parts are large and stand out.

        A part is large from `least_size`. It stands out if the mean logarithm of its rows' levels
        is below that of the split by `contrast`. A small part needs more contrast, since chance
        has more places to make one.
        """
        n, total = len(weights), float(weights.sum())
        components = [_Component(weight, [at]) for at, weight in enumerate(weights.tolist())]
        leaders, homes, levels = list(range(n)), np.zeros(n, np.int32), np.zeros(n)
        parents, facts = list[int](), list[tuple[float, float, float]]()

        def leader_of(at: int) -> int:
            while leaders[at] != at:
                leaders[at] = leaders[leaders[at]]
                at = leaders[at]
            return at

        def place(component: _Component, level: float) -> None:
            if not component.is_placed:
                levels[component.members], component.is_placed = level, True
                component.log_levels = component.weight * math.log(level)
                component.inverse_levels = component.weight / level

        def close(component: _Component, level: float) -> int:
            homes[component.members] = node = len(parents)
            for child in component.children:
                parents[child] = node
            parents.append(-1)
            persistence = component.inverse_levels - component.weight / level
            facts.append((component.weight, level, persistence))
            return node

        for at in np.flatnonzero(weights >= least_size).tolist():
            place(components[at], float(tree.cores[at]))
        level = float(tree.cores[0])
        for (one, other), level in zip(tree.ends.tolist(), tree.lengths.tolist(), strict=True):
            one, other = leader_of(one), leader_of(other)
            pair = components[one], components[other]
            weight = pair[0].weight + pair[1].weight
            for part in pair:
                part.note_contrast(level, contrast, total)
                if weight >= least_size:
                    place(part, level)
            if pair[0].stands_out and pair[1].stands_out:
                children = [close(part, level) for part in pair]
                joined = _Component(weight, [], children, True, True, 0.0, weight / level)
            else:
                joined = pair[0].with_other(pair[1])
            leaders[other], components[one] = one, joined
        place(root := components[leader_of(0)], level)
        close(root, level)
        sizes, births, persistence = np.array(facts).T.copy()
        return cls(np.array(parents, np.int32), sizes, births, persistence, homes, levels)

    @property
    def n_leaves(self) -> int:
        return (len(self.parents) + 1) // 2

    @property
    def deaths(self) -> Floats:
        """The level at which each node splits, or loses its last feature."""
        deaths = self.births.copy()
        np.minimum.at(deaths, self.homes, self.levels)
        deaths[self.parents[:-1]] = self.births[:-1]
        return deaths

    def most_persistent(self) -> Flags:
        """Choose disjoint nodes with the most persistence; the root only if it has no children."""
        best, chosen = self.persistence.copy(), np.ones(len(self.parents), np.bool_)
        for first, parent in self._splits():
            if (below := best[first] + best[first + 1]) > best[parent] or parent == len(best) - 1:
                best[parent], chosen[parent] = below, False
        return chosen & (self.owners(chosen) == np.arange(len(chosen)))

    def most_persistent_k(self, k: int) -> Flags:
        """Choose the k most persistent disjoint nodes, or every leaf, by dynamic programming."""
        root, k = len(self.parents) - 1, min(k, self.n_leaves)
        best = [np.array([0.0, own]) for own in self.persistence]  # by the number of clusters
        from_first: dict[int, np.ndarray] = {}  # how many the first child gives; -1 for the node
        for first, parent in self._splits():
            totals, from_first[parent] = _best_sums(best[first], best[first + 1], k)
            if self.persistence[parent] >= totals[1] or parent == root:
                totals[1], from_first[parent][1] = self.persistence[parent], -1
            best[parent], best[first], best[first + 1] = totals, totals[:0], totals[:0]
        wanted = np.zeros(root + 1, int)
        wanted[root] = k
        for first, parent in reversed(self._splits()):
            if (n_first := from_first[parent][wanted[parent]]) >= 0:
                wanted[first : first + 2], wanted[parent] = (n_first, wanted[parent] - n_first), 0
        return wanted > 0

    def owners(self, chosen: Flags) -> Ids:
        """For each node, the highest chosen one that it is within, or -1."""
        owners = np.where(chosen, np.arange(len(chosen)), -1).astype(np.int32)
        for first, parent in reversed(self._splits()):
            if owners[parent] >= 0:
                owners[first : first + 2] = owners[parent]
        return owners

    def _splits(self) -> list[tuple[int, int]]:
        """The first of each two siblings, and their parent; children before their parents."""
        return list(zip(range(0, len(self.parents), 2), self.parents[:-1:2].tolist(), strict=False))


@dataclass(slots=True)
class _Component:
    """Features that are connected at the level reached so far."""

    weight: float
    members: list[int]  # those in none of its children
    children: list[int] = field(default_factory=list)
    is_placed: bool = False  # whether it has had the least size, so that its members have levels
    stands_out: bool = False
    log_levels: float = 0.0  # this and the next are sums over its rows
    inverse_levels: float = 0.0

    def note_contrast(self, level: float, contrast: float, total: float) -> None:
        if self.is_placed and not self.stands_out:
            contrast *= max(math.log(self.weight / total, _SMALL_SHARE), 1) ** _SMALL_POWER
            self.stands_out = math.log(level) - self.log_levels / self.weight >= contrast

    def with_other(self, other: Self) -> Self:
        if len(other.members) > len(self.members):
            return other.with_other(self)
        self.members += other.members
        self.children += other.children
        self.stands_out |= other.stands_out
        self.weight += other.weight
        self.log_levels += other.log_levels
        self.inverse_levels += other.inverse_levels
        return self


def _best_sums(first: Floats, second: Floats, most: int) -> tuple[Floats, Ids]:
    """For each n up to `most`, the largest `first[i] + second[n - i]`, and its i."""
    if len(first) > len(second):
        totals, from_second = _best_sums(second, first, most)
        return totals, (np.arange(len(totals)) - from_second).astype(np.int32)
    totals = np.full(min(len(first) + len(second) - 1, most + 1), -np.inf)
    from_first = np.zeros(len(totals), np.int32)
    for i, own in enumerate(first):
        sums = own + second[: len(totals) - i]
        better = i + np.flatnonzero(sums > totals[i : i + len(sums)])
        totals[better], from_first[better] = sums[better - i], i
    return totals, from_first
