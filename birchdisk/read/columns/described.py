"""The columns of `--describe`, which are read beside the features only to be profiled."""

from collections.abc import Generator
from functools import partial
from typing import NamedTuple

from birchdisk.data.arrays import Rows
from birchdisk.data.prepare.categories import Categories
from birchdisk.data.prepare.roles import DATE
from birchdisk.read.columns import categories, dates, kept
from birchdisk.read.part import Column, Part
from birchdisk.read.parts import Parts


class DescribedColumns(NamedTuple):
    numbers: tuple[Column, ...] = ()  # and dates
    texts: tuple[Column, ...] = ()
    categories: Categories = {}  # noqa: RUF012  the common values of each of `texts`
    order: tuple[str, ...] = ()  # the names of both, as they were given

    def reading_bytes(self, parts: Parts) -> int:
        return max(map(self._part_bytes, parts), default=0)

    def _part_bytes(self, part: Part) -> int:
        number_bytes = kept.cost(part, self.numbers).resident_bytes if self.numbers else 0
        if any(column.kind == DATE for column in self.numbers):  # text takes Arrow's kernels
            number_bytes = categories.reading_bytes(part, self.numbers)
        return number_bytes + (categories.reading_bytes(part, self.texts) if self.texts else 0)

    def blocks(
        self, parts: Parts, rows: range, block_rows: int
    ) -> Generator[tuple[Rows, Rows], None, None]:
        """For each block, the numbers, and the codes of the categories."""
        read_codes = partial(categories.read_codes, self.texts, self.categories)
        read_numbers = partial(dates.read_numbers, self.numbers)
        yield from zip(
            parts.assembled(read_numbers, rows, block_rows, len(self.numbers)),
            parts.assembled(read_codes, rows, block_rows, len(self.texts)),
            strict=False,
        )
