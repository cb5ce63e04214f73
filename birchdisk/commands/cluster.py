"""`birchdisk cluster`: the main job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from birchdisk.collectors.file_tallies import tallies_bytes
from birchdisk.commands.earlier_result import result_to_refit
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.data.arrays import Floats
from birchdisk.data.row_sample import NO_FILE
from birchdisk.engine.fit import fit
from birchdisk.engine.held_rows import with_room_for_rows
from birchdisk.engine.job import Job, plan_job
from birchdisk.engine.label import Labeled, label
from birchdisk.engine.opening import load_within_budget, open_source
from birchdisk.engine.plan import Workload, limit_of
from birchdisk.engine.publish import publish
from birchdisk.engine.record import with_record
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.scaling import with_settled_scale
from birchdisk.engine.starting_centers import open_centers, read_centers, with_their_number
from birchdisk.engine.summarize import summarize_input
from birchdisk.errors import BudgetError, InputError
from birchdisk.filesystem.locations import is_url, locate
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.earlier import EarlierResult
from birchdisk.nightly.labels import EarlierLabels
from birchdisk.nightly.refit import Inventory, for_refit, with_copies
from birchdisk.nightly.staging import for_dataset, stage_ledger, with_labels
from birchdisk.options.keywords import ClusterKeywords
from birchdisk.options.settings import Settings, parse_options
from birchdisk.options.signature import shows_options
from birchdisk.read import FoundFile, PythonObject
from birchdisk.write.labels.writer import Hashing

_NEW_IDS = "The clusters have new ids, also in labels/. To keep them, roll back and add --match {}."
_WINDOW_ENDED = (
    "A refit takes all its input. To go on with --window {}, give it to the next update."
)


@shows_options
def cluster(
    inputs: Inputs | object = None,
    output: Location | None = None,
    **options: Unpack[ClusterKeywords],
) -> Result:
    """Cluster the rows of `inputs`, and label them."""
    request = Request("cluster", inputs=inputs, output=output, **options)
    with request.locked():
        found, folder, settings = request.files_or_object, request.spool_folder, request.settings
        if earlier := result_to_refit(request):
            declared = {name: earlier.model.settings.get(name) for name in ("key", "deleted")}
            settings = Settings({**parse_options(declared), **settings.given})
        held_bytes, say = earlier.model.n_bytes if earlier else 0, request.progress.say
        job = plan_cluster(found, settings, folder, request.is_remote, say, held_bytes)
        if result := request.finished_result(job):
            return result
        if earlier:
            return _refit(request, job, earlier)
        inventory = None
        if not settings.clustering.refine or settings.run.labels_format != "parquet":
            inventory = with_copies(job, job.seen, EarlierLabels(), folder)
        while isinstance(outcome := _first_fit(request, job, inventory), Inventory):
            inventory = outcome
            request.workspace.start_over()
        return outcome


def _first_fit(request: Request, job: Job, inventory: Inventory | None) -> Result | Inventory:
    """Without an `inventory`, copied files are found from the labels' hashes, which saves a scan.

    They are rare. If there are any, it returns the inventory to start over with.
    """
    own, workspace = inventory.applied_to(job) if inventory else job, request.workspace
    with request.start(own) as runtime:
        seen, hashing = inventory.seen if inventory else own.seen, _first_hashing(request, job)
        model, labeled, facts = _fit_and_label(own, runtime, workspace.staging, seen, hashing)
        model, part = with_labels(model, [labeled.labeling] if labeled.labeling else [], 0)
        labels, folder = EarlierLabels({0: part}), request.spool_folder
        found = inventory or with_copies(job, model.seen, labels, folder)
        if not inventory and found.applied_to(job) is not job:
            return found
        facts = facts.plus(found.notes)
        return request.result(publish(own, runtime, workspace, model, labeled, facts))


def _refit(request: Request, job: Job, earlier: EarlierResult) -> Result:
    """Fit from scratch, and keep the labels and the history that OUT holds."""
    inventory = for_refit(job, request.files_or_object, earlier, request.spool_folder)
    own, workspace = inventory.applied_to(job), request.workspace
    with request.start(own, keeps_ledger=True) as runtime:
        model, labeled, facts = _fit_and_label(
            own, runtime, workspace.staging, inventory.seen, Hashing.STORED, name_files=True
        )
        labelings = [labeled.labeling] if labeled.labeling else []
        labelings, facts = for_dataset(own, runtime, workspace, model, labelings, (), facts)
        model, part = with_labels(model, labelings, earlier.next_number)
        facts = facts.plus(inventory.notes)
        if window := earlier.model.settings.get("window"):
            facts = facts.plus([_WINDOW_ENDED.format(window)])
        if not job.id_reference:
            facts = facts.plus([_NEW_IDS.format(workspace.output)])
        successors = earlier.successors(model, job.id_reference)
        model, ledger = stage_ledger(
            workspace.staging, model, earlier, successors, part, inventory.thinned
        )
        return request.result(publish(own, runtime, workspace, model, labeled, facts, ledger))


def _fit_and_label(
    job: Job,
    runtime: Runtime,
    folder: Path,
    seen: Sequence[SeenFile],
    hashing: Hashing,
    name_files: bool = False,
) -> tuple[Model, Labeled, RunFacts]:
    model, facts = fit(job, runtime, partial(summarize_input, job, runtime))
    model = with_record(model, job, seen)
    labeled = label(
        job, runtime, model, folder, facts, hashing, name_files=name_files, tallies_files=True
    )
    model = _with_files(model, job, labeled.file_features)
    return model.with_outlier_rate(labeled.tally), labeled, facts


def _first_hashing(request: Request, job: Job) -> Hashing:
    """Store row hashes, except for a run on one file, whose labels they would double."""
    if job.source.is_object:
        return Hashing.NONE
    is_lone = [file.path for file in job.source.files] == [locate(request.inputs[0])]
    return Hashing.SUMMED if is_lone else Hashing.STORED


def _with_files(model: Model, job: Job, features: Floats | None) -> Model:
    """The model with each file's clustering features, and with numbers for its sample's files."""
    numbers = {file.path: file.number for file in model.seen if not file.gone}
    paths = [file.path for file in job.source.files]
    by_position = np.array([*(numbers.get(path, NO_FILE) for path in paths), NO_FILE])
    if features is not None:
        features[:, 0] = by_position[features[:, 0].astype(np.int64)]
    sample = model.sample and replace(model.sample, files=by_position[model.sample.files])
    return replace(model, file_features=features, sample=sample)


def plan_cluster(
    inputs: list[FoundFile] | PythonObject,
    settings: Settings,
    work_folder: Path,
    remote: bool = False,
    say: Callable[[str], None] | None = None,
    held_bytes: int = 0,
) -> Job:
    match = settings.clustering.match
    id_reference = load_within_budget(match, settings) if match else None
    source = None
    if id_reference and (sentinels := id_reference.settings.get("sentinels")):
        settings = Settings({"sentinels": tuple(sentinels), **settings.given})
    if id_reference and settings.input.columns is None:
        # The table may have gained a column. If it has lost one, `plan_job` says so.
        columns = {"columns": tuple(id_reference.settings["columns"])}
        try:
            same = Settings({**settings.given, **columns})
            source = open_source(inputs, same, work_folder, match=id_reference, say=say)
        except InputError as error:
            # A second try could miss the rows of an object that were already read.
            if isinstance(inputs, PythonObject) or isinstance(error, BudgetError):
                raise
    source = source or open_source(inputs, settings, work_folder, match=id_reference, say=say)
    settings = with_settled_scale(settings, source, id_reference)
    centers = None
    if init := settings.clustering.init:
        centers = open_centers(init, source, settings, work_folder)
        settings, remote = with_their_number(settings, centers), remote or is_url(init)
        held_bytes += 2 * 8 * centers.n_rows * len(centers.features)  # as read, and prepared
    work = Workload(source.n_rows, source.n_rows, limit=limit_of(settings), remote=remote)
    width = settings.space.width(len(source.features))
    work.process_bytes += held_bytes + tallies_bytes(len(source.files), width)
    job = with_room_for_rows(plan_job("cluster", settings, source, work, id_reference=id_reference))
    if not centers:
        return job
    space, are_counts = settings.space.of(source.features), bool(settings.input.counts)
    return replace(job, init=read_centers(centers, space, are_counts))
