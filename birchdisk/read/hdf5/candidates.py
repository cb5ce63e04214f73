"""Choosing the table in an HDF5 file: the one that --dataset names, or else the only usable one."""

import math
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
from birchdisk.read.hdf5.tables import child_path, find_layout, is_sparse, members, shape_as_rows
from birchdisk.read.part import BOOLEAN, NUMBER, VECTOR, Candidate

_MAX_IN_MESSAGE = 20
_MAX_SURVEYED = 100  # a file can hold millions; the search ends here if there is no default
_RAGGED_LENGTH = 16  # taken for a list of unknown length, to weigh it against a table
_WIDE_MATRIX = 16  # columns: such an array is features, not labels
_UNKNOWN_SIZE = 2**62  # more than any table has
# The data of AnnData and of 10x Genomics, and the other members that tell those formats.
_DECLARED = {"X": ("obs", "var"), "matrix": ("matrix/barcodes",)}
_ONE_FOR_EACH_ITEM = "seems to hold one dataset for each item, not for each column"


class Contents(NamedTuple):
    """What an HDF5 file offers to cluster."""

    candidates: list[Candidate]
    complete: bool  # false if the file has too many objects to list them all
    unreadable_data: list[Candidate]  # what looks like the data, but cannot be clustered
    declared: str | None = None  # the matrix that the file's format names as its data

    @property
    def usable(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.problem]

    @property
    def default(self) -> str | None:
        if self.declared:
            return self.declared
        return self.usable[0].path if len(self.usable) == 1 and not self.unreadable_data else None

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
    if found.unreadable_data:
        largest = found.unreadable_data[0]
        raise InputError(
            f"What looks like the data in {location} cannot be clustered: {largest.path} "
            f"{largest.problem}. Write it as a dense 2-D array, or choose something else "
            f"with --dataset. {_listing(found.usable)}"
        )
    remedy = " To keep ids beside a matrix, name their group, as with --dataset /."
    remedy = remedy if found.complete else " If each is one item, stack them into one 2-D array."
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
    found = _survey(root)
    for path, signs in _DECLARED.items():
        if all(name in root for name in (path, *signs)):
            return found._replace(declared=path)
    return found


def _survey(root: h5py.File) -> Contents:
    candidates: list[Candidate] = []
    n_usable = n_unusable_arrays = 0
    for candidate in find_candidates(root):
        if len(candidates) >= _MAX_SURVEYED and n_usable > 1:
            break
        if n_unusable_arrays >= _MAX_SURVEYED:  # such as an image for each item
            return Contents(candidates, False, _largest_unusable(candidates))
        candidates.append(candidate)
        n_usable += not candidate.problem
        n_unusable_arrays += bool(candidate.problem) and candidate.n_numbers > 1
    else:
        return Contents(candidates, True, _unreadable_data(root, candidates))
    return Contents(candidates, False, [])


def _largest_unusable(candidates: list[Candidate]) -> list[Candidate]:
    unusable = (c for c in candidates if c.problem and c.n_numbers)
    return sorted(unusable, key=lambda c: c.n_numbers, reverse=True)


def _unreadable_data(root: h5py.File, candidates: list[Candidate]) -> list[Candidate]:
    """Find what may be the real data, though it cannot be clustered.

    That is any object with as many numbers as the largest table, or several for each of its rows.
    """
    table = max((c for c in candidates if not c.problem), key=lambda c: c.n_numbers, default=None)
    if table is None:
        return []
    unusable, n_rows = _largest_unusable(candidates), table.shape[0]
    if getattr(root[table.path], "ndim", 0) == 2 and table.shape[1] >= _WIDE_MATRIX:
        # Images or sequences beside embeddings are their source. Only a matrix or a link counts.
        unusable = [c for c in unusable if len(c.shape) in (0, 2)]
    if sum(c.n_numbers for c in unusable) >= table.n_numbers:
        return unusable
    return [c for c in unusable if n_rows in c.shape and c.n_numbers > n_rows]


def find_candidates(
    group: h5py.Group, path: str = "", above: tuple[h5py.Group, ...] = ()
) -> Iterator[Candidate]:
    """Every table in `group` or below it, and the other datasets with their problems."""
    if shape := shape_as_rows(group):
        yield Candidate(path or "/", shape, "", _ONE_FOR_EACH_ITEM, _UNKNOWN_SIZE)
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
                found = found._replace(problem=problem, n_numbers=0)
            yield found
        elif item is None and isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            problem = f"is a link to {link.filename}:{link.path}, which cannot be opened"
            yield Candidate(child_path(path, name), (), "", problem, _UNKNOWN_SIZE)


def _candidate(item: h5py.HLObject, path: str) -> Candidate:
    try:
        layout = find_layout(item, path)
    except UnusableError as error:
        if isinstance(item, h5py.Dataset):
            return Candidate(path, item.shape or (), "", str(error), _count_numbers(item))
        if is_sparse(item):
            shape = sparse_shape(item)
            return Candidate(
                path, shape, "", str(error), math.prod(shape) if shape else _UNKNOWN_SIZE
            )
        # Copied first: h5py's own iterator, left midway by an error, keeps h5py's lock.
        inside = list(item.values()) if "pandas_type" in item.attrs else ()
        n_numbers = sum(_count_numbers(d) for d in inside if isinstance(d, h5py.Dataset))
        return Candidate(path, (), "", str(error), n_numbers)
    if isinstance(layout, SparseLayout):
        shape = layout.matrix.n_rows, layout.matrix.width
        return Candidate(path, shape, f"sparse {layout.matrix.dtype.name}", "", math.prod(shape))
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
    if width := sum(c.width for c in free if c.kind in (NUMBER, BOOLEAN, VECTOR)):
        return Candidate(path, shape, type_text, "", layout.n_rows * width)
    n_numbers = _count_numbers(item) if isinstance(item, h5py.Dataset) else 0
    return Candidate(path, shape, type_text, "has no numeric column", n_numbers)


def _count_numbers(dataset: h5py.Dataset) -> int:
    """About how many numbers a dataset holds, whether or not they can be read."""
    matlab_class = text_attribute(dataset, "MATLAB_class")
    if not dataset.size or "MATLAB_empty" in dataset.attrs or matlab_class == "char":
        return 0
    if matlab_class in ("table", "timetable"):  # the dataset is only a handle
        return _UNKNOWN_SIZE
    if matlab_class == "cell":  # references, as often to names as to vectors
        first = dataset.file[dataset[(0,) * dataset.ndim]]
        is_array = isinstance(first, h5py.Dataset) and first.dtype.kind != "O"
        return dataset.size * (_count_numbers(first) if is_array else _RAGGED_LENGTH)
    return dataset.size * _numbers_in(dataset.id.get_type())


def _numbers_in(kind: h5t.TypeID) -> int:
    if isinstance(kind, h5t.TypeCompoundID):
        return sum(_numbers_in(kind.get_member_type(i)) for i in range(kind.get_nmembers()))
    if isinstance(kind, h5t.TypeArrayID):
        return math.prod(kind.get_array_dims()) * _numbers_in(kind.get_super())
    if isinstance(kind, h5t.TypeVlenID):
        are_tags = kind.get_super().get_class() == h5t.INTEGER
        return 0 if are_tags else _RAGGED_LENGTH * _numbers_in(kind.get_super())
    return int(kind.get_class() not in (h5t.STRING, h5t.OPAQUE, h5t.REFERENCE))
