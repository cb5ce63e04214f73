"""What OUT holds, gathered for the page."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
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
from birchdisk.read.arrow import from_texts
from birchdisk.read.columns.kept import as_texts, output_names
from birchdisk.search import two_nearest
from birchdisk.text import shortened
from birchdisk.write.profiles_file import read_profiles
from birchdisk.write.tables import read_table

MAX_LISTED = 1000  # clusters, in a table
_MAX_LETTERS = 600  # shown of a text or a kept value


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
        self.has_labels = any(name in report["files"] for name in LABELS.values())
        self.closest, self.farthest = self._examples(out)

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

    def _examples(self, out: Path) -> Iterator[list[dict[str, Any]]]:
        """The typical rows of the shown clusters, then the outliers, with `text` and `kept`."""
        rank = {cluster: at for at, cluster in enumerate(self.model.ids[self.shown].tolist())}
        examples, stored = self.report["examples"], _stored_examples(out, self.report)
        closest = [row for row in examples["closest"] if row["cluster"] in rank]
        closest.sort(key=lambda row: rank[row["cluster"]])
        for rows in (closest, examples["farthest"]):
            yield [row | stored.get(row["row"], {"kept": {}, "text": ""}) for row in rows]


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


def _stored_examples(out: Path, report: Report) -> dict[int, dict[str, Any]]:
    """The kept values and the text of each row of examples.parquet, by its number in the input."""
    if not (out / EXAMPLES).exists():
        return {}
    with _naming_damage(out / EXAMPLES):
        table = read_table(str(out), EXAMPLES)
    # After the file's own columns come the kept ones, the features and the text.
    own = table.column_names[: table.column_names.index("row") + 1]
    names = list(dict.fromkeys([*report["kept"], *filter(None, [report["text"]])]))
    stored, files = dict(zip(names, output_names(names, own), strict=True)), report["inputs"]
    shown = [stored[name] for name in names if name != report["text"]]
    if len(files) > 1 or report["command"] == "update":  # a row's number alone would not find it
        shown += ["file", "row"]

    def cells(name: str | None) -> list[str]:
        if name not in table.column_names:  # a later run's input may lack the text
            return [""] * len(table)
        return [shortened(text, _MAX_LETTERS) for text in as_texts(table[name].combine_chunks())]

    kept, texts = {name: cells(name) for name in shown}, cells(stored.get(report["text"] or ""))
    paths = from_texts([file["path"] for file in files]).to_pylist()  # as the table spells them
    starts = accumulate((file["n_rows"] for file in files), initial=0)
    start_of = dict(zip(paths, starts, strict=False))
    origins = zip(table["file"].to_pylist(), table["row"].to_pylist(), strict=True)
    return {
        start_of[path] + row: {"kept": {name: kept[name][at] for name in kept}, "text": texts[at]}
        for at, (path, row) in enumerate(origins)
    }


def mean_of(entries: CFTable) -> Floats:
    """The weighted mean. Summing offsets keeps a constant feature exact."""
    return entries.mean[0] + np.average(entries.mean - entries.mean[0], 0, entries.weight)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it, or run the command again.") from error
