"""Keeping a compressed or remote input's rows in spare memory, so that they are decoded once."""

from collections.abc import Iterator
from dataclasses import replace

from birchdisk.data.source import Block, ReadingPlan, Source
from birchdisk.engine.job import Job
from birchdisk.filesystem.locations import is_url

HELD_ROWS = "held_rows"  # their part of a plan
_ROW_BYTES = 16  # besides the features: a weight and a hash


def with_room_for_rows(job: Job) -> Job:
    """The job, planned to hold its rows if they fit in the rest of the budget, and that pays.

    To read plain floats from the file cache again costs no more than fresh memory does.
    """
    source, plan, run = job.source, job.plan, job.settings.run
    if source.is_object or run.scheduler is not None or not job.settings.clustering.refine:
        return job
    if source.text:  # the count of its words takes the rest of the budget
        return job
    decoded_bytes = source.n_rows * len(source.features) * source.itemsize
    is_compressed = sum(file.n_bytes for file in source.files) < decoded_bytes
    pays = is_compressed or any(is_url(file.path) for file in source.files)
    parts = plan.parts | {HELD_ROWS: decoded_bytes + _ROW_BYTES * source.n_rows}
    if pays and sum(parts.values()) <= run.memory:
        return replace(job, plan=replace(plan, parts=parts))
    return job


class HeldRows(Source):
    """Once all of `source` has been read, it gives the same blocks again."""

    def __init__(self, source: Source) -> None:
        self.source, self._blocks, self._block_rows = source, list[Block](), 0
        self.n_rows, self.features, self.itemsize = source.n_rows, source.features, source.itemsize

    def plan_reading(self, block_rows: int, available_bytes: int) -> ReadingPlan:
        return self.source.plan_reading(block_rows, available_bytes)

    def blocks(self, plan: ReadingPlan, rows: range) -> Iterator[Block]:
        is_whole = len(rows) == self.n_rows
        if is_whole and plan.block_rows == self._block_rows:
            yield from self._blocks
        elif is_whole and not self._block_rows:
            self._blocks = []
            for block in self.source.blocks(plan, rows):
                block.rows.flags.writeable = False  # or a step could spoil a later scan
                self._blocks.append(block)
                yield block
            self._block_rows = plan.block_rows
        else:
            yield from self.source.blocks(plan, rows)
