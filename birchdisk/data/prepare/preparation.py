"""From the input's rows to the space that is clustered: missing cells, then a list of steps."""

import re
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices, Rows
from birchdisk.data.prepare.categories import Categories, category_features
from birchdisk.data.prepare.filling import fill_gaps
from birchdisk.data.prepare.globe import Globe
from birchdisk.data.prepare.space import Space, Sphere
from birchdisk.data.prepare.steps import Logarithm, Standardization, Step
from birchdisk.data.report import PreparationFacts
from birchdisk.data.source import Block
from birchdisk.errors import InputError
from birchdisk.text import name_list

# Squares of larger values, summed, would overflow.
LARGEST_VALUE = 1e100
LARGEST_WEIGHT = 1e30
FILLING_RULES = ("partial", "mean")  # of --missing: those that label a row with gaps
_CACHED_CELLS = 2**15  # float64 values that stay in the processor's cache
SPACES: dict[str, type[Space]] = {kind.metric: kind for kind in (Space, Sphere, Globe)}
_STEPS: dict[str, type] = {kind.name: kind for kind in (Logarithm, Standardization, Sphere, Globe)}
_WEIGHT, _ZERO_VECTOR, _TOTAL = -3, -2, -1  # places among the counts of skipped rows


class SkippedRows(NamedTuple):
    counts: Indices  # by cause: each feature, the weight, a zero vector; then the rows in all

    @classmethod
    def none(cls, n_features: int) -> Self:
        return cls(np.zeros(n_features + 3, np.int64))

    @property
    def n_rows(self) -> int:
        return int(self.counts[_TOTAL])


class Prepared(NamedTuple):
    """A block in the space that is clustered."""

    rows: Rows  # the usable rows, all finite
    weights: Floats  # theirs; empty if the input has none
    usable: Flags | None  # over the block's rows; None if all are
    skipped: SkippedRows
    raw: Rows  # the block as read

    def with_positive_weight(self) -> tuple[Rows, Floats]:
        if self.weights.all():
            return self.rows, self.weights
        return self.rows[self.weights > 0], self.weights[self.weights > 0]

    def raw_positions(self, positions: Indices) -> Indices:
        return positions if self.usable is None else np.flatnonzero(self.usable)[positions]

    def padded(self, values: np.ndarray, fill: float) -> np.ndarray:
        """A value for each row as read, from one for each usable row."""
        if self.usable is None:
            return values
        padded = np.full((len(self.usable), *values.shape[1:]), fill, values.dtype)
        padded[self.usable] = values
        return padded


