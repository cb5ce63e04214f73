"""A fitted model: everything needed to label rows, fold in more, or cluster again."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from birchdisk.algorithms.components import project
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.components import Components
from birchdisk.data.paging import mapping_of, pieces
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.row_sample import RowSample
from birchdisk.data.source import Block, ReadingPlan, block_rows
from birchdisk.data.summary import History, Summary
from birchdisk.data.term_counts import TermCounts
from birchdisk.model.clusters import Clusters
from birchdisk.model.labeler import label_blocks
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.model.seen import SeenFile
from birchdisk.model.stored_format import VERSION, migrated
from birchdisk.model.tally import Tally
from birchdisk.options.kinds import location
from birchdisk.options.settings import parse_options
from birchdisk.read import feature_blocks, wide_rows
from birchdisk.system.threads import ONE_THREAD
from birchdisk.write.model_file import read_model, write_model
from birchdisk.write.summaries_file import StoredSummary

_SEEN_BYTES = 1500  # of a seen file, as Python objects


@dataclass(frozen=True, repr=False)
class Model:
    preparation: Preparation
    summary: Summary
    clusters: Clusters
    next_id: int = 0  # the least id that has never been used
    settings: dict[str, Any] = field(default_factory=dict)  # those that later runs inherit
    seen: tuple[SeenFile, ...] = ()
    # These two add up to `summary`, and are empty until its first update. Those of a window are
    # needed every night, so they are held here; any others lie in OUT/summaries/.
    partial_summaries: dict[str, Summary] = field(default_factory=dict)
    stored_summaries: dict[str, StoredSummary] = field(default_factory=dict)
    file_features: Floats | None = None  # of the first run: a file's number, then a feature of it
    # A model of format 1 or 2 has neither, and nor has an estimator's.
    sample: RowSample | None = None
    outlier_rule: OutlierRule | None = None
    outlier_rate: float | None = None  # of the rows last labeled
    skip_rate: float = 0.0  # of the rows that it was first fitted to
    matrix_width: int | None = None  # of its input, if that was a matrix without column names
    k_choice: dict[str, Any] | None = None  # as in the report, until an update
    found_keys: tuple[str, ...] = ()  # counters and unique keys, which its labels keep by default
    # The groups that updates found, and that have no cluster yet, in rows. None until an update.
    emerging: CFTable | None = None
    terms: TermCounts | None = None  # of the text column, for each prototype
    components: Components | None = None  # from the input's columns to `features`

    def __post_init__(self) -> None:
        if self.components:
            object.__setattr__(self, "preparation", replace(self.preparation, is_projected=True))
        if self.preparation.missing == "partial":  # a row is labeled by the cells that it has
            preparation = replace(self.preparation, donors=self.clusters.prototypes.points)
            object.__setattr__(self, "preparation", preparation)

    def __repr__(self) -> str:
        return f"<birchdisk model: {self.n_clusters} clusters, {len(self.features)} features>"

    @property
    def features(self) -> tuple[str, ...]:
        return self.preparation.features

    @property
    def n_clusters(self) -> int:
        return len(self.clusters)

    @property
    def ids(self) -> Ids:
        return self.clusters.ids

    @property
    def centers(self) -> Floats:
        """The centers in the input's units, in the order of `ids`."""
        return self.preparation.to_input_units(self.clusters.centers)

    @property
    def input_centers(self) -> Floats:
        """The centers in the input's columns, even if `features` are their principal components."""
        return self.components.invert(self.centers) if self.components else self.centers

    @property
    def parents(self) -> Ids:
        """A line for each of `ids`, with its parent at each of the `levels`, ever coarser."""
        parents = self.clusters.parents
        return np.empty((self.n_clusters, 0), np.int32) if parents is None else parents

    @property
    def sizes(self) -> Floats:
        return self.clusters.sizes

    @property
    def radii(self) -> Floats:
        return self.clusters.radii

    @property
    def n_bytes(self) -> int:
        """What it holds in memory."""
        held = (array for array in self.parts()[1].values() if not mapping_of(array))
        return sum(array.nbytes for array in held) + _SEEN_BYTES * len(self.seen)

    @property
    def fingerprint(self) -> str:
        """A digest of all that it would save."""
        facts, arrays = self.parts()
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(f"{name}{arrays[name].shape}".encode())
            for _, piece in pieces(arrays[name]):
                digest.update(np.ascontiguousarray(piece).reshape(-1).data)
        return digest.hexdigest()

    @overload
    def predict(self, X: Any, *, top: None = None) -> Ids: ...

    @overload
    def predict(self, X: Any, *, top: int) -> tuple[Ids, Floats]: ...

    def predict(self, X: Any, *, top: int | None = None) -> Ids | tuple[Ids, Floats]:
        """The cluster of each row, or -1 where too many values are missing.

        `X` is any object that `birchdisk.cluster` takes. A data frame is matched by name. An array
        is laid out like the matrix that the model was made from, or else holds its features in
        order. With `top`, it returns each row's `top` nearest clusters, nearest first, and their
        distances: two arrays with a line for each row.
        """
        plan = ReadingPlan(block_rows(len(self.features)))
        columns, categories = self.settings.get("columns"), self.preparation.categories
        blocks = feature_blocks(X, columns, self.features, categories, plan, self.matrix_width)
        if self.components:
            blocks = self._projected_blocks(X, self.components)
        n_rows = X.shape[0] if getattr(X, "ndim", 0) else plan.block_rows
        m = 0 if top is None else min(parse_options({"top": top})["top"], self.n_clusters)
        labeled = label_blocks(blocks, self.preparation, self.clusters, n_rows, m)
        if top is None:
            found = (block.padded(labels.cluster, -1) for block, labels in labeled)
            return np.concatenate([np.empty(0, np.int32), *found])
        ids, distances = [np.empty((0, m), np.int32)], [np.empty((0, m))]
        for block, labels in labeled:
            ids.append(block.padded(labels.nearest, -1))
            lengths = self.preparation.space.lengths(np.sqrt(labels.ranked_sq))
            distances.append(block.padded(lengths, np.nan))
        return np.concatenate(ids), np.concatenate(distances)

    def _projected_blocks(self, X: Any, components: Components) -> Iterator[Block]:
        for wide in wide_rows(X, self.settings["columns"], self.matrix_width):
            wide.require_same_columns(components)
            for rows in wide.of(part := wide.parts[0]):
                projected = project(rows, components, part.file.path, ONE_THREAD)
                yield from (Block(one.points, None) for one in projected)

    def with_missing_rule(self, missing: str | None) -> Self:
        return replace(self, preparation=replace(self.preparation, missing=missing))

    def with_outlier_rate(self, tally: Tally) -> Self:
        rate = tally.n_outliers / tally.n_clustered if tally.n_clustered else None
        return replace(self, outlier_rate=rate)

    def paged(self, folder: Path | None) -> Self:
        """With a large summary, which labeling does not use, in temporary files."""
        return replace(self, summary=self.summary.paged(folder))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(Path(path), VERSION, *self.parts())

    def parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain facts and arrays; docs/outputs.md describes them."""
        summary, (facts, preparation_arrays) = self.summary, self.preparation.parts()
        facts |= {
            "threshold_sq": summary.threshold_sq,
            "n_rows": summary.n_rows,
            "design_effect": summary.design_effect,
            "history": asdict(summary.history),
            "next_id": self.next_id,
            "settings": self.settings,
            "seen": [file.stored() for file in self.seen],
            "partial_summaries": [
                [name, one.threshold_sq, one.n_rows] for name, one in self.partial_summaries.items()
            ],
            "stored_summaries": self.stored_summaries,
            "outlier_rate": self.outlier_rate,
            "skip_rate": self.skip_rate,
            "matrix_width": self.matrix_width,
            "found_keys": self.found_keys,
            "k_choice": self.k_choice,
            "polished": self.clusters.polished,
        }
        arrays: dict[str, np.ndarray | None] = {
            **preparation_arrays,
            **self.clusters.arrays(),
            **(self.terms.arrays() if self.terms else {}),
            "entries": summary.entries.table,
            "outliers": summary.outliers.table,
            "file_features": self.file_features,
            "emerging": None if self.emerging is None else self.emerging.table,
        }
        arrays |= self.sample.arrays() if self.sample else {}
        if self.components:
            facts["components"], own = self.components.parts()
            arrays |= own
        if rule := self.outlier_rule:
            arrays["neighborhoods"] = rule.neighborhoods.features.table
            arrays["score_units"] = rule.neighborhoods.units
            arrays["outlier_limits"] = np.array([rule.score_limit, rule.reach])
            facts["outlier_share"] = rule.share
        for at, one in enumerate(self.partial_summaries.values()):
            arrays[f"entries_{at}"], arrays[f"outliers_{at}"] = (
                one.entries.table,
                one.outliers.table,
            )
        return facts, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_parts(cls, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        preparation = Preparation.from_parts(facts, arrays)
        summary = Summary(
            CFTable(arrays["entries"]),
            CFTable(arrays["outliers"]),
            facts["threshold_sq"],
            facts["n_rows"],
            History(**facts["history"]),
            facts["design_effect"],
        )
        rule = None
        if "neighborhoods" in arrays:
            score_limit, reach = arrays["outlier_limits"].tolist()
            neighborhoods = Neighborhoods(CFTable(arrays["neighborhoods"]), arrays["score_units"])
            rule = OutlierRule(neighborhoods, score_limit, reach, facts["outlier_share"])
        return cls(
            preparation,
            summary,
            Clusters.from_arrays(preparation.space, arrays, facts["polished"]),
            next_id=facts["next_id"],
            settings=facts["settings"],
            seen=tuple(map(SeenFile.from_stored, facts["seen"])),
            partial_summaries={
                name: Summary(
                    CFTable(arrays[f"entries_{at}"]), CFTable(arrays[f"outliers_{at}"]), *figures
                )
                for at, (name, *figures) in enumerate(facts["partial_summaries"])
            },
            stored_summaries={
                name: StoredSummary(*place) for name, place in facts["stored_summaries"].items()
            },
            file_features=arrays.get("file_features"),
            sample=RowSample.from_arrays(arrays),
            outlier_rule=rule,
            outlier_rate=facts["outlier_rate"],
            skip_rate=facts["skip_rate"],
            k_choice=facts["k_choice"],
            matrix_width=facts["matrix_width"],
            found_keys=tuple(facts["found_keys"]),
            components=Components.from_parts(facts["components"], arrays)
            if "components" in facts
            else None,
            terms=TermCounts.from_arrays(arrays),
            emerging=CFTable(arrays["emerging"]) if "emerging" in arrays else None,
        )


def load(model: str | os.PathLike[str]) -> Model:
    """Open a `model.h5`, or the one in an OUT folder."""
    return Model.from_parts(*migrated(*read_model(location(model), newest_version=VERSION)))
