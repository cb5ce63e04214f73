"""What OUT holds, gathered for the page."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.profiles import ColumnProfile, Profiles
from birchdisk.data.report import Report
from birchdisk.errors import InputError
from birchdisk.model.model import Model, load
from birchdisk.search import two_nearest
from birchdisk.write.clusters_file import read_clusters
from birchdisk.write.labels.reader import kept_values
from birchdisk.write.names import CLUSTERS, EXAMPLES, FOLDERS, LABELS, PROFILES
from birchdisk.write.profiles_file import read_profiles

MOST_LISTED = 1000


class Dots(NamedTuple):
    """What a map is drawn from."""

    entries: CFTable  # those of the clusters
    owners: Ids  # the position of each one's cluster
    outliers: CFTable


@dataclass(frozen=True)
class Findings:
    """Arrays about clusters are in the order of `model.ids`."""

    name: str
    report: Report
    model: Model
    sizes: Floats
    outliers: Floats
    radii: Floats
    centers: Floats  # in the input's units
    order: NDArray[np.intp]  # positions, the largest cluster first
    has_labels: bool
    stored: Profiles | None  # from profiles.parquet, which earlier releases did not write
    closest: list[dict[str, Any]]  # the report's examples, each with its `kept` values
    farthest: list[dict[str, Any]]

    @property
    def entries(self) -> CFTable:
        return self.model.summary.entries

    @cached_property
    def dots(self) -> Dots:
        summary, prototypes = self.model.summary, self.model.clusters.prototypes
        if self.model.clusters.is_round:
            return Dots(
                summary.entries,
                two_nearest(prototypes.points, summary.entries.table).best,
                summary.outliers,
            )
        features = summary.entries.joined(summary.outliers)
        nearest, _, distances_sq = two_nearest(prototypes.points, features.table)
        others = features[distances_sq > prototypes.radii[nearest] ** 2]
        return Dots(CFTable.of(prototypes.points, prototypes.sizes), prototypes.owners, others)

    def extents(self, places: Floats) -> Floats:
        """(k, 2, axes): each cluster's least and greatest, from a place for each of the dots."""
        lows, highs = np.full((2, self.model.n_clusters, places.shape[1]), np.inf)
        np.minimum.at(lows, self.dots.owners, places)
        np.minimum.at(highs, self.dots.owners, -places)
        return np.stack([lows, -highs], axis=1)

    @property
    def has_profiles(self) -> bool:
        return bool(self.stored and self.stored.sizes.any())

    @cached_property
    def profiles(self) -> Profiles:
        """The stored ones, with the centers standing in for any feature that has none."""
        stored = self.stored if self.has_profiles else None
        columns = list(stored.columns) if stored else []
        known = {column.name for column in columns}
        owners = zip(self.model.features, self.model.preparation.columns, strict=True)
        columns += [
            ColumnProfile(name, self.centers[:, axis : axis + 1])
            for axis, (name, owner) in enumerate(owners)
            if name not in known and owner not in known
        ]
        ids, sizes = self.model.ids.astype(int), stored.sizes if stored else self.sizes
        return Profiles(ids, sizes, columns).with_longitude(self.model.preparation.longitude)

    @cached_property
    def mean(self) -> Floats:
        """Of the leaf entries, in the space that was clustered."""
        # Offsets from one entry keep a constant feature exactly constant.
        anchor = self.entries.mean[0]
        return anchor + np.average(self.entries.mean - anchor, 0, self.entries.weight)

    @cached_property
    def variance(self) -> Floats:
        """Of each feature among the leaf entries, in the space that was clustered."""
        return np.average((self.entries.mean - self.mean) ** 2, 0, self.entries.weight)

    @cached_property
    def scale(self) -> Floats:
        """Input units for each unit of the space that was clustered, near the mean."""
        return self.model.preparation.without_unit_length().unit_sizes(self.mean)

    def scaled(self, points: Floats) -> Floats:
        preparation = self.model.preparation.without_unit_length()
        return np.reshape(preparation.to_space(np.atleast_2d(points)), (*points.shape[:-1], -1))

    def unscaled(self, points: Floats) -> Floats:
        return self.model.preparation.without_unit_length().to_input_units(points)

    def position_of(self, cluster: int) -> int:
        return int(np.searchsorted(self.model.ids, cluster))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it, or run the command again.") from error


def read_findings(out: Path, report: Report) -> Findings:
    for name in report["files"]:
        if not (out / name).exists() and name not in (*LABELS.values(), *FOLDERS, EXAMPLES):
            raise InputError(f"{out} lacks its {name}. Restore it, or run the command again.")
    model = load(out)
    with _naming_damage(out / CLUSTERS):
        clusters = read_clusters(str(out))
    with _naming_damage(out / PROFILES):
        stored = read_profiles(str(out)) if PROFILES in report["files"] else None
    sizes, radii = clusters["size"].astype(np.float64), clusters["radius"]
    if not sizes.any():  # such as an update that found nothing new
        sizes, radii = model.sizes, model.preparation.space.lengths(model.radii)
    order = np.argsort(-sizes, kind="stable")

    rank = {int(model.ids[position]): at for at, position in enumerate(order[:MOST_LISTED])}
    closest = [row for row in report["examples"]["closest"] if row["cluster"] in rank]
    closest.sort(key=lambda row: rank[row["cluster"]])
    farthest = report["examples"]["farthest"]
    written = [out / name for name in LABELS.values() if name in report["files"]]
    # Labels are large, so people delete them. The page then goes without the kept columns.
    present = [path for path in written if path.exists()]
    rows = [row["row"] for row in (*closest, *farthest)]
    kept = kept_values(present[0], rows) if present else {}

    return Findings(
        out.resolve().name,
        report,
        model,
        sizes,
        clusters["outliers"],
        radii,
        clusters["center"],
        order,
        bool(written),
        stored,
        *([row | {"kept": kept.get(row["row"], {})} for row in at] for at in (closest, farthest)),
    )
