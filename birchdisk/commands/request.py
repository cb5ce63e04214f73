"""What the commands that write an OUT share: their arguments, workspace and failures."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from birchdisk.commands.result import Result
from birchdisk.data.report import Report
from birchdisk.engine.job import Job
from birchdisk.engine.opening import load_within_budget, open_source, opening_bytes, writing_in
from birchdisk.engine.runtime import Runtime, start
from birchdisk.errors import BirchdiskError, InputError, suggestion
from birchdisk.filesystem.locations import is_url
from birchdisk.model.model import Model
from birchdisk.options.commands import ALL_COMMANDS, ARGUMENTS
from birchdisk.options.config import for_command, read_config
from birchdisk.options.declaration import OPTIONS
from birchdisk.options.kinds import location
from birchdisk.options.settings import Settings, canonical_options, overlay, parse_options
from birchdisk.read import FoundFile, InputSource, PythonObject, find_files, paths_or_object
from birchdisk.system.memory import resident_bytes
from birchdisk.system.progress import Progress
from birchdisk.write.publisher import State
from birchdisk.write.tables import is_whole
from birchdisk.write.workspace import Workspace

Location = str | os.PathLike[str]
Inputs = Location | Sequence[Location]


class Request:
    """A call's arguments, laid over its config file. Its methods are for use under `locked`."""

    workspace: Workspace

    def __init__(
        self,
        command: str,
        config: Location | None = None,
        progress: bool | Progress = False,
        **keywords: Any,
    ) -> None:
        self.progress = progress if isinstance(progress, Progress) else Progress(shown=progress)
        given, configured = canonical_options(keywords), read_config(config)
        arguments = {name: given.pop(name, configured.pop(name, None)) for name in ARGUMENTS}
        self.options = _options_of(command, given, configured)
        self.settings = Settings(self.options)  # before any model's are inherited
        if self.settings.clustering.top and not self.settings.clustering.refine:
            raise InputError("--top adds to the labels, and --refine 0 writes none. Give only one.")
        needs, size_keyword = ALL_COMMANDS[command].needs, ALL_COMMANDS[command].size_keyword
        # Only a caller in Python can use a result that is kept nowhere.
        for name in ("output", *needs) if self.progress.whole_process else needs:
            if arguments[name] is None:
                needed = ARGUMENTS[name]
                raise InputError(f"{command} needs {needed}. See birchdisk {command} --help.")
        inputs, model, output = arguments["inputs"], arguments["model"], arguments["output"]
        if isinstance(output, Real):
            raise InputError(
                f"The output is a folder, not {output}. Did you mean {size_keyword}={output}?"
            )
        found = paths_or_object(inputs) if "inputs" in needs else []
        self._object = found if isinstance(found, PythonObject) else None
        self.inputs = [] if isinstance(found, PythonObject) else found
        model = model if "model" in needs else ""
        self.model = model if isinstance(model, Model) else location(model)
        self._output = None if output is None else location(output)
        self._temporary: str | None = None
        self._cleanup = ExitStack()
        against = self.settings.curation.against
        self._against = None if against is None else paths_or_object(against)
        places = [self._output, self.model, *self.inputs]
        places += self._against if isinstance(self._against, list) else []
        self.is_remote = any(isinstance(place, str) and is_url(place) for place in places)

    def files(self, seen: Sequence[str] | None = None) -> list[FoundFile]:
        """Those of the inputs. `seen` is as for `find_files`."""
        if self._object:
            raise InputError(
                f"update takes only files, which it can know again, and not {self._object.name}. "
                "Write the new rows to a Parquet file, and pass its path."
            )
        return self._found(self.inputs, seen)

    def _found(
        self, inputs: Sequence[Location], seen: Sequence[str] | None = None
    ) -> list[FoundFile]:
        files = find_files(inputs, opening_bytes(self.settings), seen)
        for table in {file.table for file in files if file.table}:
            self.progress.count_memory(resident_bytes() + table.log_peak_bytes)
        return files

    @cached_property
    def files_or_object(self) -> list[FoundFile] | PythonObject:
        return self._object or self.files()

    def reference(self) -> list[FoundFile] | PythonObject | None:
        """What `--against` names."""
        return self._found(self._against) if isinstance(self._against, list) else self._against

    @cached_property
    def spool_folder(self) -> Path:
        """Where an object's rows go until the run ends. Dask's workers see only the work folder."""
        options = self.settings.run
        if self._object and options.spill_dir and options.scheduler is None:
            with writing_in(options.spill_dir):
                folder = tempfile.TemporaryDirectory(prefix="birchdisk-", dir=options.spill_dir)
                return Path(self._cleanup.enter_context(folder))
        return self.workspace.folder

    def open_source(self, settings: Settings, model: Model | None = None) -> InputSource:
        found, folder = self.files_or_object, self.spool_folder
        return open_source(found, settings, folder, model, say=self.progress.say)

    def input_model(self) -> Model:
        return load_within_budget(self.model, self.settings)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold OUT's lock, finish any interrupted publish, and say in a failure what OUT holds."""
        options = self.settings.run
        if self._output is None:
            with writing_in(options.spill_dir or tempfile.gettempdir()):
                self._temporary = tempfile.mkdtemp(prefix="birchdisk-", dir=options.spill_dir)
            self._output = os.path.join(self._temporary, "out")  # noqa: PTH118
        self.workspace = workspace = Workspace(self._output, options.spill_dir, options.overwrite)
        try:
            with workspace, self._cleanup:
                if workspace.is_rolled_back:
                    workspace.end_rollback()
                yield
        except BirchdiskError:
            raise
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and not error.filename else error
            suspects = "the input and the room beside OUT and in --spill-dir"
            if self.is_remote:
                suspects = "the storage's endpoint and credentials, and the room on the local disk"
            raise BirchdiskError(
                f"The run failed, and {workspace.output} {workspace.state.value}: "
                f"{str(cause).rstrip('.')}. Check {suspects}, then use --resume."
            ) from error
        except BaseException as error:  # zipfile, for one, turns an interrupt into a ValueError
            error.add_note(f"{workspace.output} {workspace.state.value}.")
            raise
        finally:
            if self._temporary and workspace.state is not State.PUBLISHED:
                shutil.rmtree(self._temporary, ignore_errors=True)

    def finished_result(self, job: Job) -> Result | None:
        """On a retry, the result that OUT holds already, if it is this job's and is whole."""
        workspace = self.workspace
        is_retry = job.settings.run.resume or workspace.state is State.RECOVERED
        report = workspace.finished() if is_retry else None
        if not report or report["fingerprint"] != job.fingerprint:
            return None
        if not is_whole(workspace.output, report):
            workspace.overwrite = True  # what is left of this very result is no loss
            return None
        workspace.discard_checkpoints()
        return self.result(report, reused=True)

    def start(
        self, job: Job, names: Sequence[str] = (), keeps_ledger: bool = False
    ) -> AbstractContextManager[Runtime]:
        return start(job, self.workspace, self.progress, names, keeps_ledger)

    def result(self, report: Report, reused: bool = False) -> Result:
        assert self._output is not None
        result = Result(self._output, report, reused)
        if self._temporary:
            weakref.finalize(result, shutil.rmtree, self._temporary, ignore_errors=True)
        return result


def _options_of(command: str, given: dict[str, Any], configured: dict[str, Any]) -> dict[str, Any]:
    for name in (given := parse_options(given)):
        if command not in OPTIONS[name].commands:
            own = [other for other, option in OPTIONS.items() if command in option.commands]
            hint = suggestion(name, own) or f" See birchdisk {command} --help."
            raise InputError(f"{command} does not take the option {name}.{hint}")
    return overlay(for_command(parse_options(configured), command), given)


def as_list(inputs: Inputs) -> list[Location]:
    if isinstance(paths := paths_or_object(inputs), PythonObject):
        raise InputError(f"This takes paths, not {paths.name}. Write its rows to a Parquet file.")
    return paths
