"""Reading the centers that `--init` names."""

from pathlib import Path

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.prepare.preparation import LARGEST_VALUE
from birchdisk.data.prepare.space import Space
from birchdisk.data.source import ReadingPlan, block_rows
from birchdisk.engine.opening import opening_bytes
from birchdisk.errors import BudgetError, InputError
from birchdisk.filesystem.result_files import CLUSTERS, read_report
from birchdisk.options.settings import Settings
from birchdisk.read import InputSource, Selection, find_files, open_files
from birchdisk.text import name_list
from birchdisk.write.model_file import is_model


def open_centers(
    location: str, source: InputSource, settings: Settings, work_folder: Path
) -> InputSource:
    """Open the file as centers for `source`: by its columns, or else as vectors of its features."""
    _refuse_other_results(location, source)
    memory_bytes = opening_bytes(settings)
    files, refusal = find_files([location], memory_bytes), None
    (folder := work_folder / "init").mkdir(exist_ok=True)
    for columns in (source.columns, ("center",), None):  # clusters.parquet has the second
        selection = Selection(columns, keep=(), categories=source.categories)
        try:
            centers = open_files(files, selection, work_folder=folder, memory_bytes=memory_bytes)
        except BudgetError:
            raise
        except InputError as error:
            refusal = error
            continue
        has_an_order = columns or centers.matrix_width or len(centers.columns) == 1
        if has_an_order and centers.n_features == source.n_features:
            return centers
        refusal = InputError(f"It has {len(centers.features):,}: {name_list(centers.features)}.")
    raise InputError(
        f"--init {location} must have a row for each center, with the input's "
        f"{source.n_features:,} features, from {name_list(source.columns)}. {refusal}"
    )


def _refuse_other_results(location: str, source: InputSource) -> None:
    """A clusters.parquet does not name its features, but the report beside it does."""
    if is_model(location):
        raise InputError(
            f"--init takes a file of centers, such as the {CLUSTERS} of an OUT. "
            "To keep a model's ids in a fresh fit, use --match."
        )
    folder, _, name = location.rpartition("/")
    if name != CLUSTERS or not (report := read_report(folder or ".")):
        return
    if source.transform.changes_rows:
        raise InputError(
            "This input is weighted or projected, so --init takes rows like its own, which those "
            f"of {location} may not be. To keep a model's ids in a fresh fit, use --match."
        )
    if report["features"] != list(source.features):
        raise InputError(
            f"The centers in {location} are of {name_list(report['features'])}, but the input "
            f"gives {name_list(source.features)}. Name the same --columns, in the same order."
        )


def with_their_number(settings: Settings, centers: InputSource) -> Settings:
    if settings.clustering.n_clusters not in ("auto", centers.n_rows):
        raise InputError(
            f"--init has {centers.n_rows:,} centers, but -k is {settings.clustering.n_clusters}. "
            "Leave out -k."
        )
    return Settings({**settings.given, "n_clusters": centers.n_rows})


def read_centers(centers: InputSource, space: Space, are_counts: bool) -> Floats:
    blocks = centers.blocks(ReadingPlan(block_rows(len(centers.features))), range(centers.n_rows))
    rows = np.concatenate([block.rows for block in blocks], dtype=np.float64)
    if not (is_sound := np.abs(rows) <= LARGEST_VALUE).all():
        row, axis = np.argwhere(~is_sound)[0]
        raise InputError(
            f"Row {row:,} of --init has {rows[row, axis]:g} in {centers.features[axis]!r}. "
            "Give every center a finite value for every feature."
        )
    if are_counts and (least := rows.min()) < 0:
        raise InputError(
            f"--init has the value {least:g}, but under --counts it takes raw counts, like the "
            "input's rows. To keep a model's ids in a fresh fit, use --match."
        )
    try:
        space.refuse_out_of_range(rows, 0, centers.features)
    except InputError as error:
        raise InputError(f"In --init: {error}") from None
    return rows
