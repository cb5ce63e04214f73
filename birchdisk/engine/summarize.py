"""The scans before the global step: measuring the features, and summarizing the rows."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from birchdisk.algorithms.tree import TreeFullError
from birchdisk.collectors.collector import Collector, ScanContext
from birchdisk.collectors.measures import Measures, MomentsCollector, with_donors
from birchdisk.collectors.row_sample import Piece, RowSampleCollector
from birchdisk.collectors.sample import SampleCollector, Sampler
from birchdisk.collectors.scan import Scan
from birchdisk.collectors.summary import SummaryCollector
from birchdisk.data.components import Components
from birchdisk.data.prepare.preparation import Preparation, SkippedRows
from birchdisk.data.row_sample import RowSample, sample_size
from birchdisk.data.source import block_rows
from birchdisk.data.summary import Summary
from birchdisk.engine.job import Job, Task
from birchdisk.engine.plan import limit_of, outgrown
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.scaling import logged_features, unmeasured
from birchdisk.errors import InputError
from birchdisk.methods.method import Problem
from birchdisk.model.model import Model
from birchdisk.options.settings import Settings
from birchdisk.scratch.sample_file import Sample

_FIRST_DONORS = 255


class Summarized(NamedTuple):
    """What `fit` starts from."""

    problem: Problem
    facts: RunFacts = RunFacts()
    base: Model | None = None  # the new model keeps all of this but its clusters and its summary
    rows: RowSample | None = None  # for the new model to keep
    components: Components | None = None  # onto which a new model's rows were projected


def summarize_input(job: Job, runtime: Runtime) -> Summarized:
    """Summarize all of a job's rows, for a new model."""
    preparation, n_rows = measured_preparation(job, runtime), job.source.n_rows
    sampler = sampler_for(job, preparation)
    drawing = RowSampleCollector([n_rows], sample_size(len(job.source.features)))
    summary, skipped, sample, drawn = scan_summary(
        job, runtime, preparation, summary_collector(job), sampler, drawing=drawing
    )
    preparation.refuse_if_mostly_missing(n_rows, skipped, fitting=True)
    if not len(summary.entries):
        raise InputError("No row has a weight above 0. Give --weight another column.")
    n_scans = 1 + preparation.is_measured
    facts = RunFacts(threshold_notes(summary, job.settings), n_scans, True, skipped.n_rows)
    problem = Problem(summary.paged(runtime.temp_folder), preparation, sample)
    if job.init is not None:
        init = job.source.transform.centers(job.init)
        start = np.ascontiguousarray(preparation.to_space(init), np.float64)
        problem = problem._replace(start=start, keeps_numbers=True, search_effort=0)
    rows = drawing.sample(drawn, [file.n_rows for file in job.source.files])
    return Summarized(problem, facts, rows=rows, components=job.source.transform.components)


def measured_preparation(job: Job, runtime: Runtime) -> Preparation:
    """How rows are prepared. Scaling them, or learning how to fill their gaps, takes a scan."""
    options = job.settings.input
    preparation = unmeasured(job.settings, job.source)
    standardize = options.scale == "standard" and not job.source.transform.standardizes
    is_partial = options.missing == "partial"
    fills = options.missing == "mean" or (is_partial and job.source.survey.has_gaps)
    if not (standardize or options.log or fills):
        if not is_partial:
            return preparation
        # The survey saw no gap, so the first rows will do as donors for any that it missed.
        reading = replace(job.plan.reading, staging_dir=runtime.temp_folder)
        (first,) = job.source.blocks(
            reading, range(min(job.source.n_rows, _FIRST_DONORS, reading.block_rows))
        )
        return with_donors(preparation, first.rows)
    summing, n_rows = MomentsCollector(preparation), job.source.n_rows
    drawing = RowSampleCollector([n_rows], block_rows(len(preparation.features)))
    results = runtime.scan(Scan("measure", [summing, drawing], saves_its_end=True), job)
    measures = Measures(results.of(summing), drawing.sample(results.of(drawing), [n_rows]), n_rows)
    return measures.fitted(preparation, logged_features(preparation, options.log), standardize)


def sampler_for(task: Task, preparation: Preparation) -> Sampler | None:
    """What takes the rows that the method wants besides the summary, if they could tell more."""
    if task.source.n_rows <= task.plan.shape.capacity or not task.plan.needs.sampled_rows:
        return None
    return Sampler.of(
        task.source, preparation, task.plan.needs.sampled_rows, task.settings.clustering.seed
    )


def summary_collector(task: Task, most_entries: int | None = None) -> SummaryCollector:
    shape = task.plan.shape
    if most_entries and most_entries < shape.capacity:
        shape = replace(shape, capacity=most_entries)
    return SummaryCollector(len(task.source.features), shape, task.settings)


def scan_summary(
    task: Task,
    runtime: Runtime,
    preparation: Preparation,
    summarizing: SummaryCollector,
    sampler: Sampler | None,
    stage: str = "summarize",
    drawing: RowSampleCollector | None = None,
) -> tuple[Summary, SkippedRows, Sample | None, list[Piece]]:
    """Summarize the rows, however few are complete, and take any sample on the way."""
    shared = runtime.workers_folder(task)
    folder = shared or str(runtime.checkpoints.folder)
    sampling = SampleCollector(sampler, folder, stage, bool(shared)) if sampler else None
    collectors: list[Collector[Any]] = [summarizing, *filter(None, [sampling, drawing])]
    with _advising_on_memory(task, task.source.n_rows):
        results = runtime.scan(Scan("summarize", collectors, preparation, stage), task)
    sample = results.of(sampling) if sampling else None
    return *results.of(summarizing), sample, results.of(drawing) if drawing else []


def merged(
    task: Task, runtime: Runtime, summaries: Iterable[Summary], most_entries: int | None = None
) -> Summary:
    """Merge summaries into one that fits the task's tree. Only one of them is held at a time."""
    merging, earlier = summary_collector(task, most_entries), task.input_model
    n_rows = task.source.n_rows + (earlier.summary.n_rows if earlier else 0)
    with _advising_on_memory(task, n_rows), ExitStack() as resources:
        merging.start(ScanContext(range(0), runtime.threads, runtime.temp_folder, resources))
        for summary in summaries:
            merging.merge((summary, SkippedRows.none(len(task.source.features))))
        return merging.result()[0]


def threshold_notes(summary: Summary, settings: Settings) -> list[str]:
    rose = summary.threshold_sq > settings.tree.threshold**2 * (1 + 1e-9)
    if not (rose and limit_of(settings) and settings.clustering.max_diameter is None):
        return []
    threshold = settings.space.shown_bound(math.sqrt(summary.threshold_sq), settings.tree.criterion)
    return [
        f"The tree was full, so --threshold rose to {threshold:.4g}. "
        "Only a first fit without --tree-memory grows its tree instead."
    ]


@contextmanager
def _advising_on_memory(task: Task, n_rows: int) -> Iterator[None]:
    """Turn a tree that cannot grow into advice on the memory that `n_rows` need."""
    try:
        yield
    except TreeFullError as full:
        raise outgrown(task.plan, task.settings, full.n_entries, n_rows / full.n_rows) from None