@dataclass(frozen=True)
class Preparation:
    features: tuple[str, ...]
    missing: str | None = None
    steps: tuple[Step, ...] = ()
    categories: Categories = field(default_factory=dict)  # the reader makes their features
    mean: Floats | None = None  # of each feature as read, if they were measured
    sentinels: Floats | None = None  # for each feature, the values that are missing cells, or NaN
    dates: tuple[str, ...] = ()  # the features that are days since 1970
    # Prepared points that fill gaps under --missing partial. A model's are its prototypes.
    donors: Floats | None = field(default=None, compare=False)
    is_projected: bool = field(default=False, compare=False)  # so no feature is a user's column

    @classmethod
    def unmeasured(
        cls, features: tuple[str, ...], metric: str, missing: str | None, categories: Categories
    ) -> Self:
        """The preparation, but for the steps that must be fitted to the rows."""
        space = SPACES[metric].of(features)
        return cls(features, missing, () if type(space) is Space else (space,), categories)

    @property
    def space(self) -> Space:
        return next((step for step in self.steps if isinstance(step, Space)), Space())

    @property
    def globe(self) -> Globe | None:
        """Its space, if results can be drawn on a map."""
        return self.space if isinstance(self.space, Globe) else None

    @property
    def width(self) -> int:
        """The number of values in a prepared row."""
        return self.space.width(len(self.features))

    @property
    def longitude(self) -> str | None:
        """The feature whose values go around, under the haversine metric."""
        return self.features[self.globe.longitude] if self.globe else None

    @property
    def is_measured(self) -> bool:
        """Whether making it took a scan."""
        return self.mean is not None

    @property
    def is_standardized(self) -> bool:
        return any(isinstance(step, Standardization) for step in self.steps)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The input column that each feature comes from."""
        owners = {
            feature: column
            for column, values in self.categories.items()
            for feature in category_features(column, values)
        }
        return tuple(owners.get(name) or re.sub(r"\[\d+\]$", "", name) for name in self.features)

    @property
    def in_category(self) -> Flags:
        """Which features are a category's. The mean of one is the share of rows with its value."""
        return np.array([column in self.categories for column in self.columns])

    @property
    def logged_columns(self) -> list[str]:
        steps = (step for step in self.steps if isinstance(step, Logarithm))
        axes = (axis for step in steps for axis in np.flatnonzero(step.logged))
        return list(dict.fromkeys(self.columns[axis] for axis in axes))

    def described(self) -> PreparationFacts:
        categories = {column: list(values) for column, values in self.categories.items()}
        standardized, log = self.is_standardized, self.logged_columns
        facts = PreparationFacts(standardized=standardized, log=log, categories=categories)
        if self.sentinels is not None:
            ends = (one[~np.isnan(one)].tolist() for one in self.sentinels)
            facts["sentinels"] = {n: one for n, one in zip(self.features, ends, strict=True) if one}
        if self.globe:
            latitude, longitude = (self.features[at] for at in self.globe.coordinate_axes)
            facts["coordinates"] = {"latitude": latitude, "longitude": longitude}
        return facts

    def parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain facts and arrays, for the model file."""
        facts = {
            "features": self.features,
            "missing": self.missing,
            "metric": self.space.metric,
            "steps": [step.name for step in self.steps],
            "categories": self.categories,
            "dates": self.dates,
        }
        arrays = {name: array for step in self.steps for name, array in step.arrays().items()}
        optional = {"mean": self.mean, "sentinels": self.sentinels}
        return facts, arrays | {name: one for name, one in optional.items() if one is not None}

    @classmethod
    def from_parts(cls, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        kinds = (_STEPS[name] for name in facts["steps"])
        steps = tuple(kind(*(arrays[part.name] for part in fields(kind))) for kind in kinds)
        categories = {column: tuple(values) for column, values in facts["categories"].items()}
        features, dates = tuple(facts["features"]), tuple(facts["dates"])
        mean, sentinels = arrays.get("mean"), arrays.get("sentinels")
        return cls(features, facts["missing"], steps, categories, mean, sentinels, dates)

    def apply(self, block: Block, first_row: int = 0) -> Prepared:
        (rows, _, is_complete, _), usable, skip_counts = self.screen(block, first_row)
        if self.missing == "mean" and self.mean is not None and not is_complete:
            rows = np.where(np.isfinite(rows), rows, self.mean)
        weights = np.empty(0) if block.weights is None else block.weights
        if not usable.all():
            rows, weights = rows[usable], weights[usable] if len(weights) else weights
        space = self.space
        rows = self._to_singles(rows) if space.holds_singles(rows.shape[1]) else self.to_space(rows)
        if self.missing == "partial" and not is_complete:
            assert self.donors is not None
            rows = rows.copy() if rows is block.rows else rows
            fill_gaps(rows, self.donors)
        if not space.keeps_magnitudes and not (nonzero := rows.any(axis=1)).all():
            positions = np.flatnonzero(usable)[~nonzero]
            if self.missing == "error":
                raise self._missing_error(first_row + positions[0], "is a zero vector")
            skip_counts[_ZERO_VECTOR], usable[positions] = len(positions), False
            rows, weights = rows[nonzero], weights[nonzero] if len(weights) else weights
        skip_counts[_TOTAL] = len(usable) - len(rows)
        skipped = SkippedRows(skip_counts)
        return Prepared(rows, weights, usable if skipped.n_rows else None, skipped, block.rows)

    def without_sentinels(self, rows: Rows) -> Rows:
        """The rows with NaN for each sentinel: a copy, if there is any."""
        if self.sentinels is None:
            return rows
        result = rows
        for axis, end in np.argwhere(~np.isnan(self.sentinels)):
            if (are_sentinels := has_value(rows[:, axis], self.sentinels[axis, end])).any():
                result = rows.copy() if result is rows else result
                result[are_sentinels, axis] = np.nan
        return result

    def screen(self, block: Block, first_row: int) -> tuple[Block, Flags, Indices]:
        """The block without sentinels, its usable rows, and how many others each cause has."""
        rows, weights = self.without_sentinels(block.rows), block.weights
        is_complete = rows is block.rows and _is_in_range(block)
        usable: Flags = np.ones(len(rows), np.bool_)
        skip_counts = SkippedRows.none(len(self.features)).counts
        self.space.refuse_out_of_range(rows, first_row, self.features)
        if not is_complete:
            present = np.isfinite(rows)
            if (huge := present & (np.abs(rows) > np.float64(LARGEST_VALUE))).any():
                row, axis = np.argwhere(huge)[0]
                raise InputError(
                    f"Row {first_row + row:,} has {rows[row, axis]:g} in {self.features[axis]!r}, "
                    f"beyond the limit of {LARGEST_VALUE:g}. Rescale it, or store a null instead."
                )
            if self.missing == "error":
                row, axis = np.argwhere(~present)[0]
                what = f"has no value in {self._cell_name(axis)!r}"
                raise self._missing_error(first_row + row, what)
            usable[:] = self._have_enough(present)
            skip_counts[:_WEIGHT] = (~present[~usable]).sum(axis=0)
        if weights is not None:
            known = np.isfinite(weights)
            if len(wrong := np.flatnonzero(known & ((weights < 0) | (weights > LARGEST_WEIGHT)))):
                raise InputError(
                    f"Row {first_row + wrong[0]:,} has the weight {weights[wrong[0]]:g}. "
                    f"Give --weight a column of values from 0 to {LARGEST_WEIGHT:g}."
                )
            if self.missing == "error" and not known.all():
                raise self._missing_error(first_row + int(np.argmin(known)), "has no weight")
            usable &= known
            skip_counts[_WEIGHT] = np.count_nonzero(~known)
        return Block(rows, weights, is_complete), usable, skip_counts

    def _have_enough(self, present: Flags) -> Flags:
        """Which rows have the cells that the rule of `--missing` asks for."""
        if self.missing == "partial":  # a category is one cell, however many features it has
            cells = present[:, self._first_axes] if self.categories else present
            return 2 * np.einsum("ij->i", cells, dtype=np.int32) >= cells.shape[1]
        if self.missing == "mean":  # a row with no cell, such as a null vector, tells nothing
            return np.asarray(present.any(axis=1)) | (len(self.features) == 1)
        return np.asarray(present.all(axis=1))

    @cached_property
    def _first_axes(self) -> Flags:
        """All features but the further ones of each category."""
        columns = np.array(self.columns)
        return ~self.in_category | np.r_[True, columns[1:] != columns[:-1]]

    def _missing_error(self, row: int, what: str) -> InputError:
        rules = "skip" if self.space.takes_coordinates else "skip or mean"
        return InputError(f"Row {row:,} {what}. Correct the input, or use --missing {rules}.")

    def _cell_name(self, axis: int) -> str:
        return self.columns[axis] if self.in_category[axis] else self.features[axis]

    def to_space(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step.apply(rows)
        return rows

    def _to_singles(self, rows: Rows) -> Rows:
        singles, step = np.empty(rows.shape, np.float32), _CACHED_CELLS // rows.shape[1] + 1
        for start in range(0, len(rows), step):
            singles[start : start + step] = self.to_space(rows[start : start + step])
        return singles

    def to_input_units(self, points: Floats) -> Floats:
        for step in reversed(self.steps):
            points = step.invert(points)
        return points

    def unit_sizes(self, point: Floats) -> Floats:
        """For each feature, the input's units in one prepared unit, near a prepared point."""
        sizes = np.ones(len(point))
        for step in reversed(self.steps):
            sizes, point = sizes * step.slope(point), step.invert(point[None])[0]
        return sizes

    def without_unit_length(self) -> "Preparation":
        """For means of prepared rows, which the cosine metric leaves shorter than 1."""
        steps = tuple(step for step in self.steps if not isinstance(step, Sphere))
        return replace(self, steps=steps)

    def advice_on(self, skipped: SkippedRows) -> str:
        """For a message: the columns that cost the most rows, and then the remedy."""
        if self.is_projected:
            n_empty = int(skipped.counts[_ZERO_VECTOR])
            return (
                f"{skipped.n_rows - n_empty:,} rows, and {n_empty:,} have no value in any column "
                "that the components use. Fill in or remove those rows, or use --project none"
            )
        names = list(map(repr, self.columns))
        counts = zip([*names, "the weight", "zero vectors"], skipped.counts.tolist(), strict=False)
        worst = dict(sorted(counts, key=lambda cause: cause[1]))
        ranked = sorted((name for name in worst if worst[name]), key=lambda name: -worst[name])
        listed = [f"{name} ({worst[name]:,} row{'s' * (worst[name] > 1)})" for name in ranked]
        causes = name_list(listed, most=5)
        remedy = "Leave those columns out with --exclude, or fill them with --missing mean"
        if (skipped.counts[: len(names)] == skipped.n_rows).all():  # no column is to blame
            remedy = "Those rows hold no value at all, so fill them in or remove them"
        if len(set(names)) == 1 < len(names) and not self.categories:  # a single vector
            remedy = "Fill in the vectors"
        if self.space.takes_coordinates:
            remedy = "Fill in the coordinates"
        return f"{causes}. {remedy}"

    def refuse_if_mostly_missing(self, n_rows: int, skipped: SkippedRows, fitting: bool) -> None:
        n_skipped = skipped.n_rows
        if not n_skipped or not (
            (fitting and n_skipped == n_rows)
            or (self.missing in (None, "partial") and 2 * n_skipped > n_rows)
        ):
            return
        advice = self.advice_on(skipped)
        if n_skipped == n_rows:
            raise InputError(f"No row is complete: values are missing in {advice}.")
        raise InputError(
            f"{n_skipped:,} of {n_rows:,} rows have missing values, in {advice}, "
            "or accept the loss with --missing skip."
        )


def has_value(cells: Rows, value: float) -> Flags:
    """Flag the cells that hold this value, also where their file's number type has rounded it."""
    if value % 1 or abs(value) > 2**64:
        return np.isclose(cells, np.float64(value), rtol=2**-23, atol=0)
    if (single := np.float32(value)) != np.float64(value):
        return np.equal(cells, np.float64(value)) | np.equal(cells, single)
    return np.equal(cells, np.float64(value))


def _is_in_range(block: Block) -> bool:
    """Whether every cell is within the limit. A NaN fails both comparisons."""
    return block.is_in_range or (
        float(block.rows.min()) >= -LARGEST_VALUE and float(block.rows.max()) <= LARGEST_VALUE
    )
