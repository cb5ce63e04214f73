"""What OUT holds, gathered for the page."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.examples import MAX_CLUSTERS_WITH_EXAMPLES
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.profiles import ColumnProfile, Profiles, profiled_features
from birchdisk.data.report import Report
from birchdisk.errors import InputError
from birchdisk.filesystem.result_files import CLUSTERS, EXAMPLES, FOLDERS, LABELS, PROFILES
from birchdisk.model.model import load
from birchdisk.read.columns.kept import output_names
from birchdisk.search import two_nearest
from birchdisk.write.labels.reader import kept_values
from birchdisk.write.profiles_file import read_profiles
from birchdisk.write.tables import read_table

MAX_LISTED = 1000  # clusters, in a table
_MAX_LETTERS = 600  # of a text, which is whole if its column is kept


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
            clusters = read_table(str(out), CLUSTERS).to_pydict()
        with _naming_damage(out / PROFILES):  # version 0.1 wrote none
            stored = read_profiles(str(out)) if PROFILES in report["files"] else None
        self.stored_profiles = stored if stored and stored.sizes.any() else None
        self.centers, self.outliers = np.array(clusters["center"]), clusters["outliers"]
        self.sizes, self.radii = np.array(clusters["size"], float), np.array(clusters["radius"])
        levels = [f"parent_{at + 1}" for at in range(len(report["levels"]))]
        self.parents = [np.array(clusters[level]) for level in levels]
        # The clusters' own keywords, then those of their parents at each level.
        self.keywords = [
            clusters.get(name, [[]] * len(self.sizes))
            for name in ("keywords", *(f"{level}_keywords" for level in levels))
        ]
        self.has_text = bool(report["text"])
        self.noun = "topic" if self.has_text else "cluster"
        self.coordinates = _coordinates(self.model.preparation)
        self.has_vectors = bool(self.coordinates)
        self.has_rows = self.sizes.any()  # an update may have found nothing new
        if not self.has_rows:
            self.sizes = self.model.sizes
            self.radii = self.model.preparation.space.lengths(self.model.radii)
        self.order = np.argsort(-self.sizes, kind="stable")  # positions, the largest cluster first
        self.shown = self.order[:MAX_CLUSTERS_WITH_EXAMPLES]  # on the map
        written = [out / name for name in LABELS.values() if name in report["files"]]
        self.has_labels = bool(written)
        # Labels are large, so people delete them. The page then goes without the kept columns.
        self.closest, self.farthest = self._examples(out, next(filter(Path.exists, written), None))

        # Directions are drawn at length 1, since a row's own length cannot be brought back.
        drawn = self.model.preparation.without_unit_length()
        self.to_input_units = drawn.to_input_units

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
        others = summary.outliers
        if self.model.clusters.leaves_noise:
            features = summary.entries.joined(summary.outliers)
            nearest, _, distances_sq = two_nearest(prototypes.points, features.table)
            others = features[distances_sq > prototypes.radii[nearest] ** 2]
        return Dots(CFTable.of(prototypes.points, prototypes.sizes), prototypes.owners, others)

    @cached_property
    def profiles(self) -> Profiles:
        """The stored ones, with the centers standing in for any other feature that is named."""
        stored = self.stored_profiles
        columns = [c for c in stored.columns if c.name not in self.coordinates] if stored else []
        known = {column.name for column in columns} | self.coordinates
        owners = zip(self.model.features, self.model.preparation.columns, strict=True)
        columns += [
            ColumnProfile(name, self.centers[:, axis : axis + 1])
            for axis, (name, owner) in enumerate(owners)
            if name not in known and owner not in known
        ]
        ids, sizes = self.model.ids.astype(int), stored.sizes if stored else self.sizes
        return Profiles(ids, sizes, columns).with_longitude(self.model.preparation.longitude)

    def _examples(self, out: Path, labels: Path | None) -> Iterator[list[dict[str, Any]]]:
        """The typical rows of the shown clusters, then the outliers, with `text` and `kept`."""
        rank = {cluster: at for at, cluster in enumerate(self.model.ids[self.shown].tolist())}
        examples, text_column = self.report["examples"], self.report["text"]
        closest = [row for row in examples["closest"] if row["cluster"] in rank]
        closest.sort(key=lambda row: rank[row["cluster"]])
        numbers = [row["row"] for row in (*closest, *examples["farthest"])]
        kept = kept_values(labels, numbers) if labels else {}
        for number, values in kept.items():
            kept[number] = {name: v for name, v in values.items() if name != text_column}
        texts = _example_texts(out, text_column)
        for rows in (closest, examples["farthest"]):
            yield [
                row
                | {
                    "kept": kept.get(row["row"], {}),
                    "text": (texts[row["cluster"], row["distance"]] or [""]).pop(0),
                }
                for row in rows
            ]


def _coordinates(preparation: Preparation) -> set[str]:
    """The features that mean nothing alone: a vector's items, and a wide matrix's columns."""
    if len(preparation.features) <= 2:  # which are the map's axes
        return set()
    profiled = profiled_features(preparation.features, preparation.categories)
    return {
        feature
        for feature, column in zip(preparation.features, preparation.columns, strict=True)
        if column not in profiled
    }


def _example_texts(out: Path, column: str | None) -> dict[tuple[int, float], list[str]]:
    """The texts of the example rows, by their cluster and distance, as report.json has those."""
    texts: dict[tuple[int, float], list[str]] = defaultdict(list)
    if not (column and (out / EXAMPLES).exists()):
        return texts
    with _naming_damage(out / EXAMPLES):
        table = read_table(str(out), EXAMPLES)
    names = table.column_names
    (name,) = output_names([column], names[: names.index("row") + 1])  # the file's own come first
    if name in names:  # a later run's input may lack the text
        for row in table.select(["cluster", "distance", name]).to_pylist():
            texts[row["cluster"], row["distance"]].append(str(row[name] or "")[:_MAX_LETTERS])
    return texts


def mean_of(entries: CFTable) -> Floats:
    """The weighted mean. Summing offsets keeps a constant feature exact."""
    return entries.mean[0] + np.average(entries.mean - entries.mean[0], 0, entries.weight)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it, or run the command again.") from error
