"""What a model records of the run that made it."""

from collections.abc import Sequence
from dataclasses import replace

from birchdisk.engine.job import Job, used_method
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile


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
