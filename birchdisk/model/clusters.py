"""What a method finds: clusters, and the prototypes by which rows are assigned to them."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Ids, Indices, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.gaussians import Gaussians
from birchdisk.data.links import Links
from birchdisk.data.prepare.space import Space
from birchdisk.data.projection import Projection
from birchdisk.model.labeler import Labeler, MixtureLabeler, VotingLabeler
from birchdisk.model.labels import Labels
from birchdisk.search import index_for
from birchdisk.search.grouped import GroupIndex
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.threads import ThreadPool
from birchdisk.write.labels.columns import parent_names


class Prototypes(NamedTuple):
    """A row gets the cluster of its nearest prototype, or of a vote of the nearest few."""

    points: Floats  # in the prepared space
    radii: Floats  # how far from its point a usual row lies
    sizes: Floats  # weights
    owners: Ids  # the position of each one's cluster
    typical: Flags  # whether its rows may be examples of its cluster


class ClusterTree(NamedTuple):
    """The clusters of all densities. Two siblings are adjacent, and the root is last.

    A level is a distance within which rows count as linked: the lower, the denser.
    """

    parents: Ids  # -1 for the root
    sizes: Floats  # weights, at birth
    births: Floats  # the level at which each parts from its sibling
    deaths: Floats  # the level at which it splits in turn, or loses its last rows
    owners: Ids  # the position of the model's cluster that it is, or is within; else -1


class EntryGraph(NamedTuple):
    """What an update needs, besides the links, to go on with communities of entries."""

    radii: Floats  # of each entry's own rows
    first_sizes: Floats  # each entry's weight of settled rows, which new groups are sought against
    resolution: Floats  # (1,) at which the communities were found


_FIFTHS = np.array([-1.4, -0.53, 0, 0.53, 1.4])  # the means of those of a normal distribution
_ARRAYS = ("centers", "radii", "sizes", "ids", "parents")
_Group = TypeVar("_Group", Prototypes, ClusterTree, EntryGraph, Links, Projection, Gaussians)
_Owned = TypeVar("_Owned", Prototypes, ClusterTree)


@dataclass(frozen=True)
class Clusters:
    """Round clusters, whose prototypes are their centers."""

    space: Space
    centers: Floats  # (k, width), in the prepared space
    radii: Floats
    sizes: Floats  # weights
    ids: Ids  # ascending, in a model
    polished: bool = False  # whether the centers were fitted to rows, and not only to a summary
    parents: Ids | None = None  # (k, n_levels), ever coarser
    projection: Projection | None = None  # along which a row's nearest prototypes vote

    is_round: ClassVar[bool] = True
    has_probabilities: ClassVar[bool] = False
    leaves_noise: ClassVar[bool] = False  # whether any number of rows may lie between them

    @classmethod
    def of(cls, features: CFTable, space: Space, unit: float = 1.0) -> "Clusters":
        """A cluster for each feature, numbered from 0. A weight of 1 there is `unit` here."""
        ids = np.arange(len(features), dtype=np.int32)
        return Clusters(space, *space.centers_and_radii(features), features.weight * unit, ids)

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def prototypes(self) -> Prototypes:
        owners = np.arange(len(self), dtype=np.int32)
        return Prototypes(self.centers, self.radii, self.sizes, owners, np.ones(len(self), bool))

    @property
    def cells(self) -> CFTable:
        """Round pieces that cover the clusters. New groups compete with these for their rows."""
        return self.as_features()

    @property
    def parent_columns(self) -> dict[str, Ids]:
        """Each cluster's parent at each level, by the name of that level's column."""
        levels = () if self.parents is None else self.parents.T
        return dict(zip(parent_names(len(levels)), levels, strict=True))

    def assign(self, rows: Rows, threads: ThreadPool) -> Labels:
        """Label prepared rows. Columns after the features, such as a weight, are ignored."""
        return self.labeler(len(rows), threads).assign(rows)

    def labeler(
        self, n_rows: int, threads: ThreadPool, top: int = 0, approximate: bool = False
    ) -> Labeler:
        """Prepare to assign about `n_rows` rows in blocks, and to rank `top` clusters for each."""
        index = index_for(self.prototypes.points, n_rows, threads, approximate, top)
        return Labeler(self, index, n_rows, threads, top)

    def owners_of(self, prototypes: Ids) -> Ids:
        """The positions of these prototypes' clusters."""
        return prototypes

    def ids_of(self, positions: Ids) -> Ids:
        are_positions = np.array_equal(self.ids, np.arange(len(self)))
        return positions if are_positions else self.ids[positions]

    def as_features(self, which: slice | Indices = slice(None)) -> CFTable:
        """Clustering features with the centers, sizes and radii of these clusters."""
        return self.space.clusters_at(self.centers[which], self.sizes[which], self.radii[which])

    def in_order(self, order: Indices) -> Self:
        """The same clusters, with their ids, at other positions."""
        moved: dict[str, Any] = {name: lines[order] for name, lines in self._by_cluster().items()}
        return replace(self, **moved)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a model file holds of them."""
        return self._by_cluster() | _with_prefix("projection", self.projection)

    def _by_cluster(self) -> dict[str, np.ndarray]:
        """The arrays with a line for each cluster."""
        return {name: lines for name in _ARRAYS if (lines := getattr(self, name)) is not None}

    @staticmethod
    def from_arrays(space: Space, arrays: dict[str, np.ndarray], polished: bool) -> "Clusters":
        def group(kind: type[_Group], name: str) -> _Group | None:
            parts = [arrays[key] for part in kind._fields if (key := f"{name}_{part}") in arrays]
            return kind(*parts) if parts else None

        own = {name: arrays[name] for name in _ARRAYS if name in arrays}
        projection = group(Projection, "projection")
        clusters = Clusters(space, **own, polished=polished, projection=projection)
        if gaussians := group(Gaussians, "gaussian"):
            return MixtureClusters(**vars(clusters), gaussians=gaussians)
        entries, links = group(Prototypes, "prototype"), group(Links, "link")
        if entries and links and (graph := group(EntryGraph, "graph")):
            return GraphClusters(**vars(clusters), entries=entries, links=links, graph=graph)
        if entries and (hierarchy := group(ClusterTree, "node")):
            return DensityClusters(**vars(clusters), entries=entries, hierarchy=hierarchy)
        return clusters


@dataclass(frozen=True, kw_only=True)
class EntryClusters(Clusters):
    """Clusters of any shape, each a set of a summary's entries. A center is just their mean."""

    entries: Prototypes

    is_round: ClassVar[bool] = False

    @property
    def prototypes(self) -> Prototypes:
        return self.entries

    def owners_of(self, prototypes: Ids) -> Ids:
        return self.entries.owners.take(prototypes)

    def in_order(self, order: Indices) -> Self:
        return replace(super().in_order(order), entries=_moved(self.entries, order))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | _with_prefix("prototype", self.entries)


