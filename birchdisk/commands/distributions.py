"""Each column's distribution in the largest clusters, laid out for the report and for `inspect`."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Indices
from birchdisk.data.prepare.categories import OTHER
from birchdisk.data.prepare.globe import middle_longitude, nearest_turn
from birchdisk.data.profiles import ColumnProfile, Profiles
from birchdisk.text import cell_text

MAX_CLUSTERS, _MAX_COLUMNS = 12, 24
_MAX_VALUES = 8  # of a category; the rest join OTHER
_AXIS_SHARE = 0.02  # a smaller cluster may lie off the axis, or it could flatten all the others


class Box(NamedTuple):
    """A number in one cluster. Places run from 0 to 1 along the axis."""

    cluster: int
    missing: float
    median: str
    mean: str
    places: list[float]  # of the quantiles; none if the cluster has no value


class Shares(NamedTuple):
    """A category in one cluster."""

    cluster: int
    missing: float
    shares: list[float]  # of the panel's values


class Panel(NamedTuple):
    name: str
    boxes: list[Box]
    ends: tuple[str, str]  # of the boxes' axis
    bars: list[Shares]
    values: list[str]


def panels(profiles: Profiles) -> list[Panel]:
    """Lay out a panel for each of the columns that differ most between clusters, in order."""
    listed = profiles.order[:MAX_CLUSTERS]
    listed = listed[profiles.sizes[listed] > 0]
    columns = (profiles.columns[at] for at in profiles.ranked(profiles.scores(listed, {}), listed))
    drawn = [column for column in columns if column.values or column.quantiles is not None]
    return [
        (_category_panel if column.values else _number_panel)(column, profiles, listed)
        for column in drawn[: _MAX_COLUMNS if len(listed) else 0]
    ]


def _missing(column: ColumnProfile, at: int) -> float:
    return 0 if column.missing is None else float(column.missing[at])


def _number_panel(column: ColumnProfile, profiles: Profiles, listed: Indices) -> Panel:
    assert column.quantiles is not None
    placed = column.quantiles
    if column.is_longitude:  # the boxes on either side of the date line are neighbors
        middle = middle_longitude(np.nan_to_num(column.means[listed, 0]))
        placed = placed + (nearest_turn(column.means, middle) - column.means)
    known = listed[np.isfinite(placed[listed, 0])]
    large = known[profiles.sizes[known] >= _AXIS_SHARE * profiles.sizes[known].sum()]
    low, high = (f(placed[large]) if len(large) else 0.0 for f in (np.min, np.max))
    span = float(high - low)
    boxes = []
    for at in listed:
        quantiles, mean = column.quantiles[at], column.means[at, 0]
        places = np.clip((placed[at] - low) / span if span else 0.5 + placed[at] - low, 0, 1)
        median_text, mean_text = (
            cell_text(value, column.is_date, span / 3) if np.isfinite(value) else ""
            for value in (quantiles[2], mean)
        )
        drawn = places.tolist() if at in known else []
        boxes.append(Box(profiles.ids[at], _missing(column, at), median_text, mean_text, drawn))
    low, high = (nearest_turn(end, 0) if column.is_longitude else end for end in (low, high))
    ends = cell_text(low, column.is_date, span), cell_text(high, column.is_date, span)
    return Panel(column.name, boxes, ends, [], [])


def _category_panel(column: ColumnProfile, profiles: Profiles, listed: Indices) -> Panel:
    shares = np.nan_to_num(column.means[listed])
    # By the sum of shares, not of rows, so that what marks a small cluster is shown too.
    common = np.argsort(-shares[:, :-1].sum(axis=0), kind="stable")[:_MAX_VALUES]
    rest = np.delete(shares, common, axis=1).sum(axis=1)
    values, shares = [column.values[at] for at in common], shares[:, common]
    if rest.any():
        values, shares = [*values, OTHER], np.column_stack([shares, rest])
    bars = [
        Shares(profiles.ids[at], _missing(column, at), own.tolist())
        for at, own in zip(listed, shares, strict=True)
    ]
    return Panel(column.name, [], ("", ""), bars, values)
