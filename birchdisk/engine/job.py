"""Everything that can be settled, or refused, before any row is read."""

import hashlib
import uuid
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from birchdisk import __version__
from birchdisk.collectors.profiles import ProfileCost
from birchdisk.data.arrays import Floats
from birchdisk.data.source import Source
from birchdisk.engine.plan import Plan, Workload, make_plan, top_of
from birchdisk.errors import InputError
from birchdisk.filesystem.locations import is_url
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile, digest_of
from birchdisk.options.kinds import MAX_LEVELS
from birchdisk.options.methods import OPEN_METHOD
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile, InputSource
from birchdisk.search import MAX_KD_FEATURES
from birchdisk.search.inverted import pays_to_approximate
from birchdisk.text import name_list
from birchdisk.write.labels.columns import optional_columns
from birchdisk.write.labels.row_hashes import hashed_columns
from birchdisk.write.labels.writer import writer_bytes

PRODUCTS_PER_MINUTE = 2e12  # of one core, with AVX2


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

    source: InputSource = field(kw_only=False)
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


def used_method(model: Model, task: Task) -> str:
    """The method that the task names, or the one that it has chosen for this model."""
    method = task.settings.clustering.method
    return model.settings["method"] if method == OPEN_METHOD else method


def _changed_ns(file: SeenFile) -> int:
    """Some tools give every file the same time, but none can set this one, or an object's."""
    return 0 if is_url(file.path) else Path(file.path).stat().st_ctime_ns


def hashed_by(source: InputSource, settings: Settings) -> tuple[str, ...]:
    """What the hashes of this source's rows cover, as `SeenFile.hashed` has it."""
    features = digest_of([*source.features, settings.input.weight])
    return features, *hashed_columns(source, source.kept)


def seen_files(source: InputSource, settings: Settings) -> list[SeenFile]:
    """The source's files, as a model that has seen no other lists them."""
    parts = {part.file.path: part for part in source.parts}
    seen, hashed = [], hashed_by(source, settings)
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
    source: InputSource,
    work: Workload,
    input_model: Model | None = None,
    id_reference: Model | None = None,
) -> Job:
    """Check the models against the input, and add both to what `work` must hold.

    Labels and profiles are added too, unless `work` has a writer of other tables.
    """
    if input_model and input_model.features != source.features:
        raise _other_features(source.features, input_model)
    if id_reference and sorted(id_reference.features) != sorted(source.features):
        raise _other_features(source.features, id_reference)
    # An update's model is both, and rightly counts twice: its decayed summary is a copy.
    work.model_bytes = sum(model.n_bytes for model in (input_model, id_reference) if model)
    work.model_bytes += source.transform.held_bytes()
    room_bytes = settings.run.memory - work.process_bytes - work.model_bytes
    work.preparing_bytes = source.transform.preparing_bytes(room_bytes)
    work.text_bytes = source.text_bytes()
    places = [settings.clustering.match or "", *(file.path for file in source.files)]
    work.remote |= any(map(is_url, places))
    if not work.writer_bytes:
        work.writer_bytes = _labeling_bytes(source, settings, work)
        work.profile_cost = ProfileCost.of(source, settings, bool(work.writer_bytes))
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


def _labeling_bytes(source: InputSource, settings: Settings, work: Workload) -> int:
    if not (source.n_rows and settings.clustering.refine):
        return 0
    n_levels = MAX_LEVELS * bool(settings.clustering.levels)
    optional = optional_columns(has_probabilities=True, n_levels=n_levels)  # at most
    return writer_bytes(source, settings.run.labels_format, top_of(settings, work), optional)


def slow_labeling_notice(job: Job) -> str | None:
    """Advice for a run that `--approximate` would spare minutes."""
    options, n_features = job.settings.clustering, len(job.source.features)
    k = job.plan.shape.capacity if job.plan.needs.labels_by_entries else options.n_clusters
    if job.input_model and job.only_labels:
        k = len(job.input_model.clusters.prototypes.points)
    if options.approximate or not isinstance(k, int) or n_features <= MAX_KD_FEATURES:
        return None
    minutes = options.refine * job.source.n_rows * k * (n_features + 8) / PRODUCTS_PER_MINUTE
    if minutes < 2 or not job.plan.needs.can_approximate or not pays_to_approximate(k, n_features):
        return None
    return (
        f"exact labeling will take about {minutes:,.0f} minutes of processor time; "
        "--approximate is several times as fast, and reports its accuracy"
    )


def _other_features(features: Sequence[str], model: Model) -> InputError:
    return InputError(
        f"The model has {len(model.features):,} features ({name_list(model.features)}), but this "
        f"input gives {len(features):,} ({name_list(features)}). Use an input with the same ones."
    )
