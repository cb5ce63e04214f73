"""Each cluster's rows, column by column and in the input's units, and what sets a cluster apart."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.prepare.categories import OTHER, Categories, category_features
from birchdisk.data.prepare.globe import nearest_turn
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.report import Segment, Trait

_PLACE_KEYS = ("latitude", "longitude", "radius")
QUANTILES = {"p05": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
_NORMAL_WIDTH = 3.29  # deviations from p05 to p95
_MAX_NUMBERED = 64  # more features under one name are a vector, whose items mean little alone
_MAX_TRAITS = 4
_DISCOUNT = 0.25  # mild: with 0.5, faint traits displace a telling one, such as distance after fare
_MIN_SCORE = 0.2  # in deviations; a smaller gap sets nothing apart
_MIN_SEPARATING_SCORE = 0.05  # below this, the two means would print alike
_MIN_SHARE = 0.2  # of a cluster's rows, for a category's value to describe it


def profiled_features(features: Sequence[str], categories: Categories) -> dict[str, slice]:
    """The columns that get a profile, and where each is among the features."""
    places = {name: at for at, name in enumerate(features)}
    columns = {}
    for column, values in categories.items():
        names = category_features(column, values)
        columns[column] = slice(places[names[0]], places[names[-1]] + 1)
        places = {name: at for name, at in places.items() if name not in names}
    stems = {name: re.sub(r"\d+", "", name) for name in places}
    counts = Counter(stems.values())
    for name, at in places.items():
        if counts[stems[name]] <= _MAX_NUMBERED:
            columns[name] = slice(at, at + 1)
    return dict(sorted(columns.items(), key=lambda column: column[1].start))


@dataclass(frozen=True)
class ColumnProfile:
    """Arrays have a row for each cluster, and NaN for what is not known."""

    name: str
    means: Floats  # (k, 1) for a number; for a category, the share of each of its values
    missing: Floats | None = None  # (k,): the share of rows without a value
    quantiles: Floats | None = None  # (k, len(QUANTILES))
    values: tuple[str, ...] = ()  # a category's, and last OTHER
    is_longitude: bool = False
    is_date: bool = False  # its figures are days since 1970

    @property
    def is_flag(self) -> bool:
        if self.quantiles is None or np.nanmax(abs(self.means - 0.5), initial=0) > 0.5 + 1e-6:
            return False
        ends = self.quantiles[:, [0, -1]]
        return set(ends[np.isfinite(ends)].round(6).tolist()) == {0, 1}

    def gaps(self, values: Floats, origin: Floats) -> Floats:
        return nearest_turn(values - origin, 0) if self.is_longitude else values - origin


class Places(NamedTuple):
    """Where clusters on the globe lie."""

    columns: tuple[str, ...]  # the two coordinates
    figures: Floats  # (k, 3) latitude, longitude and radius

    @classmethod
    def of(cls, preparation: Preparation, centers: Floats, radii: Floats) -> "Places | None":
        """Make them from the columns of clusters.parquet. Other spaces have no places."""
        if not (globe := preparation.globe):
            return None
        return cls(
            preparation.features, np.column_stack([centers[:, globe.coordinate_axes], radii])
        )


@dataclass(frozen=True)
class Profiles:
    ids: Indices
    sizes: Floats  # rows or their weight
    columns: Sequence[ColumnProfile]

    def with_longitude(self, name: str | None) -> Self:
        """Mark a column as a longitude, whose values wrap around at 180 degrees."""
        columns = [replace(c, is_longitude=True) if c.name == name else c for c in self.columns]
        return replace(self, columns=columns)

    @cached_property
    def order(self) -> Indices:
        """Positions, the largest cluster first."""
        return np.argsort(-self.sizes, kind="stable")

    @cached_property
    def overall(self) -> list[Floats]:
        """Each column's `means`, over all rows."""
        return list(map(self._overall, self.columns))

    def scores(self, clusters: Indices, spreads: dict[str, float]) -> list[Floats]:
        """For each column, the gaps between these clusters and all rows, in standard deviations."""
        return [
            np.nan_to_num(column.gaps(column.means[clusters], overall) / (deviation or np.inf))
            for column, overall, deviation in zip(
                self.columns, self.overall, self.deviations(spreads), strict=True
            )
        ]

    def ranked(self, scores: list[Floats], clusters: Indices) -> list[int]:
        """The columns' positions, first those in which these clusters differ most."""
        between = [-(self.sizes[clusters] @ own**2).sum() for own in scores]
        return np.argsort(between, kind="stable").tolist()

    def deviations(self, spreads: dict[str, float]) -> list[float]:
        """Estimate each column's standard deviation. `spreads` has the least that each can be."""
        found = []
        for column, overall in zip(self.columns, self.overall, strict=True):
            if column.values:
                found.append(0.5)  # that of an even split, the largest that a share can have
                continue
            with np.errstate(over="ignore"):
                squares = column.gaps(column.means, overall) ** 2
                if column.quantiles is not None:
                    squares += (np.ptp(column.quantiles, axis=1)[:, None] / _NORMAL_WIDTH) ** 2
                deviation = float(np.nan_to_num(self._average(column, squares)[0])) ** 0.5
            deviation = max(deviation, spreads.get(column.name, 0))
            # A column that is constant, but for rounding, sets nothing apart.
            found.append(deviation if deviation > 1e-13 * abs(overall[0]) else 0.0)
        return found

    def segments(
        self,
        most: int,
        spreads: dict[str, float],
        correlations: Floats | None,
        separating: Callable[[int], str | None],
        places: Places | None = None,
    ) -> list[Segment]:
        """Describe the largest clusters by what sets each apart. Coordinates give a place.

        `separating` names the column that divides a cluster, by its id, from its nearest. It is a
        trait even if a long tail or a far cluster makes its gap from all rows look small.
        """
        listed = self.order[:most] if self.sizes.any() else self.order[:0]
        strengths = np.zeros((len(listed), len(self.columns)))
        choices = np.zeros(strengths.shape, np.intp)
        for at, scores in enumerate(self.scores(listed, spreads)):
            if places and self.columns[at].name in places.columns:
                continue
            if (column := self.columns[at]).values:  # name what its rows are, not what they are not
                scores = np.where(column.means[listed] >= _MIN_SHARE, np.maximum(scores, 0), 0)
                scores[:, -1] = 0
            choices[:, at], strengths[:, at] = scores.argmax(axis=1), np.abs(scores).max(axis=1)
        deviations, total = self.deviations(spreads), self.sizes.sum()

        names = [column.name for column in self.columns]

        def trait_columns(cluster: int, strength: Floats) -> list[int]:
            chosen = strongest(strength, correlations)
            if names and (name := separating(int(self.ids[cluster]))) in names:
                at = names.index(name)
                if at not in chosen and strength[at] > _MIN_SEPARATING_SCORE:
                    chosen[_MAX_TRAITS - 1 :] = [at]
            return chosen

        def trait(cluster: int, at: int, choice: int) -> Trait:
            column = self.columns[at]
            return {
                "column": column.name,
                "value": column.values[choice] if column.values else None,
                "mean": float(column.means[cluster, choice]),
                "overall": float(self.overall[at][choice]),
                "deviation": deviations[at],
                "is_date": column.is_date,
                "is_flag": column.is_flag,
            }

        segments: list[Segment] = [
            {
                "cluster": int(self.ids[cluster]),
                "size": float(self.sizes[cluster]),
                "share": float(self.sizes[cluster] / total),
                "traits": [
                    trait(cluster, at, choice[at]) for at in trait_columns(cluster, strength)
                ],
            }
            for cluster, strength, choice in zip(listed, strengths, choices, strict=True)
        ]
        if places:
            for segment, figures in zip(segments, places.figures[listed].tolist(), strict=True):
                segment["place"] = dict(zip(_PLACE_KEYS, figures, strict=True))
        return segments

    def _overall(self, column: ColumnProfile) -> Floats:
        if not column.is_longitude:
            return self._average(column, column.means)
        sine, cosine = (
            self._average(column, f(np.radians(column.means))) for f in (np.sin, np.cos)
        )
        return np.degrees(np.arctan2(sine, cosine))

    def _average(self, column: ColumnProfile, values: Floats) -> Floats:
        weights = self.sizes if column.missing is None else self.sizes * (1 - column.missing)
        known = (weights > 0) & np.isfinite(values).all(axis=1)
        if not known.any():
            return np.full(values.shape[1], np.nan)
        return (weights[known] / weights[known].sum()) @ values[known]


def strongest(
    strengths: Floats, correlations: Floats | None = None, least: float = _MIN_SCORE
) -> list[int]:
    """Choose the few columns worth naming, leaving out any that is weak beside the first.

    Each one chosen discounts those correlated with it. Otherwise length, width and height would
    all be named before the one column that tells two clusters of small things apart.
    """
    merits = np.where(strengths > max(least, strengths.max(initial=0) / 4), strengths, 0)
    novelty, chosen = np.ones(len(merits)), list[int]()
    while len(chosen) < _MAX_TRAITS and merits.any():
        chosen.append(at := int((merits * novelty).argmax()))
        merits[at] = 0
        if correlations is not None:
            novelty = np.minimum(novelty, np.maximum(1 - correlations[at] ** 2, 1e-9) ** _DISCOUNT)
    return chosen


def values_of(column: str, categories: Categories) -> tuple[str, ...]:
    return (*categories[column], OTHER) if column in categories else ()
