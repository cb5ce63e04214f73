"""Reading many files as one table, within a memory budget."""

from collections.abc import Container, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from birchdisk.data.prepare.categories import category_features
from birchdisk.data.prepare.roles import CATEGORY, DATE, FLAG
from birchdisk.data.source import Block, ReadingPlan
from birchdisk.read.blocks.assembly import assemble
from birchdisk.read.blocks.staging import plan_part, read_staged
from birchdisk.read.columns import categories, dates, kept
from birchdisk.read.columns.choice import ChosenColumns
from birchdisk.read.columns.merged_schema import MergedSchema
from birchdisk.read.part import (
    BOOLEAN,
    NUMBER,
    TEXT,
    VECTOR,
    Column,
    ColumnSpan,
    Part,
    Piece,
    PlacedValues,
    overlaps,
    side_by_side,
)
from birchdisk.read.parts import Parts
from birchdisk.read.source import InputFile, InputSource

_ROLES = {VECTOR: VECTOR, TEXT: CATEGORY, BOOLEAN: FLAG, DATE: DATE}  # that a type settles


class Origin(NamedTuple):
    """What finding and opening an input has shown, apart from its files and columns."""

    is_object: bool = False
    unread: Mapping[str, str] = {}
    held_bytes: int = 0  # what is remembered of all its files, for the whole run
    conversion_bytes: int = 0


