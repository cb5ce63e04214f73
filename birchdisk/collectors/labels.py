"""Writing the labels: to one file, or to a part for each Dask partition."""

import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Indices
from birchdisk.filesystem import locations, objects
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.system.threads import BackgroundWriter
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.labels.columns import label_columns
from birchdisk.write.labels.row_hashes import ROW_HASH, hash_features
from birchdisk.write.labels.writer import Draft, Hashing, LabelWriter, Layout

WRITE_BEHIND_BLOCKS = 8


class WrittenFile(NamedTuple):
    location: str
    crc32: int
    checksums: Mapping[str, Sequence[Any]]  # of the rows that it labels, by input file


class LabelsFile(Collector[list[WrittenFile]]):
    """Writes to `location`, by way of a draft that a resumed run can go on with."""

    def __init__(
        self, layout: Layout, location: str, draft: Draft | None, cache: KeptCache | None = None
    ) -> None:
        self._layout, self._location, self._draft, self._cache = layout, location, draft, cache

    def start(self, context: ScanContext) -> None:
        self._context = context
        self._hashes, self._merged = deque[Indices](), list[WrittenFile]()

    def prepare(self, batch: Batch) -> None:
        if self._layout.hashing is not Hashing.NONE:
            self._hashes.append(hash_features(batch.block))

    def add(self, batch: Batch) -> None:
        columns = {
            column.name: batch.prepared.padded(batch.labels.column(column.name), column.if_skipped)
            for column in label_columns(self._layout.top, self._layout.optional)
        }
        if self._layout.hashing is not Hashing.NONE:
            columns[ROW_HASH] = self._hashes.popleft()
        writer, background = self._output
        background.add(writer.write, columns)

    def merge(self, result: list[WrittenFile]) -> None:
        self._merged += result

    def result(self) -> list[WrittenFile]:
        if self._merged:
            return self._merged
        writer, background = self._output
        background.wait()
        return [WrittenFile(self._location, writer.finish(), writer.checksums)]

    def snapshot(self) -> Snapshot:
        writer, background = self._output
        background.wait()
        return writer.save(), {}

    def can_restore(self, facts: Facts) -> bool:
        return self._draft is not None and self._draft._replace(**facts).is_whole

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._draft = self._draft and self._draft._replace(**facts)

    @cached_property
    def _output(self) -> tuple[LabelWriter, BackgroundWriter]:
        """Opened late, since `restore` decides where the draft goes on."""
        rows, _, temp_folder, resources = self._context
        path = resources.enter_context(objects.writing(self._location, temp_folder))
        writer = LabelWriter(path, self._layout, rows, self._draft, self._cache)
        resources.enter_context(writer)
        depth = 1 if self._layout.top else WRITE_BEHIND_BLOCKS
        return writer, resources.enter_context(BackgroundWriter(depth))


class LabelParts(LabelsFile):
    """Writes each partition's labels in the folder at `location`."""

    def start(self, context: ScanContext) -> None:
        super().start(context)
        # A name for each attempt: one that was given up for lost may still be writing.
        name = f"{context.rows.start}-{uuid.uuid4().hex}"
        self._location = locations.join(self._location, (name,))
