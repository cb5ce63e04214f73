"""Settling, before any row is read, how a new model will prepare its features."""

from dataclasses import replace

import numpy as np

from birchdisk.data.arrays import Flags
from birchdisk.data.prepare.preparation import FILLING_RULES, Preparation
from birchdisk.data.prepare.sentinels import MAX_MARKS
from birchdisk.errors import InputError, suggestion
from birchdisk.model.model import Model
from birchdisk.options.settings import Settings
from birchdisk.projection.recipe import MAX_DENSE
from birchdisk.read import InputSource


def with_settled_scale(settings: Settings, source: InputSource, match: Model | None) -> Settings:
    """The settings, with the defaults that depend on the columns, as in any `match`."""
    options, given = settings.input, dict(settings.given)
    if settled := source.transform.settled_options(options.scale):
        return Settings(given | settled)
    logged = logged_features(unmeasured(settings, source), options.log)
    if settings.space.is_flat and "vector" not in source.roles.values():
        given.setdefault("missing", "partial")
    if options.scale != "auto":
        return Settings(given)
    if settings.gives_a_length or not settings.space.is_flat:
        standardize, skewed = False, []
    elif match:  # ids can only be kept for clusters of the same kind
        standardize, skewed = match.preparation.is_standardized, match.preparation.logged_columns
    elif source.n_features > MAX_DENSE:  # terms or genes: the rare ones would drown the rest
        standardize, skewed = False, []
    else:
        standardize = logged.any() != logged.all() or not source.survey.shares_unit
        skewed = list(source.survey.skewed)
    given.setdefault("log", tuple(skewed))
    return Settings({**given, "scale": "standard" if standardize else "none"})


def unmeasured(settings: Settings, source: InputSource) -> Preparation:
    options = settings.input
    preparation = Preparation.unmeasured(
        source.features, options.metric, options.missing, source.categories
    )
    sentinels = None
    if options.missing in FILLING_RULES and (found := source.survey.sentinels):
        sentinels = np.array([found.get(name, [np.nan] * MAX_MARKS) for name in source.features])
    is_projected = source.transform.changes_rows
    return replace(preparation, sentinels=sentinels, dates=source.dates, is_projected=is_projected)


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
