"""The last scan: give each row to its nearest prototype, and total up the clusters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import pooled
from birchdisk.collectors.file_tallies import FileTallies
from birchdisk.collectors.passes import Pass, SavedArrays, ScanContext
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Prepared
from birchdisk.data.source import Block
from birchdisk.data.tally import Tally
from birchdisk.model.coverage import OUTLIER_RADII, Balls, labeling_radii
from birchdisk.model.labeler import Labeler
from birchdisk.model.model import Model
from birchdisk.scratch.checkpoints import Facts, Snapshot
from birchdisk.search import two_nearest
from birchdisk.system.threads import BackgroundWriter, ThreadPool
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.labels.row_hashes import hash_features
from birchdisk.write.labels.sinks import LabelSink, WrittenFile
from birchdisk.write.labels.writer import Hashing, LabelWriter

WRITE_BEHIND_BLOCKS = 8
Labeled = tuple[Tally, list[WrittenFile]]


class LabeledRows(NamedTuple):
    """The usable rows of one block."""

    centers: Ids  # the positions of their clusters
    distances_sq: Floats
    flagged: Flags
    typical: Flags | None  # whether each may stand for its cluster; None if all may


class LabelPass(Pass[Labeled]):
    """Without a sink it only totals up the clusters, to refine them."""

    # For a pass around this one. It observes each block before the block's labels are written.
    observe: Callable[[Prepared, LabeledRows, int], None] | None = None
    kept_cache: KeptCache | None = None
    file_tallies: FileTallies | None = None

    def __init__(
        self,
        model: Model,
        sink: LabelSink | None = None,
        stage: str = "",
        approximate: bool = False,
    ) -> None:
        super().__init__("label" if sink else "refine", model.preparation, stage)
        self._model, self._sink = model.without_summary(), sink
        self._limits_sq = (OUTLIER_RADII * labeling_radii(model)) ** 2
        self.prototypes = model.clusters.prototypes
        self._approximate, self._top = approximate, sink.top if sink else 0

    def prepare(self, block: Block, first_row: int) -> Prepared:
        prepared: Prepared = super().prepare(block, first_row)
        if self._sink and self._sink.hashing is not Hashing.NONE:
            return prepared._replace(hashes=hash_features(block))
        return prepared

    def start(self, context: ScanContext) -> None:
        model, self._context, self._draft = self._model, context, dict[str, Any]()
        n_rows = len(context.rows)
        self._labeler = Labeler(
            model.clusters, n_rows, context.threads, self._top, self._approximate
        )
        self._index = self._labeler.index
        self._tally = Tally.none(len(self.prototypes.points), model.preparation)

    def add(self, block: Prepared, first_row: int) -> None:
        tally, model = self._tally, self._model
        labels = self._labeler.assign(block, first_row)
        nearest, nearest_sq = labels.ranked, labels.ranked_sq
        tally.audited += labels.audited
        best, distance_sq = nearest[:, 0].ravel(), nearest_sq[:, 0].ravel()
        flagged = np.empty(len(best), np.bool_)
        points, stop = self.prototypes.points, self._context.rows.stop
        files = self.file_tallies
        for run in files.runs(block, first_row, stop, tally, points) if files else [slice(None)]:
            kernels.kmeans.tally(
                block.rows[run], block.weights[run], best[run], distance_sq[run], points,
                self._limits_sq, flagged[run], tally.sums, tally.counts,
            )  # fmt: skip
        tally.skip_counts += block.skipped.counts
        tally.n_weighted += len(best) - int((block.weights == 0).sum())
        clusters = model.clusters.owners_of(best)
        if self.observe:
            typical = None if model.clusters.is_round else self.prototypes.typical.take(best)
            self.observe(block, LabeledRows(clusters, distance_sq, flagged, typical), first_row)
        if self._sink:
            distances = self.preparation.space.single_lengths(distance_sq)
            columns = [(model.clusters.ids_of(clusters), -1), (distances, np.nan), (flagged, False)]
            if self._top:
                ids = model.clusters.ids_of(model.clusters.owners_of(nearest))
                columns += [(ids, -1), (self.preparation.space.single_lengths(nearest_sq), np.nan)]
            writer, background = self._output
            results = [block.padded(*column) for column in columns]
            background.add(
                writer.write, *results, *([] if block.hashes is None else [block.hashes])
            )

    def snapshot(self) -> Snapshot:
        if self._sink:
            writer, background = self._output
            background.wait()
            self._draft = writer.save()
        facts = {"draft": self._draft, "calibration": self._index.calibration.tolist()}
        return facts, {name: [one] for name, one in vars(self._tally).items()}

    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        if self._sink and not self._sink.can_resume(facts["draft"]):
            return False
        self._draft = facts["draft"]
        self._index.calibration = np.array(facts["calibration"])
        self._tally = Tally(**{name: next(arrays[name]) for name in vars(self._tally)})
        return True

    def finish(self) -> Labeled:
        tally = _of_clusters(self._tally, self._model)
        if not self._sink:
            return tally, []
        writer, background = self._output
        background.wait()
        return tally, [WrittenFile(self._location, writer.finish(), writer.checksums)]

    def merge(self, totals: Iterable[Labeled], context: ScanContext) -> Labeled:
        tally, files = next(totals := iter(totals))
        for other, more_files in totals:
            tally, files = tally + other, files + more_files
        return tally, files

    @cached_property
    def _output(self) -> tuple[LabelWriter, BackgroundWriter]:
        """Opened late, since `restore` decides which draft it goes on from."""
        assert self._sink
        rows, _, temp_folder, resources = self._context
        writer, self._location = self._sink.open(rows, self._draft, temp_folder, resources)
        if self.kept_cache:
            writer.fill(self.kept_cache)
        depth = 1 if self._top else WRITE_BEHIND_BLOCKS
        return writer, resources.enter_context(BackgroundWriter(depth))


def _of_clusters(tally: Tally, model: Model) -> Tally:
    """From a tally of the model's prototypes."""
    return (
        tally
        if model.clusters.is_round
        else tally.pooled(model.clusters.prototypes, model.clusters.centers)
    )


