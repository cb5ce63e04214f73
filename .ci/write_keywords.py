"""Write birchdisk/options/keywords.py, from which editors and type checkers learn the options.

Run it after changing an option: python .ci/write_keywords.py
"""

from collections.abc import Iterable
from pathlib import Path

from birchdisk.options.commands import COMMANDS
from birchdisk.options.declaration import OPTIONS
from birchdisk.options.signature import KEYWORDS, keyword_help

PATH = Path(__file__).parents[1] / "birchdisk" / "options" / "keywords.py"
HEADER = '''\
"""The keywords of the public functions. Do not edit: .ci/write_keywords.py writes this file."""

# ruff: noqa
# fmt: off
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

class _Call(TypedDict, total=False):
    config: str | PathLike[str] | None
    progress: bool
'''


def source() -> str:
    """Options that the same commands take share a base class, so that each is written once."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for keyword, name in KEYWORDS.items():
        groups.setdefault(OPTIONS[name].commands, []).append(keyword)

    def bases(command: str) -> str:
        return ", ".join(_base_name(commands) for commands in groups if command in commands)

    classes = [_base(commands, keywords) for commands, keywords in groups.items()]
    finals = [f"class {name.title()}Keywords({bases(name)}, _Call): ..." for name in COMMANDS]
    finals.append(f"class InspectKeywords({bases('cluster')}): ...\n")
    return "\n".join([HEADER, *classes, *finals, _sweep()])


def _base_name(commands: Iterable[str]) -> str:
    return "_" + "".join(map(str.title, commands))


def _base(commands: Iterable[str], keywords: Iterable[str]) -> str:
    text = f"class {_base_name(commands)}(TypedDict, total=False):\n"
    for keyword in keywords:
        text += f"    {keyword}: {OPTIONS[KEYWORDS[keyword]].kind.annotation} | None\n"
        text += f"    {keyword_help(keyword)!r}\n"
    return text


def _sweep() -> str:
    """A sweep also takes a list of values for each option of `cluster`."""
    text = "class SweepKeywords(TypedDict, total=False):\n    truth: str | None\n"
    for keyword, name in KEYWORDS.items():
        if "cluster" in OPTIONS[name].commands:
            value = OPTIONS[name].kind.annotation
            text += f"    {keyword}: {value} | Sequence[{value}] | None\n"
    return text


if __name__ == "__main__":
    PATH.write_text(source())
