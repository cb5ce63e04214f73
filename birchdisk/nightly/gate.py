"""Whether a new partition fits the model, judged from its summary before it is taken in."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import SkippedRows
from birchdisk.data.summary import Summary
from birchdisk.errors import DriftError
from birchdisk.model.coverage import (
    FEW_ROWS,
    OUTLIER_RADII,
    Balls,
    reach_in_radii,
    sample_by_weight,
    surprise,
    typical_radius,
)
from birchdisk.model.model import Model
from birchdisk.system.threads import ThreadPool
from birchdisk.text import name_list, numeral

# A few rows may all be outliers by chance. This leaves that about one partition in 100,000.
_LEAST_SURPRISE = 11.5
# Rows that a model was fitted to understate its rate of outliers, so it is taken as at least this.
_LEAST_OUTLIER_RATE = 0.02
# In typical radii. Two rows of one group are up to the square root of 2 apart.
_NEIGHBOR_RADII = 1.5
# Units differ by 10 or more. Half of that leaves room for the noise of a small partition.
_UNIT_RATIO = 5
_BLUR_GAP = 0.2  # between the distributions of two summaries of like rows
_LEAST_RANGE_GAP = 0.1  # of their extent; ranges that differ by less look the same to a reader
_MOST_FEATURES, _MOST_PARTITIONS = 5, 10


class Misfit(NamedTuple):
    partition: str
    n_rows: int
    share: float  # of its rows that do not fit
    causes: list[str]
    features: list[str]


class Gate:
    def __init__(self, model: Model, max_drift: float, threads: ThreadPool) -> None:
        self._model, self._max_drift, self._threads = model, max_drift, threads
        self._clusters = Balls.of_clusters(model, threads)
        summary = model.summary
        nearest, reach = self._clusters.assign(summary.entries, threads)
        self._labels = model.clusters.owners_of(nearest)
        # A group that was taken in but has no cluster of its own is no news.
        self._taken_in = summary.entries[reach > OUTLIER_RADII]
        outlying = self._taken_in.weight.sum() + summary.outliers.weight.sum()
        self._outlier_rate = max(outlying / summary.weight, _LEAST_OUTLIER_RATE)
        if not model.clusters.is_round:  # whose noise is among its entries, but lighter
            weights = self._taken_in.weight
            self._taken_in = self._taken_in[weights >= np.median(model.clusters.prototypes.sizes)]
        # Embeddings lie at nearly one distance from any center, so even foreign ones are within
        # the radii of an outlier. This closer limit holds where most rows are beyond it.
        farthest = np.quantile(
            reach[sample_by_weight(summary.entries, summary.entries.weight)], 0.95
        )
        self._usual_reach = max(reach_in_radii(summary.entries.n_features), 1.1 * farthest)

    def misfit(self, partition: str, summary: Summary, skipped: SkippedRows) -> Misfit | None:
        """What is wrong with a partition, if more of its rows are off than `max_drift` allows."""
        n_rows, usual = summary.n_rows + skipped.n_rows, self._model.skip_rate
        if self._max_drift >= 1 or not n_rows:
            return None
        # The model's first input shows how many rows go missing on a good day.
        lost = max(skipped.n_rows / n_rows - usual, 0) / (1 - usual)
        if usual and surprise(skipped.n_rows, n_rows, usual) < _LEAST_SURPRISE:
            lost = 0
        entries, outlying, broken = summary.entries.joined(summary.outliers), 0.0, {}
        if len(entries):
            labels, far = self._outliers(entries)
            outlying = float(entries.weight[far].sum() / summary.weight)
            if summary.n_rows >= FEW_ROWS:
                clusters = self._model.clusters.owners_of(labels)
                broken = self._rescaled_or_filled(entries, clusters, summary.n_rows)
        # Most rows may lie outside the dense regions, on any day.
        noise = 0.0 if self._model.clusters.is_round else self._outlier_rate
        share = 1.0 if broken else lost + (1 - lost) * max(outlying - noise, 0) / (1 - noise)
        chance = max(min(self._outlier_rate, self._max_drift), noise)
        n_off = n_rows * (noise + (1 - noise) * share)
        is_chance = surprise(n_off, n_rows, chance) < _LEAST_SURPRISE
        if share <= self._max_drift or (is_chance and not broken):
            return None
        causes, features = [], dict[str, str]()
        if lost >= share / 10:
            causes.append(f"{_percent(skipped.n_rows / n_rows)} are skipped")
            features |= self._missing(skipped)
        if (1 - lost) * outlying >= share / 10:
            causes.append(f"{_percent(outlying * summary.n_rows / n_rows)} are outliers")
            features |= self._farthest(entries, labels, far)
        features = broken | features | broken
        details = [f"{name} {what}" for name, what in features.items()]
        if len(details) > _MOST_FEATURES:
            details[_MOST_FEATURES:] = [f"and {len(details) - _MOST_FEATURES:,} more features"]
        return Misfit(partition, n_rows, share, causes + details, list(features))

    def _outliers(self, entries: CFTable) -> tuple[Ids, Flags]:
        labels, reach = self._clusters.assign(entries, self._threads)
        far, known = reach > OUTLIER_RADII, self._taken_in
        if 2 * entries.weight[reach > self._usual_reach].sum() > entries.weight.sum():
            far |= reach > self._usual_reach
        if far.any() and len(known):
            radius = typical_radius(
                self._model.clusters.prototypes.sizes, self._model.clusters.prototypes.radii
            )
            neighbors = Balls(known.mean, np.hypot(radius, known.radius))
            far[far] = neighbors.assign(entries[far], self._threads)[1] > _NEIGHBOR_RADII
        return labels, far

    def _missing(self, skipped: SkippedRows) -> dict[str, str]:
        names, counts = (*self._model.features, "the weight", "a direction"), skipped.counts[:-1]
        worst = [at for at in np.argsort(-counts, kind="stable") if 4 * counts[at] > counts.max()]
        return {names[at]: f"is missing in {counts[at]:,} rows" for at in worst}

    def _farthest(self, entries: CFTable, labels: Ids, far: Flags) -> dict[str, str]:
        """The features that make up most of the outliers' distance from their centers."""
        sample = sample_by_weight(entries, entries.weight * far)
        points, centers = entries.mean[sample], self._clusters.centers[labels[sample]]
        offsets_sq = self._model.preparation.space.offsets(points, centers) ** 2
        parts = (offsets_sq / np.maximum(offsets_sq.sum(axis=1), 1e-300)[:, None]).sum(axis=0)
        worst = [at for at in np.argsort(-parts, kind="stable") if 4 * parts[at] >= parts.max()]
        new, old = self._values(entries[sample]), self._values(self._model.summary.entries)
        # One wrong feature can send rows to a far cluster, from which the sound ones differ too.
        worst = [at for at in worst if _largest_gap(new[:, at], old[:, at]) > _BLUR_GAP] or worst
        unscaled = self._model.preparation.to_input_units
        offsets = self._model.preparation.space.differences(unscaled(points), unscaled(centers))
        return {
            self._model.features[at]: _ranges(new[:, at], old[:, at])
            or f"is in its usual range, but on average {numeral(offset, trimmed=True)} from the "
            "row's nearest center"
            for at, offset in zip(worst, np.abs(offsets[:, worst]).mean(axis=0), strict=True)
        }

    def _rescaled_or_filled(self, entries: CFTable, labels: Ids, n_rows: int) -> dict[str, str]:
        """The features in another unit, or all filled in. Neither need make any outliers."""
        model, preparation = self._model, self._model.preparation
        if not preparation.space.keeps_magnitudes:  # a row's length, and so its unit, is gone
            return {}
        new, old = self._values(entries), self._values(model.summary.entries)
        rounding = 1e-9 * np.abs(old).max(axis=0)
        found = {}
        if preparation.missing == "mean" and preparation.mean is not None:
            new_filled, old_filled = (
                (np.abs(values - preparation.mean) <= rounding).mean(axis=0)
                for values in (new, old)
            )
            for at in np.flatnonzero((new_filled == 1) & (old_filled < 0.5)):
                if surprise(n_rows, n_rows, max(old_filled[at], 0.3)) >= _LEAST_SURPRISE:
                    found[model.features[at]] = "is missing in every row"

        # A change of unit scales every quantile, and leaves a feature neither zero nor constant.
        held = model.summary.entries
        rescaled = (_UNIT_RATIO * _levels(self._magnitudes(entries, labels)) < _levels(old)).all(0)
        if logged := preparation.logged_columns:  # which keeps large values from being outliers
            grown = _UNIT_RATIO * _levels(self._magnitudes(held, self._labels)) < _levels(new)
            rescaled |= grown.all(0) & np.isin(preparation.columns, logged)
        rescaled &= ~preparation.in_category
        low, high = np.quantile(new, (0.1, 0.9), axis=0)
        rescaled &= (np.median(np.abs(new), axis=0) > rounding) & (high - low > rounding)
        # Radians shrink both coordinates. One alone is small near the equator, or Greenwich.
        if rescaled.all() if preparation.space.takes_coordinates else rescaled.any():
            # A partition may simply hold only the clusters that have small values.
            drawn = np.bincount(labels, entries.weight, model.n_clusters)[self._labels]
            own = np.bincount(self._labels, held.weight)[self._labels]
            alike = self._values(held, held.weight * drawn / own)
            for at in np.flatnonzero(rescaled):
                # Kolmogorov and Smirnov's 5% limit, over a margin for what entries blur.
                if _largest_gap(new[:, at], alike[:, at]) > _BLUR_GAP + 1.36 / math.sqrt(n_rows):
                    ranges = _ranges(new[:, at], old[:, at])
                    found[model.features[at]] = ranges or "seems to be in another unit"
        return found

    def _values(self, entries: CFTable, weights: Floats | None = None) -> Floats:
        """A sample of the entries' means by weight, in the input's units."""
        sample = sample_by_weight(entries, entries.weight if weights is None else weights)
        return self._model.preparation.to_input_units(entries.mean[sample])

    def _magnitudes(self, entries: CFTable, labels: Ids) -> Floats:
        """How large the values within a sample of the entries may be.

        In a feature that did not shape the tree, the mean of n rows varies root n times less.
        """
        positions = sample_by_weight(entries, entries.weight)
        sample, clusters = entries[positions], pooled(entries, labels, self._model.n_clusters)
        growth = np.sqrt(np.maximum(sample.weight / sample.row_weight - 1, 0))[:, None]
        offsets = np.abs(sample.mean - clusters.mean[labels[positions]])
        hidden = np.minimum(offsets * growth, sample.radius[:, None])
        unscaled = self._model.preparation.to_input_units
        ends = (np.abs(unscaled(sample.mean + sign * hidden)) for sign in (-1, 1))
        return np.asarray(np.maximum(*ends))


