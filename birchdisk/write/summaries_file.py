"""OUT/summaries/: the partitions' own summaries, which are read only when rows leave the model.

A file there holds clustering features as little-endian float64, one summary after another. The
model knows where each begins.
"""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary
from birchdisk.filesystem import locations


class StoredSummary(NamedTuple):
    part: int  # the number of its file
    start: int  # in bytes
    n_entries: int
    n_outliers: int
    threshold_sq: float
    n_rows: int
    design_effect: float
    crc32: int
    fade: float = 1.0  # what --decay has left of the stored weights


def append_summary(path: Path, part: int, summary: Summary) -> StoredSummary:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        start, crc32 = file.tell(), 0
        for features in (summary.entries, summary.outliers):
            values = np.ascontiguousarray(features.table, "<f8").reshape(-1).data
            file.write(values)
            crc32 = zlib.crc32(values, crc32)
    sizes = len(summary.entries), len(summary.outliers)
    return StoredSummary(
        part, start, *sizes, summary.threshold_sq, summary.n_rows, summary.design_effect, crc32
    )


def read_summary(location: str | None, stored: StoredSummary, width: int) -> Summary | None:
    """The summary as it weighs now, or None if its file is lost or damaged."""
    if location is None:
        return None
    table = np.zeros((stored.n_entries + stored.n_outliers, width + 2), "<f8")
    content = table.reshape(-1).view(np.uint8)
    with locations.open_binary(location) as stream:
        if stream.seek(0, 2) < stored.start + len(content):
            return None
        stream.seek(stored.start)
        stream.readinto(content.data)  # type: ignore[attr-defined]
    if zlib.crc32(content.data) != stored.crc32:
        return None
    entries, outliers = map(CFTable, np.split(table, [stored.n_entries]))
    summary = Summary(
        entries, outliers, stored.threshold_sq, stored.n_rows, design_effect=stored.design_effect
    )
    return summary.faded(stored.fade)
