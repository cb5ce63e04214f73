"""`birchdisk predict`: labeling new rows with a saved model."""

from dataclasses import replace
from typing import Unpack

from birchdisk.commands.earlier_result import result_in_place
from birchdisk.commands.inheritance import inherit_settings
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.engine.job import plan_job
from birchdisk.engine.label import label
from birchdisk.engine.plan import Workload
from birchdisk.engine.publish import publish
from birchdisk.engine.run_facts import RunFacts
from birchdisk.model.model import Model
from birchdisk.nightly.staging import stage_ledger
from birchdisk.options.keywords import PredictKeywords
from birchdisk.options.signature import shows_options

_NOT_INHERITED = ("weight", "top", "key")


@shows_options
def predict(
    model: Location | Model | None = None,
    inputs: Inputs | object = None,
    output: Location | None = None,
    **options: Unpack[PredictKeywords],
) -> Result:
    """Label the rows of `inputs` with a model, in one scan."""
    request = Request("predict", model=model, inputs=inputs, output=output, **options)
    with request.locked():
        found, input_model = request.files_or_object, request.input_model()
        workspace = request.workspace
        earlier = result_in_place(input_model, request)
        settings = inherit_settings(input_model, request.options, found, but=_NOT_INHERITED)
        source = request.open_source(settings, input_model)
        input_model = input_model.paged(request.spool_folder)
        work = Workload(n_centers=input_model.n_clusters, remote=request.is_remote)
        if not input_model.clusters.is_round:
            work.n_prototypes = len(input_model.clusters.prototypes.points)
        job = plan_job("predict", settings, source, work, input_model)
        if result := request.finished_result(job):
            return result
        facts = RunFacts(earlier.name_losses(earlier.without_input()) if earlier else [])
        with request.start(job) as runtime:
            as_asked = input_model.with_missing_rule(settings.input.missing)
            labeled = label(job, runtime, as_asked, workspace.staging, facts)
            skipped = labeled.tally.skipped
            as_asked.preparation.refuse_if_mostly_missing(source.n_rows, skipped, fitting=False)
            ledger = None
            if earlier:
                listed = replace(input_model, seen=tuple(earlier.seen))
                input_model, ledger = stage_ledger(workspace.staging, listed, earlier, {})
            report = publish(job, runtime, workspace, input_model, labeled, facts, ledger)
            return request.result(report)