@dataclass(frozen=True, kw_only=True)
class DensityClusters(EntryClusters):
    """Dense regions."""

    hierarchy: ClusterTree

    leaves_noise: ClassVar[bool] = True

    @property
    def cells(self) -> CFTable:
        points, radii, sizes, *_ = self.entries
        return CFTable.of(points, sizes, sizes * radii**2)

    def labeler(
        self, n_rows: int, threads: ThreadPool, top: int = 0, approximate: bool = False
    ) -> Labeler:
        if not top:
            return super().labeler(n_rows, threads, top, approximate)
        # This index lists each cluster once, by its nearest entry.
        index = GroupIndex(self.entries.points, self.entries.owners, n_rows, threads)
        return Labeler(self, index, n_rows, threads, top)

    def in_order(self, order: Indices) -> Self:
        return replace(super().in_order(order), hierarchy=_moved(self.hierarchy, order))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | _with_prefix("node", self.hierarchy)


@dataclass(frozen=True, kw_only=True)
class GraphClusters(EntryClusters):
    """Communities of linked entries."""

    links: Links
    graph: EntryGraph

    def labeler(
        self, n_rows: int, threads: ThreadPool, top: int = 0, approximate: bool = False
    ) -> Labeler:
        assert self.projection
        voters = Neighbors(self.entries.points, self.projection, n_rows)
        index = index_for(self.centers, n_rows, threads, top=top)
        return VotingLabeler(self, index, voters, threads, top)

    def arrays(self) -> dict[str, np.ndarray]:
        own = _with_prefix("link", self.links) | _with_prefix("graph", self.graph)
        return super().arrays() | own


@dataclass(frozen=True, kw_only=True)
class MixtureClusters(Clusters):
    """The components of a Gaussian mixture. A row gets the most probable one."""

    gaussians: Gaussians

    is_round: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = True

    @property
    def cells(self) -> CFTable:
        """Each component in fifths, along its longest axis."""
        variances, directions = np.linalg.eigh(self.gaussians.normals()[1])
        axes = (
            np.sqrt(variances[:, -1:]) * directions[..., -1] @ np.linalg.pinv(self.gaussians.axes)
        )
        whole = self.as_features()
        steps = np.multiply.outer(_FIFTHS, axes)
        within = np.maximum(whole.radius**2 - (steps**2).sum(axis=2).mean(axis=0), 0)
        sizes, radii_sq = (
            np.tile(one, len(_FIFTHS)) for one in (self.sizes / len(_FIFTHS), within)
        )
        return CFTable.of(np.concatenate(whole.mean + steps), sizes, sizes * radii_sq)

    def labeler(
        self, n_rows: int, threads: ThreadPool, top: int = 0, approximate: bool = False
    ) -> Labeler:
        return MixtureLabeler(self, index_for(self.centers), self.gaussians, threads, top)

    def in_order(self, order: Indices) -> Self:
        return replace(super().in_order(order), gaussians=self.gaussians.only(order))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | _with_prefix("gaussian", self.gaussians)


def _moved(group: _Owned, order: Indices) -> _Owned:
    """With the owners following their clusters. -1, for no owner, stays."""
    positions = np.append(np.argsort(order), -1).astype(np.int32)
    return group._replace(owners=positions[group.owners])


def _with_prefix(name: str, group: _Group | None) -> dict[str, np.ndarray]:
    return {f"{name}_{part}": array for part, array in group._asdict().items()} if group else {}
