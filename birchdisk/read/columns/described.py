"""The columns of `--describe`, which are read beside the features only to be profiled."""

from typing import NamedTuple

from birchdisk.data.prepare.categories import Categories
from birchdisk.data.prepare.roles import DATE
from birchdisk.read.columns import categories, kept
from birchdisk.read.part import Column, Part


class DescribedColumns(NamedTuple):
    numbers: tuple[Column, ...] = ()  # and dates
    texts: tuple[Column, ...] = ()
    categories: Categories = {}  # noqa: RUF012  the common values of each of `texts`
    order: tuple[str, ...] = ()  # the names of both, as they were given

    def reading_bytes(self, part: Part) -> int:
        number_bytes = kept.cost(part, self.numbers).resident_bytes if self.numbers else 0
        if any(column.kind == DATE for column in self.numbers):  # text takes Arrow's kernels
            number_bytes = categories.reading_bytes(part, self.numbers)
        return number_bytes + (categories.reading_bytes(part, self.texts) if self.texts else 0)
