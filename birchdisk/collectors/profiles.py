"""Gathering the profiles from labeled rows, or from the clusters' sums where those tell enough."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.collector import ArrayCollector, Batch, ScanContext
from birchdisk.data.arrays import Flags, Floats, Ids, Indices, Rows
from birchdisk.data.cf_table import WEIGHT
from birchdisk.data.cluster_sample import ClusterSample, sample_bytes, sample_size
from birchdisk.data.prepare.preparation import FILLING_RULES, Preparation
from birchdisk.data.prepare.roles import DATE
from birchdisk.data.prepare.space import Space
from birchdisk.data.profiles import (
    QUANTILES,
    ColumnProfile,
    Profiles,
    profiled_features,
    values_of,
)
from birchdisk.data.source import block_rows
from birchdisk.model.calibration import flagged
from birchdisk.model.model import Model
from birchdisk.model.tally import Tally
from birchdisk.options.settings import Settings
from birchdisk.read import InputSource
from birchdisk.system.threads import ONE_THREAD
from birchdisk.write.kept_cache import MAX_HELD_BYTES

_PIECE_CELLS = 2**17  # of the centers, turned into the input's units at a time
# Unscaled rows are labeled so fast that a full sample, offered every row, would add 7% to a run.
_THINNED_FROM_ROWS = 2**22
_THINNING = 13  # a prime, so that hours, weekdays and other cycles of rows are all drawn from


@dataclass
class ColumnSums:
    """Weighted sums for each cluster. Those of separate runs of rows add up."""

    features: Floats  # (2, k, n): sums of the cells that are present, and the weight of the rest
    numbers: Floats  # the same, of the described numbers
    values: Floats  # (k, n): for each described category, the weight of each value and of none

    def absorb(self, other: Self) -> None:
        self.features += other.features
        self.numbers += other.numbers
        self.values += other.values


class ProfileCollector(ArrayCollector[tuple[ColumnSums, ClusterSample]]):
    """Knows which columns are profiled, and where their sums and samples are."""

    def __init__(
        self, source: InputSource, preparation: Preparation, k: int, with_outliers: bool
    ) -> None:
        self._with_outliers, self._without_sentinels = with_outliers, preparation.without_sentinels
        self._source, self._described, self._k = source, source.described, k
        self._categories = {**preparation.categories, **self._described.categories}
        self._features = profiled_features(preparation.features, preparation.categories)
        spans = self._features.values()
        self._axes = np.array([at for span in spans for at in range(span.start, span.stop)], int)
        self._sampled = [name for name in self._features if name not in self._categories]
        self._sampled_axes = np.array([self._features[name].start for name in self._sampled], int)
        self._sampled += [column.name for column in self._described.numbers]
        widths = [len(values) + 2 for values in self._described.categories.values()]
        self._value_starts = np.cumsum([0, *widths])
        self._is_thinned = source.n_rows >= _THINNED_FROM_ROWS and not (
            self._described.order or preparation.is_standardized
        )
        logs, space = bool(preparation.logged_columns), preparation.space
        self._sums_features = _sums_features(space, logs, preparation.missing)
        # Of rows that no step changes, the tally has the sums, but for the cells that were filled.
        self._corrects_tally = space.keeps_magnitudes and not preparation.steps

    def start(self, context: ScanContext) -> None:
        self._context, k = context, self._k
        self._described_blocks: Iterator[tuple[Rows, Rows]] | None = None
        sums = ColumnSums(
            np.zeros((2, k, len(self._axes) * self._sums_features)),
            np.zeros((2, k, len(self._described.numbers))),
            np.zeros((k, self._value_starts[-1])),
        )
        n_columns = len(self._sampled)
        size = sample_size(k, n_columns, self._source.n_rows, is_small=self._is_thinned)
        self.totals = sums, ClusterSample.none(k, size, n_columns)

    def add(self, batch: Batch) -> None:
        block, labels, first_row = batch.prepared, batch.labels.position, batch.first_row
        if self._described_blocks is None:  # only now is it known where a resumed scan starts
            rows = range(first_row, self._context.rows.stop)
            blocks = self._source.described.blocks(self._source.parts, rows, len(block.raw))
            self._described_blocks = self._context.resources.enter_context(closing(blocks))
        (sums, sample), (numbers, codes) = self.totals, next(self._described_blocks)
        weights, left_out = block.weights, None if self._with_outliers else batch.labels.outlier
        sums_cells = sums.features.size and not (self._corrects_tally and block.rows is block.raw)
        if left_out is not None and (sums_cells or self._described.order):
            weights = _without(weights, left_out)
        positions = np.flatnonzero(() if block.usable is None else block.usable)
        raw = self._without_sentinels(block.raw)
        if sums_cells:
            self._sum_features(raw, positions, weights, labels)
        if sums_cells and self._corrects_tally:
            negated = -weights if len(weights) else np.full(len(labels), -1.0)
            self._sum_features(block.rows, positions[:0], negated, labels)
        if sums.numbers.size:
            kernels.profile.sum_cells(numbers, positions, weights, labels, *sums.numbers)
        starts, n_values = self._value_starts, sums.values.shape[1]
        for at, column in enumerate(codes.T):
            column = column if block.usable is None else column[positions]
            places = np.where(np.isnan(column), starts[at + 1] - 1, starts[at] + column)
            places = places.astype(np.intp) + labels.astype(np.intp) * n_values
            np.add.at(sums.values.reshape(-1), places, weights if len(weights) else 1.0)
        if sample.keys.size:
            weights = block.weights
            if self._is_thinned and not len(weights):
                positions, chosen = _thinned(positions, len(labels), first_row)
                labels, left_out = labels[chosen], None if left_out is None else left_out[chosen]
            if left_out is not None:
                weights = _without(weights, left_out)
            taken = np.full(sample.keys.shape, -1)
            kernels.profile.sample_rows(
                first_row, positions, weights, labels, sample.keys, sample.slots, taken
            )
            slots = np.flatnonzero(taken >= 0)
            chosen = taken.reshape(-1)[slots]
            picked = positions[chosen] if len(positions) else chosen
            cells = np.hstack([raw[picked].take(self._sampled_axes, axis=1), numbers[picked]])
            sample.cells.reshape(-1, cells.shape[1])[slots] = cells
            sample.weights.reshape(-1)[slots] = weights[chosen] if len(weights) else 1

    def _sum_features(self, rows: Rows, positions: Indices, weights: Floats, labels: Ids) -> None:
        cells = rows if len(self._axes) == rows.shape[1] else rows.take(self._axes, axis=1)
        kernels.profile.sum_cells(cells, positions, weights, labels, *self.totals[0].features)

    def profiles(
        self, model: Model, tally: Tally, gathered: tuple[ColumnSums, ClusterSample] | None
    ) -> Profiles:
        """Without anything `gathered` from the rows, they hold only the features' means."""
        sizes = tally.sums[::2, WEIGHT] + self._with_outliers * tally.sums[1::2, WEIGHT]
        missing = None
        if gathered and self._sums_features:
            cell_sums = gathered[0].features.copy()
            if self._corrects_tally:
                tallied = _tallied_means(model, tally, sizes, self._axes, self._with_outliers)
                cell_sums[0] += np.nan_to_num(tallied) * sizes[:, None]
            means, missing = _means_and_missing(cell_sums, sizes)
        else:
            means = _tallied_means(model, tally, sizes, self._axes, self._with_outliers)
            if gathered:  # a row with a missing feature gets no label
                missing = np.broadcast_to(np.where(sizes > 0, 0, np.nan)[:, None], means.shape)
            elif model.preparation.logged_columns:  # whose centers are geometric means
                sampled = _sampled_means(model, self._axes, self._with_outliers)
                means = np.where(np.isnan(sampled + means), means, sampled)
        found: dict[str, tuple[Floats, Floats | None]] = {}
        for name, span in self._features.items():
            at = int(np.searchsorted(self._axes, span.start))
            own = means[:, at : at + span.stop - span.start]
            own = own.round(12).clip(0, 1) if name in self._categories else own
            found[name] = own, None if missing is None else missing[:, at]
        quantiles = {}
        longitude = model.preparation.longitude
        if gathered:
            sums, sample = gathered
            described = dict(self._described_means(sums, sizes))
            found |= {name: described[name] for name in self._described.order}
            for at, name in enumerate(self._sampled if sample.keys.size else ()):
                around = found[name][0] if name == longitude else None
                quantiles[name] = sample.quantiles(at, list(QUANTILES.values()), around)
        dates = {*model.preparation.dates}
        dates |= {column.name for column in self._described.numbers if column.kind == DATE}
        columns = [
            ColumnProfile(
                name,
                *known,
                quantiles.get(name),
                values_of(name, self._categories),
                is_longitude=name == longitude,
                is_date=name in dates,
            )
            for name, known in found.items()
        ]
        return Profiles(model.ids.astype(np.int64), sizes, columns)

    def _described_means(
        self, sums: ColumnSums, sizes: Floats
    ) -> Iterator[tuple[str, tuple[Floats, Floats]]]:
        means, missing = _means_and_missing(sums.numbers, sizes)
        for at, column in enumerate(self._described.numbers):
            yield column.name, (means[:, at : at + 1], missing[:, at])
        for at, column in enumerate(self._described.texts):
            weights = sums.values[:, self._value_starts[at] : self._value_starts[at + 1]]
            shares = _ratio(weights[:, :-1], weights[:, :-1].sum(axis=1, keepdims=True))
            yield column.name, (shares, _ratio(weights[:, -1], weights.sum(axis=1)))


