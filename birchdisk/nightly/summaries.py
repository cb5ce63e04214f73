"""Bringing a model's summary, and its partial summaries, up to date with an update's schedule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import pooled_all
from birchdisk.algorithms.new_groups import reweighted
from birchdisk.algorithms.subtraction import subtracted
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.preparation import SkippedRows
from birchdisk.data.row_sample import RowSample
from birchdisk.data.summary import History, Summary
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.summarize import (
    Summarized,
    merged,
    sampler_for,
    scan_summary,
    summary_collector,
    threshold_notes,
)
from birchdisk.errors import DriftError, InputError
from birchdisk.methods.method import Problem, Update
from birchdisk.model.calibration import rule_of
from birchdisk.model.model import Model
from birchdisk.model.seen import BASE, SeenFile
from birchdisk.nightly.gate import Gate
from birchdisk.nightly.plan import UpdatePlan
from birchdisk.nightly.sampling import file_sampler, in_proportion, staying_sample, thinned
from birchdisk.scratch.sample_file import Sample
from birchdisk.text import name_list
from birchdisk.write.summaries_file import StoredSummary, append_summary, read_summary

_MAX_SUBTRACTED = 512  # features; each costs a pass over a summary
# Options whose change calls for clustering anew.
_GLOBAL_STEP = ("method", "outliers", "max_diameter", "min_cluster_size")


@dataclass
class _Partitions:
    """What the scans of the partitions have left."""

    rows: RowSample  # those that the model's sample keeps, and theirs
    places: list[StoredSummary] = field(default_factory=list)  # of their summaries, in a spool
    history: History = field(default_factory=History)
    n_skipped: int = 0
    sample: Sample | None = None

    def add(
        self, place: StoredSummary, history: History, skipped: SkippedRows, sample: Sample | None
    ) -> None:
        self.places.append(place)
        self.history.count_in(history)
        self.n_skipped += skipped.n_rows
        if sample:
            earlier = self.sample.files if self.sample else ()
            self.sample = sample._replace(files=[*earlier, *sample.files])


class Summaries:
    """Each partition's summary goes to disk as it is made, so any number of them fit."""

    def __init__(self, model: Model, plan: UpdatePlan, runtime: Runtime) -> None:
        self._model, self._plan, self._runtime = model, plan, runtime
        # Among the checkpoints, since a run that resumes after the global step needs it.
        self.path = runtime.checkpoints.folder / "summaries"
        self._held: dict[str, Summary] = {}
        self._stored: dict[str, StoredSummary] = {}
        self._notes: list[str] = []

    def are_saved(self, model: Model) -> bool:
        """Whether `path` has the summaries that this model, from a checkpoint, expects there."""
        own = (one for one in model.stored_summaries.values() if one.part == self._plan.number)
        location = str(self.path) if self.path.exists() else None
        return all(read_summary(location, one, model.preparation.width) for one in own)

    def update(self) -> Summarized:
        """Summarize each partition that must be read, and all the rows. May raise `DriftError`."""
        model, job, schedule = self._model, self._plan.job, self._plan.schedule
        preparation = model.with_missing_rule(job.settings.input.missing).preparation
        (spool := self.path.with_name("readings")).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        # New rows are judged by the default limits, even if the flags go by --outlier-share.
        earlier = replace(model, outlier_rule=rule_of(model, None, self._runtime.threads))
        read = self._read_partitions(replace(earlier, preparation=preparation), spool)
        summary, new = self._merge(read, spool)
        if not len(summary.entries):
            raise InputError(
                "The update would leave no row in the model. Check the input, --window and --decay."
            )
        start = model.clusters.centers if model.clusters.is_round else None
        given = job.settings.given
        is_as_before = all(given.get(n) in ("auto", model.settings.get(n)) for n in _GLOBAL_STEP)
        fade = self._plan.changes.fade if is_as_before and not schedule.merges_anew else None
        may_add, k = self._plan.may_add, job.settings.clustering.n_clusters
        keeps_clusters = is_as_before and (may_add or k == model.n_clusters)
        update = Update(earlier, new, fade, keeps_clusters, may_add, reports_drift=True)
        notes = self._notes + threshold_notes(summary, job.settings)
        return Summarized(
            Problem(summary, preparation, read.sample, start, update=update),
            # Together, the scans of the partitions read each file once.
            RunFacts(notes, min(len(read.places), 1), bool(read.places), read.n_skipped),
            replace(
                model,
                partial_summaries=self._held,
                stored_summaries=self._stored,
                file_features=self._file_features(),
            ),
            thinned(in_proportion(read.rows, summary.n_rows)),
        )

    def _merge(self, partitions: _Partitions, spool: Path) -> tuple[Summary, Summary | None]:
        """The summary of all the model's rows, and that of the new ones."""
        schedule, merge = self._plan.schedule, partial(merged, self._plan.job, self._runtime)
        places, preparation = partitions.places, self._model.preparation

        def read(only_new: bool = False) -> Iterator[Summary]:
            for reading, place in zip(schedule.readings, places, strict=True):
                summary = read_summary(str(spool), place, preparation.width)
                if summary is None:
                    raise OSError(f"{spool} was damaged during the run")
                if reading.is_new or not only_new:
                    yield summary if only_new else summary.faded(reading.fade)

        for reading, summary in zip(schedule.readings, read(), strict=True):
            is_small = summary.n_entries <= (self._plan.partition_entries or summary.n_entries)
            small = summary if is_small else merge([summary], self._plan.partition_entries)
            self._keep(reading.held_in, small)
        # Partial summaries are coarser, so the whole is made from them only if rows have left it.
        earlier = self._earlier()
        if not schedule.merges_anew:
            earlier = iter(
                [replace(self._model.summary.faded(self._plan.changes.fade), history=History())]
            )
        whole = merge(chain(earlier, read()))
        whole.history.count_in(partitions.history)
        n_new = sum(reading.is_new for reading in schedule.readings)
        return whole, merge(read(True)) if n_new > 1 else next(read(True), None)

    def _file_features(self) -> np.ndarray | None:
        """Those of the files that the first run's summary still holds."""
        if (features := self._model.file_features) is None:
            return None
        seen = self._plan.schedule.seen
        numbers = [file.number for file in seen if file.has_weight and file.held_in == BASE]
        numbers = [number for number in numbers if number not in self._plan.changes.thinned]
        features = features[np.isin(features[:, 0], numbers)]
        return features if len(features) else None

    def _read_partitions(self, model: Model, spool: Path) -> _Partitions:
        """Summarize each partition, and hold back the new ones that do not fit the model."""
        runtime, plan, readings = self._runtime, self._plan, self._plan.schedule.readings
        preparation, max_drift = model.preparation, plan.job.settings.clustering.max_drift
        gate = None
        if max_drift < 1 and any(reading.is_new for reading in readings):
            gate = Gate(model, max_drift, plan.changes.replaced, runtime.threads)
        # A tree costs most while it fills, so many partitions share one tree's worth of entries.
        capacity = plan.partition_entries and max(
            plan.partition_entries, plan.job.plan.shape.capacity // max(len(readings), 1)
        )
        sampler = sampler_for(plan.job, preparation) if self._model.clusters.polished else None
        found = _Partitions(staying_sample(self._model, plan.schedule, plan.changes.fade))
        numbers = {file.path: file.number for file in plan.schedule.seen if not file.gone}
        for index, reading in enumerate(readings):
            job, own_sampler = (
                plan.job.over(set(reading.paths)),
                sampler if reading.is_new else None,
            )
            summarizing, stage = summary_collector(job, capacity), f"summarize-{index}"
            lengths = [file.n_rows for file in job.source.files]
            drawing = file_sampler(lengths, len(preparation.features), len(readings))
            summary, skipped, sample, drawn = scan_summary(
                job, runtime, preparation, summarizing, own_sampler, stage, drawing
            )
            rows = drawing.sample(drawn, lengths)
            by_position = np.array([numbers[file.path] for file in job.source.files])
            rows = replace(rows, files=by_position[rows.files])
            if gate and reading.is_new:
                paths = {numbers[path]: path for path in reading.paths}
                gate.add(reading.name, rows, paths)
            found.rows = thinned(found.rows).joined(rows.faded(reading.fade))
            found.add(append_summary(spool, plan.number, summary), summary.history, skipped, sample)
        if gate and (misfits := gate.misfits()):
            raise DriftError("Some new files do not fit the model.", misfits)
        return found

    def _earlier(self) -> Iterator[Summary]:
        """Carry over the partial summaries that stay. Returns them, to be loaded one at a time."""
        plan, fade = self._plan, self._plan.changes.fade
        for name in sorted(plan.schedule.kept):
            stored = None if plan.schedule.lost else self._model.stored_summaries.get(name)
            leaving = plan.schedule.subtracted.get(name)
            if stored and not (leaving or plan.job.settings.clustering.window):
                self._stored[name] = stored._replace(fade=stored.fade * fade)
            elif summary := self._load(name):
                self._keep(name, self._without(summary, leaving) if leaving else summary)
            elif stored:  # damaged, which matters only once rows leave
                self._stored[name] = stored

        def load(name: str) -> Summary | None:
            stored = self._stored.get(name)
            if stored and stored.part == plan.number:
                return read_summary(str(self.path), stored, self._model.preparation.width)
            return self._held.get(name) or self._load(name)

        return filter(None, map(load, sorted(plan.schedule.kept)))

    def _load(self, name: str) -> Summary | None:
        plan = self._plan
        summary = self._model.summary if plan.schedule.lost else plan.earlier.summary(name)
        return summary and replace(summary.faded(plan.changes.fade), history=History())

    def _keep(self, name: str, summary: Summary) -> None:
        if self._plan.job.settings.clustering.window:
            self._held[name] = summary
        else:
            self._stored[name] = append_summary(self.path, self._plan.number, summary)

    def _without(self, summary: Summary, files: Sequence[SeenFile]) -> Summary:
        """The summary less the rows of these files."""
        table = summary.features
        removed, estimated = CFTable.none(table.n_features), []
        for file in files:
            if (features := self._recorded_features(file)) is None:
                features = self._estimated_features(file, table)
                estimated.append(file.path)
            features.reweight(file.fade)
            removed = condensed(removed.joined(features), _MAX_SUBTRACTED)
        if estimated:
            self._notes.append(
                f"The earlier rows of {name_list(estimated, 3)} have no summary of their own, so "
                "the model's weights may lag behind. The labels are exact."
            )
        left = subtracted(table, removed)
        entries, outliers = left[: len(summary.entries)], left[len(summary.entries) :]
        return replace(
            summary,
            entries=entries[entries.weight > 0],
            outliers=outliers[outliers.weight > 0],
            n_rows=round(left.weight.sum() / summary.row_weight),
        )

    def _recorded_features(self, file: SeenFile) -> CFTable | None:
        if (features := self._model.file_features) is None or file.held_in != BASE:
            return None
        if file.number in self._plan.changes.thinned:  # they are of all its rows
            return None
        own = features[features[:, 0] == file.number, 1:]
        return CFTable(np.ascontiguousarray(own)) if len(own) else None

    def _estimated_features(self, file: SeenFile, summary: CFTable) -> CFTable:
        """Its rows as if they were typical of their clusters, or else of the summary."""
        counts, ids = Counter({-1: file.n_rows or 0}), self._model.ids.tolist()
        if file.labeled_in is not None:
            counts = self._plan.earlier.labels.cluster_counts({0: file})[0]
        n_rows = np.array([*(counts.pop(cluster, 0) for cluster in ids), counts.total()])
        features = self._model.clusters.as_features().joined(pooled_all(summary))
        return reweighted(features, n_rows * summary.row_weight)[n_rows > 0]
