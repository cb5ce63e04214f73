"""Publishing tiny results, with a fault at each file operation in turn."""

import errno
import io
import itertools
import json
from pathlib import Path

import pytest

from birchdisk.filesystem import locations, objects
from birchdisk.filesystem.result_files import part_paths
from birchdisk.write.publisher import State
from birchdisk.write.workspace import Workspace

RESULT = [
    "clusters.parquet",
    "examples.parquet",
    "labels.parquet",
    "model.h5",
    "profiles.parquet",
    "report.json",
]


class Killed(BaseException):
    """Raised by every operation from some point on, it leaves the files as SIGKILL would."""


def refuse(*_, **__):
    raise PermissionError(errno.EPERM, "Operation not permitted")


def files_of(mark, n_parts):
    """A result in which every file tells which result it belongs to."""
    paths = ["model.h5", *(part_paths(n_parts) or ["labels.parquet"])]
    names = ["labels.parquet", "model.h5", "report.json"]
    report = json.dumps({"versions": {"birchdisk": mark}, "files": names})
    return {path: f"{mark} {path}".encode() for path in paths} | {"report.json": report.encode()}


def stage(workspace, files):
    parts = [path for path in files if path.startswith("labels.parquet/")]
    if parts:
        folder = workspace.make_parts_folder()
        written = [locations.join(folder, (str(index),)) for index in range(len(parts))]
        for path, location in zip(parts, written, strict=True):
            if locations.is_url(location):
                objects.upload(io.BytesIO(files[path]), location)
            else:
                Path(location).write_bytes(files[path])
        workspace.take_parts(written)
    for path in files.keys() - parts:
        (workspace.staging / path).parent.mkdir(exist_ok=True)
        (workspace.staging / path).write_bytes(files[path])


def inject(patch, places, fault, step):
    """Make the operation numbered `step` fail. Returns a list, which is filled once it has.

    An "error" happens once, and an "outage" or a "kill" lasts. A "signal" comes just after the
    operation, which is also just before the next.
    """
    counter, fired = itertools.count(), []

    def faulty(operation):
        def perform(*arguments, **keywords):
            number = next(counter)
            if number < step or (number > step and fault in ("error", "signal")):
                return operation(*arguments, **keywords)
            fired.append(number)
            if fault == "signal":
                operation(*arguments, **keywords)
                raise KeyboardInterrupt
            raise Killed if fault == "kill" else OSError(errno.EIO, "Input/output error")

        return perform

    for owner, name in places:
        patch.setattr(owner, name, faulty(getattr(owner, name)))
    return fired


def check_every_step(
    fault, places, fresh, visible, old_parts, new_parts, always_whole=False, spill_dir=None
):
    """`fresh` makes an OUT with the old result, and `visible` reads one. Counts the steps."""
    old = {} if old_parts is None else files_of("old", old_parts)
    new = files_of("new", new_parts)
    for step in itertools.count():
        workspace, failure = Workspace(out := fresh(step), spill_dir, overwrite=True), None
        with pytest.MonkeyPatch.context() as patch:
            try:
                with workspace:
                    stage(workspace, new)
                    fired = inject(patch, places, fault, step)
                    workspace.publish()
            except (OSError, KeyboardInterrupt, Killed) as error:
                failure = error

        seen, where = visible(out), f"step {step}: {failure!r}, {workspace.state}"
        if always_whole or "report.json" in seen:
            assert seen in (old, new), where
        assert seen.get("model.h5") in (old.get("model.h5"), new["model.h5"]), where
        assert failure or workspace.state is State.PUBLISHED, where
        if fault in ("error", "signal"):
            assert workspace.state is not State.UNFINISHED, where
        claimed = {State.UNCHANGED: [old], State.PUBLISHED: [new]}.get(workspace.state)
        assert not claimed or seen in claimed, where

        with Workspace(out, spill_dir):
            pass
        assert visible(out) in (claimed or (old, new)), where
        if locations.look_up(out):
            assert not any(name.startswith(".") for name in locations.list_folder(out)), where
        if not fired:
            return step
