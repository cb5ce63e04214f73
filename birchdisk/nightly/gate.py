"""Whether new files fit the model, judged from a sample of each before they are taken in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.significance import LEAST_SURPRISE, surprise
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.row_sample import MADE_UP, RowSample
from birchdisk.errors import DriftError
from birchdisk.model.model import Model
from birchdisk.nightly.changes import Replaced
from birchdisk.nightly.comparison import Comparison, Judged
from birchdisk.system.threads import ThreadPool
from birchdisk.text import name_list, numeral

_LEAST_RATE = 0.02  # of rows that are off; those that a model was fitted to understate it
_MOST_FEATURES, _MOST_MISFITS = 5, 10  # in a message
_FOREIGN = (
    "the rows lie farther from the model's than those do from each other: they may be of a new "
    "kind, or if they are embeddings, from another model"
)


class Misfit(NamedTuple):
    partition: str
    paths: list[str]  # one file, or all of a partition whose files are too small to tell alone
    n_rows: int
    causes: list[str]
    features: list[str]


class Gate:
    def __init__(self, model: Model, max_drift: float, threads: ThreadPool) -> None:
        self._model, self._max_drift = model, max_drift
        self._comparison = comparison = Comparison(model, threads)
        self._usually_outliers = _share(comparison.usual.counts, comparison.usual.is_outlier)
        sample = comparison.sample
        self._usually_skipped = max(model.skip_rate, self._skipped(sample, comparison.usual))
        # Made-up rows have no missing cells, and so cannot tell how many are usual.
        real = sample[sample.files != MADE_UP]
        self._usually_missing = _missing(real) if len(real) else np.ones(len(model.features) + 1)

    def misfits(
        self,
        partition: str,
        sample: RowSample,
        paths: Mapping[int, str],
        replaced: Mapping[int, Replaced],
    ) -> list[Misfit]:
        """Judge each file of a partition, and then all together. The keys are files' numbers."""
        rows, numbers = self._comparison.judged(sample), np.unique(sample.files).tolist()

        def judge(files: list[int]) -> list[Misfit]:
            own, judged = sample[np.isin(sample.files, files)], np.isin(rows.files, files)
            replacements = {replaced.get(number) for number in files}
            earlier = replacements.pop() if len(replacements) == 1 else None
            causes, features = self._faults(own, rows.where(judged), earlier)
            details = [f"{name} {what}" for name, what in features.items()]
            if len(details) > _MOST_FEATURES:
                details[_MOST_FEATURES:] = [f"and {len(details) - _MOST_FEATURES:,} more features"]
            names, n_rows = [paths[number] for number in files], round(own.counts.sum())
            found = Misfit(partition, names, n_rows, causes + details, list(features))
            return [found] if found.causes else []

        found = [misfit for number in numbers for misfit in judge([number])]
        return found or (judge(numbers) if len(numbers) > 1 else [])

    def _faults(
        self, sample: RowSample, rows: Judged, replaced: Replaced | None
    ) -> tuple[list[str], dict[str, str]]:
        """What is wrong with these rows as a whole, and with each feature."""
        comparison, causes, features = self._comparison, [], dict[str, str]()
        # Where rows are rewritten together with more, the limit is a share of the added ones.
        limit = self._max_drift * (replaced.added if replaced else 1)

        skipped, missing = self._skipped(sample, rows), _missing(sample)
        is_missing = [
            _exceeds(share, usual, limit, len(sample))
            for share, usual in zip(missing, self._usually_missing, strict=True)
        ]
        if _exceeds(skipped, self._usually_skipped, limit, len(sample)):
            causes.append(f"{_percent(skipped)} are skipped")
            is_missing = (4 * missing > missing.max()).tolist()
        for at in np.flatnonzero(is_missing):
            name = (*self._model.features, "the weight")[at]
            features[name] = f"is missing in {_percent(missing[at])} of the rows"
        if features or causes or not len(rows.counts):
            return causes, features

        # Such rows all go to the clusters that have this value, where no rank would show it.
        for axis, share in comparison.gone_constant(rows).items():
            n_rows, value = len(rows.counts), np.nanmax(rows.values[:, axis])
            if share > limit and surprise(n_rows, n_rows, max(1 - share, 0.5)) >= LEAST_SURPRISE:
                features[self._model.features[axis]] = f"is {value:g} in every row"
        if features:
            return causes, features

        news = comparison.are_news(rows)
        if _exceeds(share := _share(rows.counts, news), self._usually_outliers, limit, len(news)):
            causes.append(f"{_percent(share)} are outliers")
            rows = rows.where(news)
        elif (is_off := self._are_off(rows, limit, replaced)).any():
            names = [
                self._model.features[at] for at in np.array(comparison.axes)[is_off] if at >= 0
            ]
            unlike = "the rows differ from those of their clusters in "
            causes.append(unlike + name_list(names, _MOST_FEATURES) if names else _FOREIGN)
        else:
            return [], {}
        return causes, {
            self._model.features[at]: _ranges(rows, comparison.usual, at)
            for at in comparison.suspects(rows)
        }

    def _are_off(self, rows: Judged, limit: float, replaced: Replaced | None) -> Flags:
        """Which of the comparison's axes have a wider gap than the limit and past files allow."""
        comparison = self._comparison
        gaps = np.array([gap.least for gap in comparison.gaps(rows)])
        # Half, since about half of a broken column's values still fall among the usual ones.
        limits = np.r_[np.full(len(gaps) - 1, limit / 2), limit]
        if (gaps > limits).any():
            limits += comparison.variation
        if (gaps > limits).any() and replaced and replaced.added < 1:
            before = comparison.usual.where(np.isin(comparison.usual.files, replaced.files))
            limits += (1 - replaced.added) * np.array([gap.most for gap in comparison.gaps(before)])
        return gaps > limits

    @staticmethod
    def _skipped(sample: RowSample, rows: Judged) -> float:
        """The share that has no label. Rows of weight 0 have one, but do not count."""
        total = sample.counts[sample.weights != 0].sum()
        return 1 - rows.counts.sum() / total if total else 0.0