@dataclass(frozen=True)
class ProfileCost:
    """The memory that profiling adds to a run."""

    n_rows: int = 0
    n_sampled: int = 0  # columns
    cluster_bytes: int = 0
    reading_bytes: int = 0

    @classmethod
    def of(cls, source: InputSource, settings: Settings, labels_rows: bool) -> Self:
        options = settings.input
        sums_features = _sums_features(settings.space, bool(options.log), options.missing)
        features, described = (
            profiled_features(source.features, source.categories),
            source.described,
        )
        n_cells = sum(span.stop - span.start for span in features.values())
        if not labels_rows:
            return cls(cluster_bytes=8 * n_cells)
        n_values = sum(len(values) + 2 for values in described.categories.values())
        # Sums become means, and missing weights become shares, in new arrays.
        n_cells = n_cells * (4 if sums_features else 1) + 4 * len(described.numbers) + 2 * n_values
        n_sampled = len(features) - len(source.categories) + len(described.numbers)
        rows = min(block_rows(len(source.features)), source.n_rows)
        block_bytes = 16 * rows * (len(described.order) + 2 * bool(described.texts))
        block_bytes += MAX_HELD_BYTES * bool(source.kept)
        return cls(
            source.n_rows,
            n_sampled,
            8 * n_cells,
            source.described.reading_bytes(source.parts) + block_bytes,
        )

    def n_bytes(self, k: int, copies: int) -> int:
        """With this many `copies` of what is gathered. Sorting the sample takes another."""
        sampled_bytes = sample_bytes(k, self.n_sampled, self.n_rows)
        return self.reading_bytes + copies * k * self.cluster_bytes + (copies + 1) * sampled_bytes


