"""One look at a sample of a table's numbers, which gives each column a role and a scale."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, product
from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices
from birchdisk.data.gross_errors import gross_errors, sentinels
from birchdisk.data.preparation import LARGEST_VALUE
from birchdisk.data.roles import COUNTER, QUANTITY, may_be_the_answer, role_of
from birchdisk.data.source import block_rows
from birchdisk.data.units import are_named_as_axes, is_very_skewed, share_a_unit
from birchdisk.read.blocks.staging import plan_part
from birchdisk.read.columns.merged_schema import SCALARS
from birchdisk.read.part import ColumnSpan, Part, side_by_side
from birchdisk.text import MIB

_MOST_ROWS, _MOST_RUNS = 2**14, 16
# Of more columns than this, such as counts of genes, it reads those at each end and some between.
_MOST_COLUMNS, _END_COLUMNS = 256, 32
_READING_BYTES = 32 * MIB  # columns that take more are read a few at a time


class Survey(NamedTuple):
    """What a sample has shown of the features."""

    roles: Mapping[str, str] = {}  # of the columns that it has seen
    shares_unit: bool = False
    answers: tuple[str, ...] = ()  # the features that may be known classes
    skewed: tuple[str, ...] = ()  # those to take on a logarithmic scale
    sentinels: Mapping[str, tuple[float, float]] = {}  # the low and the high one, or NaN
    has_gaps: bool = False


class TableSample:
    """Runs of rows, spread over the input by their numbers alone, whatever the files' layout."""

    def __init__(self, parts: Sequence[Part], names: Sequence[str], memory_bytes: int) -> None:
        if len(names) > _MOST_COLUMNS:
            between = names[_END_COLUMNS:-_END_COLUMNS]
            step = len(between) // (_MOST_COLUMNS - 2 * _END_COLUMNS) + 1
            names = [*names[:_END_COLUMNS], *between[::step], *names[-_END_COLUMNS:]]
        starts = list(accumulate((part.n_rows for part in parts), initial=0))
        rows = _sampled_rows(starts[-1], min(_MOST_ROWS, block_rows(len(names) or 1)))
        self._cells = {name: np.full(len(rows), np.nan) for name in names}
        edges = np.searchsorted(rows, starts)
        for part, start, first, last in zip(parts, starts, edges, edges[1:], strict=False):
            if first < last:
                for name, at, values in _read(part, names, rows[first:last] - start, memory_bytes):
                    self._cells[name][first + at : first + at + len(values)] = values
        follows: Flags = (np.diff(rows, prepend=0) == 1) & ~np.isin(rows, starts)
        self.roles = {
            name: role_of(name, cells, follows, starts[-1]) for name, cells in self._cells.items()
        }
        steps = (np.diff(cells)[follows[1:]] for cells in self._cells.values())
        if COUNTER in self.roles.values() and all(
            np.allclose(one, one[0]) and one[0] for one in steps
        ):
            self.roles = dict.fromkeys(names, QUANTITY)  # a ramp in every column is the data

    def survey(self, features: Sequence[str]) -> Survey:
        """What it shows of these columns together."""
        cells = {name: self._cells[name] for name in features if name in self._cells}
        sound, found = {}, {}
        for name, one in cells.items():
            if len(values := one[np.abs(one) <= LARGEST_VALUE]):
                if not np.isnan(ends := sentinels(values)).all():
                    found[name], values = ends, values[~np.isin(values, ends)]
                sound[name] = values[~gross_errors(values)]
        are_axes = are_named_as_axes(features)
        skewed = tuple(name for name in sound if not are_axes and is_very_skewed(sound[name]))
        # Amounts with long tails may spread alike, and a few of many pixels may be skewed.
        may_share = len(sound) == len(cells) >= 2 * len(skewed)
        shares_unit = are_axes or (may_share and share_a_unit([*sound.values()]))
        return Survey(
            self.roles,
            shares_unit,
            tuple(name for name, one in cells.items() if may_be_the_answer(name, one)),
            () if shares_unit else skewed,
            found,
            bool(found) or not all(np.isfinite(one).all() for one in cells.values()),
        )


def _sampled_rows(n_rows: int, most: int) -> Indices:
    """Runs start a power of two apart, as row groups often do, so that little else is decoded."""
    if n_rows <= most:
        return np.arange(n_rows)
    starts = np.arange(0, n_rows, 1 << ((n_rows - 1) // _MOST_RUNS).bit_length())
    rows = (starts[:, None] + np.arange(most // _MOST_RUNS)).ravel()
    return rows[rows < n_rows]


def _read(
    part: Part, names: Sequence[str], rows: Indices, memory_bytes: int
) -> Iterator[tuple[str, int, Floats]]:
    """Pieces of each column's values in these rows, each with its place among them.

    A part that is too large to read gives none. The plan then refuses the run.
    """
    stored = {column.name for column in part.columns if column.kind in SCALARS}
    if not (spans := side_by_side([ColumnSpan(name, 0, 1, 0) for name in names if name in stored])):
        return
    units = part.read_units(spans)
    at_once, needed_bytes = plan_part(part, units, min(memory_bytes, _READING_BYTES))
    if needed_bytes > memory_bytes:
        return
    groups = filter(len, np.split(rows, np.searchsorted(rows, part.boundaries())))
    with part.reader() as read:
        for first_unit, group in product(range(0, len(units), at_once), groups):
            own = side_by_side([*chain(*units[first_unit : first_unit + at_once])])
            row = int(group[0])
            for piece in read(own, row, int(group[-1]) + 1):
                first, last = np.searchsorted(rows, [row, row + len(piece[0].values)]).tolist()
                for position, values in piece if first < last else ():
                    for at, cells in enumerate(values[rows[first:last] - row].T, position):
                        yield own[at].name, first, cells
                row += len(piece[0].values)
