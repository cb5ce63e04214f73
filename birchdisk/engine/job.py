"""Everything that can be settled, or refused, before any row is read."""

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from birchdisk import __version__
from birchdisk.collectors.profiles import ProfileCost
from birchdisk.data.arrays import Floats
from birchdisk.data.labels import optional_columns
from birchdisk.data.source import Source
from birchdisk.engine.plan import LEAST_BYTES, Plan, Workload, make_plan, too_small, top_of
from birchdisk.engine.projecting import projected
from birchdisk.errors import ConversionBudgetError, InputError, OpeningBudgetError
from birchdisk.filesystem.locations import is_url
from birchdisk.model.model import Model, load
from birchdisk.model.seen import SeenFile, digest_of
from birchdisk.options.declaration import OPTIONS, flag
from birchdisk.options.kinds import MOST_LEVELS
from birchdisk.options.methods import OPEN_METHOD, finds_round_clusters
from birchdisk.options.settings import Settings, overlay, parse_options
from birchdisk.read import (
    FoundFile,
    PythonObject,
    Selection,
    TableSource,
    describe,
    open_files,
    open_object,
)
from birchdisk.search import MOST_KD_FEATURES
from birchdisk.search.inverted import pays_to_approximate
from birchdisk.system.memory import WAITING_BYTES
from birchdisk.text import MIB, name_list
from birchdisk.write.labels.row_hashes import hashed_columns
from birchdisk.write.labels.writer import writer_bytes
from birchdisk.write.model_file import find_model

PRODUCTS_PER_MINUTE = 2e12  # of one core, with AVX2

_UNPLANNED_BYTES = 64 * MIB  # for the decoders and the writer of an input too large to plan


@dataclass(frozen=True)
class Task:
    """All that `fit` needs to know. An estimator has only this, and a command has a `Job`."""

    source: Source  # it has no rows if none are read
    settings: Settings
    plan: Plan
    input_model: Model | None = None  # the MODEL argument
    id_reference: Model | None = None  # the model whose cluster ids are kept


@dataclass(frozen=True, kw_only=True)
class Job(Task):
    """A command's task, with what `label` and `publish` need too, such as named files."""

    source: TableSource = field(kw_only=False)
    command: str  # only for the report and the fingerprint
    init: Floats | None = None  # the starting centers, in the input's units
    only_labels: bool = False  # by `input_model`, whose clusters stay as they are
    changes: str = ""  # what else an update's result depends on
    attempt: str = ""  # tells apart the checkpoints of a job that starts over with fewer files
    reference: "Job | None" = None  # over a second input, which the first is compared with
    whole: "Job | None" = None  # the job that this is a part of

    def over(self, paths: Container[str]) -> "Job":
        """The part of the job that reads these files."""
        source, reading = self.source.subset(paths, self.plan.reading)
        return replace(self, source=source, plan=replace(self.plan, reading=reading), whole=self)

    @cached_property
    def seen(self) -> tuple[SeenFile, ...]:
        return () if self.source.is_object else tuple(seen_files(self.source, self.settings))

    @cached_property
    def fingerprint(self) -> str:
        """Equal only for runs that compute the same thing from the same data."""
        if self.whole:
            return self.whole.fingerprint
        settings = self.settings.recorded(lambda option: option.affects_result) | {"memory": None}
        models = [m and m.fingerprint for m in (self.input_model, self.id_reference)]
        distributed = (self.settings.run.scheduler is not None, self.settings.run.partition_rows)
        # Nothing tells whether an object holds the rows that it held in an earlier run.
        data = (
            uuid.uuid4() if self.source.is_object else self.seen,
            [_changed_ns(file) for file in self.seen],
            self.source.companions,
            models,
            self.changes,
            self.reference and self.reference.fingerprint,
            None if self.init is None else hashlib.sha256(self.init.data).hexdigest(),
        )
        facts = (__version__, self.command, settings, self.plan.shape, distributed, data)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def with_record(model: Model, job: Job, seen: Sequence[SeenFile]) -> Model:
    """The model with the settings and the files that later runs go by."""
    settings = job.settings.recorded(lambda option: option.affects_result and option.inherited)
    settings |= {"columns": job.source.columns, "method": used_method(model, job)}
    if job.source.text:
        settings["text"] = job.source.text.name
    # Alone in a later file, 1.200 would pass for a decimal. Between semicolons it stops the run.
    dialects = job.source.csv
    if dialects and all(one["decimal"] == "," and ";" not in one["delimiter"] for one in dialects):
        settings["decimal"] = ","
    width = job.source.matrix_width if job.source.n_rows else model.matrix_width
    model = replace(model, found_keys=model.found_keys or job.source.found_keys)
    return replace(model, settings=settings, seen=tuple(seen), matrix_width=width)


