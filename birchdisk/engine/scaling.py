"""Settling, before any row is read, how a new model will prepare its features."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from birchdisk.data.arrays import Flags
from birchdisk.data.prepare.preparation import FILLING_RULES, Preparation
from birchdisk.data.prepare.sentinels import declared_sentinels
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
    preparation = unmeasured(settings, source)
    logged = logged_features(preparation, options.log)
    inherited = match.settings.get("sentinels") or () if match else ()
    own = (entry for entry in options.sentinels if "=" in entry and entry not in inherited)
    _require_numeric(preparation, (entry.rpartition("=")[0] for entry in own), "--sentinels")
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
    found = {
        name: values
        for name, values in source.survey.sentinels.items()
        if options.missing in FILLING_RULES or declared_sentinels(options.sentinels, name)
    }
    lines = (found.get(name, ()) for name in preparation.columns)
    sentinels = np.column_stack([*zip_longest(*lines, fillvalue=np.nan)]) if found else None
    is_projected = source.transform.changes_rows
    return replace(preparation, sentinels=sentinels, dates=source.dates, is_projected=is_projected)


def logged_features(preparation: Preparation, names: tuple[str, ...]) -> Flags:
    """Which features `--log` names. A vector's name stands for all of its items."""
    if not names:
        return np.zeros(len(preparation.features), np.bool_)
    _require_numeric(preparation, names, "--log")
    return np.array([column in names for column in preparation.columns])


def _require_numeric(preparation: Preparation, names: Iterable[str], option: str) -> None:
    for name in names:
        if name in preparation.categories or name not in preparation.columns:
            hint = suggestion(name, [c for c in preparation.columns if c != name])
            raise InputError(
                f"{option} names {name!r}, which is not a numeric feature.{hint} "
                f"Leave it out of {option} or, if it holds numbers, name it in --columns too."
            )
