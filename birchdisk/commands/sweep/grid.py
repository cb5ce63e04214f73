"""From options with several values each to the list of runs."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from birchdisk.errors import InputError
from birchdisk.options.declaration import OPTIONS, flag
from birchdisk.options.kinds import NAMES
from birchdisk.options.settings import overlay, parse_options

BUDGETS = ("tree_memory", "memory")
_MAX_RUNS = 10_000


@dataclass(frozen=True)
class Grid:
    values: dict[str, list[Any]]  # parsed, for each option that was given

    @property
    def budget(self) -> str:
        """The option that results are set against: the one of the two that varies."""
        return max(BUDGETS, key=lambda name: min(len(self.values.get(name, ())), 2))

    @property
    def crossed(self) -> list[str]:
        """The other options that have several values."""
        return [name for name in self.values if len(self.values[name]) > 1 and name != self.budget]

    def runs(self) -> list[dict[str, Any]]:
        names = [*(name for name in self.values if name != self.budget), self.budget]
        combinations = itertools.product(*(self.values[name] for name in names))
        return [dict(zip(names, combination, strict=True)) for combination in combinations]


def grid_of(given: Mapping[str, Any], configured: Mapping[str, Any] | None = None) -> Grid:
    """From the options of a call, laid over those of its config file."""
    values = overlay(_parsed(configured or {}), _parsed(given))
    if not values.keys() & set(BUDGETS):
        raise InputError(
            "sweep needs budgets to try. Give --tree-memory or --memory a list, "
            "such as --tree-memory 32KiB,128KiB,512KiB."
        )
    if (n_runs := math.prod(map(len, values.values()))) > _MAX_RUNS:
        raise InputError(f"That is {n_runs:,} runs, and the limit is {_MAX_RUNS:,}. Cross fewer.")
    if any(values.get("threshold", ())) and values.get("scale", ["auto"]) == ["auto"]:
        values["scale"] = ["none"]  # for --threshold 0 too, or the runs could not be compared
    return Grid(values)


def described(run: Mapping[str, Any], names: Iterable[str]) -> str:
    return " ".join(f"{flag(name)} {OPTIONS[name].kind.show(run[name])}" for name in names)


def _parsed(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: _alternatives(name, given) for name, given in options.items()}


def _alternatives(name: str, given: Any) -> list[Any]:
    if name not in OPTIONS:
        parse_options({name: given})  # which says what may have been meant
    if "cluster" not in OPTIONS[name].commands:
        raise InputError(f"sweep does not take the option {name}. Leave it out.")
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    items = list(given) if several else [given]
    if OPTIONS[name].kind is NAMES:
        items = [items] if several and all(isinstance(item, str) for item in items) else items
    elif not OPTIONS[name].kind.may_hold_commas:
        items = [word.strip() for item in items for word in str(item).split(",") if word.strip()]
    if not items:
        raise InputError(f"{flag(name)} has no value. Give it one or more, or leave it out.")
    if name == "scheduler" and not all(isinstance(item, str) for item in items):
        raise InputError("Each run is a process of its own. Give the scheduler as an address.")
    return list(dict.fromkeys(parse_options({name: item}).get(name) for item in items))
