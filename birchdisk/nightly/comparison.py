"""How a sample of new rows differs from the one that a model keeps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.deviating_cells import Cells, CellTest, Deviation
from birchdisk.algorithms.ranks import Column, Gap, Ranking
from birchdisk.data.arrays import Flags, Floats, Ids, Indices, Rows
from birchdisk.data.profiles import profiled_features
from birchdisk.data.quantiles import quantile
from birchdisk.data.row_sample import MADE_UP, RowSample
from birchdisk.model.calibration import flagged, rule_of, sample_of
from birchdisk.model.model import Model
from birchdisk.nightly.sampling import N_RECENT_FILES
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

LENGTH, WEIGHT, SCORE = -3, -2, -1  # their places among a row's values
_RUN_ROWS = 100  # the sampled rows that earlier files need, to show that a new one is like them
_MAX_ITEMS = 32  # of long vectors, that are ranked


class LabeledSample(NamedTuple):
    """Those rows of a sample that count, as the model sees them."""

    points: Rows  # in the prepared space
    values: Rows  # in the input's units, and then the vectors' length, the weight and the score
    clusters: Ids
    is_outlier: Flags
    counts: Floats
    files: Indices

    @property
    def n_rows(self) -> float:
        """Kish's effective number."""
        return float(self.counts.sum() ** 2 / (self.counts**2).sum())

    def where(self, chosen: Flags) -> "LabeledSample":
        arrays: tuple[np.ndarray, ...] = self
        return LabeledSample(*(array[chosen] for array in arrays))

    def by_weight(self) -> "LabeledSample":
        weights = self.values[:, WEIGHT]
        return self._replace(counts=self.counts * (weights / weights.max(initial=0)))

    def share(self, chosen: Flags) -> float:
        return float(self.counts @ chosen / (self.counts.sum() or 1))

    def column(self, axis: int, by_cluster: bool, chosen: Flags | bool = True) -> Column:
        values = self.values[:, axis].astype(np.float64)
        known = np.isfinite(values) & chosen
        return Column(values[known], self.clusters[known] * by_cluster, self.counts[known])


