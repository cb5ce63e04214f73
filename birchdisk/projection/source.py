"""A source whose features are the principal components of another's."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.source import Block, ReadingPlan
from birchdisk.projection.projector import Projector
from birchdisk.read.blocks.assembly import assemble
from birchdisk.read.columns import dates, kept
from birchdisk.read.columns.survey import Survey
from birchdisk.read.part import PIECE_BYTES, Piece, PlacedValues
from birchdisk.read.table_source import TableSource
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ONE_THREAD, ThreadPool


class ProjectedSource(TableSource):
    """It has the rows and the other columns of a wide source, and components as its features."""

    transform: Projector

    def __init__(self, wide: TableSource, projector: Projector) -> None:
        vars(self).update(vars(wide))
        self.transform, self.itemsize, self.survey = projector, 4, Survey()
        if n_components := projector.recipe.n_components:
            self.features = tuple(f"pc[{at}]" for at in range(n_components))

    def prepare(self, threads: ThreadPool, progress: Progress) -> None:
        self.transform.prepare(self.parts, threads, progress)

    def notes(self) -> list[str]:
        recipe, notes = self.transform.recipe, super().notes()
        if self.transform.learns and recipe.n_components:
            weighted = f"weighted by {recipe.counts} and " if recipe.counts else ""
            measure = ", and compared by their cosine" if recipe.by_direction else ""
            advice = " (then add --metric cosine)" if recipe.by_direction else ""
            notes.append(
                f"The rows were {weighted}projected from {recipe.width:,} columns onto "
                f"{recipe.n_components:,} principal components{measure}. --project gives "
                f"another number, or none{advice}."
            )
        elif self.transform.learns:
            notes.append(f"The rows were weighted by {recipe.counts}.")
        return notes + self.transform.warnings()

    def plan_reading(self, block_rows: int, available_bytes: int) -> ReadingPlan:
        block_bytes = min(block_rows, self.n_rows) * (self.transform.record.itemsize + 16)
        n_bytes = self.held_bytes + 2 * block_bytes + 2 * PIECE_BYTES
        if self.weight:
            costs = (kept.cost(part, [self.weight]) for part in self.parts)
            n_bytes += max((cost.resident_bytes for cost in costs), default=0)
        return ReadingPlan(block_rows, n_bytes)

    def boundaries(self) -> list[int]:
        """Projected rows can be read from anywhere, but other columns cannot."""
        return super().boundaries() if self.kept else list(range(0, self.n_rows, 2**12))

    def locations(self, rows: range) -> list[str]:
        paths = (self.transform.paths[path] for path, _, _ in self.origins(rows.start, rows.stop))
        return [*super().locations(rows), *paths]

    def blocks(self, plan: ReadingPlan, rows: range | None = None) -> Iterator[Block]:
        self.prepare(ONE_THREAD, Progress())
        rows, record = range(self.n_rows) if rows is None else rows, self.transform.record
        # A record is copied as plain words, whatever its fields are.
        words = record.itemsize // 4
        pieces = (one for span in self.origins(rows.start, rows.stop) for one in self._words(*span))
        blocks = assemble(pieces, len(rows), plan.block_rows, words, np.dtype("i4"))
        for block, weights in zip(blocks, self._weights(rows, plan.block_rows), strict=False):
            points = block.rows[:, 2:].view(np.float32).copy()
            yield Block(points, weights, hashes=block.rows[:, :2].copy().view(np.int64).ravel())

    def _weights(self, rows: range, block_rows: int) -> Iterator[Floats | None]:
        if not self.weight:
            return repeat(None)
        read = partial(dates.read_numbers, [self.weight])
        blocks = self.parts.assembled(read, rows, block_rows, 1)
        return (block[:, 0].astype(np.float64) for block in blocks)

    def _words(self, path: str, start: int, stop: int) -> Iterator[Piece]:
        row_bytes = self.transform.record.itemsize
        step = max(PIECE_BYTES // row_bytes, 1)
        with Path(self.transform.paths[path]).open("rb") as file:
            file.seek(start * row_bytes)
            for at in range(start, stop, step):
                n_rows = min(step, stop - at)
                words = np.frombuffer(file.read(n_rows * row_bytes), np.int32)
                yield [PlacedValues(0, words.reshape(n_rows, row_bytes // 4))]
