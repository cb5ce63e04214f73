"""The page's tables of clusters and of example rows, column by column."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from birchdisk.commands.phrases import no_trait_text, place_texts, trait_texts
from birchdisk.commands.report.findings import MAX_LISTED, Findings, mean_of
from birchdisk.data.arrays import Floats
from birchdisk.data.prepare.categories import category_features
from birchdisk.data.prepare.globe import KM_PER_DEGREE
from birchdisk.data.profiles import Places, values_of
from birchdisk.data.report import Reason
from birchdisk.model.feature_statistics import correlations, feature_spreads, separating_column
from birchdisk.text import cell_text, numeral

MAX_COLUMNS = 10
_FULL_COLOR = 2.5  # in deviations
_DOMINANT_SHARE = 0.9


class Cell(NamedTuple):
    text: str
    strength: float = 0  # from -1, far below the mean, to 1


class ShownTrait(NamedTuple):
    high: bool | None
    name: str
    value: str
    usual: str


class ProfileTables:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._profiles = findings, findings.profiles
        profiles, model = findings.profiles, findings.model
        # Under the cosine metric the entries are directions, as the centers are.
        are_comparable = model.preparation.space.keeps_magnitudes or not findings.stored_profiles
        self._spreads = feature_spreads(model) if are_comparable else {}
        self._deviations = profiles.deviations(self._spreads)
        self.listed = profiles.order[:MAX_LISTED]
        self._scores = profiles.scores(self.listed, self._spreads)
        self._shown = profiles.ranked(self._scores, self.listed)[:MAX_COLUMNS]
        if len(profiles.columns) <= MAX_COLUMNS:
            self._shown.sort()
        self._axes = {name: axis for axis, name in enumerate(model.features)}
        features = self._axes.keys() | model.preparation.categories.keys()
        self._recorded = [at for at in self._shown if profiles.columns[at].name in features]
        self._usual_degrees = float(np.median(findings.radii)) / KM_PER_DEGREE
        self.names = [column.name for column in profiles.columns]
        self.columns = [self.names[at] for at in self._shown]
        self.example_columns = [self.names[at] for at in self._recorded]

    @property
    def scores(self) -> Floats:
        """Each listed cluster's gap from all rows, by column; for a category, its largest."""
        return np.column_stack([scores.max(axis=1) for scores in self._scores])

    @property
    def dominant(self) -> tuple[str, float] | None:
        """The feature, if any, whose scale lets it decide nearly alone; and its share."""
        entries, features = self._findings.entries, self._findings.model.features
        variance = np.average((entries.mean - mean_of(entries)) ** 2, 0, entries.weight)
        if (
            len(features) < 3
            or self._findings.has_vectors
            or variance.max() <= _DOMINANT_SHARE * variance.sum()
        ):
            return None
        return features[variance.argmax()], variance.max() / variance.sum()

    def overall(self) -> list[Cell]:
        return [self._cell(at, self._profiles.overall[at]) for at in self._shown]

    def clusters(self) -> list[dict[str, Any]]:
        findings, profiles = self._findings, self._profiles
        related = correlations(findings.model, self.names)
        places = Places.of(findings.model.preparation, findings.centers, findings.radii)
        separating = partial(separating_column, findings.model)
        segments = profiles.segments(MAX_LISTED, self._spreads, related, separating, places)
        typical_radius = float(np.median(findings.radii))
        return [
            {
                **segment,
                "place": (place := "".join(place_texts(segment))),
                "no_trait": place or no_trait_text(segment, findings.model.clusters.is_round),
                "outliers": findings.outliers[at],
                "radius": numeral(findings.radii[at], typical_radius),
                "traits": [
                    ShownTrait(trait["mean"] > trait["overall"], *trait_texts(trait))
                    for trait in segment["traits"]
                ],
                "cells": [self._cell(c, profiles.columns[c].means[at]) for c in self._shown],
            }
            for at, segment in zip(self.listed, segments, strict=True)
        ]

    def examples(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """`rows` with their cells, and an outlier with the traits that make it one."""
        shown = []
        for row in rows:
            values = np.full(len(self._axes), np.nan)
            values[: len(row["values"])] = np.array(row["values"], np.float64)
            cells = [self._example_cell(at, values) for at in self._recorded if row["values"]]
            reasons = (one for one in row.get("reasons", []) if one["column"] in self.names)
            shown.append(row | {"cells": cells, "traits": list(map(_shown_reason, reasons))})
        return shown

    def _cell(self, at: int, means: Floats, trimmed: bool = False) -> Cell:
        if not np.isfinite(means).all():
            return Cell("missing")
        column, place, deviation = self._profiles.columns[at], means.argmax(), self._deviations[at]
        gaps = column.gaps(means, self._profiles.overall[at])
        score = gaps[place] / (deviation or np.inf)
        if self._findings.model.preparation.globe and self.names[at] in self._axes:
            # Enough digits to tell places within one cluster apart.
            deviation = min(deviation, self._usual_degrees) or deviation
        strength = float(np.clip(np.nan_to_num(score) / _FULL_COLOR, -1, 1))
        if column.values:
            return Cell(f"{column.values[place]} {means[place]:.0%}", strength)
        return Cell(cell_text(means[0], column.is_date, deviation, trimmed), strength)

    def _example_cell(self, at: int, cells: Floats) -> Cell:
        name, categories = self.names[at], self._findings.model.preparation.categories
        if name not in categories:
            value = cells[[self._axes[name]]]
            cell = self._cell(at, value, trimmed=value[0] % 1 == 0)
            # A row of any length has no color against centers of length 1.
            is_direction = (
                not self._findings.model.preparation.space.keeps_magnitudes and self._spreads
            )
            return Cell(cell.text) if is_direction else cell
        marks = cells[[self._axes[one] for one in category_features(name, categories[name])]]
        return Cell(
            "missing" if np.isnan(marks[0]) else values_of(name, categories)[marks.argmax()]
        )


def _shown_reason(reason: Reason) -> ShownTrait:
    name, value, usual = reason["column"], reason["value"], reason["usual"]
    if isinstance(value, str) or isinstance(usual, str):  # a category, which has no direction
        return ShownTrait(None, name, str(value), str(usual))
    gap = abs(value - usual)
    return ShownTrait(value > usual, name, numeral(value, gap, True), numeral(usual, gap, True))
