"""A CSV file as a `Part`: named and watched as the original, and read from its converted copy."""

import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from birchdisk.data.csv_format import CsvFacts
from birchdisk.errors import InputError
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.ipc.part import IpcPart
from birchdisk.read.part import KeptCost

# In the copy, this prefix marks the text of a numeric column such as 007, which the labels get in
# place of the numbers. No column's own name starts with a space.
AS_WRITTEN = " "


class CsvPart(IpcPart):
    format = "CSV"

    def __init__(self, file: FoundFile, copy: Path, facts: CsvFacts, memory_bytes: int) -> None:
        sized_as_copy = file._replace(n_bytes=copy.stat().st_size)
        super().__init__(sized_as_copy, memory_bytes, str(copy))
        self.file, self.is_matrix, self.csv = file, not facts["header"], facts
        texts = [column.name for column in self.columns if column.name.startswith(AS_WRITTEN)]
        self._as_written = {name.removeprefix(AS_WRITTEN): name for name in texts}
        self.columns = tuple(
            column._replace(type=pa.string()) if column.name in self._as_written else column
            for column in self.columns
            if not column.name.startswith(AS_WRITTEN)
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
