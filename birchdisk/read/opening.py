"""Opening files as one source."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from birchdisk.errors import InputError, NoRowsError, OpeningBudgetError
from birchdisk.read.columns.choice import Selection, choose
from birchdisk.read.columns.merged_schema import partition_columns
from birchdisk.read.csv.launch import open_csv_files
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.formats import format_of
from birchdisk.read.part import Candidate, Column, Part
from birchdisk.read.source import InputFile
from birchdisk.read.sparse.part import MATRIX, SparsePart
from birchdisk.read.table_source import Origin, TableSource
from birchdisk.text import GIB, MIB, format_size

_QUICK_CSV_BYTES = 8 * MIB  # converting this much is too short a wait to announce
_COLUMN_BYTES = 768  # of each further schema among the files


class Description(NamedTuple):
    """What `inspect` shows of the input before any columns are chosen."""

    format: str  # of the first file, as `formats` names it
    columns: tuple[tuple[str, str], ...]  # names and types; none for CSV, or without a dataset
    datasets: tuple[Candidate, ...]  # HDF5 only


def open_files(
    files: Sequence[FoundFile],
    selection: Selection,
    *,
    work_folder: Path,
    memory_bytes: int,
    say: Callable[[str], None] | None = None,
) -> TableSource:
    """Read and check the metadata of every file, in no more than `memory_bytes`.

    CSV files are converted to `work_folder`, which the caller clears when done with the source.
    """
    parts, held_bytes = [], 0
    schemas: dict[tuple[Column, ...], tuple[Column, ...]] = {}
    opened, conversion_bytes = _open_parts(files, selection, work_folder, memory_bytes, say)
    for part in opened:
        n_schemas = len(schemas)
        part.columns = schemas.setdefault(part.columns, part.columns)  # one copy for all parts
        part.use_folder(work_folder)
        if selection.fill_value:
            part.take_fills_as(selection.fill_value)
        parts.append(part)
        held_bytes += part.held_bytes()
        if 0 < n_schemas < len(schemas):  # its schema is new, and not the first
            held_bytes += _COLUMN_BYTES * len(part.columns)
        if held_bytes > memory_bytes:
            needed_bytes = held_bytes * len(files) // len(parts)
            task = f"keeping track of {len(files):,} files"
            raise OpeningBudgetError(task, needed_bytes, " Fewer, larger files need less.")
    if selection.dataset is not None and all(part.dataset is None for part in parts):
        raise InputError(
            f"--dataset names an object in an HDF5 file, but {files[0].path} is a "
            f"{parts[0].format} file. Leave it out; --columns chooses columns."
        )
    filled = [part for part in parts if part.n_rows and part.columns]
    if not filled:
        others = ", and neither has any other input file" if len(files) > 1 else ""
        raise NoRowsError(f"{files[0].path} is empty: it has no rows{others}. Name one with data.")
    inputs = [
        InputFile(p.file.path, p.n_rows if p.columns else 0, p.file.n_bytes, p.file.modified_ns)
        for p in parts
    ]
    searches = dict.fromkeys(filter(None, (file.unread for file in files)))
    unread = {path: why for search in searches for path, why in search.reasons.items()}
    origin = Origin(unread=unread, held_bytes=held_bytes, conversion_bytes=conversion_bytes)
    return TableSource(filled, choose(filled, selection, memory_bytes), inputs, origin)


def _open_parts(
    files: Sequence[FoundFile],
    selection: Selection,
    folder: Path,
    memory_bytes: int,
    say: Callable[[str], None] | None,
) -> tuple[Iterator[Part], int]:
    """The part of each file, and the peak bytes of converting those that are CSV."""
    openers = [(file, format_of(file).open) for file in files]
    csv_files = [file for file, opener in openers if not opener]
    if say and (n_bytes := sum(file.n_bytes for file in csv_files)) > _QUICK_CSV_BYTES:
        say(f"converting {format_size(n_bytes)} of CSV")
    csv_parts, peak_bytes = open_csv_files(csv_files, selection, folder, memory_bytes)
    converted = iter(csv_parts)
    parts = (
        opener(file, selection, memory_bytes) if opener else next(converted)
        for file, opener in openers
    )
    return parts, peak_bytes


def describe(files: Sequence[FoundFile], dataset: str | None) -> Description:
    """What the first file with rows holds, whether or not it can be clustered."""
    if table := files[0].table:
        return Description(f"Delta table, version {table.version}", (*table.columns.items(),), ())
    for file in files:
        datasets: tuple[Candidate, ...] = ()
        if (known := format_of(file)).contents:
            found = known.contents(file)
            datasets = found.listed()
            if dataset is None and found.default is None:
                return Description(known.name, (), datasets)
        if not known.open:  # its types are known only once all of it is converted
            return Description(known.name, (), ())
        part = known.open(file, Selection(dataset=dataset), GIB)
        if part.n_rows:
            break
    return Description(part.format, column_types(part), datasets)


def holds_datasets(file: FoundFile) -> bool:
    """Whether it is in a format whose tables `--dataset` names."""
    return format_of(file).contents is not None


def column_types(part: Part) -> tuple[tuple[str, str], ...]:
    columns = partition_columns([part]) | {column.name: column for column in part.columns}
    types = {name: str(column.type or column.kind) for name, column in columns.items()}
    if isinstance(part, SparsePart) and types:
        types[MATRIX] = f"{part.matrix.layout} matrix of {part.matrix.width:,} columns"
    return tuple(types.items())
