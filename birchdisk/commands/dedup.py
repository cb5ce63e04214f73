"""`birchdisk dedup`: marking the rows that nearly repeat an earlier row, or one of a reference."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Unpack

from birchdisk.commands.earlier_result import refuse_nightly_result
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.curation.comparison import Search
from birchdisk.curation.dedup_plan import DedupPlan
from birchdisk.curation.drawing import record_type
from birchdisk.curation.duplicates import find_duplicates
from birchdisk.curation.findings import Measure, dedup_facts
from birchdisk.curation.publishing import Curated, copied_source, file_names, publish, scratch
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.source import block_rows
from birchdisk.engine.job import plan_job
from birchdisk.engine.opening import open_selected, selection_for
from birchdisk.engine.plan import Workload
from birchdisk.engine.scaling import unmeasured
from birchdisk.engine.summarize import measured_preparation
from birchdisk.errors import InputError
from birchdisk.filesystem.locations import real_path
from birchdisk.filesystem.result_files import DUPLICATES
from birchdisk.options.keywords import DedupKeywords
from birchdisk.options.settings import Settings
from birchdisk.options.signature import shows_options
from birchdisk.read import InputSource, holds_datasets
from birchdisk.read.part import VECTOR
from birchdisk.scratch.matches_file import MatchesFile
from birchdisk.text import name_list
from birchdisk.write.curated import curating_bytes, write_duplicates


@shows_options
def dedup(
    inputs: Inputs | object = None,
    output: Location | None = None,
    **options: Unpack[DedupKeywords],
) -> Result:
    """Mark each row that matches an earlier row that is kept, or with `against` one of those."""
    request = Request("dedup", inputs=inputs, output=output, **options)
    settings = _with_dedup_defaults(request.settings)
    own = settings.curation
    with request.locked():
        refuse_nightly_result(workspace := request.workspace)
        source = request.open_source(settings)
        _check_features(source, settings)
        reference = _open_reference(request, settings, source)
        copied = copied_source(source, own.copy_rows)
        measure = Measure.of(own, settings.space.of(source.features))
        search = _planned(request, settings, measure, source, reference, copied)
        job, n_bytes = search.job, search.plan.scratch_bytes
        if result := request.finished_result(job):
            return result
        with (
            request.start(job, file_names(DUPLICATES, copied)) as runtime,
            scratch(job, runtime, workspace, n_bytes) as scratch_folder,
            ExitStack() as files,
        ):
            search = replace(search, preparation=measured_preparation(job, runtime))
            found = find_duplicates(search, runtime, scratch_folder, files)
            matched, room_bytes = reference or source, search.plan.least_bytes + search.spare_bytes
            with runtime.progress.phase("write"):
                facts = dedup_facts(search, found, measure, room_bytes // 2)
                columns = partial(_columns, found.matches, measure)
                path = workspace.staging / DUPLICATES
                crc32 = write_duplicates(path, source, matched, columns, search.spare_bytes)
                matched.check_unchanged()
            curated = Curated(
                facts,
                {DUPLICATES: crc32},
                search.preparation,
                lambda start, stop: found.matches.read(start, stop)["row"] < 0,
                source.n_rows - facts["duplicates"],
                found.n_skipped,
                found.n_scans + search.preparation.is_measured,
                _notes(source, measure),
            )
            return request.result(publish(job, runtime, workspace, curated, copied, n_bytes))


def _with_dedup_defaults(settings: Settings) -> Settings:
    """A match is judged on all the values as they are, unless the user asks for a scale."""
    given = {**settings.given, "missing": "skip", "project": "none"}
    if given.get("scale", "auto") == "auto":
        given["scale"] = "none"
    if "within" not in given and given.setdefault("metric", "cosine") != "cosine":
        raise InputError(
            f"Under --metric {given['metric']}, a match is a row within some distance. "
            "Give that with --within, or leave out --metric for the cosine similarity."
        )
    return Settings(given)


def _check_features(source: InputSource, settings: Settings) -> None:
    if source.categories:
        raise InputError(
            f"dedup compares numbers, and {name_list(list(source.categories))} holds text or "
            "categories. Leave it out of --columns. Texts need an embedding first."
        )
    is_vector = source.survey.shares_unit and len(source.features) > 1
    if not (is_vector or settings.given.keys() & {"similarity", "within"}):
        raise InputError(
            f"The features ({name_list(source.features)}) are no vector, so their cosine may mean "
            "nothing. Give --within 0 for equal ones, --within D for near ones, or --similarity S."
        )


def _open_reference(
    request: Request, settings: Settings, source: InputSource
) -> InputSource | None:
    """The reference, with the input's features: by name, unless either has a vector or a matrix."""
    if (found := request.reference()) is None:
        return None
    folder = request.spool_folder / "against"
    folder.mkdir(exist_ok=True)
    has_keep, has_columns = "keep" in settings.given, "columns" in settings.given
    # It need not have the columns that options name for the input.
    selection = selection_for(settings)._replace(
        keep=None, exclude=(), text=None, copies_rows=has_keep
    )
    if has_columns or not source.matrix_width:
        selection = selection._replace(columns=source.columns, by_position=True)
    is_hdf5 = isinstance(found, list) and holds_datasets(found[0])
    dataset = settings.curation.against_dataset or (settings.input.dataset if is_hdf5 else None)
    selection = selection._replace(dataset=dataset, csv=selection.csv._replace(skip_footer=None))
    reference = open_selected(found, selection, settings, folder, request.progress.say)
    _refuse_shared_files(source, reference)
    ours, theirs = source.features, reference.features
    go_by_names = _has_names(source) and _has_names(reference)
    if reference.categories or (ours != theirs if go_by_names else len(ours) != len(theirs)):
        raise InputError(
            f"The input has {len(ours):,} features ({name_list(ours, 3)}), but --against has "
            f"{len(theirs):,} ({name_list(theirs, 3)}). Give both the same ones, and name them "
            "with --columns."
        )
    return reference.keeping(source.kept) if has_keep else reference