def used_method(model: Model, task: Task) -> str:
    """The method that the task names, or the one that it has chosen for this model."""
    method = task.settings.clustering.method
    return model.settings["method"] if method == OPEN_METHOD else method


def _changed_ns(file: SeenFile) -> int:
    """Some tools give every file the same time, but none can set this one, or an object's."""
    return 0 if is_url(file.path) else Path(file.path).stat().st_ctime_ns


def hashed_by(source: TableSource, settings: Settings) -> tuple[str, ...]:
    """What the hashes of this source's rows cover, as `SeenFile.hashed` has it."""
    features = digest_of([*source.features, settings.input.weight])
    return features, *hashed_columns(source, source.kept)


def seen_files(source: TableSource, settings: Settings) -> list[SeenFile]:
    """The source's files, as a model that has seen no other lists them."""
    parts, seen, hashed = source.parts_by_path(), [], hashed_by(source, settings)
    for number, (path, n_rows, n_bytes, modified_ns) in enumerate(source.files):
        part = parts.get(path)
        file = SeenFile.of(part.file if part else FoundFile(path, n_bytes, modified_ns))
        companions = tuple(other[:3] for other in (part.companions if part else ()))
        seen.append(
            file._replace(number=number, n_rows=n_rows, hashed=hashed, companions=companions)
        )
    return seen


def plan_job(
    command: str,
    settings: Settings,
    source: TableSource,
    work: Workload,
    input_model: Model | None = None,
    id_reference: Model | None = None,
    writing_bytes: int = 0,
) -> Job:
    """Check the models against the input, and add both to what `work` must hold.

    A job that writes other tables than labels and profiles gives the `writing_bytes` of those.
    """
    if input_model and input_model.features != source.features:
        raise _other_features(source.features, input_model)
    if id_reference and sorted(id_reference.features) != sorted(source.features):
        raise _other_features(source.features, id_reference)
    # An update's model is both, and rightly counts twice: its decayed summary is a copy.
    work.model_bytes = sum(model.n_bytes for model in (input_model, id_reference) if model)
    if source.recipe:
        work.model_bytes += source.recipe.n_bytes // (2 if input_model else 1)  # it has the axes
        room_bytes = settings.run.memory - work.process_bytes - work.model_bytes
        work.preparing_bytes = source.preparing_bytes(room_bytes)
    places = [settings.clustering.match or "", *(file.path for file in source.files)]
    work.remote |= any(map(is_url, places))
    if source.n_rows and settings.clustering.refine:
        top, n_levels = top_of(settings, work), MOST_LEVELS * bool(settings.clustering.levels)
        optional = optional_columns(not finds_round_clusters(settings.given), n_levels)  # at most
        work.writer_bytes = writer_bytes(source, settings.run.labels_format, top, optional)
    work.text_bytes = source.text_bytes()
    work.profile_cost = ProfileCost.of(source, settings, bool(work.writer_bytes))
    if writing_bytes:
        work.writer_bytes, work.profile_cost = writing_bytes, ProfileCost()
    plan = make_plan(source, work, settings)
    return Job(
        source,
        settings,
        plan,
        input_model,
        id_reference,
        command=command,
        only_labels=bool(work.n_centers),
    )


def slow_labeling_notice(job: Job) -> str | None:
    """Advice for a run that `--approximate` would spare minutes."""
    options, n_features = job.settings.clustering, len(job.source.features)
    k = job.plan.shape.capacity if job.plan.needs.labels_by_entries else options.n_clusters
    if job.input_model and job.only_labels:
        k = len(job.input_model.clusters.prototypes.points)
    if options.approximate or not isinstance(k, int) or n_features <= MOST_KD_FEATURES:
        return None
    minutes = options.refine * job.source.n_rows * k * (n_features + 8) / PRODUCTS_PER_MINUTE
    if minutes < 2 or not job.plan.needs.can_approximate or not pays_to_approximate(k, n_features):
        return None
    return (
        f"exact labeling will take about {minutes:,.0f} minutes of processor time; "
        "--approximate is several times as fast, and reports its accuracy"
    )


def load_within_budget(model: str | Model, settings: Settings) -> Model:
    if isinstance(model, Model):
        return model
    n_bytes = find_model(model).n_bytes
    if WAITING_BYTES + n_bytes > settings.run.memory:
        raise too_small(settings, LEAST_BYTES + 12 * n_bytes, "this model")
    return load(model)


