"""`birchdisk cluster`: the main job."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.engine.job import Job, load_within_budget, open_source, plan_job
from birchdisk.engine.plan import Workload, limit_of
from birchdisk.engine.run import start_run
from birchdisk.engine.scaling import with_settled_scale
from birchdisk.errors import InputError
from birchdisk.options.settings import Settings
from birchdisk.options.signature import CONFIG, PROGRESS, shows_options
from birchdisk.storage.inputs import FoundFile, PythonObject


@shows_options("cluster", CONFIG, PROGRESS)
def cluster(
    inputs: Inputs | object = None, output: Location | None = None, **options: Any
) -> Result:
    """Cluster the rows of `inputs`, and label them."""
    request = Request("cluster", inputs=inputs, output=output, **options)
    with request.workspace() as workspace:
        found, folder = request.files_or_object(), request.spool_folder(workspace)
        job = plan_cluster(found, request.settings, folder, request.is_remote, request.progress.say)
        if result := request.finished_result(job, workspace):
            return result
        with start_run(job, workspace, request.progress) as run:
            if not (model := run.restored_model):
                preparation = run.measure()
                summary = run.summarize(preparation)
                model = run.cluster(summary, preparation)
            model = run.complete(run.refine(model))
            tally = run.label(model)
            return request.result(run.publish(model.with_outlier_rate(tally), tally))


def plan_cluster(
    inputs: list[FoundFile] | PythonObject,
    settings: Settings,
    work_folder: Path,
    remote: bool = False,
    say: Callable[[str], None] | None = None,
) -> Job:
    match = settings.clustering.match
    id_reference = load_within_budget(match, settings) if match else None
    source = None
    if id_reference and settings.input.columns is None:
        # The table may have gained a column. If it has lost one, `plan_job` says so.
        columns = {"columns": tuple(id_reference.settings["columns"])}
        try:
            same = Settings({**settings.given, **columns})
            source = open_source(inputs, same, work_folder, match=id_reference, say=say)
        except InputError:
            if isinstance(inputs, PythonObject):  # a second try could miss the rows already read
                raise
    source = source or open_source(inputs, settings, work_folder, match=id_reference, say=say)
    settings = with_settled_scale(settings, source, id_reference)
    work = Workload(source.n_rows, source.n_rows, limit=limit_of(settings), remote=remote)
    return plan_job("cluster", settings, source, work, id_reference=id_reference)
