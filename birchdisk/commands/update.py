"""`birchdisk update`: bringing a model up to date with a folder, so that every row counts once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from birchdisk.commands.earlier_result import result_of
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.data.report import Report
from birchdisk.engine.job import inherit_settings
from birchdisk.engine.run import Run, start_run
from birchdisk.engine.updating.labels import EarlierLabels, stage_labels
from birchdisk.engine.updating.new_rows import NewRows
from birchdisk.engine.updating.night import Night, plan_night
from birchdisk.engine.updating.summaries import Summaries
from birchdisk.errors import InputError, NoRowsError
from birchdisk.model.model import Model
from birchdisk.options.signature import CONFIG, PROGRESS, shows_options
from birchdisk.storage.filesystem import locations
from birchdisk.storage.inputs import FoundFile
from birchdisk.storage.inputs.finding.delta import names_below
from birchdisk.storage.outputs.labels.dataset import LabelFiles
from birchdisk.storage.outputs.names import (
    ALL_LABELS,
    MODEL,
    with_folders,
    write_report,
)
from birchdisk.storage.outputs.workspace import Workspace


@shows_options("update", CONFIG, PROGRESS)
def update(
    model: Location | Model | None = None,
    inputs: Inputs | None = None,
    output: Location | None = None,
    **options: Any,
) -> Result:
    """Bring the model up to date with the files of `inputs`, and label the new rows."""
    request = Request("update", model=model, inputs=inputs, output=output, **options)
    with request.workspace() as workspace:
        input_model = request.input_model()
        folder, report = result_of(input_model, request, workspace)
        earlier = EarlierLabels.in_folder(folder, report) if report else EarlierLabels()
        night = _plan(request, input_model, earlier, workspace)
        if result := request.finished_result(night.job, workspace):
            return result
        # A retry in place must not replace the night's labels with none.
        if not night.changes_model and report and folder == workspace.location:
            report = _left_in_place(input_model, report, night, earlier, workspace)
            return request.result(report, reused=True)
        with start_run(night.job, workspace, request.progress) as run:
            if night.changes_model:
                updated = run.restored_model or _fit(run, input_model, night)
                updated = run.complete(updated, night.schedule.seen)
            else:
                updated = replace(input_model, seen=tuple(night.schedule.seen))
                run.log.notes.append("No file is new, so the model is unchanged.")
            run.log.notes += night.notes
            tonight = run.over(night.new)
            tally = tonight.label(updated, name_files=True)
            updated, parts = _keep_labels(run, tonight, updated, night, earlier, workspace)
            if tally.n_clustered:
                updated = updated.with_outlier_rate(tally)
            return request.result(tonight.publish(updated, tally, parts))


def _plan(request: Request, model: Model, earlier: EarlierLabels, workspace: Workspace) -> Night:
    if request.settings.clustering.refine > 1:
        raise InputError("Refining would fit the new rows alone. Give update --refine 0 or 1.")
    files = _files(request, model)
    settings = inherit_settings(model, request.options, [file for file in files if file.n_bytes])
    return plan_night(model, files, settings, earlier, workspace.folder, request.is_remote)


def _fit(run: Run, model: Model, night: Night) -> Model:
    """Summarize each partition that must be read, and cluster again from the old centers."""
    preparation = model.with_missing_rule(night.job.settings.input.missing).preparation
    max_drift = night.job.settings.clustering.max_drift
    summaries = Summaries(model, night, run)
    new_rows = NewRows(replace(model, preparation=preparation), max_drift, run)
    for index, reading in enumerate(night.schedule.readings):
        partition = run.over(set(reading.paths))
        sampler = run.sampler(preparation) if model.polished and reading.is_new else None
        own_summary, skipped = partition.scan_summary(preparation, f"summarize-{index}", sampler)
        if reading.is_new:
            new_rows.add(reading.name, own_summary, skipped)
        if not new_rows.misfits:
            summaries.add(reading, own_summary)
    run.new_entries = new_rows.accepted_entries()
    run.log.scans = min(run.log.scans, 1)  # together they read each file once
    summary, partial = summaries.finish()
    if not len(summary.entries):
        raise InputError(
            "The update would leave no row in the model. Check the input, --window and --decay."
        )
    run.note_threshold(summary)
    start = model.prepared_centers if model.is_round else None
    updated = run.cluster(summary, preparation, start, partial, new_rows.summary)
    return replace(updated, outlier_rate=model.outlier_rate)


def _keep_labels(
    run: Run, tonight: Run, model: Model, night: Night, earlier: EarlierLabels, workspace: Workspace
) -> tuple[Model, dict[str, str]]:
    """Add tonight's part to labels/. Returns the model, which lists each file's part, and them."""
    settings, seen = night.job.settings, list(model.seen)
    labeled = night.new | night.unlabeled if settings.clustering.refine else frozenset()
    parts = dict(earlier.parts)
    if any(file.n_rows and file.path in labeled for file in night.job.source.files):
        is_parquet = settings.run.labels_format == "parquet"
        files = list(tonight.label_files) if is_parquet else []
        if aside := night.unlabeled if is_parquet else labeled:
            files += run.over(aside).label_aside(model)
        parts[night.number] = LabelFiles(files)
        for at, file in enumerate(seen):
            if file.path in labeled and not file.gone:
                seen[at] = file._replace(labeled_in=night.number, labeled_as=None)
    staged = stage_labels(workspace.staging, parts, seen, night.removed)
    return replace(model, seen=tuple(seen)), staged


def _left_in_place(
    model: Model, report: Report, night: Night, earlier: EarlierLabels, workspace: Workspace
) -> Report:
    """With nothing new, OUT only gains a labels/ if it has none, and learns of renamed files."""
    seen, staging = night.schedule.seen, workspace.staging
    paths = {file.number: file.path for file in seen}
    are_renamed = any(paths.get(file.number, file.path) != file.path for file in model.seen)
    lacks_labels = earlier.parts and ALL_LABELS not in report["files"]
    if not (workspace.overwrite and (are_renamed or lacks_labels)):
        return report
    if are_renamed:  # or a later rewrite under the new name would pass for new rows
        replace(model, seen=tuple(seen)).save(staging / MODEL)
        checksums = report.get("crc32", {}) | {MODEL: locations.crc32_of(str(staging / MODEL))}
        report = {**report, "crc32": checksums}
    parts = stage_labels(staging, earlier.parts, seen, ())
    report = write_report(staging, with_folders(report, parts))
    held = {
        path: at for path, at in workspace.held_files().items() if not (staging / path).exists()
    }
    workspace.publish(held | parts)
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