def inherit_settings(
    model: Model,
    given: dict[str, Any],
    files: Sequence[FoundFile] | PythonObject = (),
    but: Sequence[str] = (),
) -> Settings:
    """The given options over the model's own, leaving out those named in `but`."""
    saved = parse_options(
        {name: value for name, value in model.settings.items() if name not in but}
    )
    if "dataset" in saved and (
        isinstance(files, PythonObject) or (files and describe(files, None).format != "HDF5")
    ):
        del saved["dataset"]
    saved["criterion"] = Settings(saved).tree.criterion
    # What the model settled is what auto means from then on.
    given = {name: value for name, value in given.items() if (name, value) != ("scale", "auto")}
    for name, value in given.items():
        option = OPTIONS[name]
        if option.fixed_by_model and value != (own := saved.get(name, option.default)):
            made = f"with {flag(name)} {option.kind.show(own)}" if own else f"without {flag(name)}"
            raise InputError(
                f"The model was made {made}, and that cannot change. "
                "Leave the option out, or start again with birchdisk cluster."
            )
    turns_to_shapes = finds_round_clusters(saved) and not finds_round_clusters(given)
    if "min_cluster_size" in given or turns_to_shapes:
        saved.pop("n_clusters", None)  # or the new setting could not change their number
    if isinstance(k := given.get("n_clusters"), int) and isinstance(saved.get("levels"), tuple):
        saved["levels"] = tuple(count for count in saved["levels"] if count < k)
    settings = Settings(overlay(saved, given))
    if given.get("missing") == "mean" and model.preparation.mean is None:
        raise InputError("The model holds no means to fill in. Make it with --missing mean.")
    return settings


def opening_bytes(settings: Settings) -> int:
    """The memory for finding and opening the input, before there is a plan."""
    # Below the least budget, the plan's message is the more useful one.
    return max(settings.run.memory, LEAST_BYTES) - WAITING_BYTES


@contextmanager
def writing_in(spill_dir: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write in --spill-dir {spill_dir}: {error.strerror}. Name a folder that exists."
        ) from None


def open_source(
    inputs: Sequence[FoundFile] | PythonObject,
    settings: Settings,
    work_folder: Path,
    model: Model | None = None,
    match: Model | None = None,
    say: Callable[[str], None] | None = None,
    **selected: Any,
) -> TableSource:
    """Read the metadata of the input, and choose its columns. Either model fixes the categories.

    `selected` has any fields of the `Selection` that are not to follow from the settings.
    """
    options, spill_dir = settings.input, settings.run.spill_dir
    with writing_in(spill_dir or work_folder):
        tempfile.TemporaryFile(dir=spill_dir or work_folder).close()
    selection = Selection(
        options.columns, options.exclude, options.keep, options.dataset, options.weight
    )
    saved = model.settings if model else {}
    optional = (*saved.get("describe", ()), *filter(None, [saved.get("text")]))
    selection = selection._replace(copies_rows=settings.curation.copy_rows)
    selection = selection._replace(text=options.text, include=options.include)
    selection = selection._replace(describe=options.describe, optional=optional, csv=settings.csv)
    selection = selection._replace(key=options.key, model_features=model.features if model else ())
    if earlier := model or match:
        selection = selection._replace(categories=earlier.preparation.categories)
        selection = selection._replace(found_keys=earlier.found_keys)
        if options.columns == tuple(earlier.settings.get("columns", ())):
            selection = selection._replace(matrix_width=earlier.matrix_width)
    if model and model.components:  # its features are not the input's, so they are checked later
        selection = selection._replace(model_features=(), by_position=True)
    if settings.space.takes_coordinates:  # text is then refused, as not numeric
        selection = selection._replace(coordinates=True, categories={})
    selection = selection._replace(**selected)
    try:
        if isinstance(inputs, PythonObject):
            source = open_object(
                inputs,
                selection,
                spool_dir=work_folder,
                memory_bytes=opening_bytes(settings),
                always_spool=settings.run.scheduler is not None,  # so that no rows are pickled
            )
        else:
            source = open_files(
                inputs,
                selection,
                work_folder=work_folder,
                memory_bytes=opening_bytes(settings),
                say=say,
            )
        return projected(source, settings, work_folder, model, match)
    except ConversionBudgetError as error:
        needed = WAITING_BYTES + error.needed_bytes
        raise too_small(settings, needed, error.task) from None
    except OpeningBudgetError as error:
        needed = LEAST_BYTES + _UNPLANNED_BYTES + error.needed_bytes
        raise too_small(settings, needed, error.task, error.advice) from None


def _other_features(features: Sequence[str], model: Model) -> InputError:
    return InputError(
        f"The model has {len(model.features):,} features ({name_list(model.features)}), but this "
        f"input gives {len(features):,} ({name_list(features)}). Use an input with the same ones."
    )
