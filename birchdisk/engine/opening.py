"""Opening an input or a model within the memory budget, before there is a plan."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from birchdisk.engine.plan import MIN_BYTES, too_small
from birchdisk.errors import ConversionBudgetError, InputError, OpeningBudgetError
from birchdisk.model.model import Model, load
from birchdisk.options.settings import Settings
from birchdisk.projection.recipe import projected
from birchdisk.read import FoundFile, InputSource, PythonObject, Selection, open_files, open_object
from birchdisk.read.table_source import TableSource
from birchdisk.system.memory import WAITING_BYTES
from birchdisk.text import MIB
from birchdisk.write.model_file import find_model

_UNPLANNED_BYTES = 64 * MIB  # for the decoders and the writer of an input too large to plan


def load_within_budget(model: str | Model, settings: Settings) -> Model:
    if isinstance(model, Model):
        return model
    n_bytes = find_model(model).n_bytes
    if WAITING_BYTES + n_bytes > settings.run.memory:
        raise too_small(settings, MIN_BYTES + 12 * n_bytes, "this model")
    return load(model)


def opening_bytes(settings: Settings) -> int:
    """The memory for finding and opening the input, before there is a plan."""
    # Below the least budget, the plan's message is the more useful one.
    return max(settings.run.memory, MIN_BYTES) - WAITING_BYTES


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
) -> InputSource:
    """Open the input as `model` reads it, or else as the settings and any `match` have it."""
    selection = selection_for(settings, model, match)
    source = open_selected(inputs, selection, settings, work_folder, say)
    return projected(source, settings, work_folder, model, match)


def selection_for(
    settings: Settings, model: Model | None = None, match: Model | None = None
) -> Selection:
    """The columns that the settings ask for. Either model fixes the categories."""
    options, saved = settings.input, model.settings if model else {}
    finds_sentinels = settings.space.is_flat and options.missing not in ("skip", "error")
    selection = Selection(
        columns=options.columns,
        exclude=options.exclude,
        include=options.include,
        keep=options.keep,
        key=options.key,
        dataset=options.dataset,
        fill_value=options.fill_value,
        weight=options.weight,
        describe=options.describe,
        text=options.text,
        counts=bool(options.counts),
        sentinels=options.sentinels if finds_sentinels else (*options.sentinels, "none"),
        csv=settings.csv,
        copies_rows=settings.curation.copy_rows,
        optional=(*saved.get("describe", ()), *filter(None, [saved.get("text")])),
        # The features of a projected model are not the input's, so they are checked later.
        model_features=model.features if model and not model.components else (),
        by_position=bool(model and model.components),
    )
    if earlier := model or match:
        has_its_columns = options.columns == tuple(earlier.settings.get("columns", ()))
        selection = selection._replace(
            categories=earlier.preparation.categories,
            found_keys=earlier.found_keys,
            dates=model.preparation.dates if model else None,
            matrix_width=earlier.matrix_width if has_its_columns else None,
        )
    if settings.space.takes_coordinates:  # text is then refused, as not numeric
        selection = selection._replace(coordinates=True, categories={})
    return selection


def open_selected(
    inputs: Sequence[FoundFile] | PythonObject,
    selection: Selection,
    settings: Settings,
    work_folder: Path,
    say: Callable[[str], None] | None = None,
) -> TableSource:
    """Read the metadata of the input, and choose its columns."""
    memory_bytes, spill_dir = opening_bytes(settings), settings.run.spill_dir or work_folder
    with writing_in(spill_dir):
        tempfile.TemporaryFile(dir=spill_dir).close()
    try:
        if isinstance(inputs, PythonObject):
            return open_object(
                inputs,
                selection,
                spool_dir=work_folder,
                memory_bytes=memory_bytes,
                always_spool=settings.run.scheduler is not None,  # so that no rows are pickled
            )
        return open_files(
            inputs, selection, work_folder=work_folder, memory_bytes=memory_bytes, say=say
        )
    except ConversionBudgetError as error:
        needed = WAITING_BYTES + error.needed_bytes
        raise too_small(settings, needed, error.task) from None
    except OpeningBudgetError as error:
        needed = MIN_BYTES + _UNPLANNED_BYTES + error.needed_bytes
        raise too_small(settings, needed, error.task, error.advice) from None
