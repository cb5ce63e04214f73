"""The result that a command's MODEL belongs to, and the one that a nightly OUT holds."""

from contextlib import suppress

from birchdisk.commands.request import Request
from birchdisk.data.report import Report
from birchdisk.engine.opening import load_within_budget
from birchdisk.errors import BudgetError, InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import parent_of, real_path
from birchdisk.filesystem.result_files import ALL_LABELS, MODEL, read_report
from birchdisk.model.model import Model, load
from birchdisk.nightly.earlier import EarlierResult
from birchdisk.nightly.recognition import is_unchanged
from birchdisk.write.model_file import find_model
from birchdisk.write.workspace import Workspace


def result_of(model: Model, request: Request) -> EarlierResult:
    """The result that the model belongs to. It has no folder if the model lies alone."""
    folder, report = _folder_of(model, request)
    return EarlierResult(model, folder if report else "", report)


def result_in_place(model: Model, request: Request) -> EarlierResult | None:
    """OUT's result, if it is the model's own and has labels that must stay."""
    is_nightly = _holds_labels(workspace := request.workspace)
    if not (is_nightly or (workspace.overwrite and _has_lost_files(model))):
        return None
    folder, report = _folder_of(model, request)
    if folder == workspace.location and report:
        earlier = EarlierResult(model, folder, report)
        return earlier if is_nightly or _has_only_labels(earlier) else None
    if is_nightly:
        raise _other_labels(workspace)
    return None


def nightly_result(request: Request) -> EarlierResult | None:
    """OUT's result, if it is a nightly one that this run may replace."""
    if not _holds_labels(workspace := request.workspace):
        return None
    try:
        model = load_within_budget(workspace.location, request.settings)
    except BudgetError:
        raise
    except InputError as error:
        raise InputError(
            f"The {MODEL} in {workspace.output} cannot be read, so the labels there cannot be "
            "carried over. Run birchdisk rollback first, or use another -o."
        ) from error
    return EarlierResult(model, workspace.location, workspace.finished())


def result_to_refit(request: Request) -> EarlierResult | None:
    """Return OUT's result if `cluster` must keep its labels: it is nightly, or --match names it."""
    earlier, match = nightly_result(request), request.settings.clustering.match
    workspace = request.workspace
    if earlier or not (match and workspace.overwrite and workspace.finished()):
        return earlier
    model = load_within_budget(match, request.settings)
    if _has_lost_files(model) and _is_in(workspace, model):
        earlier = EarlierResult(model, workspace.location, workspace.finished())
    return earlier if earlier and _has_only_labels(earlier) else None


def refuse_to_lose_labels(earlier: EarlierResult, request: Request) -> None:
    """For an update of a model from elsewhere, whose labels would replace all of OUT's."""
    if not (held := nightly_result(request)):
        return
    # Updates may alternate between two OUT folders.
    if earlier.report and earlier.report.get("earlier_model") == held.model.fingerprint:
        return
    brought = {(f.path, f.stamp) for f in earlier.seen if f.labeled_in is not None}
    others = (f for f in held.seen if (f.path, f.stamp) not in brought)
    if any(file.labeled_in is not None and not is_unchanged(file) for file in others):
        raise _other_labels(request.workspace)


def refuse_nightly_result(workspace: Workspace) -> None:
    """For a command that makes no model, and so could not carry the labels on."""
    if _holds_labels(workspace):
        raise InputError(
            f"{workspace.output} holds the {ALL_LABELS}/ of a nightly job, which this run would "
            "replace. Use another -o."
        )


def _has_lost_files(model: Model) -> bool:
    return any(file.has_rows and not locations.look_up(file.path) for file in model.seen)


def _has_only_labels(earlier: EarlierResult) -> bool:
    """Whether its labels are all that is left of some file."""
    return any(file.labeled_in is not None for file in earlier.without_input())


def _is_in(workspace: Workspace, model: Model) -> bool:
    with suppress(InputError):
        return load(workspace.output).fingerprint == model.fingerprint
    return False


def _holds_labels(workspace: Workspace) -> bool:
    report = workspace.finished() if workspace.overwrite else None
    place = locations.join(workspace.location, (ALL_LABELS,))
    return bool(report and ALL_LABELS in report["files"] and locations.look_up(place))


def _other_labels(workspace: Workspace) -> InputError:
    return InputError(
        f"{workspace.output} holds the {ALL_LABELS}/ of another model, which this run would "
        f"replace. Name {workspace.output} as the model, or use another -o."
    )


def _folder_of(model: Model, request: Request) -> tuple[str, Report | None]:
    workspace = request.workspace
    if isinstance(request.model, str):
        place = find_model(request.model).location
        folder = parent_of(place)
        if locations.name_of(place) == MODEL:
            if real_path(folder) == real_path(workspace.location):
                return workspace.location, workspace.finished()
            if report := read_report(folder):
                return folder, report
    # The model may be a copy of OUT's own, or have been loaded from it.
    if (report := workspace.finished()) and _is_in(workspace, model):
        return workspace.location, report
    return "", None