class Comparison:
    """Labels samples with a model, and finds where they differ from its own."""

    def __init__(self, model: Model, threads: ThreadPool) -> None:
        self._model, self.sample = model, with_gaps(sample_of(model), model)
        self._rule = rule_of(model, None, threads)
        self._reaches = self._rule.reaches(model.clusters, model.summary.row_weight)
        self._labeler = model.clusters.labeler(len(self.sample), threads)
        spans = profiled_features(model.features, model.preparation.categories).values()
        self.columns = [at for span in spans for at in range(span.start, span.stop)]
        self.items = np.setdiff1d(np.arange(len(model.features)), self.columns)
        owners, categories = model.preparation.columns, model.preparation.categories
        short = [at for at in self.columns if owners[at] not in (model.features[at], *categories)]
        # An embedding is a long or a normalized vector. Its length is tested in place of its cells.
        low, high = _usual_lengths(_lengths(self.sample.rows[:, short]))
        is_normalized = 0 < low == high
        self._embedding = [*short, *self.items] if is_normalized else [*self.items]
        self._tested = [at for at in self.columns if at not in self._embedding]
        self._numbers = [span.start for span in spans if span.stop == span.start + 1]
        self.dates = [model.features.index(name) for name in model.preparation.dates]
        self.usual = self.judged(self.sample)

    def judged(self, sample: RowSample) -> LabeledSample:
        preparation = self._model.preparation
        sample, block = sample.prepared(preparation)
        labels = flagged(self._model, self._rule, block.rows, self._labeler.assign(block.rows))
        cells = sample.rows if preparation.space.keeps_magnitudes else block.rows
        scores = labels.score
        if self.dates:  # new rows have new dates, so all are ranked as if they had one
            undated = block.rows.copy()
            undated[:, self.dates] = self._model.clusters.centers[0, self.dates]
            scores = self._rule.neighborhoods.scores(undated)
        lengths = _lengths(cells[:, self._embedding])
        values = np.column_stack([cells, lengths, sample.weights, scores])
        return LabeledSample(
            block.rows, values, labels.position, labels.outlier, sample.counts, sample.files
        )

    def outliers(self, rows: LabeledSample) -> tuple[Flags, float]:
        """Which rows are outliers, and their share. A density's earlier noise does not count."""
        is_new, counts = rows.is_outlier.copy(), rows.counts
        if self._model.clusters.leaves_noise:
            if is_new.any() and len(noise := self.usual.points[self.usual.is_outlier]):
                gaps_sq = two_nearest(noise.astype(np.float64), rows.points[is_new]).distance_sq
                is_new[is_new] = gaps_sq > np.median(self._reaches) ** 2
            counts = counts[is_new | ~rows.is_outlier]
        return is_new, float(rows.counts[is_new].sum() / (counts.sum() or 1))

    def axes(self, rows: LabeledSample) -> tuple[list[int], list[int]]:
        """The columns to rank, and those items of long vectors that seem to have changed most."""
        is_weighted = any((one.values[:, WEIGHT] != 1).any() for one in (rows, self.usual))
        columns = [*self.columns, WEIGHT] if is_weighted else self.columns
        columns = [*columns, LENGTH] if self._embedding else columns
        if not (len(self.items) and len(self.usual.counts)):
            return columns, []
        cuts, usual_shares = self._usual_cuts
        changes = np.abs(_shares_above(cuts, self._centered(rows)) - usual_shares).sum(axis=0)
        spreads = np.ptp(cuts[0], axis=0)
        changes[spreads < 1e-5 * np.median(spreads)] = 0  # an embedding's dead items tell nothing
        return columns, self.items[np.argsort(-changes, kind="stable")[:_MAX_ITEMS]].tolist()

    def broken_cells(
        self, rows: LabeledSample, limit: float, least_share: float
    ) -> tuple[LabeledSample, list[tuple[int, Deviation]]]:
        """The rows less those of a new kind, if these are under `limit`; and their broken cells."""
        if not (test := self._cell_test):
            return rows, []
        cells = test.cells(self._tested_cells(rows))
        is_kept = ~cells.is_novel | (rows.share(cells.is_novel) >= limit)
        found = []
        # The column to blame first has gross errors, or leaves most rows usual if it is left out.
        for at in np.argsort(cells.is_remote @ rows.counts - cells.is_gross @ rows.counts):
            axis = [*self._tested, LENGTH][test.axes[at]]
            counts = rows.counts * (is_kept & np.isfinite(rows.values[:, axis]))
            if counts.any():
                own = test.deviations(cells, self._usual_cells, at, counts, least_share)
                found += [(axis, deviation) for deviation in own]
        return rows.where(is_kept), found

    @cached_property
    def _cell_test(self) -> CellTest | None:
        """It covers each column of numbers that varies among the real rows, and the length."""
        usual, places, own = self.usual, self._rule.neighborhoods, [*self._tested, LENGTH]
        known = usual.where(~usual.is_outlier & (usual.files != MADE_UP))
        points, present = self._tested_cells(known), np.isfinite(known.values[:, own])
        numbers = (at for at, axis in enumerate(own) if axis in self._numbers)
        axes = [at for at in numbers if len(np.unique(points[present[:, at], at])) > 1]
        low, high = _usual_lengths(lengths := known.values[:, LENGTH])
        present[:, -1] = np.abs(lengths - lengths.clip(low, high)) <= (high - low) / 2
        if high:
            axes.append(len(self._tested))
        if not axes:
            return None
        centers = self._by_column(places.features.mean * places.units)
        # A mean is shorter than its vectors, so the length does not tell the strata apart.
        centers = np.column_stack([centers, np.full(len(centers), points[:, -1].mean())])
        return CellTest(points, present, centers, axes)

    def _tested_cells(self, rows: LabeledSample) -> Floats:
        """The columns, and then the length of any embedding."""
        lengths, usual = rows.values[:, LENGTH], _usual_lengths(self.usual.values[:, LENGTH]).mean()
        filled = np.where(np.isfinite(lengths), lengths, usual)
        return np.column_stack([self._by_column(rows.points), filled])

    def _by_column(self, rows: Rows) -> Floats:
        """Prepared points, or their coordinates on the globe, which has no axis for a column."""
        preparation, points = self._model.preparation, np.asarray(rows, np.float64)
        points = preparation.to_input_units(points).round(9) if preparation.globe else points
        return points[:, self._tested]

    @cached_property
    def _usual_cells(self) -> Cells:
        assert self._cell_test
        return self._cell_test.cells(self._tested_cells(self.usual))

    def suspects(self, rows: LabeledSample, least_gap: float) -> list[int]:
        """The features in which these rows differ most from the model's, the worst first.

        One wrong feature can send rows to a far cluster, from which the sound ones differ too. So
        a suspect must also differ from the model's rows as a whole.
        """

        def smaller_gap(axis: int) -> Gap:
            ways = (True, False) if _varies(rows, axis) else (False,)
            gaps = (
                Ranking(self.usual.column(axis, one)).gap(rows.column(axis, one)) for one in ways
            )
            return min(gaps, key=lambda one: (one.least, one.share))

        columns, items = self.axes(rows)
        gaps = {axis: smaller_gap(axis) for axis in columns + items}
        widest = max((one.least for one in gaps.values()), default=0)
        found = [axis for axis in gaps if widest > least_gap and gaps[axis].least > widest / 2]
        # A few rows are too few for ranks, but may all lie beyond a column's values.
        found = found or [axis for axis in columns if self._share_beyond(rows, axis) == 1]
        return sorted(found, key=lambda axis: (axis != LENGTH, -gaps[axis].least))

    def _share_beyond(self, rows: LabeledSample, axis: int) -> float:
        new, known = (one.column(axis, False).values for one in (rows, self.usual))
        if not (len(new) and len(known)):
            return 0.0
        return float(np.mean((new < known.min()) | (new > known.max())))

    @cached_property
    def _usual_cuts(self) -> tuple[list[Floats], Floats]:
        """Quartiles of the items, were they normal, and the shares of the model's rows above."""
        cuts = []
        for values in (both := self._centered(self.usual)):
            mean, deviation = values.mean(axis=0), values.std(axis=0)
            cuts.append(mean + np.outer([-0.67, 0, 0.67], deviation))
        return cuts, _shares_above(cuts, both)

    def _centered(self, rows: LabeledSample) -> tuple[Rows, Rows]:
        """The items as they are, and less those of their clusters' centers."""
        centers = self._model.preparation.to_input_units(
            self._model.clusters.centers[rows.clusters]
        )[:, self.items]
        values = rows.values[:, self.items]
        values = np.where(np.isfinite(values), values, centers)
        return values, values - centers


