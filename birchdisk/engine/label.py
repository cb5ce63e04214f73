"""The last scan: labeling every row, and gathering what explains the clusters."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from birchdisk.collectors.examples import ExampleCollector
from birchdisk.collectors.labels import LabelParts, LabelsFile, WrittenFile
from birchdisk.collectors.profiles import ColumnSums, ProfileCollector
from birchdisk.collectors.scan import Scan
from birchdisk.collectors.tally import TallyCollector
from birchdisk.collectors.text_sample import TextSample
from birchdisk.data.arrays import Floats
from birchdisk.data.cluster_sample import ClusterSample
from birchdisk.data.examples import Examples
from birchdisk.engine.job import Job, hashed_by
from birchdisk.engine.plan import labeled_rows
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.texts import text_sampler
from birchdisk.filesystem.result_files import LABELS
from birchdisk.model.calibration import rule_of
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.model.scoring import estimated_tally
from birchdisk.model.tally import Tally
from birchdisk.read.source import InputFile
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.labels.columns import LabelColumn, optional_columns
from birchdisk.write.labels.writer import Draft, Hashing, Layout


class Labeling(NamedTuple):
    """What a scan has labeled, and where it has written."""

    inputs: Sequence[InputFile]
    files: list[WrittenFile]
    is_parquet: bool
    hashing: Hashing
    hashed: tuple[str, ...]  # what the rows' hashes cover


class Labeled(NamedTuple):
    """What is known of the clusters' rows. If none was labeled, that is an estimated tally."""

    tally: Tally
    rule: OutlierRule  # by which they were flagged
    labeling: Labeling | None = None
    examples: tuple[Examples, KeptCache] | None = None
    profiles: tuple[ColumnSums, ClusterSample] | None = None
    file_features: Floats | None = None  # each after the position of its file in the input
    texts: TextSample | None = None


def label(
    job: Job,
    runtime: Runtime,
    model: Model,
    folder: Path,
    facts: RunFacts,
    hashing: Hashing = Hashing.NONE,
    *,
    name_files: bool = False,
    tallies_files: bool = False,
) -> Labeled:
    """Write the labels in `folder`. Under `--refine 0` there are none, only an estimate."""
    source, options, clusters = job.source, job.settings.clustering, model.clusters
    if not options.refine:
        return estimate(job, runtime, model, facts.n_skipped)
    labels_format, top = job.settings.run.labels_format, min(options.top or 0, len(clusters))
    if hashing is Hashing.STORED and labels_format != "parquet":  # only labels/ is read again
        hashing = Hashing.SUMMED
    layout = Layout(source, labels_format, name_files, top, hashing, _optional(model))
    file_rows = tuple(file.n_rows for file in source.files) if tallies_files else ()
    rule = rule_of(model, options.outlier_share, runtime.threads)
    tallying = TallyCollector(model, rule, options.approximate, top, file_rows)
    examples = ExampleCollector(clusters, len(model.features), bool(source.kept))
    with_outliers = options.outliers != "exclude"
    profiles = ProfileCollector(source, model.preparation, len(clusters), with_outliers)
    writing = _writing(job, runtime, layout, folder / LABELS[labels_format], examples.cache)
    sampling = text_sampler(job, model)
    scan = Scan(
        "label",
        [tallying, examples, profiles, writing, *([sampling] if sampling else [])],
        model.preparation,
    )
    results = runtime.scan(scan, _for_lists(job, top))
    tally, by_file = results.of(tallying)
    return Labeled(
        tally.of_clusters(clusters),
        rule,
        _labeling(job, layout, results.of(writing)),
        results.of(examples),
        results.of(profiles),
        by_file.features() if by_file else None,
        results.of(sampling)[0] if sampling else None,
    )


def label_aside(job: Job, runtime: Runtime, model: Model, path: Path) -> Labeling:
    """Write labels as Parquet, with the rows' hashes, and gather nothing else."""
    options = job.settings.clustering
    top = min(options.top or 0, model.n_clusters)
    layout = Layout(job.source, "parquet", True, top, Hashing.STORED, _optional(model))
    writing = _writing(job, runtime, layout, path)
    rule = rule_of(model, options.outlier_share, runtime.threads)
    collectors = TallyCollector(model, rule, options.approximate, top), writing
    results = runtime.scan(
        Scan("label", collectors, model.preparation, path.name), _for_lists(job, top)
    )
    return _labeling(job, layout, results.of(writing))


def _optional(model: Model) -> tuple[LabelColumn, ...]:
    return optional_columns(model.clusters.has_probabilities, model.parents.shape[1])


def _for_lists(job: Job, top: int) -> Job:
    """The job, reading blocks small enough to hold each row's `top` nearest clusters."""
    n_rows = labeled_rows(job.plan.shape.n_features, top)
    return replace(
        job, plan=replace(job.plan, reading=replace(job.plan.reading, block_rows=n_rows))
    )


def _writing(
    job: Job, runtime: Runtime, layout: Layout, path: Path, cache: KeptCache | None = None
) -> LabelsFile:
    if folder := runtime.workers_folder(job):
        return LabelParts(layout, folder, None, cache)
    return LabelsFile(layout, str(path), Draft(runtime.checkpoints.folder / path.stem), cache)


def _labeling(job: Job, layout: Layout, files: list[WrittenFile]) -> Labeling:
    hashed = hashed_by(job.source, job.settings)
    return Labeling(job.source.files, files, layout.format == "parquet", layout.hashing, hashed)


def estimate(job: Job, runtime: Runtime, model: Model, n_skipped: int = 0) -> Labeled:
    """Stand in for labeling, by the model's summary."""
    n_rows, options = job.source.n_rows or model.summary.n_rows, job.settings.clustering
    rule = rule_of(model, options.outlier_share, runtime.threads)
    return Labeled(estimated_tally(model, n_rows, n_skipped, options, runtime.threads), rule)
