"""The columns of the labels file.

A new column is a line in `COLUMNS`, and the attribute of `Labels` (model/labels.py) of that name.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class LabelColumn(NamedTuple):
    name: str
    dtype: type
    if_skipped: float  # its value in a row that got no cluster
    is_ranking: bool = False  # a list of `--top` values, and absent without that option


COLUMNS = (
    LabelColumn("cluster", np.int32, -1),
    LabelColumn("distance", np.float32, np.nan),
    LabelColumn("outlier", np.bool_, False),
    LabelColumn("score", np.float32, np.nan),
    LabelColumn("nearest", np.int32, -1, is_ranking=True),
    LabelColumn("nearest_distances", np.float32, np.nan, is_ranking=True),
)


PROBABILITY = LabelColumn("probability", np.float32, np.nan)


def label_columns(top: int, optional: Sequence[LabelColumn] = ()) -> list[LabelColumn]:
    return [column for column in COLUMNS if top or not column.is_ranking] + list(optional)


def parent_names(n_levels: int) -> list[str]:
    return [f"parent_{level + 1}" for level in range(n_levels)]


def optional_columns(has_probabilities: bool, n_levels: int) -> tuple[LabelColumn, ...]:
    """Those that only some models give."""
    parents = (LabelColumn(name, np.int32, -1) for name in parent_names(n_levels))
    return (PROBABILITY, *parents) if has_probabilities else tuple(parents)
