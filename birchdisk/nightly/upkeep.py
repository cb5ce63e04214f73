"""Bringing OUT's labels and its list of files in line with an update's plan."""

from dataclasses import replace

from birchdisk.data.report import Report
from birchdisk.engine.label import Labeling, label_aside
from birchdisk.engine.publish import publish_report
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime, start
from birchdisk.errors import InputError
from birchdisk.filesystem.locations import crc32_of
from birchdisk.filesystem.result_files import ALL_LABELS, FOLDERS, MODEL, REPORT
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import successors_of
from birchdisk.nightly.plan import UpdatePlan
from birchdisk.nightly.staging import for_dataset, stage_ledger, with_labels
from birchdisk.system.progress import Progress
from birchdisk.write.history import Ledger
from birchdisk.write.workspace import Workspace


def with_files(model: Model, plan: UpdatePlan) -> Model:
    """The same clusters, with the files as they are now, and with how rows are told apart."""
    given = plan.job.settings.given
    declared = {name: given[name] for name in ("key", "deleted", "order") if given.get(name)}
    return replace(model, seen=tuple(plan.schedule.seen), settings=model.settings | declared)


def stage_labels(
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
    return *stage_ledger(staging, model, earlier, successors, part, plan.changes.thinned), facts


def left_in_place(plan: UpdatePlan, workspace: Workspace, progress: Progress) -> Report:
    """With no row changed, OUT's result stays, and only its ledger and labels/ may change."""
    earlier, report = plan.earlier, plan.earlier.report
    assert report
    for note in plan.notes:
        progress.say(note)
    model = with_files(earlier.model, plan)
    record_changed = (list(model.seen), model.settings) != (earlier.seen, earlier.model.settings)
    lacks_labels = earlier.labels.parts and not earlier.is_nightly
    if not (workspace.overwrite and (plan.changes_labels or record_changed or lacks_labels)):
        return report
    held, ledger = workspace.held_files(), None
    if plan.changes_labels:
        with start(plan.job, workspace, progress, (), keeps_ledger=True) as runtime:
            model, ledger, _ = stage_labels(plan, runtime, workspace, model, [], RunFacts())
    elif lacks_labels:
        workspace.check_publishable([ALL_LABELS])
        model, ledger = stage_ledger(workspace.staging, model, earlier, {})
    model.save(saved := workspace.staging / MODEL)
    checksums = report.get("crc32", {}) | {MODEL: crc32_of(str(saved))}
    notes = list(dict.fromkeys(report["notes"] + plan.notes))
    report = {**report, "crc32": checksums, "notes": notes}
    replaced = (MODEL, REPORT, *FOLDERS) if ledger else (MODEL, REPORT)
    kept = {path: at for path, at in held.items() if path.partition("/")[0] not in replaced}
    # Earlier steps count on the parts that this one changes, so it too goes in their history.
    return publish_report(workspace, report, kept, ledger, can_be_undone=earlier.is_nightly)
