"""Choosing the table in an HDF5 file: the one that --dataset names, or else the only usable one."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import h5py
from h5py import h5t

from birchdisk.errors import InputError, suggestion
from birchdisk.read.arrays.layout import Layout, UnusableError
from birchdisk.read.hdf5.attributes import text_attribute
from birchdisk.read.hdf5.netcdf import is_axis, is_time
from birchdisk.read.hdf5.sparse import SparseLayout, sparse_shape
from birchdisk.read.hdf5.tables import (
    child_path,
    find_layout,
    is_sparse,
    members,
    shape_as_rows,
)
from birchdisk.read.part import BOOLEAN, NUMBER, VECTOR, Candidate

_MAX_IN_MESSAGE = 20
_MAX_SURVEYED = 100  # a file can hold millions; the search ends here if there is no default
# The data of AnnData and of 10x Genomics, and the other members that tell those formats.
_DECLARED = {"X": ("obs", "var"), "matrix": ("matrix/barcodes",)}
_ONE_FOR_EACH_ITEM = "may hold one dataset for each item, not for each column"


class Contents(NamedTuple):
    """What an HDF5 file offers to cluster."""

    candidates: list[Candidate]
    complete: bool  # false if the file has too many objects to list them all
    declared: str | None  # the matrix that the file's format names as its data

    @property
    def usable(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.problem]

    @property
    def default(self) -> str | None:
        """The declared matrix, or else the only object that holds numbers."""
        rivals = [candidate for candidate in self.candidates if candidate.may_be_data]
        return self.declared or (rivals[0].path if len(rivals) == 1 and self.usable else None)

    def listed(self) -> tuple[Candidate, ...]:
        if self.complete:
            return tuple(self.candidates)
        return (*self.candidates[: _MAX_SURVEYED - 1], Candidate("and more", (), "", ""))


def choose_table(
    root: h5py.File, location: str, dataset: str | None, columns_named: bool
) -> tuple[str, Layout | SparseLayout]:
    path = _default_path(root, location) if dataset is None else dataset.strip("/") or "/"
    item = root.get(path)
    if item is None:
        found = survey(root).candidates
        raise InputError(
            f"{location} has no dataset {dataset!r}."
            f"{suggestion(path, (c.path for c in found))} {_listing(found)}"
        )
    # --dataset confirms that a group's members are columns, unless they outnumber its rows.
    shape = isinstance(item, h5py.Group) and not columns_named and shape_as_rows(item)
    if shape and shape[0] >= shape[1]:
        raise InputError(
            f"{path!r} in {location} {_ONE_FOR_EACH_ITEM}. {_stacking_advice(path, shape)}"
        )
    try:
        return path, find_layout(item, path)
    except UnusableError as error:
        remedy = "Write it again as a plain, dense array."
        if others := survey(root).usable:
            remedy = f"Choose another with --dataset. {_listing(others)}"
        raise InputError(f"{path!r} in {location} {error}. {remedy}") from None


def _default_path(root: h5py.File, location: str) -> str:
    found = survey(root)
    if found.default is not None:
        return found.default
    if not found.usable:
        remedy = "Write a dense 2-D array of numbers."
        for candidate in found.candidates:
            if candidate.problem == _ONE_FOR_EACH_ITEM:
                remedy = _stacking_advice(candidate.path, candidate.shape)
        among = "" if found.complete else f" among its first {len(found.candidates)}"
        raise InputError(
            f"{location} has no dataset that can be clustered{among}. "
            f"{_listing(found.candidates)} {remedy}"
        )
    for other in found.candidates:
        if other.problem and other.may_be_data:
            raise InputError(
                f"What may be the data in {location} cannot be clustered: {other.path} "
                f"{other.problem}. Write it as a dense 2-D array, or choose something else "
                f"with --dataset. {_listing(found.usable)}"
            )
    remedy = "" if found.complete else " If each is one item, stack them into one 2-D array."
    raise InputError(
        f"{location} has several datasets. Choose one with --dataset. "
        f"{_listing(found.usable)}{remedy}"
    )


def _stacking_advice(path: str, shape: Sequence[int]) -> str:
    way = "name them with --columns" if shape[0] >= shape[1] else f"say --dataset {path}"
    return f"Stack the {shape[0]:,} vectors into one 2-D array; if they are columns, {way}."


def _listing(candidates: list[Candidate]) -> str:
    listed = [
        f"{c.path}, which {c.problem}" if c.problem else f"{c.path} {c.shape}"
        for c in candidates[:_MAX_IN_MESSAGE]
    ]
    if len(candidates) > _MAX_IN_MESSAGE:
        listed.append("and more, which `birchdisk inspect` lists")
    return f"It holds: {'; '.join(listed) or 'nothing'}."


def survey(root: h5py.File) -> Contents:
    declared = (at for at, signs in _DECLARED.items() if all(n in root for n in (at, *signs)))
    candidates, n_rivals = list[Candidate](), 0
    for candidate in find_candidates(root):
        if len(candidates) >= _MAX_SURVEYED and n_rivals > 1:
            return Contents(candidates, False, next(declared, None))
        candidates.append(candidate)
        n_rivals += candidate.may_be_data
    return Contents(candidates, True, next(declared, None))


def find_candidates(
    group: h5py.Group, path: str = "", above: tuple[h5py.Group, ...] = ()
) -> Iterator[Candidate]:
    """Every table in `group` or below it, and the other datasets with their problems."""
    if shape := shape_as_rows(group):
        yield Candidate(path or "/", shape, "", _ONE_FOR_EACH_ITEM)
        return
    whole = _candidate(group, path or "/")
    if is_sparse(group) or "pandas_type" in group.attrs:
        yield whole
        return
    is_table = not whole.problem and whole.type == "columns"
    if is_table:
        datasets = (item for _, item in members(group) if isinstance(item, h5py.Dataset))
        is_table = len(list(islice(datasets, 2))) > 1
    if is_table:
        yield whole
    for name, item in members(group):
        if isinstance(item, h5py.Group) and item not in (group, *above):  # links can form a loop
            yield from find_candidates(item, child_path(path, name), (group, *above))
        elif isinstance(item, h5py.Dataset) and not is_table:
            found = _candidate(item, child_path(path, name))
            if is_axis(item) or is_time(item):
                problem = "labels an axis" if is_axis(item) else "holds times"
                found = found._replace(problem=problem, may_be_data=False)
            yield found
        elif item is None and isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            problem = f"is a link to {link.filename}:{link.path}, which cannot be opened"
            yield Candidate(child_path(path, name), (), "", problem)


def _candidate(item: h5py.HLObject, path: str) -> Candidate:
    try:
        layout = find_layout(item, path)
    except UnusableError as error:
        if isinstance(item, h5py.Dataset):
            return Candidate(path, item.shape or (), "", str(error), _holds_numbers(item))
        return Candidate(path, sparse_shape(item), "", str(error))
    if isinstance(layout, SparseLayout):
        shape = layout.matrix.n_rows, layout.matrix.width
        return Candidate(path, shape, f"sparse {layout.matrix.dtype.name}", "")
    free = [column for column in layout.columns if not column.role]
    if layout.is_matrix:
        type_text = layout.arrays[0].dtype.name
    elif "pandas_type" in item.attrs:
        type_text = "pandas frame"
    elif isinstance(item, h5py.Dataset):
        type_text = "table"
    else:
        type_text = "columns and vectors" if any(c.kind == VECTOR for c in free) else "columns"
    shape = (layout.n_rows, len(layout.columns))
    if any(column.width for column in free if column.kind in (NUMBER, BOOLEAN, VECTOR)):
        return Candidate(path, shape, type_text, "")
    has_others = isinstance(item, h5py.Dataset) and _holds_numbers(item)
    return Candidate(path, shape, type_text, "has no numeric column", has_others)


def _holds_numbers(dataset: h5py.Dataset) -> bool:
    """Whether a dataset holds more than one number, whether or not they can be read."""
    matlab_class = text_attribute(dataset, "MATLAB_class")
    if not dataset.size or "MATLAB_empty" in dataset.attrs or matlab_class in ("char", "string"):
        return False
    if matlab_class == "cell":  # references, as often to names as to vectors
        first = dataset.file[dataset[(0,) * dataset.ndim]]
        return text_attribute(first, "MATLAB_class") != "char"
    kind = dataset.id.get_type()
    has_numbers = kind.detect_class(h5t.FLOAT) or kind.detect_class(h5t.INTEGER)
    return bool(has_numbers) and dataset.size > 1
