"""`birchdisk rollback`: undoing the last step in a nightly OUT."""

from birchdisk.commands.request import Location
from birchdisk.commands.result import Result
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import ROLLED_BACK
from birchdisk.options.kinds import location
from birchdisk.text import name_list
from birchdisk.write import history
from birchdisk.write.workspace import Workspace


def rollback(output: Location) -> Result:
    """Undo the last `update`, refit or `recluster` of `output`: its model, report and labels."""
    result, workspace, _ = begin_rollback(output)
    workspace.end_rollback()
    return result


def begin_rollback(output: Location) -> tuple[Result, Workspace, list[str]]:
    """Undo the last step. Until `end_rollback`, a retry finds that done and undoes no second.

    The notes that it returns are among the result's as well.
    """
    output, notes = location(output), []
    if not locations.look_up(locations.locate(output)):
        raise InputError(f"{output} does not exist. Name the OUT of an update.")
    with Workspace(output, overwrite=True) as workspace:
        if not workspace.is_rolled_back:
            files = history.before_update(output, workspace.held_files(), workspace.finished())
            (workspace.staging / ROLLED_BACK).write_text("The next command removes this file.\n")
            workspace.publish(files)
        report, held = workspace.finished(), workspace.held_files()
    assert report
    if lost := [path for path in report.get("label_parts", ()) if path not in held]:
        notes.append(
            f"labels/ lacks {name_list(lost, 3)}, which was lost or damaged before that step. "
            "The next update labels those rows again."
        )
    return Result(output, {**report, "notes": report["notes"] + notes}), workspace, notes
