"""A run's options: parsed once, laid over a config or a model, and resolved into groups."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from birchdisk.data.csv_format import CsvOptions
from birchdisk.data.prepare.preparation import SPACES
from birchdisk.data.prepare.space import Space
from birchdisk.errors import InputError, suggestion
from birchdisk.options.commands import CURATING
from birchdisk.options.declaration import (
    OPTIONS,
    ClusteringOptions,
    CurationOptions,
    InputOptions,
    Option,
    RunOptions,
    TreeOptions,
    flag,
)
from birchdisk.options.kinds import Kind
from birchdisk.options.methods import IMPLYING_OPTIONS, method_of, methods_with

Group = TypeVar("Group")
_IN_SCIKIT_LEARN = {"random_state": "seed", "sample_weight": "weight"}
_LONGEST_VALUE_SHOWN = 60  # characters; a longer one, such as an array, is named by its type
_SYNONYMS = {"k": "n_clusters", "o": "output", "out": "output", "input": "inputs"}


def _is_for_models(option: Option) -> bool:
    return not set(option.commands) <= set(CURATING)


class Settings:
    """A run's options in groups, with defaults filled in and lengths in the prepared space.

    `given` has only what the user or a model gave, as `parse_options` returns it.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        _check_combination(given)
        self.given = given
        values = {name: given.get(name, option.default) for name, option in OPTIONS.items()}
        values |= {
            name: option.derive(values)
            for name, option in OPTIONS.items()
            if option.derive and name not in given
        }
        self.space = space = SPACES[values["metric"]]
        values["threshold"] = space.bound(values["threshold"], values["criterion"])
        if diameter := values["max_diameter"]:
            values["max_diameter"] = space.bound(diameter, "diameter")
        self.clustering = _group(ClusteringOptions, values)
        self.curation = _group(CurationOptions, values)
        self.input = _group(InputOptions, values)
        self.csv = CsvOptions(*(values[name] for name in CsvOptions._fields))
        self.tree, self.run = _group(TreeOptions, values), _group(RunOptions, values)

    @property
    def gives_a_length(self) -> bool:
        """Whether an option is in the input's units, which scaling or projecting would change."""
        return bool(self.tree.threshold) or self.clustering.max_diameter is not None

    def recorded(self, which: Callable[[Option], bool] = _is_for_models) -> dict[str, Any]:
        """The options to store, None where derived.

        The scheduler may be secret, and a reference may be all its rows: those are omitted.
        """
        return {
            name: self.given.get(name, option.default)
            for name, option in OPTIONS.items()
            if name not in ("scheduler", "against") and which(option)
        }


def canonical_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options under their declared names, and without those that are None."""
    canonical: dict[str, Any] = {}
    for given_name, value in options.items():
        if value is None:
            continue
        name = given_name.strip().lower().replace("-", "_")
        name = _SYNONYMS.get(name, name)
        if name.startswith("no_") and name[3:] in OPTIONS and isinstance(value, bool):
            name, value = name[3:], not value
        if name in canonical:
            raise InputError(f"The option {name} is given twice, once as {given_name!r}. Keep one.")
        canonical[name] = value
    return canonical


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Parse keywords, flags or TOML values. None leaves an option at its default."""
    parsed = {}
    for name, value in canonical_options(options).items():
        if name not in OPTIONS:
            hint = suggestion(_IN_SCIKIT_LEARN.get(name, name), OPTIONS)
            hint = hint or " See birchdisk cluster --help."
            raise InputError(f"There is no option {name!r}.{hint}")
        parsed[name] = parse_value(name, OPTIONS[name].kind, value)
    return parsed


def parse_value(name: str, kind: Kind, value: Any) -> Any:
    """Parse one option's value. A refusal names the flag and the value."""
    try:
        return kind.parse(value)
    except InputError as error:
        reason, shown = str(error).rstrip("."), repr(value)
        if not reason.startswith(shown):
            if len(shown) > _LONGEST_VALUE_SHOWN and not isinstance(value, str):
                shown = f"<{type(value).__name__}>"
            reason = f"{shown} will not do: {reason}"
        raise InputError(f"{flag(name)} {reason}.") from None


def overlay(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `overrides` over `base`, and drop the options of `base` that conflict with them."""
    pairs = [(name, other) for name, option in OPTIONS.items() for other in option.replaces]
    replaced = {name for pair in pairs if overrides.keys() & set(pair) for name in pair}
    for name in IMPLYING_OPTIONS:
        if name in overrides and not _takes(base, name):
            replaced.add("method")
        if "method" in overrides and not _takes(overrides, name):
            replaced.add(name)
    if base.get("refine") != 0 and not _takes(overrides, "refine"):
        replaced.add("refine")
    return {name: value for name, value in base.items() if name not in replaced} | dict(overrides)


def _takes(options: Mapping[str, Any], name: str) -> bool:
    """Whether the method of `options` takes this one. A sweep has a list of methods."""
    methods = found if isinstance(found := method_of(options), list) else [found]
    return any(method in methods_with(name) for method in methods)


def _group(kind: type[Group], values: Mapping[str, Any]) -> Group:
    names = (declared.name for declared in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in names})


def _check_combination(given: Mapping[str, Any]) -> None:
    for name in given:
        for other in given.keys() & OPTIONS[name].replaces:
            raise InputError(
                f"{flag(name)} takes the place of {flag(other)}. Give only one of them."
            )
    method = method_of(given)
    for name in given.keys() & IMPLYING_OPTIONS:
        if not _takes(given, name):
            names = " or ".join(methods_with(name))
            raise InputError(
                f"--method {method} takes no {flag(name)}. Use --method {names}, or leave it out."
            )
    if given.get("n_clusters") == "leaves" and not _takes(given, "leaves"):
        raise InputError(f"--method {method} joins the leaves. Give -k a number, or leave it out.")
    k, levels = given.get("n_clusters"), given.get("levels")
    if isinstance(k, int) and isinstance(levels, tuple) and levels and levels[0] >= k:
        raise InputError(
            f"A level of {levels[0]:,} is no coarser than -k {k}. Give --levels smaller numbers, "
            "or auto, or none."
        )
    if given.get("refine", 1) > 1 and not _takes(given, "refine"):
        raise InputError(f"--method {method} has no centers to refine. Give --refine 0 or 1.")
    if SPACES[metric := given.get("metric", Space.metric)].takes_coordinates:
        for option, is_given, harm in (
            ("--scale standard", given.get("scale") == "standard", "distort the distances"),
            ("--log", given.get("log"), "distort the distances"),
            ("--missing mean", given.get("missing") == "mean", "make up places"),
        ):
            if is_given:
                raise InputError(f"With --metric {metric}, {option} would {harm}. Leave it out.")
    if given.get("missing") == "partial" and not SPACES[metric].is_flat:
        raise InputError(f"--metric {metric} needs all of a row's cells. Use --missing skip.")
    if "scheduler" not in given:
        for name in given.keys() & {"workers", "partition_rows"}:
            raise InputError(f"{flag(name)} is for Dask. Add --scheduler local, or an address.")
    elif given.get("labels_format") == "hdf5" and given.get("refine") != 0:
        raise InputError(
            "Dask workers write their labels in parts, and an HDF5 file has none. "
            "Use --labels-format parquet, or leave out --scheduler."
        )