class Reference:
    """The model's real rows, against which a column of new ones is ranked."""

    def __init__(self, usual: LabeledSample, is_updated: bool) -> None:
        self._usual, self._is_real = usual, usual.files != MADE_UP
        files, lengths = np.unique(usual.files[usual.files >= 0], return_counts=True)
        self._recent = files[-N_RECENT_FILES:].tolist()
        self._runs, n_rows = list[list[int]](), _RUN_ROWS  # of consecutive files, the newest first
        for file, length in zip(files[::-1].tolist(), lengths[::-1].tolist(), strict=True):
            if n_rows >= _RUN_ROWS:
                self._runs, n_rows = [*self._runs, []], 0
            self._runs[-1].append(file)
            n_rows += length
        self._last = self._runs[:1] if is_updated else []
        self._variations = defaultdict[bool, dict[int, float]](dict)
        self._rankings: dict[tuple[int, bool], Ranking] = {}

    def gap(self, rows: LabeledSample, axis: int) -> Gap:
        return self._gap(_ranked(rows, axis, by_cluster := _varies(rows, axis)), axis, by_cluster)

    def is_off(
        self, rows: LabeledSample, axis: int, limit: float, related: list[list[int]]
    ) -> bool:
        """Whether the gap is wider than `limit`, beyond what the model's own files show.

        The rows may also be like two runs of those, as on a weekend; like the last that an update
        took in; or like some `related` files, such as those of the same country.
        """
        new = _ranked(rows, axis, by_cluster := _varies(rows, axis))
        found = self._gap(new, axis, by_cluster).least
        if found <= limit or found <= (limit := limit + self._variation(axis, by_cluster)):
            return False

        def is_like(files: list[int]) -> bool:
            """Only if they have enough rows, in the same clusters, to show it."""
            found = self._gap(new, axis, by_cluster, files)
            return max(found.share, found.noise / 2) <= limit

        excuses = related + self._last
        return not any(map(is_like, excuses)) and len([*islice(filter(is_like, self._runs), 2)]) < 2

    def share(self, chosen: Flags, related: list[list[int]]) -> float:
        """The largest share of the chosen rows: in all, the last update's, or `related` files."""
        usual = self._usual
        parts = (usual.counts * np.isin(usual.files, one) for one in self._last + related)
        return max(float(one @ chosen / (one.sum() or 1)) for one in (usual.counts, *parts))

    def _gap(self, new: Column, axis: int, by_cluster: bool, files: Sequence[int] = ()) -> Gap:
        usual = self._usual
        if files:
            return Ranking(_ranked(usual, axis, by_cluster, np.isin(usual.files, files))).gap(new)
        if (key := (axis, by_cluster)) not in self._rankings:
            self._rankings[key] = Ranking(_ranked(usual, axis, by_cluster, self._is_real))
        return self._rankings[key].gap(new)

    def _variation(self, axis: int, by_cluster: bool) -> float:
        """The lower quartile of the gaps between the newest files (Rousseeuw and Croux's Qn)."""
        if axis not in (known := self._variations[by_cluster]):
            usual = self._usual
            columns = [_ranked(usual, axis, by_cluster, usual.files == one) for one in self._recent]
            gaps = [Ranking(other).gap(one) for one, other in combinations(columns, 2)]
            shares, noise = np.array(gaps or [Gap(0.0, 1.0)]).T
            # Chance gives about half of its bound on average.
            known[axis] = quantile(np.maximum(shares**2 - noise**2 / 4, 0), noise**-2, 0.25) ** 0.5
        return known[axis]


