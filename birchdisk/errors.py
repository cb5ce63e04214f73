"""The errors that users see. Each message gives the cause and the remedy."""

import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple


class BirchdiskError(Exception):
    """The run failed."""

    exit_code = 1


class InputError(BirchdiskError, ValueError):
    """The input or the options are wrong."""

    exit_code = 2


class NoRowsError(InputError):
    """An input has no data files, or only empty ones. For `update`, that means no new rows."""


class BudgetError(InputError):
    """The run cannot fit in the memory that it was given."""

    needed_bytes = 0


class Misfit(NamedTuple):
    partition: str
    paths: list[str]  # one file, or several that are too small to tell alone
    n_rows: int
    causes: list[str]
    features: list[str]


class DriftError(BirchdiskError):
    """`update` held back new rows that do not fit the model.

    OUT is unchanged, unless `on_drift="skip"` has taken in the other files.
    """

    exit_code = 3

    def __init__(self, message: str, misfits: Sequence[Misfit] = ()) -> None:
        super().__init__(message)
        self.misfits = misfits
        # The files and the partitions that do not fit, each with its features.
        self.files = {path: misfit.features for misfit in misfits for path in misfit.paths}
        self.partitions: dict[str, list[str]] = {}
        for misfit in misfits:
            names = self.partitions.get(misfit.partition, []) + misfit.features
            self.partitions[misfit.partition] = list(dict.fromkeys(names))


class OpeningBudgetError(BudgetError):
    """An input is too large to open. `needed_bytes` is what the input adds to a run."""

    def __init__(self, task: str, needed_bytes: int, advice: str = "") -> None:
        super().__init__(task, needed_bytes, advice)  # all of them, so that it pickles
        self.task, self.needed_bytes, self.advice = task, needed_bytes, advice

    def __str__(self) -> str:
        return f"There is too little memory for {self.task}.{self.advice}"


class ConversionBudgetError(OpeningBudgetError):
    """The child that converts an input cannot fit. `needed_bytes` is the child's alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the known name nearest to `name`, if any."""
    import difflib  # only a mistake needs it, and every start would pay

    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra) from error


def missing_extra(module: str, extra: str) -> InputError:
    return InputError(
        f"This needs {module}: install birchdisk with its '{extra}' extra, "
        f"as in: pip install '.[{extra}]'"
    )
