"""A fitted model: everything needed to label rows, fold in more, or cluster again."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import mapping_of, pieces
from birchdisk.data.preparation import Preparation
from birchdisk.data.prototypes import ClusterTree, Prototypes
from birchdisk.data.source import Block, ReadingPlan, block_rows
from birchdisk.data.summary import History, Summary
from birchdisk.data.tally import Tally
from birchdisk.model.seen import SeenFile
from birchdisk.model.stored_format import VERSION, migrated
from birchdisk.options.kinds import location
from birchdisk.options.settings import parse_options
from birchdisk.read import feature_blocks
from birchdisk.search import index_for
from birchdisk.search.grouped import GroupIndex
from birchdisk.search.index import Index
from birchdisk.system.container import usable_cores
from birchdisk.system.threads import ThreadPool
from birchdisk.write.model_file import read_model, write_model
from birchdisk.write.summaries_file import StoredSummary

_SEEN_BYTES = 1000  # of a seen file, as Python objects


@dataclass(frozen=True, repr=False)
class Model:
    preparation: Preparation
    summary: Summary
    prepared_centers: Floats  # (k, preparation.width)
    ids: Ids  # (k,) the id of each center's cluster, ascending
    radii: Floats  # (k,)
    sizes: Floats  # (k,) weights
    next_id: int  # the least id that has never been used
    settings: dict[str, Any] = field(default_factory=dict)  # those that later runs inherit
    seen: tuple[SeenFile, ...] = ()
    # These two add up to `summary`, and are empty until its first update. Those of a window are
    # needed every night, so they are held here; any others lie in OUT/summaries/.
    partial_summaries: dict[str, Summary] = field(default_factory=dict)
    stored_summaries: dict[str, StoredSummary] = field(default_factory=dict)
    file_features: Floats | None = None  # of the first run: a file's number, then a feature of it
    outlier_rate: float | None = None  # of the rows last labeled
    skip_rate: float = 0.0  # of the rows that it was first fitted to
    emerging: CFTable | None = None  # groups that updates found, and that have no cluster yet
    baseline: CFTable | None = None  # its rows before its first update, coarsely; None until then
    polished: bool = False  # whether the centers were fitted to rows, and not only to `summary`
    # Only clusters by density have these two. Their centers are then just their means.
    entry_prototypes: Prototypes | None = None
    hierarchy: ClusterTree | None = None

    @classmethod
    def of_centers(cls, preparation: Preparation, centers: Floats, ids: np.ndarray) -> Self:
        """A model that can only label. Several centers may share an id."""
        nothing, zeros = CFTable.none(centers.shape[1]), np.zeros(len(ids))
        return cls(preparation, Summary(nothing, nothing, 0.0, 0), centers, ids, zeros, zeros, 0)

    def __repr__(self) -> str:
        return f"<birchdisk model: {self.n_clusters} clusters, {len(self.features)} features>"

    @property
    def features(self) -> tuple[str, ...]:
        return self.preparation.features

    @property
    def n_clusters(self) -> int:
        return len(self.prepared_centers)

    @property
    def centers(self) -> Floats:
        """The centers in the input's units, in the order of `ids`."""
        return self.preparation.to_input_units(self.prepared_centers)

    @property
    def is_round(self) -> bool:
        """Whether a row's cluster is that of the nearest center."""
        return self.entry_prototypes is None

    @property
    def prototypes(self) -> Prototypes:
        centers = self.prepared_centers
        return self.entry_prototypes or Prototypes.of_round(centers, self.radii, self.sizes)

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
        """The cluster of each row, or -1 where values are missing.

        `X` is any object that `birchdisk.cluster` takes. A data frame is matched by name. An array
        is laid out like the matrix that the model was made from, or else holds its features in
        order. With `top`, it returns each row's `top` nearest clusters, nearest first, and their
        distances: two arrays with a line for each row.
        """
        plan = ReadingPlan(block_rows(len(self.features)))
        columns, categories = self.settings.get("columns"), self.preparation.categories
        blocks = feature_blocks(X, columns, self.features, categories, plan)
        if top is not None:
            return self._nearest_of(blocks, min(parse_options({"top": top})["top"], len(self.ids)))
        n_rows = X.shape[0] if getattr(X, "ndim", 0) else plan.block_rows
        return np.concatenate([np.empty(0, np.int32), *self._labels_of(blocks, n_rows)])

    def label_blocks(self, blocks: Iterable[Block], labels: np.ndarray) -> np.ndarray:
        """Fill `labels` with the cluster of each row of the blocks, and return it."""
        position = 0
        for found in self._labels_of(blocks, len(labels)):
            labels[position : position + len(found)] = found
            position += len(found)
        return labels

    def _labels_of(self, blocks: Iterable[Block], expected_rows: int) -> Iterator[Ids]:
        position = 0
        with ThreadPool(usable_cores()) as threads:
            index = self.index(expected_rows, threads)
            for block in blocks:
                prepared = self.preparation.apply(block, position)
                nearest = index.nearest(prepared.rows, threads)[0]
                yield prepared.padded(self.ids_of(self.owners_of(nearest)), -1)
                position += len(block.rows)

    def _nearest_of(self, blocks: Iterable[Block], m: int) -> tuple[Ids, Floats]:
        ids, distances, position = [np.empty((0, m), np.int32)], [np.empty((0, m))], 0
        with ThreadPool(usable_cores()) as threads:
            index = self.index(0, threads, ranks=True)
            for block in blocks:
                prepared = self.preparation.apply(block, position)
                found, distances_sq = index.ranked(prepared.rows, m, threads)
                ids.append(prepared.padded(self.ids_of(self.owners_of(found)), -1))
                lengths = self.preparation.space.lengths(np.sqrt(distances_sq))
                distances.append(prepared.padded(lengths, np.nan))
                position += len(block.rows)
        return np.concatenate(ids), np.concatenate(distances)

    def index(
        self, n_rows: int, threads: ThreadPool, approximate: bool = False, ranks: bool = False
    ) -> Index:
        """For finding the nearest prototypes of about this many prepared rows.

        If it `ranks` them, it lists no cluster twice.
        """
        prototypes = self.prototypes
        if ranks and not self.is_round:
            return GroupIndex(prototypes.points, prototypes.owners, n_rows, threads)
        return index_for(prototypes.points, n_rows, threads, approximate)

    def as_features(self, which: slice | Indices = slice(None)) -> CFTable:
        """Clustering features with the centers, sizes and radii of these clusters."""
        parts = self.prepared_centers[which], self.sizes[which], self.radii[which]
        return self.preparation.space.clusters_at(*parts)

    def owners_of(self, prototypes: Ids) -> Ids:
        """The positions of these prototypes' clusters."""
        return prototypes if self.is_round else self.prototypes.owners.take(prototypes)

    def ids_of(self, positions: Ids) -> Ids:
        """The cluster ids of the centers at these positions."""
        are_positions = np.array_equal(self.ids, np.arange(self.n_clusters))
        return positions if are_positions else self.ids[positions]

    def in_order(self, order: Indices) -> Self:
        """With its clusters, and their ids, at other positions."""
        positions = np.append(np.argsort(order), -1).astype(np.int32)
        prototypes, tree = self.entry_prototypes, self.hierarchy
        return replace(
            self,
            prepared_centers=self.prepared_centers[order],
            ids=self.ids[order],
            radii=self.radii[order],
            sizes=self.sizes[order],
            entry_prototypes=prototypes
            and prototypes._replace(owners=positions[prototypes.owners]),
            hierarchy=tree and tree._replace(owners=positions[tree.owners]),
        )

    def with_missing_rule(self, missing: str | None) -> Self:
        return replace(self, preparation=replace(self.preparation, missing=missing))

    def with_outlier_rate(self, tally: Tally) -> Self:
        rate = tally.n_outliers / tally.n_clustered if tally.n_clustered else None
        return replace(self, outlier_rate=rate)

    def paged(self, folder: Path | None) -> Self:
        """With a large summary, which labeling does not use, in temporary files."""
        return replace(self, summary=self.summary.paged(folder))

    def without_summary(self) -> Self:
        """All that labeling needs, which is far less to send to a worker."""
        nothing = CFTable.none(self.preparation.width)
        return replace(
            self,
            summary=Summary(nothing, nothing, 0.0, 0),
            seen=(),
            partial_summaries={},
            stored_summaries={},
            file_features=None,
            baseline=None,
        )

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
            "polished": self.polished,
        }
        arrays: dict[str, np.ndarray | None] = {
            **preparation_arrays,
            "centers": self.prepared_centers,
            "ids": self.ids,
            "radii": self.radii,
            "sizes": self.sizes,
            "entries": summary.entries.table,
            "outliers": summary.outliers.table,
            "file_features": self.file_features,
            "emerging": None if self.emerging is None else self.emerging.table,
            "baseline": None if self.baseline is None else self.baseline.table,
        }
        for name, group in (("prototype", self.entry_prototypes), ("node", self.hierarchy)):
            if group:
                arrays |= {f"{name}_{part}": array for part, array in group._asdict().items()}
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

        def group(kind: Any, name: str) -> Any:
            parts = [arrays.get(f"{name}_{part}") for part in kind._fields]
            return None if parts[0] is None else kind(*parts)

        return cls(
            preparation,
            summary,
            prepared_centers=arrays["centers"],
            ids=arrays["ids"],
            radii=arrays["radii"],
            sizes=arrays["sizes"],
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
            outlier_rate=facts["outlier_rate"],
            skip_rate=facts["skip_rate"],
            polished=facts["polished"],
            emerging=CFTable(arrays["emerging"]) if "emerging" in arrays else None,
            baseline=CFTable(arrays["baseline"]) if "baseline" in arrays else None,
            entry_prototypes=group(Prototypes, "prototype"),
            hierarchy=group(ClusterTree, "node"),
        )


def load(model: str | os.PathLike[str]) -> Model:
    """Open a `model.h5`, or the one in an OUT folder."""
    return Model.from_parts(*migrated(*read_model(location(model), newest_version=VERSION)))
