"""Showing a function's `**options` by name to `help()` and `inspect.signature`."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from birchdisk.options.declaration import OPTIONS

Function = TypeVar("Function", bound=Callable[..., Any])

KEYWORDS = {"k": "n_clusters"} | {name: name for name in OPTIONS}  # and the option that each sets
_OTHER_HELP = {
    "k": "short for `n_clusters`",
    "config": "a TOML file of options",
    "progress": "show progress on stderr",
    "truth": "a column of true classes",
}


def keyword_help(keyword: str) -> str:
    """An option's help, with any flag that it mentions spelled as a keyword."""
    text = _OTHER_HELP.get(keyword) or OPTIONS[keyword].help
    return re.sub(r"(?<!\S)--?([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", text)


def shows_options(function: Function) -> Function:
    """List the keys of `**options: Unpack[...]` in the signature and the docstring."""
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    types = get_args(options.annotation)[0].__annotations__
    doc = (
        f"{inspect.getdoc(function)}\n\n"
        "An option left at None comes from `config`, from a model, or is its default.\n\n"
        "Keyword Args:"
    )
    for name in filter(types.__contains__, KEYWORDS | _OTHER_HELP):
        default = False if name == "progress" else None
        parameters.append(
            inspect.Parameter(name, options.KEYWORD_ONLY, default=default, annotation=types[name])
        )
        doc += f"\n    {name}: {keyword_help(name)}"
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = doc
    return function
