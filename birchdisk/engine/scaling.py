"""Settling, before any row is read, how a new model will prepare its features."""

import numpy as np

from birchdisk.data.arrays import Flags
from birchdisk.data.preparation import Preparation
from birchdisk.data.units import share_a_unit
from birchdisk.errors import InputError, suggestion
from birchdisk.model.model import Model
from birchdisk.options.settings import Settings
from birchdisk.read import TableSource


def with_settled_scale(settings: Settings, source: TableSource, match: Model | None) -> Settings:
    """The settings, with `--scale auto` turned into `none` or `standard`, as in any `match`."""
    options = settings.input
    logged = logged_features(unmeasured(settings, source), options.log)
    if options.scale != "auto":
        return settings
    given = dict(settings.given)
    if gives_a_length(settings) or not settings.space.is_flat:
        standardize = False
    elif match:  # ids can only be kept for clusters of the same kind
        standardize = match.preparation.is_standardized
        if logged_columns := match.preparation.logged_columns:
            given.setdefault("log", tuple(logged_columns))
    else:
        is_mixed = bool(source.categories) or logged.any() != logged.all()
        standardize = is_mixed or not share_a_unit(source.features)
    return Settings({**given, "scale": "standard" if standardize else "none"})


def gives_a_length(settings: Settings) -> bool:
    """Whether an option is in the input's units, which standardizing would change."""
    return bool(settings.tree.threshold) or settings.clustering.max_diameter is not None


def unmeasured(settings: Settings, source: TableSource) -> Preparation:
    options = settings.input
    return Preparation.unmeasured(
        source.features, options.metric, options.missing, source.categories
    )


def logged_features(preparation: Preparation, names: tuple[str, ...]) -> Flags:
    """Which features `--log` names. A vector's name stands for all of its items."""
    if not names:
        return np.zeros(len(preparation.features), np.bool_)
    numbers = [name for name in preparation.columns if name not in preparation.categories]
    for name in names:
        if name not in numbers:
            raise InputError(
                f"--log names {name!r}, which is not a numeric feature.{suggestion(name, numbers)} "
                "Leave it out of --log or, if it holds numbers, name it in --columns too."
            )
    return np.array([column in names for column in preparation.columns])
