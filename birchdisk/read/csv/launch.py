"""Opening CSV files: all at once, so that one child converts them and their types agree."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from birchdisk.read.columns.choice import Selection
from birchdisk.read.csv.part import CsvPart
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.system.children import call_in_child
from birchdisk.system.memory import resident_bytes

_CONVERT = "birchdisk.read.csv.conversion:convert"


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
