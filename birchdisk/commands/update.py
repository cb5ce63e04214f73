"""`birchdisk update`: bringing a model up to date with a folder, so that every row counts once."""

from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from birchdisk.commands.earlier_result import refuse_to_lose_labels, result_of
from birchdisk.commands.inheritance import inherit_settings
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.commands.run_summary import closing_summary
from birchdisk.data.report import Report
from birchdisk.engine.fit import fit
from birchdisk.engine.label import Labeling, label, label_aside
from birchdisk.engine.publish import publish
from birchdisk.engine.record import with_record
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.errors import InputError, NoRowsError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import names_below
from birchdisk.filesystem.result_files import (
    ALL_LABELS,
    FOLDERS,
    MODEL,
    REPORT,
    summaries_part,
    with_folders,
    write_report,
)
from birchdisk.model.model import Model
from birchdisk.nightly.gate import Misfit, MisfitError, held_back
from birchdisk.nightly.plan import UpdatePlan, plan_update
from birchdisk.nightly.staging import for_dataset, stage_ledger, with_labels
from birchdisk.nightly.successors import successors_of
from birchdisk.nightly.summaries import Summaries
from birchdisk.options.keywords import UpdateKeywords
from birchdisk.options.signature import shows_options
from birchdisk.read import FoundFile
from birchdisk.write.history import Ledger, after_update
from birchdisk.write.labels.writer import Hashing
from birchdisk.write.workspace import Workspace


@shows_options
def update(
    model: Location | Model | None = None,
    inputs: Inputs | None = None,
    output: Location | None = None,
    **options: Unpack[UpdateKeywords],
) -> Result:
    """Bring the model up to date with the files of `inputs`, and label the new rows."""
    request = Request("update", model=model, inputs=inputs, output=output, **options)
    misfits, gate = list[Misfit](), request.settings.clustering
    with request.locked():
        input_model = request.input_model()
        while True:
            held = {path for misfit in misfits for path in misfit.paths}
            try:
                result = _update(request, input_model, held)
                break
            except MisfitError as error:
                misfits += error.misfits
                if gate.on_drift == "stop":
                    raise held_back(misfits, gate.max_drift) from None
    if misfits:
        if not result.reused:
            request.progress.say(closing_summary(result.report, result.output))
        raise held_back(misfits, gate.max_drift, took_others=not result.reused)
    return result


def _update(request: Request, input_model: Model, held: set[str]) -> Result:
    plan, workspace = _plan(request, input_model, held), request.workspace
    if result := request.finished_result(plan.job):
        return result
    if plan.earlier.folder != workspace.location:
        refuse_to_lose_labels(plan.earlier, request)
    # An update with no new rows must keep the labels that OUT holds.
    if not plan.changes_model and plan.earlier.folder == workspace.location:
        return request.result(_left_in_place(request, plan), reused=True)
    with request.start(plan.job, keeps_ledger=True) as runtime:
        summaries = Summaries(input_model, plan, runtime)
        if plan.changes_model:
            updated, facts = fit(plan.job, runtime, summaries.update, summaries.are_saved)
            updated = _with_own_k(with_record(updated, plan.job, plan.schedule.seen), input_model)
        else:
            updated = _with_ledger(input_model, plan)
            facts = RunFacts(["No file is new, so the model is unchanged."])
        new, facts = plan.job.over(plan.new), facts.plus(plan.notes, plan.n_scans)
        labeled = label(
            new, runtime, updated, workspace.staging, facts, Hashing.STORED, name_files=True
        )
        own = [labeled.labeling] if labeled.labeling else []
        updated, ledger, facts = _stage_labels(plan, runtime, workspace, updated, own, facts)
        if any(one.part == plan.number for one in updated.stored_summaries.values()):
            ledger.files[summaries_part(plan.number)] = str(summaries.path)
        if labeled.tally.n_clustered:
            updated = updated.with_outlier_rate(labeled.tally)
        return request.result(publish(new, runtime, workspace, updated, labeled, facts, ledger))


def _plan(request: Request, model: Model, held: set[str]) -> UpdatePlan:
    if request.settings.clustering.refine > 1:
        raise InputError("Refining would fit the new rows alone. Give update --refine 0 or 1.")
    files = _files(request, model)
    settings = inherit_settings(model, request.options, [file for file in files if file.n_bytes])
    earlier = result_of(model, request)
    plan = plan_update(earlier, files, settings, request.workspace.folder, request.is_remote, held)
    return replace(plan, may_add=request.options.get("n_clusters", "auto") == "auto")


def _with_own_k(model: Model, earlier: Model) -> Model:
    """If the number of clusters was the one asked for, the next update goes on from the new one."""
    if model.settings["n_clusters"] != earlier.n_clusters or model.clusters.leaves_noise:
        return model
    return replace(model, settings=model.settings | {"n_clusters": model.n_clusters})


def _with_ledger(model: Model, plan: UpdatePlan) -> Model:
    """The same clusters, with the files as they are now, and with how rows are told apart."""
    given = plan.job.settings.given
    declared = {name: given[name] for name in ("key", "deleted", "order") if given.get(name)}
    return replace(model, seen=tuple(plan.schedule.seen), settings=model.settings | declared)


def _stage_labels(
    plan: UpdatePlan,
    runtime: Runtime,
    workspace: Workspace,
    model: Model,
    own: list[Labeling],
    facts: RunFacts,
) -> tuple[Model, Ledger, RunFacts]:
    """Stage labels/, with the result's `own` labels and those of the files that need new ones."""
    labelings, facts = for_dataset(plan.job, runtime, workspace, model, own, plan.relabeled, facts)
    staging, earlier = workspace.staging, plan.earlier
    # A retired cluster's successor may lie far away, so it serves only for rows that have gone.
    successors = successors_of(earlier.model, model, keeps_ids=True)
    try:
        job = plan.relabeling(earlier.files_labeled_as(successors)) if successors else None
    except InputError as error:
        job = None
        facts = facts.plus([f"A retired cluster's rows have the nearest one's id for now: {error}"])
    if job:
        labelings = [*labelings, label_aside(job, runtime, model, workspace.folder / "retired")]
        facts = facts.plus(scans=1)
    model, part = with_labels(model, labelings, plan.number)
    return *stage_ledger(staging, model, earlier, successors, part, plan.thinned), facts


def _left_in_place(request: Request, plan: UpdatePlan) -> Report:
    """With no row changed, OUT's result stays, and only its ledger and labels/ may change."""
    earlier, report, workspace = plan.earlier, plan.earlier.report, request.workspace
    assert report
    for note in plan.notes:
        request.progress.say(note)
    model = _with_ledger(earlier.model, plan)
    record_changed = (list(model.seen), model.settings) != (earlier.seen, earlier.model.settings)
    lacks_labels = earlier.labels.parts and not earlier.is_nightly
    if not (workspace.overwrite and (plan.changes_labels or record_changed or lacks_labels)):
        return report
    held, ledger = workspace.held_files(), None
    if plan.changes_labels:
        with request.start(plan.job, keeps_ledger=True) as runtime:
            model, ledger, _ = _stage_labels(plan, runtime, workspace, model, [], RunFacts())
    elif lacks_labels:
        workspace.check_publishable([ALL_LABELS])
        model, ledger = stage_ledger(workspace.staging, model, earlier, {})
    staging = workspace.staging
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