def hold_back(misfits: Sequence[Misfit], max_drift: float) -> None:
    """Raise the error that names the partitions that do not fit, if there are any."""
    if not misfits:
        return
    lines = ["The new rows do not fit the model, so update changed nothing."]
    for misfit in misfits[:_MOST_PARTITIONS]:
        lines.append(f"  {misfit.partition} ({misfit.n_rows:,} rows)")
        lines += [f"    {cause}" for cause in misfit.causes]
    if rest := [misfit.partition for misfit in misfits[_MOST_PARTITIONS:]]:
        lines.append(f"  and also {name_list(rest)}")
    lines += [
        "To skip them, take them out of the input, or correct them, and run update again.",
        f"To accept them, run it once with --max-drift 1; the limit is now {max_drift:g}.",
    ]
    raise DriftError("\n".join(lines), {misfit.partition: misfit.features for misfit in misfits})


def _levels(values: Floats) -> Floats:
    magnitudes = np.abs(values)
    return np.vstack([np.quantile(magnitudes, (0.5, 0.75, 0.9), axis=0), magnitudes.mean(axis=0)])


def _largest_gap(one: Floats, other: Floats) -> float:
    """Between the cumulative distributions of two samples of equal size."""
    both = np.concatenate([one, other])
    below = [np.searchsorted(np.sort(values), both, "right") for values in (one, other)]
    return float(np.abs(below[0] - below[1]).max() / len(one))


def _ranges(new: Floats, old: Floats) -> str | None:
    """Where most values lie, unless that is about where the model's do."""
    for tail in (0.05, 0.1):
        ends = np.array([np.quantile(values, (tail, 1 - tail)) for values in (new, old)])
        if (gap := np.abs(ends[0] - ends[1]).max()) > _LEAST_RANGE_GAP * np.ptp(ends):
            new_span, old_span = (_span(low, high, gap) for low, high in ends.tolist())
            return f"is mostly {new_span}, where the model has {old_span}"
    return None


def _span(low: float, high: float, gap: float) -> str:
    """With enough digits to show its own width, and its `gap` from another."""
    spread = min(high - low, gap) or min(abs(low), gap)
    return " to ".join(dict.fromkeys(numeral(end, spread, trimmed=True) for end in (low, high)))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
