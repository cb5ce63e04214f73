"""`birchdisk dedup`: marking the rows that nearly repeat an earlier row, or one of a reference."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from birchdisk.commands.earlier_result import refuse_nightly_result
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.curation.dedup_plan import DedupPlan
from birchdisk.curation.drawing import record_type
from birchdisk.curation.duplicates import Search, find_duplicates
from birchdisk.curation.findings import Measure, dedup_facts
from birchdisk.curation.publishing import Curated, copied_source, file_names, publish, scratch
from birchdisk.data.arrays import Floats, Indices
from birchdisk.engine.job import Job, open_source, plan_job
from birchdisk.engine.plan import PROCESS_BYTES, Workload
from birchdisk.engine.runtime import start
from birchdisk.engine.scaling import unmeasured
from birchdisk.engine.summarize import measured_preparation
from birchdisk.errors import InputError
from birchdisk.options.keywords import DedupKeywords
from birchdisk.options.settings import Settings
from birchdisk.options.signature import shows_options
from birchdisk.read import TableSource
from birchdisk.scratch.matches_file import MatchesFile
from birchdisk.text import name_list
from birchdisk.write.curated import curating_bytes, write_duplicates
from birchdisk.write.names import DUPLICATES


@shows_options
def dedup(
    inputs: Inputs | object = None,
    output: Location | None = None,
    **options: Unpack[DedupKeywords],
) -> Result:
    """Mark each row that matches an earlier row that is kept, or with `against` one of those."""
    request = Request("dedup", inputs=inputs, output=output, **options)
    settings = _settled(request.settings)
    own = settings.curation
    with request.workspace() as workspace:
        refuse_nightly_result(workspace)
        folder, say = request.spool_folder(workspace), request.progress.say
        source = open_source(request.files_or_object(), settings, folder, say=say)
        _check_features(source, settings)
        reference = _open_reference(request, settings, source, folder / "against")
        copied = copied_source(source, own.copy_rows)
        measure = Measure.of(own, settings.space.of(source.features))
        search = _planned(request, settings, measure, source, reference, copied)
        job, n_bytes = search.job, search.plan.scratch_bytes
        if result := request.finished_result(job, workspace):
            return result
        with (
            start(job, workspace, request.progress, file_names(DUPLICATES, copied)) as runtime,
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
                found.n_scans + search.preparation.is_standardized,
            )
            return request.result(publish(job, runtime, workspace, curated, copied, n_bytes))


def _settled(settings: Settings) -> Settings:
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


def _check_features(source: TableSource, settings: Settings) -> None:
    if source.categories:
        raise InputError(
            f"dedup compares numbers, and {name_list(list(source.categories))} holds text or "
            "categories. Leave it out of --columns. Texts need an embedding first."
        )
    is_vector = source.survey.shares_unit and len(source.features) > 1
    if not (is_vector or settings.given.keys() & {"similarity", "within"}):
        raise InputError(
            f"The features ({name_list(source.features)}) are no vector, so their cosine may mean "
            "nothing. Give --within 0 for equal rows, --within D for near ones, or --similarity S."
        )


def _open_reference(
    request: Request, settings: Settings, source: TableSource, folder: Path
) -> TableSource | None:
    """The reference, with the input's features: by name, unless either has a vector or a matrix."""
    if (found := request.reference()) is None:
        return None
    folder.mkdir(exist_ok=True)
    # It need not have the columns that options name for the input.
    own = {"keep", "exclude", "text", "columns"}
    given = {name: value for name, value in settings.given.items() if name not in own}
    has_names = not source.matrix_width and "vector" not in source.roles.values()
    if has_names or "columns" in settings.given:
        given["columns"] = source.columns
    given["copy_rows"] = "keep" in settings.given  # so that any column can be kept as written
    reference = open_source(found, Settings(given), folder, say=request.progress.say)
    if len(reference.features) != len(source.features) or reference.categories:
        raise InputError(
            f"The input has {len(source.features):,} features ({name_list(source.features, 3)}), "
            f"but --against has {len(reference.features):,} ({name_list(reference.features, 3)}). "
            "Give both the same ones, and name them with --columns."
        )
    return reference.keeping(source.kept) if "keep" in settings.given else reference


def _planned(
    request: Request,
    settings: Settings,
    measure: Measure,
    source: TableSource,
    reference: TableSource | None,
    copied: TableSource | None,
) -> Search:
    preparation, sources = unmeasured(settings, source), [source, *filter(None, [reference])]
    kind = record_type(settings, len(source.features), *sources)
    plan = DedupPlan(kind, source.n_rows, reference.n_rows if reference else 0)
    writing_bytes = curating_bytes(*filter(None, [copied]), *sources)

    def job_of(rows: TableSource, held_bytes: int) -> Job:
        work = Workload(n_centers=1, process_bytes=held_bytes, remote=request.is_remote)
        return plan_job("dedup", settings, rows, work, writing_bytes=writing_bytes)

    job, other = job_of(source, PROCESS_BYTES + plan.least_bytes), None
    if reference:  # which is scanned while the input is open
        job = replace(job, plan=replace(job.plan, read_ahead=1))
        other = job_of(reference, job.plan.parts["process"] + job.plan.parts["reader"])
        job = replace(job, changes=other.fingerprint)
    spare_bytes = settings.run.memory - sum((other or job).plan.parts.values())
    return Search(job, other, plan, preparation, measure.radius_sq(measure.threshold), spare_bytes)


def _columns(
    matches: MatchesFile, measure: Measure, start: int, stop: int
) -> tuple[Indices, dict[str, Floats | None]]:
    records = matches.read(start, stop)
    values = measure.values(records["distance_sq"])
    return records["row"], {"similarity": None, measure.name: values}
