"""Calling a function in a short-lived child, so that the memory of its libraries leaves with it."""

import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from typing import Any, NoReturn

from birchdisk.errors import BirchdiskError
from birchdisk.system.memory import LEAN_ENVIRONMENT, peak_resident_bytes

_ANSWER_MARK = b"\0answer\0"  # a library may print before it
_answering = threading.Lock()
_PARENT = "BIRCHDISK_PARENT"  # in a child's environment: the id of the process that called it


class _WithoutPandas:
    """An import hook. pyarrow imports pandas if it can, which costs 45 MiB."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def call_in_child(task: str, function: str, *arguments: object) -> tuple[Any, int]:
    """What `function`, given as "module:name", returns, and the child's peak bytes.

    An error that is meant for the user is raised here as it was there.
    """
    settings = LEAN_ENVIRONMENT | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        _PARENT: str(os.getpid()),
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", function],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | settings,
    ) as child:
        try:
            output, errors = child.communicate(pickle.dumps(arguments))
        finally:  # after a signal, the child must be gone before its folder is cleared
            child.kill()
            child.wait()
    if child.returncode:
        cause = errors[-2000:].decode(errors="replace")
        cause = cause or f"exit code {child.returncode}. Check the free memory."
        raise BirchdiskError(f"{task} failed: {cause}")
    answer, peak_bytes = pickle.loads(output.partition(_ANSWER_MARK)[2])
    if isinstance(answer, Exception):
        raise answer
    return answer, peak_bytes


def exit_with(answer: object) -> NoReturn:
    """In the child, from any thread: end the call with this result or error."""
    with _answering:
        sys.stdout.buffer.write(_ANSWER_MARK + pickle.dumps((answer, peak_resident_bytes())))
        sys.stdout.flush()
        os._exit(0)


def exit_if_orphaned() -> None:
    """In the child: stop if the caller was killed, since another run may now own its folder."""
    if os.environ.get(_PARENT) not in (None, str(os.getppid())):
        os._exit(1)


def serve() -> NoReturn:
    """The child's whole program."""
    sys.meta_path.insert(0, _WithoutPandas())
    try:
        exit_with(pkgutil.resolve_name(sys.argv[1])(*pickle.load(sys.stdin.buffer)))
    except (BirchdiskError, OSError) as error:
        exit_with(error)
