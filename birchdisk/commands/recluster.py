"""`birchdisk recluster`: another k or method from a model's summary."""

from typing import Unpack

from birchdisk.commands.earlier_result import result_in_place
from birchdisk.commands.inheritance import inherit_settings
from birchdisk.commands.request import Location, Request
from birchdisk.commands.result import Result
from birchdisk.engine.fit import fit
from birchdisk.engine.job import Job, plan_job
from birchdisk.engine.label import estimate
from birchdisk.engine.opening import load_within_budget
from birchdisk.engine.plan import Workload
from birchdisk.engine.publish import publish
from birchdisk.engine.record import with_record
from birchdisk.engine.summarize import Summarized
from birchdisk.errors import InputError
from birchdisk.methods.method import Problem, Update
from birchdisk.model.model import Model
from birchdisk.nightly.staging import stage_ledger
from birchdisk.options.keywords import ReclusterKeywords
from birchdisk.options.settings import Settings
from birchdisk.options.signature import shows_options
from birchdisk.read import empty_source

_REFITTING = {
    *("n_clusters", "method", "max_diameter", "min_cluster_size"),
    *("outliers", "effort", "seed", "match"),
}
_NO_ROW_READ = (
    "No row was read, so the sizes and the SSE are estimates, not comparable with a labeled run's "
    "or across k. birchdisk predict with this model gives the true ones."
)


@shows_options
def recluster(
    model: Location | Model | None = None,
    output: Location | None = None,
    **options: Unpack[ReclusterKeywords],
) -> Result:
    """Cluster a model's summary again, with another k or method. Reads no input."""
    request = Request("recluster", model=model, output=output, **options)
    with request.locked():
        input_model, workspace = request.input_model(), request.workspace
        earlier = result_in_place(input_model, request)
        job = _plan(request, input_model, has_labels=bool(earlier))
        if result := request.finished_result(job):
            return result
        notes = earlier.name_losses(earlier.without_input()) if earlier else []
        update = Update(input_model, keeps_clusters=_keeps_clusters(job.settings, request))
        problem = Problem(input_model.summary, input_model.preparation, update=update)
        with request.start(job) as runtime:
            new, facts = fit(job, runtime, lambda: Summarized(problem, base=input_model))
            seen = earlier.seen if earlier else input_model.seen
            new = with_record(
                new, job, [f._replace(is_stale=f.labeled_in is not None) for f in seen]
            )
            estimated = estimate(job, runtime, new)
            new, facts = new.with_outlier_rate(estimated.tally), facts.plus([_NO_ROW_READ, *notes])
            ledger = None
            if earlier:
                successors = earlier.successors(new, job.id_reference)
                new, ledger = stage_ledger(workspace.staging, new, earlier, successors)
            return request.result(publish(job, runtime, workspace, new, estimated, facts, ledger))


def _keeps_clusters(settings: Settings, request: Request) -> bool:
    """A k that was chosen with the rows at hand stands, unless an option asks for new clusters."""
    return settings.clustering.n_clusters == "auto" and not request.options.keys() & _REFITTING


def _plan(request: Request, model: Model, has_labels: bool) -> Job:
    settings, entries = inherit_settings(model, request.options), model.summary.entries
    if (diameter := request.options.get("max_diameter")) is not None:
        diameters = model.preparation.space.lengths(entries.diameter)
        too_wide = entries.weight[diameters > diameter * (1 + 1e-9)]
        if (share := too_wide.sum() / entries.weight.sum()) > 0.5:
            raise InputError(
                f"The model's summary is too coarse for --max-diameter {diameter:g}: {share:.0%} "
                "of its rows are in wider entries. "
                "Run birchdisk cluster --max-diameter on the input."
            )
    match = settings.clustering.match
    # Labels refer to a nightly model's ids, so they are kept even without --match.
    id_reference = model if model.emerging is not None or has_labels else None
    id_reference = load_within_budget(match, settings) if match else id_reference
    source = empty_source(model.features, model.settings["columns"])
    summary = model.summary
    work = Workload(n_rows=summary.n_rows, n_to_cluster=summary.n_entries, remote=request.is_remote)
    return plan_job("recluster", settings, source, work, model, id_reference)