def _sums_features(space: Space | type[Space], takes_logarithms: bool, missing: str | None) -> bool:
    """Whether the features' means must be summed from the rows, as the tally cannot give them."""
    return takes_logarithms or missing in FILLING_RULES or not space.keeps_magnitudes


def _without(weights: Floats, left_out: Flags) -> Floats:
    """The rows' weights, with 0 for those that are left out. Empty, they are all 1."""
    if not left_out.any():
        return weights
    return np.where(left_out, 0.0, weights) if len(weights) else (~left_out).astype(np.float64)


def _thinned(positions: Indices, n_labeled: int, first_row: int) -> tuple[Indices, Indices]:
    """The labeled rows whose numbers are multiples of _THINNING: as read, and among the labels."""
    if len(positions):
        chosen = np.flatnonzero((first_row + positions) % _THINNING == 0)
        return positions[chosen], chosen
    chosen = np.arange(-first_row % _THINNING, n_labeled, _THINNING)
    return chosen, chosen


def _tallied_means(
    model: Model, tally: Tally, sizes: Floats, axes: Indices, with_outliers: bool
) -> Floats:
    means, step = np.empty((len(sizes), len(axes))), max(_PIECE_CELLS // len(model.features), 1)
    for at in range(0, len(sizes) if len(axes) else 0, step):
        sums, here = tally.sums[2 * at : 2 * (at + step), :WEIGHT], slice(at, at + step)
        offsets = _ratio(sums[::2] + with_outliers * sums[1::2], sizes[here, None])
        means[here] = model.preparation.to_input_units(model.clusters.centers[here] + offsets)[
            :, axes
        ]
    means[sizes == 0] = np.nan
    return means


def _sampled_means(model: Model, axes: Indices, with_outliers: bool) -> Floats:
    """The means of the rows that the model keeps; NaN for a cluster that has none of them."""
    sums = np.zeros((2, model.n_clusters, len(axes)))
    if not (model.sample and (rule := model.outlier_rule)):
        return sums[0] + np.nan
    sample, block = model.sample.prepared(model.preparation)
    weights = sample.counts * sample.weights
    found = model.clusters.assign(block.rows, ONE_THREAD)
    if not with_outliers:
        weights = _without(weights, flagged(model, rule, block.rows, found).outlier)
    labels = found.position
    cells = model.preparation.without_sentinels(sample.rows).take(axes, axis=1)
    kernels.profile.sum_cells(cells, axes[:0], weights, labels, *sums)
    sizes = np.bincount(labels, weights, model.n_clusters).astype(np.float64)
    return _means_and_missing(sums, sizes)[0]


def _means_and_missing(sums: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    missing = _ratio(sums[1], sizes[:, None])
    missing[missing > 1 - 1e-12] = 1  # the two were summed in different orders
    means = _ratio(sums[0], sizes[:, None] * (1 - missing))
    means[np.isinf(means)] = np.nan  # a described column may hold values whose sum overflows
    return means, missing


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)