def _refuse_shared_files(source: InputSource, reference: InputSource) -> None:
    def origins(rows: InputSource) -> set[tuple[str, str | None]]:
        parts = () if rows.is_object else rows.parts
        return {(real_path(part.file.path), part.dataset) for part in parts}

    for path, dataset in origins(source) & origins(reference):
        remedy = (
            "Name its other object with --against-dataset." if dataset else "Leave it out of one."
        )
        raise InputError(
            f"{path} is in both the input and --against, so each of its rows would match itself. "
            + remedy
        )


def _has_names(source: InputSource) -> bool:
    return not source.matrix_width and VECTOR not in source.roles.values()


def _notes(source: InputSource, measure: Measure) -> list[str]:
    ignored = [name for name in source.left_out if name not in source.kept]
    if measure.name == "distance" and _has_names(source) and ignored:
        return [f"Only the features were compared. A duplicate may differ in {name_list(ignored)}."]
    return []


def _planned(
    request: Request,
    settings: Settings,
    measure: Measure,
    source: InputSource,
    reference: InputSource | None,
    copied: InputSource | None,
) -> Search:
    preparation, sources = unmeasured(settings, source), [source, *filter(None, [reference])]
    kind = record_type(settings, len(source.features), *sources)
    plan = DedupPlan(kind, source.n_rows, reference.n_rows if reference else 0)
    # The tables are written once the rows have been let go.
    writing_bytes = max(curating_bytes(*filter(None, [copied]), *sources) - plan.least_bytes, 1)

    work = Workload(n_centers=1, remote=request.is_remote, writer_bytes=writing_bytes)
    work.process_bytes += plan.least_bytes
    if reference:  # which is scanned while the input is open, and so is planned beside its reader
        least_bytes = source.plan_reading(block_rows(kind.n_features), 0).n_bytes
        work.process_bytes += least_bytes
    job = plan_job("dedup", settings, reference or source, work)
    spare_bytes = settings.run.memory - sum(job.plan.parts.values())
    if reference:
        reading = source.plan_reading(block_rows(kind.n_features), least_bytes + spare_bytes // 2)
        spare_bytes -= reading.n_bytes - least_bytes
        own_plan = replace(job.plan, reading=reading, read_ahead=1)
        job = replace(job, source=source, plan=own_plan, reference=job)
    return Search(job, plan, preparation, measure.radius_sq(measure.threshold), spare_bytes)


def _columns(
    matches: MatchesFile, measure: Measure, start: int, stop: int
) -> tuple[Indices, dict[str, Floats | None]]:
    records = matches.read(start, stop)
    values = measure.values(records["distance_sq"])
    return records["row"], {"similarity": None, measure.name: values}
