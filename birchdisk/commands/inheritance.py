"""The options that a later run takes from its model."""

from collections.abc import Sequence
from typing import Any

from birchdisk.errors import InputError
from birchdisk.model.model import Model
from birchdisk.options.declaration import OPTIONS, flag
from birchdisk.options.methods import finds_round_clusters
from birchdisk.options.settings import Settings, overlay, parse_options
from birchdisk.read import FoundFile, PythonObject, holds_datasets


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
        isinstance(files, PythonObject) or (files and not any(map(holds_datasets, files)))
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
    stops_being_round = finds_round_clusters(saved) and not finds_round_clusters(given)
    if "min_cluster_size" in given or stops_being_round:
        saved.pop("n_clusters", None)  # or the new setting could not change their number
    if isinstance(k := given.get("n_clusters"), int) and isinstance(saved.get("levels"), tuple):
        saved["levels"] = tuple(count for count in saved["levels"] if count < k)
    settings = Settings(overlay(saved, given))
    if given.get("missing") == "mean" and model.preparation.mean is None:
        raise InputError("The model holds no means to fill in. Make it with --missing mean.")
    return settings
