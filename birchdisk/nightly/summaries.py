"""Bringing a model's summary, and its partial summaries, up to date with an update's schedule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import pooled_all
from birchdisk.algorithms.subtraction import subtracted
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Preparation
from birchdisk.data.summary import History, Summary
from birchdisk.engine.run import Run
from birchdisk.model.model import Model
from birchdisk.model.seen import BASE, SeenFile
from birchdisk.nightly.gate import Gate, hold_back
from birchdisk.nightly.plan import UpdatePlan
from birchdisk.text import name_list
from birchdisk.write.summaries_file import StoredSummary, append_summary, read_summary

_MOST_SUBTRACTED = 512  # features; each costs a pass over a summary


class Summaries:
    """Each partition's summary goes to disk as it is made, so any number of them fit."""

    def __init__(self, model: Model, plan: UpdatePlan, run: Run) -> None:
        self._model, self._plan, self._run = model, plan, run
        # Among the checkpoints, since a run that resumes after the global step needs it.
        self.path = run.checkpoint_folder / "summaries"
        self.held: dict[str, Summary] = {}
        self.stored: dict[str, StoredSummary] = {}

    def are_saved(self, model: Model) -> bool:
        """Whether `path` has the summaries that this model, from a checkpoint, expects there."""
        own = (one for one in model.stored_summaries.values() if one.part == self._plan.number)
        location = str(self.path) if self.path.exists() else None
        return all(read_summary(location, one, model.preparation.width) for one in own)

    def update(self, preparation: Preparation) -> tuple[Summary, Summary | None]:
        """The summary of all the model's rows, and that of the new ones. May raise `DriftError`."""
        run, schedule = self._run, self._plan.schedule
        (spool := self.path.with_name("readings")).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        places = self._read_partitions(preparation, spool)

        def read(only_new: bool = False) -> Iterator[Summary]:
            for reading, place in zip(schedule.readings, places, strict=True):
                summary = read_summary(str(spool), place, preparation.width)
                if summary is None:
                    raise OSError(f"{spool} was damaged during the run")
                if reading.is_new or not only_new:
                    yield summary if only_new else summary.faded(reading.fade)

        for reading, summary in zip(schedule.readings, read(), strict=True):
            is_small = summary.n_entries <= (self._plan.entries_apart or summary.n_entries)
            small = summary if is_small else run.merge([summary], self._plan.entries_apart)
            self._keep(reading.held_in, small)
        # Partial summaries are coarser, so the whole is made from them only if rows have left it.
        earlier = self._earlier()
        if not schedule.merges_anew:
            earlier = iter([replace(self._model.summary.faded(self._plan.fade), history=History())])
        whole = run.merge(chain(earlier, read()))
        whole.history.rebuilds += sum(history.rebuilds for history in self._histories)
        whole.history.written += sum(history.written for history in self._histories)
        whole.history.reabsorbed += sum(history.reabsorbed for history in self._histories)
        n_new = sum(reading.is_new for reading in schedule.readings)
        return whole, run.merge(read(True)) if n_new > 1 else next(read(True), None)

    def file_features(self) -> np.ndarray | None:
        """Those of the files that the first run's summary still holds."""
        if (features := self._model.file_features) is None:
            return None
        seen = self._plan.schedule.seen
        numbers = [file.number for file in seen if file.has_weight and file.held_in == BASE]
        numbers = [number for number in numbers if number not in self._plan.thinned]
        features = features[np.isin(features[:, 0], numbers)]
        return features if len(features) else None

    def _read_partitions(self, preparation: Preparation, spool: Path) -> list[StoredSummary]:
        """Summarize each partition, and hold back the new ones that do not fit the model."""
        run, plan, readings = self._run, self._plan, self._plan.schedule.readings
        max_drift = plan.job.settings.clustering.max_drift
        gate = Gate(replace(self._model, preparation=preparation), max_drift, run.threads)
        # A tree costs most while it fills, so many partitions share one tree's worth of entries.
        capacity = plan.entries_apart and max(
            plan.entries_apart, plan.job.plan.shape.capacity // max(len(readings), 1)
        )
        places, misfits, self._histories = [], [], list[History]()
        for index, reading in enumerate(readings):
            sampler = (
                run.sampler(preparation)
                if self._model.clusters.polished and reading.is_new
                else None
            )
            summary, skipped = run.over(set(reading.paths)).scan_summary(
                preparation, f"summarize-{index}", sampler, capacity
            )
            if reading.is_new and (misfit := gate.misfit(reading.name, summary, skipped)):
                misfits.append(misfit)
            places.append(append_summary(spool, plan.number, summary))
            self._histories.append(replace(summary.history, trace=[]))
        hold_back(misfits, max_drift)
        return places

    def _earlier(self) -> Iterator[Summary]:
        """Carry over the partial summaries that stay. Returns them, to be loaded one at a time."""
        plan, fade = self._plan, self._plan.fade
        for name in sorted(plan.schedule.kept):
            stored = None if plan.schedule.lost else self._model.stored_summaries.get(name)
            leaving = plan.schedule.subtracted.get(name)
            if stored and not (leaving or plan.job.settings.clustering.window):
                self.stored[name] = stored._replace(fade=stored.fade * fade)
            elif summary := self._load(name):
                self._keep(name, self._without(summary, leaving) if leaving else summary)
            elif stored:  # damaged, which matters only once rows leave
                self.stored[name] = stored

        def load(name: str) -> Summary | None:
            stored = self.stored.get(name)
            if stored and stored.part == plan.number:
                return read_summary(str(self.path), stored, self._model.preparation.width)
            return self.held.get(name) or self._load(name)

        return filter(None, map(load, sorted(plan.schedule.kept)))

    def _load(self, name: str) -> Summary | None:
        plan = self._plan
        summary = self._model.summary if plan.schedule.lost else plan.earlier.summary(name)
        return summary and replace(summary.faded(plan.fade), history=History())

    def _keep(self, name: str, summary: Summary) -> None:
        if self._plan.job.settings.clustering.window:
            self.held[name] = summary
        else:
            self.stored[name] = append_summary(self.path, self._plan.number, summary)

    def _without(self, summary: Summary, files: Sequence[SeenFile]) -> Summary:
        """The summary less the rows of these files."""
        table = summary.entries.joined(summary.outliers)
        removed, estimated = CFTable.none(table.n_features), []
        for file in files:
            if (features := self._recorded_features(file)) is None:
                features = self._estimated_features(file, table)
                estimated.append(file.path)
            features.reweight(file.fade)
            removed = condensed(removed.joined(features), _MOST_SUBTRACTED)
        if estimated:
            self._run.log.notes.append(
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
        if file.number in self._plan.thinned:  # they are of all its rows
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
        weights = n_rows * summary.row_weight
        return CFTable.of(features.mean, weights, weights * features.radius**2)[n_rows > 0]
