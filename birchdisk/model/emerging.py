"""Groups of new rows that no cluster covers, and that the model's earlier rows did not have.

Once such a group is taken in it is no longer new, so the model remembers it, until it has a
cluster of its own.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq, pooled
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.model.coverage import (
    FEW_ROWS,
    OUTLIER_RADII,
    Balls,
    least_radius,
    reach_in_radii,
    sample_by_weight,
    surprise,
)
from birchdisk.model.model import Model
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

BASELINE_ENTRIES = 512  # they need only tell where there were no rows
_MOST_GROUPS, _MOST_SEEDS, _GROWTH_STEPS = 20, 40, 8
_LEAST_SHARE = 0.001  # of the new rows
# A group's share of the new rows is at least this many times its share of the earlier ones.
_LEAST_GROWTH = 10
# Chance gives about one in a million, since many places are tried on each of many nights.
_LEAST_SURPRISE = 13.5
# A remembered group is still there with this many rows, and this much of its last share.
_LEAST_LASTING_ROWS, _LEAST_LASTING_PART = 3, 0.1


class Emerging(NamedTuple):
    groups: CFTable  # among the new rows, the largest first
    members: Flags  # the new entries that are in one
    remembered: CFTable  # for the next update; a weight is a share of the rows of a night


def find_emerging(
    new: CFTable, model: Model, cores: Balls, earlier: Model, threads: ThreadPool
) -> Emerging:
    """The emerging groups among `new`, the entries that made `model` out of `earlier`."""
    floor = least_radius(model.clusters.prototypes.sizes, cores.radii)
    arrivals, total = _Entries(new, cores, floor, threads), new.weight.sum()
    groups = remembered = new[:0]

    def take(members: Flags) -> CFTable:
        """Report a group, and return it as it is remembered."""
        nonlocal groups
        groups = groups.joined(group := arrivals.pooled(members))
        arrivals.free &= ~members
        return CFTable.of(group.mean, group.weight / total, group.scatter / total)

    known = earlier.emerging or new[:0]
    for at in np.flatnonzero(own_clusters(known, model, cores) < 0).tolist():
        group = known[at : at + 1]
        members = arrivals.around(group)
        n_rows, share = arrivals.n_rows(members), new.weight[members].sum() / total
        if n_rows >= _LEAST_LASTING_ROWS and share >= _LEAST_LASTING_PART * group.weight[0]:
            lasting = take(members)
            group = lasting if n_rows >= FEW_ROWS else group
        remembered = remembered.joined(group)

    # A group that grows slowly is never news against the night before, but is against the first.
    pasts = [earlier.summary.entries.joined(earlier.summary.outliers), earlier.baseline]
    before = [_Entries(past, cores, floor, threads) for past in pasts if past]
    reach = reach_in_radii(new.n_features)
    for members in arrivals.candidates(cores.assign(new, threads)[1] > reach):
        group = arrivals.pooled(members)
        # A cluster of the usual spread, if it lay there, would be out of reach.
        is_apart = math.hypot(cores.assign(CFTable.of(group.mean), threads)[1][0], 1) > reach
        if is_apart and any(past.lacks(group, arrivals) for past in before):
            remembered = remembered.joined(take(members))
    groups, remembered = (
        found[np.argsort(-found.weight, kind="stable")[:_MOST_GROUPS]]
        for found in (groups, remembered)
    )
    return Emerging(groups, ~arrivals.free, remembered)


def own_clusters(groups: CFTable, model: Model, cores: Balls) -> Ids:
    """For each group, the position of the prototype that is now mostly that group, or -1."""
    best, _, distance_sq = two_nearest(cores.centers, groups.table)
    radii = np.maximum(groups.radius, least_radius(model.clusters.prototypes.sizes, cores.radii))
    return np.where(distance_sq <= radii**2, best, -1)


class _Entries:
    """Entries, each of which may leave its nearest cluster for a group that is nearer."""

    def __init__(self, entries: CFTable, cores: Balls, floor: float, threads: ThreadPool) -> None:
        self._entries, self._floor = entries, floor
        # How far an entry's rows reach in any one direction: three standard deviations.
        self._blur = entries.radius * 3 / math.sqrt(_n_dimensions(entries))
        self._to_core = np.sqrt(two_nearest(cores.centers, entries.table, threads).distance_sq)
        self.free: Flags = np.ones(len(entries), np.bool_)  # in no group yet
        self._n_all = self.n_rows(self.free)

    def n_rows(self, members: Flags) -> float:
        return float(self._entries.weight[members].sum() / self._entries.row_weight)

    def pooled(self, members: Flags) -> CFTable:
        return pooled(self._entries, members.astype(np.int32), 2)[1:]

    def around(self, group: CFTable, blurred: bool = False) -> Flags:
        """The entries within a group's reach. With `blurred`, also those with some rows there."""
        distance = self._distances(group) - (self._blur if blurred else 0)
        reach = OUTLIER_RADII * max(group.radius[0], self._floor)
        return self.free & (distance <= reach) & (distance < self._to_core)

    def lacks(self, group: CFTable, arrivals: "_Entries") -> bool:
        """Whether these entries have far fewer rows where the new group is, and not by chance."""
        n_rows = float(group.weight[0] / arrivals._entries.row_weight)
        n_here = self.n_rows(self.around(group, blurred=True))
        chance = arrivals._n_all / (arrivals._n_all + self._n_all)
        return (
            n_rows / arrivals._n_all >= _LEAST_GROWTH * n_here / self._n_all
            and surprise(n_rows, n_rows + n_here, chance) >= _LEAST_SURPRISE
        )

    def candidates(self, far: Flags) -> Iterator[Flags]:
        """The members of groups grown from the far entries, the densest first."""
        least_rows = max(FEW_ROWS, _LEAST_SHARE * self._n_all)
        if self.n_rows(untried := far & self.free) < least_rows:
            return
        positions = np.unique(sample_by_weight(self._entries, self._entries.weight * untried))
        seeds = self._entries[positions]
        neighbor = two_nearest(seeds.mean, seeds.table).second
        gaps = np.sqrt(distances_sq(seeds, neighbor, seeds))
        spacing = np.where(seeds.weight >= FEW_ROWS / 2 * seeds.row_weight, seeds.radius, gaps)
        in_order = positions[np.argsort(spacing, kind="stable")].tolist()
        for seed in islice((seed for seed in in_order if untried[seed]), _MOST_SEEDS):
            members = self._grown_from(seed)
            untried &= ~members
            if self.n_rows(members) >= least_rows:
                yield members

    def _grown_from(self, seed: int) -> Flags:
        """Mean shift from an entry's nearest rows, with a bandwidth that follows their spread."""
        distance = self._distances(self._entries[seed : seed + 1])
        order = np.argsort(distance, kind="stable")[:FEW_ROWS]
        n_rows = np.cumsum(self._entries.weight[order]) / self._entries.row_weight
        members = np.zeros(len(distance), np.bool_)
        members[order[: np.searchsorted(n_rows, FEW_ROWS / 2) + 1]] = True
        for _ in range(_GROWTH_STEPS):
            members, previous = self.around(self.pooled(members)), members
            if not members.any() or np.array_equal(members, previous):
                break
        return members

    def _distances(self, group: CFTable) -> Floats:
        first = np.zeros(len(self._entries), np.int32)
        return np.sqrt(distances_sq(self._entries, first, group))


def _n_dimensions(entries: CFTable) -> float:
    """How many features the variance is spread over: the participation ratio."""
    variances = entries.mean[sample_by_weight(entries, entries.weight)].var(axis=0)
    return float(1 / ((variances / variances.sum()) ** 2).sum()) if variances.any() else 1.0
