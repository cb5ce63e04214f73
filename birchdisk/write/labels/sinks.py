"""Where a scan's labels go: to one file, or to a part for each Dask partition."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from birchdisk.filesystem import locations, objects
from birchdisk.read import TableSource
from birchdisk.write.labels.writer import Draft, Hashing, LabelWriter, open_labels


class WrittenFile(NamedTuple):
    location: str
    crc32: int
    checksums: Mapping[str, Sequence[int]]  # of the rows that it labels, by input file


class LabelsFile(NamedTuple):
    source: TableSource
    name_files: bool  # even if the source has only one
    labels_format: str
    path: Path
    draft_path: Path
    top: int = 0  # how many nearest clusters each row lists
    hashing: Hashing = Hashing.NONE

    def can_resume(self, saved: dict[str, Any]) -> bool:
        return Draft(self.draft_path, **saved).is_whole

    def open(
        self, rows: range, saved: dict[str, Any], temp_folder: Path | None, resources: ExitStack
    ) -> tuple[LabelWriter, str]:
        """A writer that goes on from `saved`, and where its file will be."""
        draft = Draft(self.draft_path, **saved)
        layout = self.name_files, draft, self.top, self.hashing
        writer = open_labels(self.path, self.source, self.labels_format, rows, *layout)
        return resources.enter_context(writer), str(self.path)


class LabelParts(NamedTuple):
    source: TableSource
    name_files: bool
    folder: str  # a path or a URL
    top: int = 0
    hashing: Hashing = Hashing.NONE

    def can_resume(self, saved: dict[str, Any]) -> bool:
        return False

    def open(
        self, rows: range, saved: dict[str, Any], temp_folder: Path | None, resources: ExitStack
    ) -> tuple[LabelWriter, str]:
        # A name for each attempt: one that was given up for lost may still be writing.
        part = locations.join(self.folder, (f"{rows.start}-{uuid.uuid4().hex}",))
        path = resources.enter_context(objects.writing(part, temp_folder))
        layout = self.name_files, None, self.top, self.hashing
        writer = open_labels(path, self.source, "parquet", rows, *layout)
        return resources.enter_context(writer), part


LabelSink = LabelsFile | LabelParts