class MisfitError(Exception):
    """Ends an attempt at an update. The command decides whether to go on without these files."""

    def __init__(self, misfits: Sequence[Misfit]) -> None:
        self.misfits = misfits


def held_back(misfits: Sequence[Misfit], max_drift: float, took_others: bool = False) -> DriftError:
    """The error that names the files that do not fit."""
    outcome = "took in only the others" if took_others else "changed nothing"
    lines = [f"Some new files do not fit the model, so update {outcome}."]
    for misfit in misfits[:_MOST_MISFITS]:
        lines.append(f"  {name_list(misfit.paths, 3)} ({misfit.n_rows:,} rows)")
        lines += [f"    {cause}" for cause in misfit.causes]
    if rest := [path for misfit in misfits[_MOST_MISFITS:] for path in misfit.paths]:
        lines.append(f"  and also {name_list(rest)}")
    lines.append("Correct them, or take them out of the input, and run update again.")
    if not took_others:
        lines.append("With --on-drift skip, update takes in any other files meanwhile.")
    lines.append(f"To accept them, run it once with --max-drift 1; the limit is now {max_drift:g}.")
    partitions: dict[str, list[str]] = {}
    for misfit in misfits:
        names = partitions.get(misfit.partition, []) + misfit.features
        partitions[misfit.partition] = list(dict.fromkeys(names))
    files = {path: misfit.features for misfit in misfits for path in misfit.paths}
    return DriftError("\n".join(lines), partitions, files)


def _exceeds(share: float, usual: float, limit: float, n_rows: int) -> bool:
    """Whether more than `limit` of the rows that are usually sound are off, and not by chance."""
    chance = max(usual, min(_LEAST_RATE, limit))
    is_large = share - usual > limit * (1 - usual)
    return is_large and surprise(share * n_rows, n_rows, chance) >= LEAST_SURPRISE


def _share(counts: Floats, chosen: Flags) -> float:
    return float(counts[chosen].sum() / (counts.sum() or 1))


def _missing(sample: RowSample) -> Floats:
    """The share of the rows that lack each feature, and then the weight."""
    is_missing = ~np.isfinite(np.column_stack([sample.rows, sample.weights]))
    return np.einsum("i,ij->j", sample.counts, is_missing) / (sample.counts.sum() or 1)


def _ranges(rows: Judged, usual: Judged, axis: int) -> str:
    """Where most of a feature's values lie, and where the model's do."""
    columns = (one.column(axis, by_cluster=False).values for one in (rows, usual))
    ends = np.array([np.quantile(values, (0.05, 0.95)) for values in columns])
    new, old = (_span(low, high, np.abs(ends[0] - ends[1]).max()) for low, high in ends.tolist())
    return f"is mostly {new}, where the model has {old}"


def _span(low: float, high: float, gap: float) -> str:
    """With enough digits to show its own width, and its `gap` from another."""
    spread = min(high - low, gap) or min(abs(low), gap)
    return " to ".join(dict.fromkeys(numeral(end, spread, trimmed=True) for end in (low, high)))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