def refined(model: Model, tally: Tally, with_outliers: bool) -> Model:
    """`model` with its centers moved to the means of their rows."""
    clusters = tally.clusters(model.clusters.centers, with_outliers)
    centers, radii = model.preparation.space.centers_and_radii(clusters)
    if not with_outliers:
        radii = np.maximum(radii, model.radii)  # or each scan would trim the cluster further
    return replace(
        model,
        clusters=replace(
            model.clusters, centers=centers, radii=radii, sizes=clusters.weight.copy()
        ),
    )


def tally_of_summary(
    model: Model, n_rows: int, n_skipped: int, with_outliers: bool, threads: ThreadPool
) -> Tally:
    """The tally that labeling would give, as far as the model tells."""
    centers, summary = model.clusters.prototypes.points, model.summary
    parts = summary.entries, summary.outliers
    if not model.clusters.is_round:  # its outliers are whatever lies in no cluster
        features = summary.entries.joined(summary.outliers)
        far = Balls.of_clusters(model, threads).assign(features, threads)[1] > OUTLIER_RADII
        parts = features[~far], features[far]
    tally = Tally.none(len(centers), model.preparation)
    for kind, features in enumerate(parts):
        if model.clusters.polished and not kind:  # entries are a blurred picture of such clusters
            clusters = model.clusters.as_features()
            weight = summary.weight if with_outliers else features.weight.sum()
            clusters.reweight(weight / clusters.weight.sum())
        else:
            clusters = pooled(
                features, two_nearest(centers, features.table, threads).best, len(centers)
            )
        offset, weights = clusters.mean - centers, clusters.weight
        scatter = clusters.scatter + weights * np.einsum("ij,ij->i", offset, offset)
        tally.sums[kind::2] = CFTable.of(offset * weights[:, None], weights, scatter).table
    if model.clusters.polished and with_outliers:  # which the model's clusters already hold
        tally.sums[::2] -= tally.sums[1::2]
    tally = _of_clusters(tally, model)
    # A summary knows only the totals of rows, so they all go under the first cluster.
    n_outliers = round(parts[1].weight.sum() / summary.row_weight)
    tally.counts[:2] = n_rows - n_skipped - n_outliers, n_outliers
    tally.n_weighted[0] = summary.n_rows
    return tally
