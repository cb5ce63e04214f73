"""What OUT holds, gathered for the page."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birchdisk.commands import drawing
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.profiles import ColumnProfile, Profiles
from birchdisk.data.report import Report
from birchdisk.errors import InputError
from birchdisk.model.model import load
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


class Findings:
    """Reads the result in `out`. Arrays about clusters are in the order of `model.ids`."""

    def __init__(self, out: Path, report: Report) -> None:
        for name in report["files"]:
            if not (out / name).exists() and name not in (*LABELS.values(), *FOLDERS, EXAMPLES):
                raise InputError(f"{out} lacks its {name}. Restore it, or run the command again.")
        self.name, self.report, self.model = out.resolve().name, report, load(out)
        with _naming_damage(out / CLUSTERS):
            clusters = read_clusters(str(out))
        with _naming_damage(out / PROFILES):  # version 0.1 wrote none
            stored = read_profiles(str(out)) if PROFILES in report["files"] else None
        self.stored_profiles = stored if stored and stored.sizes.any() else None
        self.centers, self.outliers = clusters["center"], clusters["outliers"]
        self.sizes, self.radii = clusters["size"].astype(np.float64), clusters["radius"]
        self.has_rows = self.sizes.any()  # an update may have found nothing new
        if not self.has_rows:
            self.sizes = self.model.sizes
            self.radii = self.model.preparation.space.lengths(self.model.radii)
        self.order = np.argsort(-self.sizes, kind="stable")  # positions, the largest cluster first
        written = [out / name for name in LABELS.values() if name in report["files"]]
        self.has_labels = bool(written)
        # Labels are large, so people delete them. The page then goes without the kept columns.
        self.closest, self.farthest = self._examples(next(filter(Path.exists, written), None))

        # Directions are drawn at length 1, since a row's own length cannot be brought back.
        drawn = self.model.preparation.without_unit_length()
        self.to_space, self.to_input_units = drawn.to_space, drawn.to_input_units
        # Input units for each unit of the space that was clustered, near the mean.
        self.scale = drawn.unit_sizes(mean_of(self.entries))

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

    @cached_property
    def profiles(self) -> Profiles:
        """The stored ones, with the centers standing in for any feature that has none."""
        stored = self.stored_profiles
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

    def colors(self, positions: np.ndarray) -> list[str]:
        return list(map(drawing.color, self.model.ids[positions].tolist()))

    def _examples(self, labels: Path | None) -> Iterator[list[dict[str, Any]]]:
        """The typical rows of the listed clusters, then the outliers, each with `kept` values."""
        listed = self.model.ids[self.order[:MOST_LISTED]].tolist()
        rank, examples = {cluster: at for at, cluster in enumerate(listed)}, self.report["examples"]
        closest = [row for row in examples["closest"] if row["cluster"] in rank]
        closest.sort(key=lambda row: rank[row["cluster"]])
        numbers = [row["row"] for row in (*closest, *examples["farthest"])]
        kept = kept_values(labels, numbers) if labels else {}
        for rows in (closest, examples["farthest"]):
            yield [row | {"kept": kept.get(row["row"], {})} for row in rows]


def mean_of(entries: CFTable) -> Floats:
    """It is taken by offsets from one entry, so that a constant feature stays exactly constant."""
    return entries.mean[0] + np.average(entries.mean - entries.mean[0], 0, entries.weight)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it, or run the command again.") from error
