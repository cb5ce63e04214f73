"""Opening a Python object as a source, or reading a model's features from it."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence, Set, ValuesView
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk.data.prepare.categories import Categories
from birchdisk.data.source import Block, ReadingPlan
from birchdisk.errors import InputError
from birchdisk.read.arrow.schemas import shared
from birchdisk.read.columns.choice import Selection, choose
from birchdisk.read.objects.conversion import batches_of, is_flat
from birchdisk.read.objects.held import ObjectName, held_part, is_instance
from birchdisk.read.objects.spool import spool
from birchdisk.read.part import INDEX, Part
from birchdisk.read.source import InputFile
from birchdisk.read.sparse.part import MATRIX, MAX_NARROW
from birchdisk.read.sparse.wide_rows import WideRows
from birchdisk.read.table_source import Origin, TableSource
from birchdisk.text import GIB


@dataclass(frozen=True)
class PythonObject:
    """An input that is not files."""

    data: Any
    name: str  # what messages and the report call it


def paths_or_object(inputs: Any) -> list[Any] | PythonObject:
    """Tell a path, or a collection or iterator of paths, from an object that holds rows."""
    name = _name_of(inputs)
    first: list[Any] = []
    if isinstance(inputs, str | os.PathLike):
        return [inputs]
    if isinstance(inputs, Sequence | Set | ValuesView):
        first = list(islice(inputs, 1)) or [""]  # an empty list has no input files
    elif isinstance(inputs, Iterator) and not hasattr(inputs, "__arrow_c_stream__"):
        first = list(islice(inputs, 1))
        inputs = chain(first, inputs)
    is_paths = first and isinstance(first[0], str | os.PathLike)
    if not is_paths:
        return PythonObject(inputs, name)
    # A set's order changes from process to process, and the labels' order would follow it.
    return sorted(inputs, key=str) if isinstance(inputs, set | frozenset) else list(inputs)


def open_object(
    given: PythonObject,
    selection: Selection,
    *,
    spool_dir: Path,
    memory_bytes: int,
    always_spool: bool = False,
) -> TableSource:
    """The object as a source. What cannot be read in place is written below `spool_dir`."""
    data, name = given.data, given.name
    if selection.dataset is not None:
        raise InputError(f"dataset names an object in an HDF5 file, not in {name}. Leave it out.")
    held = _sparse_part(given, selection, spool_dir, always_spool)
    held = held or (None if always_spool else held_part(data, name))
    if held and selection.fill_value:
        held.take_fills_as(selection.fill_value)
    parts = [held] if held else spool(batches_of(data, name), name, spool_dir, memory_bytes)
    if not (filled := [part for part in parts if part.n_rows and part.columns]):
        is_one_pass = isinstance(data, Iterator | pa.RecordBatchReader)
        hint = " An iterator or a stream can be read only once." if is_one_pass else ""
        raise InputError(f"{name} is empty: it has no rows.{hint} Pass one with data.")
    if selection.keep is not None:  # without a frame's index, labels would not align with it
        index = [c.name for c in filled[0].columns if c.role == INDEX and c.type is not None]
        index = [n for n in index if all(n in (c.name for c in p.columns) for p in filled)]
        selection = selection._replace(keep=(*selection.keep, *index))
    for part in filled:
        part.columns = shared(part.columns)
    return _source(filled, given, selection, memory_bytes)


def _sparse_part(
    given: PythonObject, selection: Selection, folder: Path | None = None, spools: bool = False
) -> Part | None:
    """A wide SciPy matrix as a sparse part, unless its columns are to be chosen one by one."""
    data = given.data
    if not (is_instance(data, "scipy.sparse", "sparray", "spmatrix") and data.ndim == 2):
        return None
    takes_all = selection.columns in (None, (MATRIX,)) or (
        selection.by_position and selection.matrix_width in (None, len(selection.columns or ()))
    )
    named = {*selection.exclude, *selection.describe, *(selection.keep or ()), selection.weight}
    names_some = named - {MATRIX, None}
    if data.shape[1] <= MAX_NARROW or not takes_all or names_some or selection.model_features:
        return None
    from birchdisk.read.sparse.scipy_matrix import HeldMatrix, NpzPart

    part: Part = HeldMatrix(ObjectName(given.name, 0, 0), data if folder else data.tocsr())
    if folder and spools:
        path = tempfile.mkdtemp(prefix="spool-", dir=folder) + "/rows.npz"
        sys.modules["scipy.sparse"].save_npz(path, data.tocsr(), compressed=False)
        part = NpzPart(part.file, path)
    if folder:
        part.use_folder(folder)
    return part


def wide_rows(data: Any, columns: Sequence[str], matrix_width: int | None) -> Iterator[WideRows]:
    """The rows that a projected model takes, in one pass and with no disk."""
    if is_instance(data, "scipy.sparse", "sparray") and data.ndim == 1:  # as X[i] is
        data = data.reshape(1, -1)
    given = _as_rows(data)
    selection = Selection(tuple(columns), keep=(), matrix_width=matrix_width, by_position=True)
    parts: Iterable[Part | None] = [_sparse_part(given, selection)]
    if parts == [None]:
        parts = (held_part(batch, given.name) for batch in batches_of(data, given.name))
    for part in parts:
        if part and part.n_rows:
            yield WideRows(_source([part], given, selection, GIB))


def _as_rows(data: Any) -> PythonObject:
    if isinstance(data, str | os.PathLike):
        raise InputError(
            "Model.predict takes rows, not a path. For files, use birchdisk.predict(model, path)."
        )
    return PythonObject(data, _name_of(data))


def feature_blocks(
    data: Any,
    columns: Sequence[str] | None,
    features: Sequence[str],
    categories: Categories,
    plan: ReadingPlan,
    matrix_width: int | None = None,
) -> Iterator[Block]:
    """A model's `features`, which come from its `columns`, in one pass and with no disk.

    A block can be a view of the caller's buffer, so use it before asking for the next.
    """
    name = _as_rows(data).name
    selection = Selection(tuple(columns) if columns else None, keep=(), categories=categories)
    selection = selection._replace(matrix_width=matrix_width, model_features=tuple(features))
    order = _matrix_positions(selection, len(features))
    for batch in [data] if isinstance(data, pa.Table) else batches_of(data, name):
        if isinstance(batch, np.ndarray) and batch.shape[1] == len(features):  # nothing to choose
            rows = batch if order in (None, [*range(len(features))]) else batch[:, order]
            rows = np.require(rows, "f4" if np.can_cast(batch.dtype, "f4") else "f8", ["C", "A"])
            for at in range(0, len(rows), plan.block_rows):
                yield Block(rows[at : at + plan.block_rows], None)
        elif len(batch) and (part := held_part(batch, name)):
            yield from _source([part], PythonObject(data, name), selection, GIB).blocks(plan)


def _name_of(data: object) -> str:
    return f"<{type(data).__name__}>"


def _source(
    parts: Sequence[Part], given: PythonObject, selection: Selection, memory_bytes: int
) -> TableSource:
    features, n_rows = selection.model_features, sum(part.n_rows for part in parts)
    if by_position := features and _is_positional(parts[0], selection):
        stored = [column.name for column in parts[0].columns if not column.role]
        if positions := _matrix_positions(selection, len(stored)):
            stored = [stored[position] for position in positions]
        names = tuple(name for name in stored if name != selection.weight)
        selection = selection._replace(columns=names, model_features=names, matrix_width=None)
    inputs = [InputFile(given.name, n_rows, 0, 0)]
    try:
        choice = choose(parts, selection, memory_bytes)
        source = TableSource(parts, choice, inputs, Origin(is_object=True))
        if features and len(source.features) != len(features):
            raise InputError(
                f"The model takes rows of {len(features):,} features, but {given.name} has the "
                f"shape ({n_rows}, {len(source.features)}). Pass one of shape (rows, features)."
            )
    except InputError:
        if len(features) > 1 and is_flat(given.data):  # a lone row is read as a column
            raise InputError(
                f"{given.name} has one dimension, but the model takes rows of {len(features):,} "
                "features. For one row, pass X[[i]], frame.iloc[[i]] or [row]."
            ) from None
        raise
    if by_position:
        source.features = features
    return source


def _matrix_positions(selection: Selection, width: int) -> list[int] | None:
    """Where a model's columns lie in a matrix of this width, if it was made from such a one."""
    if not (columns := selection.columns) or selection.matrix_width != width:
        return None
    positions = {f"x{position}": position for position in range(width)}
    are_stored = all(name in positions for name in columns)  # and not partition values
    return [positions[name] for name in columns] if are_stored else None


def _is_positional(part: Part, selection: Selection) -> bool:
    """Whether the part, or the matrix that the model was made from, has no names to match."""
    if not selection.columns:
        return True
    names = [column.name for column in part.columns if not column.role]
    if part.is_matrix:  # as wide as the model's matrix, it has the columns that were left out too
        return selection.matrix_width != len(names)
    if set(selection.columns) <= {column.name for column in part.columns}:
        return False
    is_numbered = all(name.isdigit() for name in names)  # as in pandas.DataFrame(array)
    return selection.matrix_width is not None or is_numbered
