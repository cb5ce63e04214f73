"""The columns of `--describe`, which are read beside the features only to be profiled."""

from collections.abc import Iterator
from typing import NamedTuple

from birchdisk.data.categories import Categories
from birchdisk.read import arrow
from birchdisk.read.columns import categories, kept
from birchdisk.read.part import Column, Part, PlacedValues


class DescribedColumns(NamedTuple):
    numbers: tuple[Column, ...] = ()
    texts: tuple[Column, ...] = ()
    categories: Categories = {}  # noqa: RUF012  the common values of each of `texts`
    order: tuple[str, ...] = ()  # the names of both, as they were given

    def reading_bytes(self, part: Part) -> int:
        number_bytes = kept.cost(part, self.numbers).resident_bytes if self.numbers else 0
        return number_bytes + (categories.reading_bytes(part, self.texts) if self.texts else 0)

    def read_numbers(self, part: Part, start: int, stop: int) -> Iterator[list[PlacedValues]]:
        for arrays in kept.read_kept(part, self.numbers, start, stop):
            yield [PlacedValues(at, arrow.to_matrix(array, 1)) for at, array in enumerate(arrays)]
