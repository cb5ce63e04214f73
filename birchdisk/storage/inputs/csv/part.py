"""A CSV file as a `Part`: named and watched as the original, and read from its converted copy."""

import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from birchdisk.data.coordinates import coordinate_pairs
from birchdisk.errors import InputError
from birchdisk.storage.inputs.columns.choice import Selection
from birchdisk.storage.inputs.columns.codes import is_named_like_a_code
from birchdisk.storage.inputs.columns.default_features import is_identifier
from birchdisk.storage.inputs.finding.discovery import FoundFile
from birchdisk.storage.inputs.ipc.part import IpcPart
from birchdisk.storage.inputs.part import KeptCost

# In the copy, this prefix marks the text of a numeric column such as 007, which the labels get in
# place of the numbers. No column's own name starts with a space.
AS_WRITTEN = " "


class Converted(NamedTuple):
    path: str  # of an Arrow file
    has_header: bool
    problems: dict[str, str]  # why a column of numbers was left as text, with the remedy


class CsvPart(IpcPart):
    format = "CSV"

    def __init__(self, file: FoundFile, copy: Converted, memory_bytes: int) -> None:
        sized_as_copy = file._replace(n_bytes=Path(copy.path).stat().st_size)
        super().__init__(sized_as_copy, memory_bytes, copy.path)
        self.file, self.is_matrix, self._problems = file, not copy.has_header, copy.problems
        texts = [column.name for column in self.columns if column.name.startswith(AS_WRITTEN)]
        self._as_written = {name.removeprefix(AS_WRITTEN): name for name in texts}
        self.columns = tuple(
            column._replace(type=pa.string()) if column.name in self._as_written else column
            for column in self.columns
            if not column.name.startswith(AS_WRITTEN)
        )

    def refuse_unread_numbers(self, selection: Selection) -> None:
        """Stop if a column would be a feature or the weight, but for how a cell is written."""
        named = selection.columns
        if selection.coordinates and not named:
            named = sum(coordinate_pairs([column.name for column in self.columns]), ())
        for column in self.columns if self._problems else ():
            name = column.name
            is_quantity = not (is_identifier(column) or is_named_like_a_code(name))
            is_chosen = name in named if named else is_quantity
            is_wanted = name == selection.weight or (is_chosen and name not in selection.exclude)
            if is_wanted and name in self._problems:
                raise InputError(
                    f"Column {name!r} {self._problems[name]}. To go on without the column, use "
                    "--exclude or --columns."
                )

    def check_unchanged(self) -> None:
        super().check_unchanged()
        if not Path(self.location).exists():
            raise InputError(
                f"{socket.gethostname()} cannot see {self.location}, the converted copy of "
                f"{self.file.path}. Under Dask, put OUT on a shared file system, or --spill-dir "
                "if OUT is a URL."
            )

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        return super().kept_cost([self._as_written.get(name, name) for name in names])

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        return super().read_kept([self._as_written.get(name, name) for name in names], start, stop)
