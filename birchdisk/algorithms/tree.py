"""The CF tree: it owns the arrays that the kernels work on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Lock

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.tree_shape import Limit, TreeShape, max_unabsorbed
from birchdisk.data.arrays import Floats, Ids, Indices, Rows, aligned_zeros
from birchdisk.data.cf_table import CFTable
from birchdisk.data.source import block_rows
from birchdisk.errors import BirchdiskError
from birchdisk.kernels.constants import ADD_OR_STOP, KEY_LANES, RELINK
from birchdisk.system.threads import ONE_THREAD, ThreadPool

UNWEIGHTED = np.empty(0)
# Merging two heavy entries costs far more than absorbing a row. If the threshold rose to that
# cost, no row would start an entry again. So a rebuild raises the squared threshold only to this
# many times the entries' mean squared radius, or by this factor if that is more.
_MAX_SQUARED_RADII, _MIN_GROWTH = 12, 1.1
_GROWTH_WITH_RANGE = 16.0  # of the squared threshold, when the data's range keeps growing
_UNLIMITED = 2**62
# Rows that descend together: enough to meet in the nodes, and few enough for the processor's cache.
_MAX_DESCENDING, _DESCENDING_CELLS = 2048, 2**17
# Shares of its entries that a rebuild aims to keep, keeps at least, and keeps if it must repeat.
_KEPT, KEPT_AT_LEAST, _KEPT_ON_RETRY = 0.7, 0.55, 0.9
# Under a limit, a tree grows if merges leave more than the first share of its entries. Once it
# cannot grow, it gives up if they leave more than the second.
_GROW_ABOVE, _FULL_ABOVE = 0.8, 0.95


class TreeFullError(BirchdiskError):
    """The entries do not fit in the largest tree allowed, and the limit forbids merging them."""

    n_rows = n_entries = 1  # how far the scan had come


class CFTree:
    """A height-balanced tree of clustering features, in arrays of a fixed size.

    T is its threshold: a feature joins an entry if the criterion of their merge stays within T.
    """

    def __init__(
        self,
        shape: TreeShape,
        threshold_sq: float = 0.0,
        criterion: str = "variance",
        distance: str = "d0",
        merge_refinement: bool = False,
    ) -> None:
        self.criterion, self._limit = criterion, shape.limit
        self._states = np.zeros(1, kernels.nodes.STATE)
        self._state = state = self._states[0]
        state["threshold_sq"], state["merge_refinement"] = threshold_sq, merge_refinement
        state["branching_factor"], state["leaf_size"] = shape.branching_factor, shape.leaf_size
        measures = kernels.features.MEASURES
        state["distance"], state["criterion"] = measures[distance], measures[criterion]
        limit = shape.limit or Limit(criterion, math.inf)
        state["limit_measure"], state["limit_sq"] = measures[limit.criterion], limit.length**2
        self._allocate(shape)

    def _allocate(self, shape: TreeShape) -> None:
        self.shape, self._state["capacity"] = shape, shape.capacity
        width, n_ids = shape.n_features + 2, shape.capacity + shape.n_nodes
        self.nodes = kernels.nodes.Nodes(
            features=np.zeros((n_ids, width)),
            parent=np.zeros(n_ids, np.int32),
            stale=np.zeros(n_ids, np.bool_),
            children=np.zeros((shape.n_nodes, shape.n_slots), np.int32),
            n_children=np.zeros(shape.n_nodes, np.int32),
            members=np.zeros(2 * shape.n_slots, np.int32),
            values=np.zeros(2 * shape.n_slots),
            state=self._states,
        )
        slots = aligned_zeros((shape.n_nodes, shape.n_key_groups, width, KEY_LANES))
        self.keys = kernels.route.Keys(slots, np.zeros(shape.n_features), 1.0)
        # These hold rows of the block in hand, and so are counted with the read buffers.
        n_groups = min(shape.capacity, block_rows(shape.n_features))
        self.groups = kernels.absorb.Groups(
            np.empty((n_groups, width)),
            np.empty(n_groups),
            np.empty(n_groups, np.int32),
            of_entry=np.full(shape.capacity, -1, np.int32),
            counts=np.zeros(3, np.int64),
        )
        self._unabsorbed = np.empty((max_unabsorbed(shape.n_features), width))
        self._unlink()

    @property
    def n_entries(self) -> int:
        return int(self._state["n_entries"])

    @property
    def height(self) -> int:
        return int(self._state["height"])

    @property
    def threshold_sq(self) -> float:
        return float(self._state["threshold_sq"])

    @property
    def pool(self) -> CFTable:
        """A view of every place for an entry; a free one has weight 0."""
        return CFTable(self.nodes.features[: self.shape.capacity])

    def leaves(self) -> Iterator[Ids]:
        """The entry ids of each leaf, from left to right."""
        stack = [(int(self._state["root"]), self.height)]
        while stack:
            node, level = stack.pop()
            children = self.nodes.children[node, : self.nodes.n_children[node]]
            if level == 1:
                yield children
            else:
                stack += [(child - self.shape.capacity, level - 1) for child in children[::-1]]

    def entry_ids(self) -> Ids:
        return np.concatenate(list(self.leaves()))

    def entries(self) -> CFTable:
        """A copy of the leaf entries, in the order of the leaves."""
        return self.pool[self.entry_ids()]

    def move_entries(self, into: Floats) -> None:
        """Copy the entries to the start of `into`, and give back the memory of an emptied tree."""
        del self.keys  # first, to make room for the copy
        np.take(self.pool.table, self.entry_ids(), axis=0, out=into[: self.n_entries], mode="clip")
        self.clear(self.threshold_sq)

    def absorb_rows(self, rows: Rows, weights: Floats, threads: ThreadPool) -> tuple[int, CFTable]:
        """Absorb the leading rows of a block into the entries that they fit.

        Returns how many rows were taken, and the features among them that still need `insert`.
        """
        if not self.n_entries:
            return 1, CFTable.of(rows[:1], weights[:1] if len(weights) else 1.0)
        if self.n_entries > 2 * self._anchored_entries:
            self._anchor_keys()
        kernels.route.refresh_keys(self.nodes, self.keys)
        entries, routed, gathering = np.empty(len(rows), np.int32), dict[int, slice](), Lock()

        def gather_in_order() -> None:
            while piece := routed.pop(self.groups.counts[0], None):
                given = rows[piece], weights[piece], entries[piece], self._unabsorbed
                kernels.absorb.gather(self.nodes, self.groups, *given)

        def route_piece(piece: slice) -> None:
            kernels.route.route(self.nodes, self.keys, rows[piece], self._descent(), entries[piece])
            routed[piece.start] = piece
            if gathering.acquire(blocking=False):  # one thread gathers while the others route
                gather_in_order()
                gathering.release()

        threads.for_slices(route_piece, len(rows), 128 * (self.shape.n_features + 6))
        gather_in_order()
        n_rows, n_unabsorbed = kernels.absorb.absorb(self.nodes, self.groups)
        return n_rows, CFTable(self._unabsorbed[:n_unabsorbed])

    def _descent(self) -> "kernels.route.Descent":
        n = min(_MAX_DESCENDING, _DESCENDING_CELLS // self.shape.n_features + 1)
        points = np.empty((n, self.shape.n_features), np.float32)
        heads = np.full(len(self.nodes.n_children), -1, np.int32)
        return kernels.route.Descent(points, heads, np.empty(n, np.int32), np.empty(n, np.int32))

    def insert(self, features: CFTable, mode: int = ADD_OR_STOP) -> CFTable:
        """Insert `features`, zeroing the weights of those taken. Returns the rest."""
        order = np.arange(len(features), dtype=np.int32)
        kernels.insert.insert(self.nodes, features.table, order, mode, _UNLIMITED)
        return features[features.weight > 0]

    def remove(self, entry_ids: Indices) -> None:
        """Drop these entries. The nodes still count them, so `rebuild` must follow."""
        self.pool.weight[entry_ids] = 0

    def rebuild(self, range_is_growing: bool = False, threads: ThreadPool = ONE_THREAD) -> None:
        """Make room by the cheapest merges, raise T to their cost, and relink the entries.

        `range_is_growing` says that the data's range grows faster than T, which then rises further.
        """
        n_before, previous_sq = self.n_entries, self.threshold_sq
        n_wanted = int(_KEPT * n_before)
        while True:
            n_alive = int(np.count_nonzero(self.pool.weight))
            n_alive -= self._merge_cheapest(n_alive - n_wanted, threads)
            if self._limit and n_alive > _GROW_ABOVE * n_before:
                self._grow(is_full=n_alive > _FULL_ABOVE * n_before)
            if self._relink(n_alive - int(KEPT_AT_LEAST * n_before)):
                break
            # The nodes ran out, so merge more. A tree with a limit grows if that frees too little.
            n_left = int(np.count_nonzero(self.pool.weight))
            n_before, n_wanted = n_left if self._limit else n_before, int(_KEPT_ON_RETRY * n_left)
        if range_is_growing and not self._limit:
            self.raise_threshold(_GROWTH_WITH_RANGE * previous_sq)
        elif self.criterion == "variance":
            weight = self.pool.weight
            spread = self.pool.scatter[weight > 0].sum() / weight.sum()
            enough_sq = max(_MAX_SQUARED_RADII * spread, _MIN_GROWTH * previous_sq)
            self._state["threshold_sq"] = min(self.threshold_sq, enough_sq)

    def _grow(self, is_full: bool) -> None:
        """Move the entries, unlinked, to a tree of twice the size, or as large as is allowed."""
        capacity = min(2 * self.shape.capacity, self.shape.max_capacity)
        if capacity > self.shape.capacity:
            entries = self.pool[self.pool.weight > 0]
            self._allocate(replace(self.shape, capacity=capacity))
            self.pool.table[: len(entries)] = entries.table
        elif is_full and self._limit and self._limit.strict:
            raise TreeFullError
        elif is_full:
            self._limit, self._state["limit_sq"] = None, math.inf

    def reweight(self, factor: float) -> None:
        CFTable(self.nodes.features).reweight(factor)
        self.nodes.stale[:] = True

    def raise_threshold(self, threshold_sq: float) -> None:
        self._state["threshold_sq"] = max(self.threshold_sq, threshold_sq)

    def clear(self, threshold_sq: float) -> None:
        self._state["threshold_sq"] = threshold_sq
        del self.nodes
        self._allocate(self.shape)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Views of everything that `restore` needs."""
        anchor = np.array([self.keys.scale, self._anchored_entries, *self.keys.origin])
        return self.nodes._asdict() | {"anchor": anchor}

    def restore(self, read: Callable[[str], np.ndarray]) -> None:
        state = read("state")
        self._allocate(replace(self.shape, capacity=int(state["capacity"][0])))
        for name, array in self.nodes._asdict().items():
            array[...] = state if name == "state" else read(name)
        anchor = read("anchor")
        self.keys = kernels.route.Keys(self.keys.slots, anchor[2:].copy(), float(anchor[0]))
        self._anchored_entries = int(anchor[1])
        self.nodes.stale[:] = True

    def _merge_cheapest(self, quota: int, threads: ThreadPool) -> int:
        """Merge up to `quota` pairs of entries that share a leaf. Returns how many it merged."""
        n_merged = 0
        # Each round costs a comparison of all siblings, so stop when most of the quota is met.
        while n_merged < 0.8 * quota:
            partner, cost = self._cheapest_siblings(threads)
            wanted = quota - n_merged
            order = np.argsort(cost, kind="stable")[: min(wanted + 1, np.isfinite(cost).sum())]
            if not len(order):
                break
            cutoff = cost[order[-1]] * (1 + 1e-12)  # measured again, a cost may round upward
            n_merged += kernels.rebuild.merge_siblings(self.nodes, order, partner, cutoff, wanted)
            del partner, cost, order
        return n_merged

    def _cheapest_siblings(self, threads: ThreadPool) -> tuple[Ids, Floats]:
        """For each entry, the sibling that it merges with most cheaply, and that cost."""
        shape = self.shape
        partner, cost = np.zeros(shape.capacity, np.int32), np.full(shape.capacity, np.inf)

        def compare(run: slice) -> None:
            results = np.empty(shape.n_slots), partner, cost
            kernels.rebuild.cheapest_siblings(self.nodes, run.start, run.stop, *results)

        threads.for_slices(compare, shape.n_nodes, shape.leaf_size**2 * (shape.n_features + 16))
        return partner, cost

    def _relink(self, max_merges: int) -> bool:
        """Build the nodes anew over the entries. False if that leaves no room for a split."""
        weight = self.pool.weight
        # Heavy entries first: they shape the upper levels.
        order = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)].astype(np.int32)
        self._unlink()
        n_linked = kernels.insert.insert(self.nodes, self.pool.table, order, RELINK, max_merges)
        free_nodes = self.shape.n_nodes - self._state["n_nodes"]
        return n_linked == len(order) and (free_nodes > self.height or self.height == 1)

    def _unlink(self) -> None:
        state, root_id = self._state, self.shape.capacity
        state["root"] = state["n_entries"] = state["entry_cursor"] = self._anchored_entries = 0
        state["height"] = state["n_nodes"] = 1
        state["node_cursor"] = 0
        self.nodes.n_children[:] = 0
        self.nodes.features[root_id], self.nodes.parent[root_id] = 0.0, kernels.nodes.NO_PARENT

    def _anchor_keys(self) -> None:
        """Center and scale the keys on typical entries, so that float32 can tell them apart."""
        alive = np.flatnonzero(self.pool.weight)
        sample = self.pool.mean[alive[:: len(alive) // 16 + 1]]
        origin = np.sort(sample, axis=0)[len(sample) // 2].copy()
        offsets = np.sort(np.abs(sample - origin).max(axis=1))
        offsets = offsets[offsets > 0]
        scale = 1 / max(offsets[len(offsets) // 2], 1e-150) if len(offsets) else 1.0
        self.keys = kernels.route.Keys(self.keys.slots, origin, float(scale))
        self._anchored_entries = self.n_entries
        self.nodes.stale[:] = True
