"""What a model records of the run that made it, and what later runs inherit from that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from birchdisk.engine.job import Job, used_method
from birchdisk.errors import InputError
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.options.declaration import OPTIONS, flag
from birchdisk.options.methods import finds_round_clusters
from birchdisk.options.settings import Settings, overlay, parse_options
from birchdisk.read import (
    FoundFile,
    PythonObject,
    describe,
)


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
