"""The dimensions of a CF tree, and the bytes that they take."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from birchdisk.data.source import block_rows
from birchdisk.kernels.constants import KEY_LANES

MIN_ENTRIES = 16
# A rebuild's partners, costs and sort orders, with NumPy's temporaries.
_REBUILD_BYTES_PER_ENTRY = 36
# Nodes are about 60% full.
_SLOTS_PER_MEMBER = 1.7


class Limit(NamedTuple):
    """A bound on the size of entries, which no merge may exceed however full the tree is."""

    criterion: str
    length: float
    strict: bool = True  # if not, it is dropped once the tree can grow no more


@dataclass(frozen=True)
class TreeShape:
    n_features: int
    capacity: int  # leaf entries
    branching_factor: int = 32
    leaf_size: int = 32
    max_capacity: int = 0  # what it may grow to, to keep its limit
    limit: Limit | None = None

    @property
    def fully_grown(self) -> Self:
        return replace(self, capacity=max(self.capacity, self.max_capacity))

    @property
    def n_slots(self) -> int:
        return max(self.branching_factor, self.leaf_size)

    @property
    def n_key_groups(self) -> int:
        return math.ceil(self.n_slots / KEY_LANES)

    @property
    def n_nodes(self) -> int:
        level = math.ceil(self.capacity * _SLOTS_PER_MEMBER / self.leaf_size)
        total = level + 1
        while level > 1:
            level = math.ceil(level / max(self.branching_factor / _SLOTS_PER_MEMBER, 2))
            total += level + 1
        return total

    @property
    def feature_bytes(self) -> int:
        return 8 * (self.n_features + 2)

    @property
    def array_bytes(self) -> int:
        per_id = self.feature_bytes + 4 + 1
        per_node = 4 * (self.n_slots + 1 + self.n_key_groups * KEY_LANES * (self.n_features + 2))
        fixed = 2 * self.n_slots * 12 + 8 * self.n_features + 120 + 64  # state, and alignment
        return self.capacity * (per_id + 4) + self.n_nodes * (per_id + per_node) + fixed

    @property
    def peak_bytes(self) -> int:
        """The most that the tree takes, which it does during a rebuild."""
        return self.array_bytes + self.capacity * _REBUILD_BYTES_PER_ENTRY

    def within(self, budget_bytes: int) -> Self:
        """The largest such tree that fits; its capacity is 0 if none does."""
        capacities = range(1, min(budget_bytes // self.feature_bytes, 2**30) + 1)
        n_fitting = bisect.bisect_right(
            capacities, budget_bytes, key=lambda n: replace(self, capacity=n).peak_bytes
        )
        return replace(self, capacity=n_fitting)


def max_unabsorbed(n_features: int) -> int:
    """How many rows may fail to fit their entry before the rest of a block is routed again."""
    return min(512, block_rows(n_features) // 2)