def with_gaps(sample: RowSample, model: Model) -> RowSample:
    """The sample with NaN for the sentinels that the model takes as missing cells."""
    return replace(sample, rows=model.preparation.without_sentinels(sample.rows))


def _lengths(vectors: Rows) -> Floats:
    """Round them to steps of 2%, so that normalized vectors have one length. A gap gives NaN."""
    with np.errstate(all="ignore"):
        return np.exp((np.log(np.linalg.norm(vectors, axis=1), dtype=float) * 50).round() / 50)


def _usual_lengths(lengths: Rows) -> Floats:
    """Their 2nd and 98th percentiles, since a few failed vectors will have passed the gate."""
    known = lengths[np.isfinite(lengths)]
    return np.quantile(known, (0.02, 0.98), method="nearest") if len(known) else np.zeros(2)


def _varies(rows: LabeledSample, axis: int) -> bool:
    """Whether a column has several values. Rows with only one all go to the clusters that have
    it, so they are ranked among all the rows."""
    values = rows.column(axis, False).values
    return bool((values != values[:1]).any())


def _ranked(
    rows: LabeledSample, axis: int, by_cluster: bool, chosen: Flags | bool = True
) -> Column:
    """Outliers have their own test, so only the score's ranks take them in."""
    return rows.column(axis, by_cluster, chosen if axis == SCORE else chosen & ~rows.is_outlier)


def _shares_above(cuts: list[Floats], tables: tuple[Rows, Rows]) -> Floats:
    pairs = zip(cuts, tables, strict=True)
    return np.array([(table > cut).mean(axis=0) for own, table in pairs for cut in own])
