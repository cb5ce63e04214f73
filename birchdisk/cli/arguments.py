"""The command line's grammar. It imports no library, so that `--help` is quick."""

import argparse
from typing import Any, NoReturn

from birchdisk import __version__
from birchdisk.errors import InputError, suggestion
from birchdisk.options.commands import ALL_COMMANDS
from birchdisk.options.declaration import OPTIONS, flag
from birchdisk.options.kinds import INPUTS, NAMES, SENTINELS, SWITCH
from birchdisk.system.streams import print_output


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def _print_message(self, message: str, file: Any = None) -> None:
        print_output(message.rstrip("\n"))  # argparse would hide a failure to write the help


class _Joining(argparse.Action):
    """Adds to a list that is given again, where argparse would keep only the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{values}" if earlier else values)


def parse_arguments(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the options that were given, under their Python names."""
    parser = _Parser(prog="birchdisk", description="Out-of-core BIRCH clustering.")
    parser.add_argument("--version", action="version", version=f"birchdisk {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        for name, (about, *_) in ALL_COMMANDS.items()
    }
    for name in commands.keys() & arguments:  # declaring them all would slow every start
        _add_arguments(commands[name], name)

    if not arguments or arguments[0] not in commands:
        parser.parse_args(arguments or ["--help"])
    command = commands[arguments[0]]
    given, unknown = command.parse_known_intermixed_args(arguments[1:])
    if unknown:
        flags = [name for action in command._actions for name in action.option_strings]
        raise InputError(
            f"{arguments[0]} does not take {unknown[0]}."
            + (suggestion(unknown[0], flags) or f" See {command.prog} --help.")
        )
    return arguments[0], {
        name: value for name, value in vars(given).items() if value not in (None, [])
    }


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    if needs := ALL_COMMANDS[name].needs:
        if "model" in needs:
            add("model", nargs="?", metavar="MODEL", help="a model.h5, or the OUT that holds it")
        if "inputs" in needs:
            _add_inputs(command)
        add("-o", "--output", metavar="OUT", help="folder for the results")
        _add_options(command, name)
    elif name == "inspect":
        _add_inputs(command)
        _add_options(command, "cluster")
    elif name == "report":
        add("output", metavar="OUT", help="the folder of a finished run")
    elif name == "rollback":
        add("output", metavar="OUT", help="the folder of an update")
    elif name == "sweep":
        _add_sweep(command)
    elif name == "generate":
        _add_generate(command)
    add("-q", "--quiet", action="store_true", help="print only errors")


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders, globs or URLs")


def _add_options(command: argparse.ArgumentParser, like: str, crossed: bool = False) -> None:
    """Add the options of the command `like`. With `crossed`, each gathers a list of values."""
    add = command.add_argument
    add("--config", metavar="FILE", help="a TOML file of options; flags win")
    for name, option in OPTIONS.items():
        if like not in option.commands:
            continue
        kind, about = option.kind, option.help
        if kind is SWITCH and not option.affects_result:
            add(flag(name), action="store_true", default=None, help=option.about)
            continue
        if kind is SWITCH:
            _add_switch(command, name, about, crossed)
            continue
        if kind is INPUTS:
            add(flag(name), nargs="+", action="extend", metavar=kind.metavar, help=about)
            continue
        flags = [flag(name), "--n-clusters"] if name == "n_clusters" else [flag(name)]
        # A list of names is one value, so in a sweep each use of its flag gives a list in the list.
        each = kind.parse if kind is NAMES and crossed else str
        action: Any = "append" if crossed else _Joining if kind in (NAMES, SENTINELS) else "store"
        add(*flags, dest=name, metavar=kind.metavar, help=about, action=action, type=each)


def _add_switch(command: argparse.ArgumentParser, name: str, about: str, crossed: bool) -> None:
    add = command.add_argument
    if crossed:
        add(flag(name), action="append", nargs="?", const="on", metavar="on,off", help=about)
        add(flag(f"no_{name}"), action="append_const", const="off", dest=name, help="off")
    else:
        add(flag(name), action=argparse.BooleanOptionalAction, help=about)


def _add_sweep(command: argparse.ArgumentParser) -> None:
    command.epilog = (
        "Give --tree-memory or --memory a list, such as 32KiB,128KiB,512KiB. Lists given to other "
        "options are crossed with it: --seed 0,1,2 --delay-split on,off. To cross values that may "
        "hold a comma (columns, paths), repeat the flag: --columns a,b --columns a,c."
    )
    _add_inputs(command)
    command.add_argument("-o", "--output", metavar="OUT", help="folder for sweep.csv and sweep.png")
    command.add_argument("--truth", metavar="COLUMN", help="true classes for ARI; never a feature")
    _add_options(command, "cluster", crossed=True)


def _add_generate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("kind", metavar="ds1|ds2|ds3|blobs", help="one of the paper's data sets, or normal blobs")
    add("-o", "--output", required=True, metavar="FILE", help="a .parquet, .h5 or .npy file")
    add("--rows", type=int, metavar="N", help="noise included (default: 100000)")
    add("--features", type=int, metavar="N", help="width of blobs (default: 16)")
    add("-k", "--n-clusters", type=int, metavar="N", help="(default: 100)")
    add("--spread", type=float, help="deviation of the centers of blobs (default: 2)")
    add("--noise", type=float, metavar="SHARE", help="share of uniform noise rows (default: 0)")
    add("--ordered", action="store_true", help="cluster after cluster, not shuffled")
    add("--vector", action="store_true", help="one list column in place of many columns")
    add("--no-truth", dest="truth", action="store_false", help="leave out the truth_id column")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--overwrite", action="store_true", help="replace FILE")
