"""What a new model takes from earlier ones, and what it records for later runs."""

from collections.abc import Sequence
from dataclasses import replace

from birchdisk.algorithms.condense import condensed
from birchdisk.data.cf_table import CFTable
from birchdisk.engine.job import Job
from birchdisk.engine.results import RunLog
from birchdisk.model.drift import new_rows_drift
from birchdisk.model.emerging import BASELINE_ENTRIES
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.model.stable_ids import with_matched_ids
from birchdisk.system.threads import ThreadPool


def with_inherited(
    model: Model, job: Job, new_entries: CFTable | None, log: RunLog, threads: ThreadPool
) -> Model:
    """`model` with the earlier ids and baseline. An update also notes its drift in `log`."""
    if job.id_reference and not log.has_ids:
        model = with_matched_ids(model, job.id_reference, threads)
    if job.input_model:
        model = replace(model, baseline=job.input_model.baseline)
    if job.input_model and new_entries is not None:
        model, log.drift = new_rows_drift(new_entries, model, job.input_model, threads)
        if not model.baseline:
            summary = job.input_model.summary
            first_rows = summary.entries.joined(summary.outliers).in_rows()
            model = replace(model, baseline=condensed(first_rows, BASELINE_ENTRIES))
    return model


def with_record(model: Model, job: Job, seen: Sequence[SeenFile] | None, log: RunLog) -> Model:
    """`model` with the settings, the files and the skip rate that later runs go by."""
    settings = job.settings.recorded(lambda option: option.affects_result and option.inherited)
    if seen is None:
        seen = job.input_model.seen if job.input_model else job.seen
    settings |= {"columns": job.source.columns}
    # Alone in a later file, 1.200 would pass for a decimal. Between semicolons it stops the run.
    if job.source.csv and all(
        f["decimal"] == "," and ";" not in f["delimiter"] for f in job.source.csv
    ):
        settings["decimal"] = ","
    first = job.input_model
    skip_rate = first.skip_rate if first else log.n_skipped / job.source.n_rows
    width = first.matrix_width if first and not job.source.n_rows else job.source.matrix_width
    model = replace(model, matrix_width=width)
    return replace(model, settings=settings, seen=tuple(seen), skip_rate=skip_rate)