class TableSource(InputSource):
    """Reads the features from parts. It holds metadata only: it pickles, and keeps no file open."""

    def __init__(
        self,
        parts: Sequence[Part],
        choice: ChosenColumns,
        files: Sequence[InputFile],
        origin: Origin,
    ) -> None:
        self.is_object, self.unread, self.held_bytes, self.conversion_bytes = origin
        self._hold(parts, files)
        self._choice, self._kept, self.columns = choice, choice.kept, choice.columns
        self.weight = choice.weight and choice.weight._replace(type=pa.float64())
        self.left_out = choice.left_out
        self.found_keys = choice.found_keys
        self.kept = tuple(column.name for column in choice.kept)
        self.categories, self.described = choice.categories, choice.described
        self.text, self.survey = choice.text, choice.survey
        self.n_features = sum(column.width for column in choice.features)
        self._texts = [column for column in choice.features if column.kind == TEXT]
        self._dates = [column for column in choice.features if column.kind == DATE]
        self.dates = tuple(column.name for column in self._dates)
        self.itemsize = max(column.itemsize for column in choice.features)
        roles = (
            (c.name, _ROLES.get(c.kind) or self.survey.roles.get(c.name)) for c in choice.features
        )
        self.roles = {name: role for name, role in roles if role}

        # A weight is read as one more column, after the features.
        read = (*choice.features, *filter(None, [choice.weight]))
        self._column_spans = side_by_side([ColumnSpan(c.name, 0, c.width, 0) for c in read])
        self._width = sum(column.width for column in read)
        self._dtype = np.dtype(f"f{max(column.itemsize for column in read)}")

    def _hold(self, parts: Sequence[Part], files: Sequence[InputFile]) -> None:
        self.parts, self.files = Parts(parts), tuple(files)
        self.n_rows = self.parts.starts[-1]
        self.companions = tuple(file for part in parts for file in part.companions)
        dialects = {(*part.csv.values(),): part.csv for part in parts if part.csv}
        self.csv = list(dialects.values())
        self.matrix_width = len(parts[0].columns) if parts and parts[0].is_matrix else None

    @cached_property  # only if asked for: the names of a sparse matrix's columns could fill memory
    def features(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for column in self._choice.features for name in self._names(column))

    @property
    def kept_columns(self) -> kept.KeptColumns:
        return kept.KeptColumns(self.parts, self._kept)

    def _names(self, column: Column) -> list[str]:
        if column.kind == TEXT:
            return category_features(column.name, self.categories[column.name])
        if column.kind == VECTOR:
            return [f"{column.name}[{i}]" for i in range(column.width)]
        return [column.name]

    def subset(self, paths: Container[str], plan: ReadingPlan) -> tuple[Self, ReadingPlan]:
        chosen = [at for at, part in enumerate(self.parts) if part.file.path in paths]
        staged = {new: n for new, old in enumerate(chosen) if (n := plan.staged_units.get(old))}
        source, files = copy(self), [file for file in self.files if file.path in paths]
        source._hold([self.parts[at] for at in chosen], files)
        return source, replace(plan, staged_units=staged)

    def blocks(self, plan: ReadingPlan, rows: range | None = None) -> Iterator[Block]:
        rows = range(self.n_rows) if rows is None else rows
        spans = overlaps(self.parts.starts, rows.start, rows.stop)
        pieces = (piece for span in spans for piece in self._read(plan, *span))
        blocks = assemble(
            pieces, len(rows), plan.block_rows, self._width, self._dtype, plan.quick_copy
        )
        for block in self._completed(blocks, rows, plan) if self._texts or self._dates else blocks:
            if self._width == self.n_features:
                yield block
            else:
                features = block.rows[:, :-1].astype(f"f{self.itemsize}", order="C")
                yield Block(features, block.rows[:, -1].astype(np.float64), block.is_in_range)

    def _completed(
        self, blocks: Iterator[Block], rows: range, plan: ReadingPlan
    ) -> Iterator[Block]:
        """Fill in the dates and the one-hot features of categories, which `blocks` have as 0."""
        spans = [span for span in self._column_spans if span.name in self.categories]
        read = partial(categories.read_codes, self._texts, self.categories)
        all_codes = self.parts.assembled(read, rows, plan.block_rows, len(spans))
        axes = [*map(self.features.index, self.dates)]
        read = partial(dates.read_numbers, self._dates)
        all_days = self.parts.assembled(read, rows, plan.block_rows, len(axes))
        for block, codes, days in zip(blocks, all_codes, all_days, strict=False):
            for span, column in zip(spans, codes.T, strict=True):
                categories.mark(block.rows[:, span.position : span.position + span.width], column)
            if axes:
                block.rows[:, axes] = days
            yield block._replace(is_in_range=False)  # any of them may be missing

    def _split_spans(self, part: Part) -> tuple[list[ColumnSpan], list[ColumnSpan]]:
        """The spans stored as numbers, and the rest: categories, dates, partitions, nulls."""
        names = {column.name for column in part.columns} - {*self.categories, *self.dates}
        stored = [span for span in self._column_spans if span.name in names]
        return stored, [span for span in self._column_spans if span.name not in names]

    def _read(self, plan: ReadingPlan, index: int, start: int, stop: int) -> Iterator[Piece]:
        part = self.parts[index]
        part.check_unchanged()
        stored, others = self._split_spans(part)
        partition, later = dict(part.file.partition), {*self.categories, *self.dates}
        constants = [  # `_completed` fills in the categories and dates
            (span, 0.0 if span.name in later else float(partition.get(span.name) or "nan"))
            for span in others
        ]
        pieces: Iterator[Piece]
        if at_once := plan.staged_units.get(index):
            units = part.read_units(stored)
            groups = [
                [span for unit in units[i : i + at_once] for span in unit]
                for i in range(0, len(units), at_once)
            ]
            pieces = read_staged(part, groups, start, stop, self._dtype, plan.staging_dir)
        else:
            pieces = part.read(stored, start, stop) if stored else iter([[]])
        for piece in pieces:
            n_rows = len(piece[0].values) if stored else stop - start
            start += n_rows
            if start == stop:  # before the last rows are handed on
                part.check_unchanged()
            yield piece + [
                PlacedValues(span.position, np.broadcast_to(value, (n_rows, span.width)))
                for span, value in constants
            ]

    def plan_reading(self, block_rows: int, available_bytes: int) -> ReadingPlan:
        block_bytes = min(block_rows, self.n_rows) * self._width * self._dtype.itemsize
        # The allocator holds on to a freed block, and weights are split off a copy.
        block_bytes *= 2 if self._width == self.n_features else 4
        if (others := [*self._texts, *self._dates]) and self.parts:
            block_bytes += 8 * block_rows * (2 * len(others) + 3)  # their values, and placing them
            block_bytes += max(categories.reading_bytes(part, others) for part in self.parts)
        block_bytes += self.held_bytes
        staged_units, needed_bytes = {}, 0
        for index, part in enumerate(self.parts):
            units = part.read_units(self._split_spans(part)[0])
            at_once, part_bytes = plan_part(part, units, available_bytes - block_bytes)
            if at_once < len(units):
                staged_units[index] = at_once
            needed_bytes = max(needed_bytes, part_bytes)
        return ReadingPlan(block_rows, block_bytes + needed_bytes, staged_units)

    def boundaries(self) -> list[int]:
        starts = zip(self.parts, self.parts.starts, strict=False)
        return [offset + row for part, offset in starts for row in part.boundaries()]

    def keeping(self, names: Sequence[str] | None = None) -> Self:
        table, source = MergedSchema(self.parts), copy(self)
        source.kept = tuple(name for name in names or table.columns if name in table.columns)
        source._kept = tuple(map(table.kept, source.kept))
        return source

    def locations(self, rows: range) -> list[str]:
        """The input files that hold these rows, and the copies that they are read from."""
        parts = (part for part, _, _ in self.parts.spans(rows.start, rows.stop))
        pairs = ((p.location if self.is_object else p.file.path, p.location) for p in parts)
        return [path for pair in pairs for path in dict.fromkeys(pair)]


def empty_source(features: Sequence[str], columns: Sequence[str]) -> InputSource:
    """The source of a job that reads no file."""
    numbers = tuple(Column(name, None, NUMBER) for name in features)
    return TableSource((), ChosenColumns(numbers, None, (), {}, tuple(columns), {}), (), Origin())
