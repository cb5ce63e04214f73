"""Opening CSV files: all at once, so that one child converts them and their types agree."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from birchdisk.data.csv_format import CsvFacts
from birchdisk.read.columns.choice import Selection
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.ipc.part import IpcPart
from birchdisk.read.part import KeptCost
from birchdisk.system.children import call_in_child
from birchdisk.system.memory import resident_bytes

# In the copy, this prefix marks the text of a numeric column such as 007, which the labels get in
# place of the numbers. No column's own name starts with a space.
AS_WRITTEN = " "
_CONVERT = "birchdisk.read.csv.conversion:convert"


class CsvPart(IpcPart):
    """A CSV file is named and watched as the original, and read from its converted copy."""

    format = "CSV"

    def __init__(self, file: FoundFile, copy: Path, facts: CsvFacts, memory_bytes: int) -> None:
        super().__init__(file._replace(n_bytes=copy.stat().st_size), memory_bytes, str(copy))
        self.file, self.is_matrix, self.csv = file, not facts["header"], facts
        self._as_written = {c.name[1:]: c.name for c in self.columns if c.name[0] == AS_WRITTEN}
        self.columns = tuple(
            column._replace(type=pa.string()) if column.name in self._as_written else column
            for column in self.columns
            if column.name[0] != AS_WRITTEN
        )

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        return super().kept_cost([self._as_written.get(name, name) for name in names])

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        return super().read_kept([self._as_written.get(name, name) for name in names], start, stop)


def open_csv_files(
    files: Sequence[FoundFile], selection: Selection, folder: Path, memory_bytes: int
) -> tuple[list[CsvPart], int]:
    """The parts, whose copies are below `folder`, and the peak bytes with the child."""
    if not files:
        return [], 0
    key = hashlib.sha256(repr(([file[:3] for file in files], selection)).encode()).hexdigest()[:16]
    folder = folder.absolute() / f"csv-{key}"
    copies = {file: folder / f"{number}.arrow" for number, file in enumerate(files)}
    index, peak_bytes = folder / "facts.json", 0
    if not index.exists():  # a sweep plans all its runs in one folder
        folder.mkdir(exist_ok=True)
        facts, child_bytes = call_in_child(
            "Converting CSV", _CONVERT, copies, selection, memory_bytes
        )
        index.write_text(json.dumps(facts))
        peak_bytes = child_bytes + resident_bytes()
    found = zip(files, json.loads(index.read_text()), strict=True)
    return [CsvPart(file, copies[file], facts, memory_bytes) for file, facts in found], peak_bytes
