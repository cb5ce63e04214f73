"""The `birchdisk` command: signals, exit codes and printing, around the library."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import birchdisk
from birchdisk.cli.arguments import parse_arguments
from birchdisk.cli.signals import Signals
from birchdisk.errors import BirchdiskError
from birchdisk.options.commands import COMMANDS, CURATING
from birchdisk.system.memory import LEAN_ENVIRONMENT, evict_fresh_libraries
from birchdisk.system.streams import (
    lossy_stderr,
    print_message,
    print_output,
    reserve_standard_descriptors,
)
from birchdisk.text import printable


def main() -> NoReturn:
    reserve_standard_descriptors()
    sys.stderr = lossy_stderr()
    os.environ |= LEAN_ENVIRONMENT
    # Collect garbage seldom: imports make many lasting objects, and visiting them costs 0.1 s.
    gc.set_threshold(100_000)
    # Registered first, this runs after all other clean-up, and skips the interpreter's teardown.
    succeeded: list[bool] = []
    atexit.register(lambda: succeeded and _exit([]))
    last_steps: list[Callable[[], None]] = []
    signals = Signals()
    sys.unraisablehook = lambda found: None if signals.exit_code else sys.__unraisablehook__(found)
    try:
        command, options = parse_arguments(sys.argv[1:])
        quiet = options.pop("quiet")
        text = _perform(command, options, quiet, last_steps)
        if not quiet:
            _show(command, text)
    except (Exception, KeyboardInterrupt) as error:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if signals.exit_code:  # whatever the interrupted code then made of the exception
            facts = " ".join(["interrupted.", *getattr(error, "__notes__", [])])
            _fail(f"{facts} Run it again with --resume to go on.", signals.exit_code)
        if isinstance(error, BirchdiskError):
            _fail(str(error), error.exit_code)
        if isinstance(error, OSError):
            _fail(f"{error}. Check the path and the free space.", 1)
        if isinstance(error, MemoryError):
            _fail("The system refused memory. Give a --memory that it can grant.", 1)
        raise
    if last_steps:  # now: once Python shuts down, there are no threads and no client for a store
        _exit(last_steps)
    succeeded.append(True)
    sys.exit(0)


def _exit(last_steps: list[Callable[[], None]]) -> NoReturn:
    """Take the last steps and end at once, so that the exit code tells whether they were taken."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    try:
        for step in last_steps:
            step()
    except OSError as error:
        print_message(f"birchdisk: {printable(str(error))}. Run the command again to finish it.")
        os._exit(1)
    os._exit(0)


def _perform(
    command: str, options: dict[str, Any], quiet: bool, last_steps: list[Callable[[], None]]
) -> str:
    from birchdisk.system.progress import Progress

    evict_fresh_libraries()  # the last moment before they are mapped
    progress = Progress(shown=not quiet, whole_process=True)
    if command in COMMANDS:
        from birchdisk.commands.run_summary import closing_summary

        result = getattr(birchdisk, command)(progress=progress, **options)
        if result.reused and command == "update":
            return f"Nothing to do: the model in {result.output} has seen every file."
        if result.reused:
            return f"Nothing to do: {result.output} is up to date."
        if command in CURATING:
            from birchdisk.commands.curation_summary import curation_summary

            return curation_summary(result.report, result.output)
        return closing_summary(result.report, result.output)
    if command == "rollback":
        from birchdisk.commands.rollback import begin_rollback

        result, workspace, notes = begin_rollback(**options)
        last_steps.append(workspace.end_rollback)
        report = result.report
        return (
            f"Undid the last step. {options['output']} holds the result of the "
            f"{report['command']} before it, with {report['n_clusters']:,} clusters."
        ) + "".join(f"\nNote: {note}" for note in notes)
    if command == "sweep":
        return birchdisk.sweep(progress=progress, **options).summary
    if command == "compile":
        from birchdisk.commands.compile import compile_kernels

        return compile_kernels(progress)
    if command == "report":
        return f"Wrote {birchdisk.report(**options)}"
    if command == "generate":
        return f"Wrote {birchdisk.generate(**options):,} rows to {options['output']}"
    return birchdisk.inspect(**options)


def _show(command: str, text: str) -> None:
    try:
        print_output(text)
    except BirchdiskError as error:
        if command == "inspect":  # the text is all that it makes
            raise
        print_message(f"birchdisk: {command} succeeded, but its summary is lost. {error}")


def _fail(message: str, code: int) -> NoReturn:
    print_message(f"birchdisk: {printable(message)}")
    sys.exit(code)
