"""`birchdisk update`: bringing a model up to date with a folder, so that every row counts once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

from birchdisk.commands.earlier_result import refuse_to_lose_labels, result_of
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.data.cf_table import CFTable
from birchdisk.data.report import Report
from birchdisk.engine.job import inherit_settings
from birchdisk.engine.run import Labeling, Run, start_run
from birchdisk.errors import InputError, NoRowsError
from birchdisk.filesystem import locations
from birchdisk.methods import method_for
from birchdisk.model.model import Model
from birchdisk.nightly.plan import UpdatePlan, plan_update
from birchdisk.nightly.staging import stage_ledger, with_all_labels
from birchdisk.nightly.successors import successors_of
from birchdisk.nightly.summaries import Summaries
from birchdisk.options.keywords import UpdateKeywords
from birchdisk.options.signature import shows_options
from birchdisk.read import FoundFile
from birchdisk.read.delta.table import names_below
from birchdisk.write.history import Ledger, after_update
from birchdisk.write.labels.writer import Hashing
from birchdisk.write.names import (
    ALL_LABELS,
    FOLDERS,
    MODEL,
    REPORT,
    summaries_part,
    with_folders,
    write_report,
)
from birchdisk.write.workspace import Workspace

_GLOBAL_STEP = ("method", "outliers")  # options whose change calls for clustering anew


@shows_options
def update(
    model: Location | Model | None = None,
    inputs: Inputs | None = None,
    output: Location | None = None,
    **options: Unpack[UpdateKeywords],
) -> Result:
    """Bring the model up to date with the files of `inputs`, and label the new rows."""
    request = Request("update", model=model, inputs=inputs, output=output, **options)
    with request.workspace() as workspace:
        plan = _plan(request, input_model := request.input_model(), workspace)
        if result := request.finished_result(plan.job, workspace):
            return result
        if plan.earlier.folder != workspace.location:
            refuse_to_lose_labels(plan.earlier, request, workspace)
        # A retry in place must not replace the night's labels with none.
        if not plan.changes_model and plan.earlier.folder == workspace.location:
            return request.result(_left_in_place(request, plan, workspace), reused=True)
        with start_run(plan.job, workspace, request.progress, keeps_ledger=True) as run:
            summaries = Summaries(input_model, plan, run)
            if not plan.changes_model:
                updated = _with_ledger(input_model, plan)
                run.log.notes.append("No file is new, so the model is unchanged.")
            else:
                if not ((fitted := run.restored_model) and summaries.are_saved(fitted)):
                    fitted = _fit(run, input_model, plan, summaries)
                updated = run.complete(fitted, plan.schedule.seen)
            run.log.notes += plan.notes
            run.log.scans += plan.n_scans
            new = run.over(plan.new)
            tally = new.label(updated, name_files=True, hashing=Hashing.STORED)
            updated, ledger = _keep_labels(run, new.labeling, updated, plan, workspace)
            if any(one.part == plan.number for one in updated.stored_summaries.values()):
                ledger.files[summaries_part(plan.number)] = str(summaries.path)
            if tally.n_clustered:
                updated = updated.with_outlier_rate(tally)
            return request.result(new.publish(updated, tally, ledger))


def _plan(request: Request, model: Model, workspace: Workspace) -> UpdatePlan:
    if request.settings.clustering.refine > 1:
        raise InputError("Refining would fit the new rows alone. Give update --refine 0 or 1.")
    files = _files(request, model)
    settings = inherit_settings(model, request.options, [file for file in files if file.n_bytes])
    earlier = result_of(model, request, workspace)
    return plan_update(earlier, files, settings, workspace.folder, request.is_remote)


def _fit(run: Run, model: Model, plan: UpdatePlan, summaries: Summaries) -> Model:
    """Summarize each partition that must be read, and cluster again from the old centers."""
    preparation = model.with_missing_rule(plan.job.settings.input.missing).preparation
    summary, new = summaries.update(preparation)
    run.new_entries = new.entries.joined(new.outliers) if new else CFTable.none(preparation.width)
    run.log.scans = min(run.log.scans, 1)  # together they read each file once
    if not len(summary.entries):
        raise InputError(
            "The update would leave no row in the model. Check the input, --window and --decay."
        )
    run.note_threshold(summary)
    carried: dict[str, Any] = {
        "partial_summaries": summaries.held,
        "stored_summaries": summaries.stored,
        "file_features": summaries.file_features(),
        "outlier_rate": model.outlier_rate,
    }
    options, given = plan.job.settings.clustering, plan.job.settings.given
    is_as_before = all(given.get(name) == model.settings.get(name) for name in _GLOBAL_STEP)
    if new and is_as_before and not plan.schedule.merges_anew:
        same = replace(model, preparation=preparation)
        if stepped := method_for(options, preparation.width).step(
            same, new, plan.fade, run.threads
        ):
            run.log.has_ids = True
            return replace(stepped, summary=summary, **carried)
    start = model.clusters.centers if model.clusters.is_round else None
    return run.cluster(summary, preparation, start, new, **carried)


def _with_ledger(model: Model, plan: UpdatePlan) -> Model:
    """The same clusters, with the files as they are now, and with how rows are told apart."""
    given = plan.job.settings.given
    declared = {name: given[name] for name in ("key", "deleted") if given.get(name)}
    return replace(model, seen=tuple(plan.schedule.seen), settings=model.settings | declared)


def _keep_labels(
    run: Run, own: Labeling | None, model: Model, plan: UpdatePlan, workspace: Workspace
) -> tuple[Model, Ledger]:
    """Stage labels/, with the result's `own` labels and those of the files that need new ones."""
    relabeled = [file for file in plan.job.source.files if file.path in plan.relabeled]
    model, part = with_all_labels(model, run, own, relabeled, plan.number)
    successors = successors_of(plan.earlier.model, model, keeps_ids=True)
    return stage_ledger(workspace.staging, model, plan.earlier, successors, part, plan.thinned)


