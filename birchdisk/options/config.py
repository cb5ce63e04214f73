"""Reading options from a TOML file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from birchdisk.errors import InputError
from birchdisk.options.declaration import OPTIONS, PATH_OPTIONS
from birchdisk.options.kinds import location
from birchdisk.options.settings import canonical_options


def read_config(config: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The keys of a TOML file, with its paths made relative to it."""
    if config is None:
        return {}
    path = Path(location(config))
    options = canonical_options(_read_toml(path))
    for name in options.keys() & {"inputs", "against", "output", "model", *PATH_OPTIONS}:
        options[name] = _beside(path.parent, name, options[name])
    return options


def for_command(config: Mapping[str, Any], command: str) -> dict[str, Any]:
    """The parsed config without the keys that only other commands need."""

    def applies(name: str, value: Any) -> bool:
        if command != "update":
            return command in OPTIONS[name].commands
        if OPTIONS[name].fixed_by_model:  # if such a key has changed, the model is out of date
            return True
        return command in OPTIONS[name].commands and not (name == "refine" and value > 1)

    return {name: value for name, value in config.items() if applies(name, value)}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The config {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"The config {path} is not valid TOML: {error}. Sizes and paths need quotes, "
            "and a path with backslashes needs single ones: 'C:\\data'."
        ) from None


def _beside(folder: Path, name: str, value: Any) -> Any:
    if isinstance(value, list) and name in ("inputs", "against"):
        return [_beside(folder, name, item) for item in value]
    if not isinstance(value, str):
        raise InputError(f"The config's {name} must be a path in quotes, not {value!r}.")
    return value if "://" in value else str(folder / location(value.replace("\\", "/")))
