"""`birchdisk update`: bringing a model up to date with a folder, so that every row counts once."""

from dataclasses import replace
from typing import Unpack

from birchdisk.commands.earlier_result import refuse_to_lose_labels, result_of
from birchdisk.commands.inheritance import inherit_settings
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.commands.run_summary import closing_summary
from birchdisk.engine.fit import fit
from birchdisk.engine.label import label
from birchdisk.engine.publish import publish
from birchdisk.engine.record import with_record
from birchdisk.engine.run_facts import RunFacts
from birchdisk.errors import DriftError, InputError, Misfit
from birchdisk.filesystem.result_files import (
    summaries_part,
)
from birchdisk.model.model import Model
from birchdisk.nightly.plan import UpdatePlan, plan_update
from birchdisk.nightly.summaries import Summaries
from birchdisk.nightly.upkeep import left_in_place, stage_labels, with_files
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.options.keywords import UpdateKeywords
from birchdisk.options.signature import shows_options
from birchdisk.text import name_list
from birchdisk.write.labels.writer import Hashing

_MAX_MISFITS = 10  # in a message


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
            except DriftError as error:
                misfits += error.misfits
                if gate.on_drift == "stop":
                    raise _held_back(misfits, gate) from None
    if misfits:
        if not result.reused:
            request.progress.say(closing_summary(result.report, result.output))
        raise _held_back(misfits, gate, took_others=not result.reused)
    return result


def _update(request: Request, input_model: Model, held: set[str]) -> Result:
    plan, workspace = _plan(request, input_model, held), request.workspace
    if result := request.finished_result(plan.job):
        return result
    if plan.earlier.folder != workspace.location:
        refuse_to_lose_labels(plan.earlier, request)
    # An update with no new rows must keep the labels that OUT holds.
    if not plan.changes_model and plan.earlier.folder == workspace.location:
        return request.result(left_in_place(plan, workspace, request.progress), reused=True)
    with request.start(plan.job, keeps_ledger=True) as runtime:
        summaries = Summaries(input_model, plan, runtime)
        if plan.changes_model:
            updated, facts = fit(plan.job, runtime, summaries.update, summaries.are_saved)
            updated = _with_own_k(with_record(updated, plan.job, plan.schedule.seen), input_model)
        else:
            updated = with_files(input_model, plan)
            facts = RunFacts(["No file is new, so the model is unchanged."])
        new, facts = plan.job.over(plan.new), facts.plus(plan.notes, plan.n_scans)
        labeled = label(
            new, runtime, updated, workspace.staging, facts, Hashing.STORED, name_files=True
        )
        own = [labeled.labeling] if labeled.labeling else []
        updated, ledger, facts = stage_labels(plan, runtime, workspace, updated, own, facts)
        if any(one.part == plan.number for one in updated.stored_summaries.values()):
            ledger.files[summaries_part(plan.number)] = str(summaries.path)
        if labeled.tally.n_clustered:
            updated = updated.with_outlier_rate(labeled.tally)
        return request.result(publish(new, runtime, workspace, updated, labeled, facts, ledger))


def _plan(request: Request, model: Model, held: set[str]) -> UpdatePlan:
    if request.settings.clustering.refine > 1:
        raise InputError("Refining would fit the new rows alone. Give update --refine 0 or 1.")
    files = request.files([file.path for file in model.seen])
    settings = inherit_settings(model, request.options, [file for file in files if file.n_bytes])
    earlier = result_of(model, request)
    plan = plan_update(earlier, files, settings, request.workspace.folder, request.is_remote, held)
    return replace(plan, may_add=request.options.get("n_clusters", "auto") == "auto")


def _with_own_k(model: Model, earlier: Model) -> Model:
    """If the number of clusters was the one asked for, the next update goes on from the new one."""
    if model.settings["n_clusters"] != earlier.n_clusters or model.clusters.leaves_noise:
        return model
    return replace(model, settings=model.settings | {"n_clusters": model.n_clusters})


def _held_back(
    misfits: list[Misfit], gate: ClusteringOptions, took_others: bool = False
) -> DriftError:
    """The error that names the files that do not fit."""
    outcome, limit = "took in only the others" if took_others else "changed nothing", gate.max_drift
    lines = [f"Some new files do not fit the model, so update {outcome}."]
    for misfit in misfits[:_MAX_MISFITS]:
        lines.append(f"  {name_list(misfit.paths, 3)} ({misfit.n_rows:,} rows)")
        lines += [f"    {cause}" for cause in misfit.causes]
    if rest := [path for misfit in misfits[_MAX_MISFITS:] for path in misfit.paths]:
        lines.append(f"  and also {name_list(rest)}")
    lines.append("Correct them, or take them out of the input, and run update again.")
    if gate.on_drift == "stop":
        lines.append("With --on-drift skip, update takes in any other files meanwhile.")
    lines.append(f"To accept them, run it once with --max-drift 1; the limit is now {limit:g}.")
    return DriftError("\n".join(lines), misfits)
