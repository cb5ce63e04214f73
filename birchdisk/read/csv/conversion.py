"""Converting CSV files to Arrow files, with one type for each column across all of them.

A file is written as it is read, with the types that the cells so far allow, and again if a later
cell overturns them.
"""

import csv
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from birchdisk.data.csv_format import QUOTES, CsvFacts
from birchdisk.data.prepare.coordinates import coordinate_pairs
from birchdisk.errors import ConversionBudgetError, InputError
from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.columns.choice import Selection
from birchdisk.read.csv.cells import QuoteError, next_batch
from birchdisk.read.csv.column import CellType, CsvColumn, as_text, find_decimal_mark
from birchdisk.read.csv.dialect import Dialect, find_dialect
from birchdisk.read.csv.launch import AS_WRITTEN
from birchdisk.read.csv.text import LineWindow
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.part import decoding
from birchdisk.system.children import exit_if_orphaned
from birchdisk.system.memory import keep_freed_memory
from birchdisk.text import KIB, MIB

_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)
# Measured. Chunks are bounded in bytes, so nothing else in a file adds to the memory.
_PROCESS_BYTES, _COLUMN_BYTES = 170 * MIB, 16 * KIB


def convert(
    copies: dict[FoundFile, Path], selection: Selection, memory_bytes: int
) -> list[CsvFacts]:
    """Write the copies, under the first way of quoting by which every line parses."""
    csv.field_size_limit(2**30)
    keep_freed_memory(16 * MIB)
    errors = []
    for quote in [selection.csv.quote] if selection.csv.quote else QUOTES:
        try:
            return _Conversion(selection, quote, memory_bytes).convert(copies)
        except QuoteError as error:
            errors.append(str(error))
    raise InputError(errors[0])


class _Conversion:
    def __init__(self, selection: Selection, quote: str, memory_bytes: int) -> None:
        self._selection, self._quote, self._memory_bytes = selection, quote, memory_bytes
        self._columns: dict[str, CsvColumn] = {}
        # By delimiter, and for the features ("") or another column: a mark, and what showed it.
        self._marks: dict[tuple[str, str], tuple[str, str]] = {}
        self._earlier: Dialect | None = None  # of the last file with rows

    def convert(self, copies: dict[FoundFile, Path]) -> list[CsvFacts]:
        done: dict[FoundFile, tuple[CsvFacts, dict[str, CellType]]] = {}
        stale = list(copies)
        while stale:
            done |= {file: self._write(file, copies[file]) for file in stale}
            stale = [file for file, (_, used) in done.items() if used != self._cell_types(used)]
        # Without numbers below it, a row of data such as "cy,NA" passes for a header.
        unnamed = {name for facts, used in done.values() if not facts["header"] for name in used}
        for file, (_, used) in done.items():
            if unnamed and not unnamed.issuperset(used):
                raise InputError(
                    f"{file.path} seems to have a header, but other files have none. Give "
                    "--header or --no-header, or leave it out."
                )
        for name, column in self._columns.items():
            if column.obstacle:
                raise InputError(
                    f"Column {name!r} holds numbers, but also {column.obstacle}. Make that cell "
                    "empty, a number or a whole list, remove any row of units, or give --skip-rows "
                    "or --decimal. To go on without the column, use --exclude or --columns."
                )
        for (_, owner), (_, name) in self._marks.items():
            if not owner and self._columns[name].cell_type is CellType.TEXT:  # no feature after all
                selection = self._selection._replace(exclude=(*self._selection.exclude, name))
                return _Conversion(selection, self._quote, self._memory_bytes).convert(copies)
        return [facts for facts, _ in done.values()]

    def _mark(self, delimiter: str, owner: str = "") -> str | None:
        found = self._marks.get((delimiter, "")) or self._marks.get((delimiter, owner))
        return self._selection.csv.decimal or (found and found[0])

    def _cell_types(self, names: Iterable[str]) -> dict[str, CellType]:
        return {name: self._columns[name].cell_type for name in names}

    def _write(self, file: FoundFile, target: Path) -> tuple[CsvFacts, dict[str, CellType]]:
        """Returns the cell types of the first batch. The copy is whole only if they still hold."""
        with decoding(file), locations.open_binary(file.path) as stream, ExitStack() as stack:
            declared, dialect = self._selection.csv, self._earlier
            text = LineWindow(file.path, stream, declared)
            if not (dialect and dialect.has_header and text.lines.startswith(dialect.top)):
                dialect = find_dialect(text, declared, self._quote)
            text.advance(len(dialect.top))
            names, writer, n_rows = dialect.names, None, 0
            if (needed_bytes := _PROCESS_BYTES + len(names) * _COLUMN_BYTES) > self._memory_bytes:
                task = f"converting the {len(names):,} columns of {file.path}"
                raise ConversionBudgetError(task, needed_bytes)
            while writer is None or text.lines:
                exit_if_orphaned()
                batch = self._next_batch(text, dialect, n_rows)
                if writer is None:
                    sink = stack.enter_context(arrow.local_file(target, "wb"))
                    writer = stack.enter_context(pa.ipc.new_file(sink, batch.schema))
                    written = self._cell_types(names)
                if len(batch):
                    n_rows, labels, self._earlier = n_rows + len(batch), batch[0], dialect
                    if written == self._cell_types(names):
                        writer.write_batch(batch)
        file.check_unchanged()
        last = str(labels[-1].as_py()) if n_rows > 1 and declared.skip_footer is None else ""
        if _TOTAL.fullmatch(last) and labels.to_pylist().count(last) == 1:  # a category would recur
            raise InputError(
                f"The last row of {file.path}, row {n_rows:,}, starts with {last!r}, so it may sum "
                "up the others. Give --skip-footer 1 to leave it out, or --skip-footer 0."
            )
        return dialect.facts(self._mark(dialect.delimiter[0]) or ".", text.encoding), written

    def _next_batch(self, text: LineWindow, dialect: Dialect, n_above: int) -> pa.RecordBatch:
        names, delimiter, path = dialect.names, dialect.delimiter[0], text.path
        if new := names - self._columns.keys():
            pairs = coordinate_pairs(names) if self._selection.coordinates else []
            named = set(self._selection.columns or sum(pairs, ()))
            self._columns |= {n: CsvColumn(n, self._selection, named) for n in names if n in new}
        types = {name: self._columns[name].parsed_type for name in names}
        batch = next_batch(text, dialect, types, self._mark(delimiter) or ".")
        if pa.string() not in batch.schema.types:
            return batch
        arrays = dict(zip(names, batch.columns, strict=True))
        texts = {name: cells for name, cells in arrays.items() if cells.type == pa.string()}
        groups = {"": {name: texts[name] for name in texts if self._columns[name].is_feature}}
        groups |= {name: {name: texts[name]} for name in self._selection.describe if name in texts}
        for owner in (owner for owner in groups if not self._mark(delimiter, owner)):
            if found := find_decimal_mark(groups[owner], delimiter, path):
                self._marks[delimiter, owner] = found
        for name, cells in texts.items():
            column, mark = self._columns[name], self._mark(delimiter, name) or "."
            arrays[name] = column.read(cells, mark, path, n_above)
            if column.is_kept_as_written:
                arrays[AS_WRITTEN + name] = as_text(cells)
        return pa.record_batch(list(arrays.values()), list(arrays))
