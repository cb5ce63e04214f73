"""A plain, slow BIRCH that keeps every row, and computes each measure from its definition."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist


def scatter(rows):
    return ((rows - rows.mean(axis=0)) ** 2).sum()


def pair_distances_sq(a, b):
    return cdist(a, b, "sqeuclidean")


def measure(name, a, b):
    """D1, or the square of any other measure, between two sets of rows."""
    union = np.vstack([a, b])
    if name == "d0":
        return ((a.mean(axis=0) - b.mean(axis=0)) ** 2).sum()
    if name == "d1":
        return np.abs(a.mean(axis=0) - b.mean(axis=0)).sum()
    if name == "d2":
        return pair_distances_sq(a, b).mean()
    if name in ("d3", "diameter"):
        return pair_distances_sq(union, union).sum() / (len(union) * (len(union) - 1))
    if name in ("d4", "variance"):
        return scatter(union) - scatter(a) - scatter(b)
    return scatter(union) / len(union)


class Node:
    def __init__(self, children, is_leaf):
        self.children, self.is_leaf = children, is_leaf


def rows_of(item):
    return (
        np.vstack([rows_of(child) for child in item.children]) if isinstance(item, Node) else item
    )


class Birch:
    def __init__(self, branching_factor, leaf_size, threshold_sq, criterion, distance, refinement):
        self.limits = {False: branching_factor, True: leaf_size}
        self.threshold_sq, self.criterion = threshold_sq, criterion
        self.distance, self.refinement = distance, refinement
        self.root = Node([], True)

    def insert(self, row):
        if sibling := self._insert(self.root, row[None]):
            self.root = Node([self.root, sibling], False)

    def leaves(self, node=None):
        node = node or self.root
        if node.is_leaf:
            return [node.children]
        return [leaf for child in node.children for leaf in self.leaves(child)]

    def _apart(self, a, b):
        return measure(self.distance, rows_of(a), rows_of(b))

    def _insert(self, node, row):
        children = node.children
        closest = min(
            range(len(children)), key=lambda i: self._apart(children[i], row), default=None
        )
        if node.is_leaf:
            if children and measure(self.criterion, children[closest], row) <= self.threshold_sq:
                children[closest] = np.vstack([children[closest], row])
                return None
            children.append(row)
        elif sibling := self._insert(children[closest], row):
            children.append(sibling)
            if len(children) <= self.limits[False] and self.refinement:
                self._refine(children, (closest, len(children) - 1))
        if len(children) <= self.limits[node.is_leaf]:
            return None
        node.children, others = self._divide(children, self.limits[node.is_leaf])
        return Node(others, node.is_leaf)

    def _pair(self, choose, items):
        pairs = combinations(range(len(items)), 2)
        return choose(pairs, key=lambda pair: self._apart(items[pair[0]], items[pair[1]]))

    def _divide(self, items, limit):
        first, second = self._pair(max, items)
        side = np.array(
            [self._apart(x, items[first]) - self._apart(x, items[second]) for x in items]
        )
        side[[first, second]] = -np.inf, np.inf
        least = max(int(0.3 * len(items)), len(items) - limit)
        n_first = np.clip((side <= 0).sum(), least, len(items) - least)
        order = np.argsort(side)
        return [[items[i] for i in sorted(side)] for side in (order[:n_first], order[n_first:])]

    def _refine(self, nodes, just_made):
        i, j = self._pair(min, nodes)
        if (i, j) == just_made:
            return
        members, limit = nodes[i].children + nodes[j].children, self.limits[nodes[i].is_leaf]
        if len(members) > limit:
            nodes[i].children, nodes[j].children = self._divide(members, limit)
        else:
            nodes[i].children, nodes[j] = members, nodes[-1]
            nodes.pop()


def _rms_distance(rows, point):
    return np.sqrt(((rows - point) ** 2).sum(axis=1).mean())


def silhouette(groups, centers):
    """The simplified silhouette, with each group's rows at their root mean square distance."""
    widths = []
    for rows in groups:
        own, other, *_ = sorted(_rms_distance(rows, center) for center in centers)
        widths += [(other - own) / other] * len(rows)
    return np.mean(widths)


def davies_bouldin(rows, labels):
    """Davies and Bouldin's index with q = 2, so that a radius is a root mean square."""
    groups = [rows[labels == label] for label in np.unique(labels)]

    def similarity(a, b):
        radii = _rms_distance(a, a.mean(axis=0)) + _rms_distance(b, b.mean(axis=0))
        return radii / np.linalg.norm(a.mean(axis=0) - b.mean(axis=0))

    return np.mean([max(similarity(a, b) for b in groups if b is not a) for a in groups])