def _left_in_place(request: Request, plan: UpdatePlan, workspace: Workspace) -> Report:
    """With no row changed, OUT's result stays, and only its ledger and labels/ may change."""
    earlier, staging, report = plan.earlier, workspace.staging, plan.earlier.report
    assert report
    for note in plan.notes:
        request.progress.say(note)
    model = _with_ledger(earlier.model, plan)
    has_learned = (list(model.seen), model.settings) != (earlier.seen, earlier.model.settings)
    lacks_labels = earlier.labels.parts and not earlier.is_nightly
    if not (workspace.overwrite and (plan.changes_labels or has_learned or lacks_labels)):
        return report
    held, ledger = workspace.held_files(), None
    if plan.changes_labels:
        with start_run(plan.job, workspace, request.progress, keeps_ledger=True) as run:
            model, ledger = _keep_labels(run, None, model, plan, workspace)
    elif lacks_labels:
        workspace.check_publishable([ALL_LABELS])
        model, ledger = stage_ledger(staging, model, earlier, {})
    model.save(staging / MODEL)
    files = {path: at for path, at in held.items() if path not in (MODEL, REPORT)}
    checksums = report.get("crc32", {}) | {MODEL: locations.crc32_of(str(staging / MODEL))}
    notes = list(dict.fromkeys(report["notes"] + plan.notes))
    report = {**report, "crc32": checksums, "notes": notes}
    if ledger:
        files = {path: at for path, at in files.items() if path.partition("/")[0] not in FOLDERS}
        files |= ledger.files
        if earlier.is_nightly:  # earlier steps count on the parts that this one changes
            history, report["undo"] = after_update(held, files, earlier.report)
            files |= history
        report = {**with_folders(report, files), "label_checksums": ledger.checksums}
    report = write_report(staging, report)
    workspace.publish(files)
    return report


def _files(request: Request, model: Model) -> list[FoundFile]:
    """The input's files. An inbox may be empty, but a URL with nothing there may be mistyped."""
    with suppress(NoRowsError):
        return request.files()
    filled = []
    for given in request.inputs:
        try:
            request.files([given])
            filled.append(given)
        except NoRowsError:
            place = locations.locate(given)
            is_known = any(names_below(place, file.path) is not None for file in model.seen)
            if not (is_known or locations.look_up(place) or set("*?[") & set(place)):
                raise
    return request.files(filled) if filled else []
