"""Whether new files fit the model, judged from a sample of each before they are taken in."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from pathlib import PurePath

import numpy as np

from birchdisk.algorithms.deviating_cells import MARGIN
from birchdisk.algorithms.significance import MIN_SURPRISE, surprise
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.row_sample import MADE_UP, RowSample, sample_size
from birchdisk.errors import Misfit
from birchdisk.model.model import Model
from birchdisk.nightly.changes import Replaced
from birchdisk.nightly.comparison import (
    LENGTH,
    SCORE,
    WEIGHT,
    Comparison,
    LabeledSample,
    Reference,
    with_gaps,
)
from birchdisk.system.threads import ThreadPool
from birchdisk.text import cell_text

_MIN_RATE = 0.02  # of rows that are off; those that a model was fitted to understate it
_CELL_PART = 1 / 25  # of --max-drift, for broken cells, since 2% of the rows can earn a new id
_SMALL = 255  # files with up to so many sampled rows are judged together too
_MAX_FEATURES = 5  # in a message
_FOREIGN = (
    "the rows' scores are unlike the model's: they may be of a new kind, or if they are "
    "embeddings, damaged or from another model"
)
_MISPLACED = "cells do not fit their rows, as after a sentinel, another unit or a shuffle"
_UNRELATED = "is far from what their other cells predict"

Faults = tuple[list[str], dict[str, str]]  # of rows as a whole, and of each feature


class Gate:
    """Finds the new files that do not fit a model.

    Files go by their numbers. `replaced` has those that take the place of others.
    """

    def __init__(
        self, model: Model, max_drift: float, replaced: Mapping[int, Replaced], threads: ThreadPool
    ) -> None:
        self._model, self._max_drift, self._replaced = model, max_drift, replaced
        self._names = (*model.features, "the vectors' length", "the weight", "the score")
        self._comparison = comparison = Comparison(model, threads)
        sample, usual = comparison.sample, comparison.usual
        self._usually_skipped = max(model.skip_rate, self._skipped(sample, usual))
        # Made-up rows have no missing cells, and so cannot tell how many are usual.
        real = sample[sample.files != MADE_UP]
        self._usually_missing = _missing(real) if len(real) else np.ones(len(model.features) + 1)
        is_updated = any(file.arrival[0] for file in model.seen)
        self._by_rows = Reference(usual, is_updated)
        self._by_weight = Reference(usual.by_weight(), is_updated)
        self._files_by_name = defaultdict[str, list[int]](list)  # by each name in their paths
        sampled = set(np.unique(usual.files).tolist())
        for file in (file for file in model.seen if file.number in sampled):
            for name in PurePath(file.path).parts:
                self._files_by_name[name].append(file.number)
        self._partitions, self._paths = dict[int, str](), dict[int, str]()
        self._found, self._small = list[Misfit](), list[RowSample]()

    def add(self, partition: str, sample: RowSample, paths: Mapping[int, str]) -> None:
        """Judge each file of a partition, and then those that pass together."""
        self._partitions |= dict.fromkeys(paths, partition)
        self._paths |= paths
        sample = with_gaps(sample, self._model)
        rows, (files, lengths) = self._comparison.judged(sample), _lengths(sample)
        passed = np.array([self._passes(sample, rows, files[[at]]) for at in range(len(files))])
        if self._pools_pass(sample, rows, files[passed], lengths[passed]):
            self._small.append(sample[np.isin(sample.files, files[passed & (lengths <= _SMALL)])])
        if sum(map(len, self._small)) >= sample_size(len(self._model.features)):
            self._judge_small()

    def misfits(self) -> list[Misfit]:
        self._judge_small()
        return self._found

    def _judge_small(self) -> None:
        """Pool the small files of several partitions."""
        small, self._small = [one for one in self._small if len(one)], []
        if len(small) > 1:
            sample = reduce(RowSample.joined, small)
            self._pools_pass(sample, self._comparison.judged(sample), *_lengths(sample))

    def _pools_pass(
        self, sample: RowSample, rows: LabeledSample, files: Indices, lengths: Indices
    ) -> bool:
        """Small files are pooled apart from the larger ones, which would hide them."""
        pools = {len(pool): pool for pool in (files[lengths <= _SMALL], files)}
        return all(self._passes(sample, rows, pool) for pool in pools.values() if len(pool) > 1)

    def _passes(self, sample: RowSample, rows: LabeledSample, files: Indices) -> bool:
        """Judge these files as one, and note those that do not fit."""
        causes, features = self._judge(sample, rows, files)
        if not causes:
            return True
        # If the files without outliers or gaps pass together, they are not to blame.
        has_gaps = ~np.isfinite(sample.rows).all(axis=1)
        is_suspect = np.isin(files, np.r_[rows.files[rows.is_outlier], sample.files[has_gaps]])
        if (
            0 < is_suspect.sum() < len(files)
            and not self._judge(sample, rows, files[~is_suspect])[0]
        ):
            files = files[is_suspect]
        for partition in dict.fromkeys(self._partitions[one] for one in files.tolist()):
            own = [one for one in files.tolist() if self._partitions[one] == partition]
            n_rows = round(sample.counts[np.isin(sample.files, own)].sum())
            paths = [self._paths[one] for one in own]
            self._found.append(Misfit(partition, paths, n_rows, causes, list(features)))
        return False

    def _judge(self, sample: RowSample, rows: LabeledSample, files: Indices) -> Faults:
        """The lines that say what is wrong with these files, and the features to blame."""
        sample, rows = sample[np.isin(sample.files, files)], rows.where(np.isin(rows.files, files))
        replacements = {self._replaced.get(number) for number in files.tolist()}
        replaced = replacements.pop() if len(replacements) == 1 else None
        # Where rows are rewritten together with more, the limit is a share of the added ones.
        limit = self._max_drift * (replaced.added if replaced else 1)
        causes, features = self._missing_cells(sample, rows, limit)
        if not (causes or features) and len(rows.counts):
            causes, features = self._faults(rows, self._by_rows, limit, replaced)
            if not causes and np.ptp(rows.values[:, WEIGHT]):
                causes, features = self._faults(rows.by_weight(), self._by_weight, limit, replaced)
                causes = [f"by weight, {cause}" for cause in causes]
        details = [f"{name} {what}" for name, what in features.items()]
        if len(details) > _MAX_FEATURES:
            details[_MAX_FEATURES:] = [f"and {len(details) - _MAX_FEATURES:,} more features"]
        return causes + details, features

    def _missing_cells(self, sample: RowSample, rows: LabeledSample, limit: float) -> Faults:
        skipped, missing, causes = self._skipped(sample, rows), _missing(sample), []
        is_missing = [
            _exceeds(share, usual, limit, len(sample))
            for share, usual in zip(missing, self._usually_missing, strict=True)
        ]
        if _exceeds(skipped, self._usually_skipped, limit, len(sample)):
            causes.append(f"{_percent(skipped)} are skipped")
            is_missing = (4 * missing > missing.max()).tolist()
        names = (*self._model.features, self._names[WEIGHT])
        return causes, {
            names[at]: f"is missing in {_percent(missing[at])} of the rows"
            for at in np.flatnonzero(is_missing)
        }

    def _faults(
        self, rows: LabeledSample, reference: Reference, limit: float, replaced: Replaced | None
    ) -> Faults:
        comparison, (unexplained, share) = self._comparison, self._comparison.outliers(rows)
        related = self._related_files(rows)
        familiar, broken = self._broken_cells(rows, reference, limit, related)
        usual_share = reference.share(comparison.usual.is_outlier, related)
        names, blameless = list[str](), list[int]()
        if _exceeds(share, usual_share, limit, rows.n_rows):
            cause, rows = f"{_percent(share)} are outliers", rows.where(unexplained)
        elif axes := self._axes_off(familiar, reference, limit, replaced, related):
            names, blameless = [self._names[at] for at in axes if at != SCORE], comparison.dates
            cause = "the rows differ from those of their clusters" if names else _FOREIGN
        else:
            return [_MISPLACED] if broken else [], broken
        suspects = comparison.suspects(rows, limit / 2 if broken else 0)
        ranges = {self._names[at]: self._ranges(rows, at) for at in suspects if at not in blameless}
        moved = dict.fromkeys(names, "has other values within the clusters")
        return [cause], ranges or broken or moved

    def _broken_cells(
        self, rows: LabeledSample, reference: Reference, limit: float, related: list[list[int]]
    ) -> tuple[LabeledSample, dict[str, str]]:
        """The rows less any new group, and the columns with more deviating cells than is usual."""
        usual, broken, cell_limit = self._comparison.usual, dict[str, str](), limit * _CELL_PART
        familiar, candidates = self._comparison.broken_cells(rows, limit, cell_limit)
        for axis, (share, is_gross, is_off, earlier) in candidates:
            # The model's sample may lack what one row in so many has.
            before = reference.share(earlier, related) + 1 / usual.n_rows
            if _exceeds(share, MARGIN * before, cell_limit, rows.n_rows, 0):
                what = self._ranges(rows.where(is_off), axis) if is_gross else _UNRELATED
                broken.setdefault(
                    self._names[axis], f"in {_percent(rows.share(is_off))} of the rows {what}"
                )
        return familiar, broken

    def _axes_off(
        self,
        rows: LabeledSample,
        reference: Reference,
        limit: float,
        replaced: Replaced | None,
        related: list[list[int]],
    ) -> list[int]:
        usual, (columns, items) = self._comparison.usual, self._comparison.axes(rows)
        columns = [at for at in columns if at not in self._comparison.dates]  # which go on growing
        # Half, since about half of a broken column's values still fall among the usual ones.
        limits = dict.fromkeys(columns, limit / 2) | {SCORE: limit}
        if LENGTH in limits:  # a new topic may have its own, so leave a part of a file to the cells
            limits[LENGTH] = limit
        if items:  # a new topic moves many of them, and a broken one stands out from those
            shared = float(np.median([reference.gap(rows, axis).least for axis in items]))
            limits |= dict.fromkeys(items, limit / 2 + shared)
        if replaced and replaced.added < 1:
            before, kept = usual.where(np.isin(usual.files, replaced.files)), 1 - replaced.added
            limits = {at: own + kept * reference.gap(before, at).most for at, own in limits.items()}
        return [axis for axis, own in limits.items() if reference.is_off(rows, axis, own, related)]

    def _ranges(self, rows: LabeledSample, axis: int) -> str:
        """Where most of a feature's values lie, and where the model's do."""
        columns = (one.column(axis, False).values for one in (rows, self._comparison.usual))
        ends = np.array([np.quantile(values, (0.05, 0.95)) for values in columns])
        gap = np.abs(ends[0] - ends[1]).max()
        new, old = (
            _span(low, high, gap, axis in self._comparison.dates) for low, high in ends.tolist()
        )
        return f"is mostly {new}, where the model has {old}"

    def _related_files(self, rows: LabeledSample) -> list[list[int]]:
        """For each name in the paths of all these rows, the earlier files that have it too."""
        names = (set(PurePath(self._paths[one]).parts) for one in np.unique(rows.files).tolist())
        return [
            self._files_by_name[one]
            for one in set.intersection(*names)
            if one in self._files_by_name
        ]

    @staticmethod
    def _skipped(sample: RowSample, rows: LabeledSample) -> float:
        """The share that has no label. Rows of weight 0 have one, but do not count."""
        total = sample.counts[sample.weights != 0].sum()
        return 1 - rows.counts.sum() / total if total else 0.0


def _exceeds(
    share: float, usual: float, limit: float, n_rows: float, least_rate: float = _MIN_RATE
) -> bool:
    """Whether more than `limit` of the rows that are usually sound are off, and not by chance."""
    chance = max(usual, min(least_rate, limit))
    is_large = share - usual > limit * (1 - usual)
    return is_large and surprise(share * n_rows, n_rows, chance) >= MIN_SURPRISE


def _lengths(sample: RowSample) -> tuple[Indices, Indices]:
    """The files, and the number of sampled rows of each."""
    return np.unique(sample.files, return_counts=True)


def _missing(sample: RowSample) -> Floats:
    """The share of the rows that lack each feature, and then the weight."""
    is_missing = ~np.isfinite(np.column_stack([sample.rows, sample.weights]))
    return np.einsum("i,ij->j", sample.counts, is_missing) / (sample.counts.sum() or 1)


def _span(low: float, high: float, gap: float, is_date: bool) -> str:
    """With enough digits to show its own width, and its `gap` from another."""
    spread = min(high - low, gap) or min(abs(low), gap)
    ends = (cell_text(end, is_date, spread).replace(",", "") for end in (low, high))
    return " to ".join(dict.fromkeys(ends))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
