"""One look at a sample of a table's numbers, which gives each column a role and a scale."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, product
from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices
from birchdisk.data.prepare.coordinates import coordinate_pairs
from birchdisk.data.prepare.gross_errors import gross_errors
from birchdisk.data.prepare.preparation import LARGEST_VALUE
from birchdisk.data.prepare.roles import (
    COUNTER,
    DATE,
    FEWEST_ROWS,
    FLAG,
    QUANTITY,
    may_be_counts,
    may_be_the_answer,
    may_be_timestamps,
    role_of,
)
from birchdisk.data.prepare.sentinels import (
    declared_sentinels,
    may_be_amount,
    sentinels_and_tiers,
    without_marks,
)
from birchdisk.data.prepare.units import is_very_skewed, share_a_unit
from birchdisk.data.source import block_rows
from birchdisk.read.blocks.staging import plan_part
from birchdisk.read.columns.default_features import is_identifier
from birchdisk.read.columns.merged_schema import SCALARS
from birchdisk.read.part import Column, ColumnSpan, Part, side_by_side
from birchdisk.system.memory import COMPILER_BYTES
from birchdisk.text import MIB, name_list

_MAX_ROWS, _MAX_RUNS = 2**14, 16
# Of more columns than this, such as counts of genes, it reads those at each end and some between.
_MAX_COLUMNS, _END_COLUMNS = 256, 32
_READING_BYTES = 32 * MIB  # columns that take more are read a few at a time


class Survey(NamedTuple):
    """What a sample has shown of the features."""

    roles: Mapping[str, str] = {}  # of the columns that it has seen
    shares_unit: bool = False
    notes: tuple[str, ...] = ()  # on features that the user may want to leave out
    skewed: tuple[str, ...] = ()  # those to take on a logarithmic scale
    sentinels: Mapping[str, Sequence[float]] = {}  # by column
    has_gaps: bool = False


class TableSample:
    """Runs of rows, spread over the input by their numbers alone, whatever the files' layout."""

    def __init__(
        self, parts: Sequence[Part], columns: Sequence[Column], are_counts: bool, memory_bytes: int
    ) -> None:
        names = [column.name for column in columns]
        if len(names) > _MAX_COLUMNS:
            doubted = [column.name for column in columns if is_identifier(column)][:_END_COLUMNS]
            between = names[_END_COLUMNS:-_END_COLUMNS]
            step = len(between) // (_MAX_COLUMNS - 2 * _END_COLUMNS) + 1
            names = [*names[:_END_COLUMNS], *between[::step], *names[-_END_COLUMNS:]]
            names = list(dict.fromkeys(names + doubted))
        starts = list(accumulate((part.n_rows for part in parts), initial=0))
        rows = _sampled_rows(starts[-1], min(_MAX_ROWS, block_rows(len(names) or 1)))
        self._cells = {name: np.full(len(rows), np.nan) for name in names}
        edges = np.searchsorted(rows, starts)
        for part, start, first, last in zip(parts, starts, edges, edges[1:], strict=False):
            if first < last:
                for name, at, values in _read(part, names, rows[first:last] - start, memory_bytes):
                    self._cells[name][first + at : first + at + len(values)] = values
        follows: Flags = (np.diff(rows, prepend=0) == 1) & ~np.isin(rows, starts)
        # Among declared counts, a name such as `id` or `zip` is a term like any other.
        self._terms = {n for n, cells in self._cells.items() if are_counts and may_be_counts(cells)}
        self.roles = {
            name: role_of("" if name in self._terms else name, cells, follows, starts[-1])
            for name, cells in self._cells.items()
        }
        steps = (np.diff(cells)[follows[1:]] for cells in self._cells.values())
        if COUNTER in self.roles.values() and all(
            np.allclose(one, one[0]) and one[0] for one in steps
        ):
            # If every column rises evenly, none is a row counter: they are the features.
            self.roles = dict.fromkeys(names, QUANTITY)

    def overrules_name(self, name: str) -> bool:
        """Whether a column named as an identifier holds a flag or measurements, as `index` may."""
        cells = self._cells.get(name, np.empty(0))
        has_fractions = 2 * (abs(np.modf(cells)[0]) > 0).sum() > np.isfinite(cells).sum()
        return len(cells) >= FEWEST_ROWS and bool(
            has_fractions or self.roles[name] == FLAG or name in self._terms
        )

    def survey(self, features: Sequence[str], declared: Sequence[str]) -> Survey:
        """What it shows of these columns together, given the entries of `--sentinels`."""
        cells = {name: self._cells[name] for name in features if name in self._cells}
        found = dict(zip(cells, sentinels_and_tiers([*cells.values()]), strict=True))
        sentinels = {name: own.tolist() for name, (own, _) in found.items()}
        for name in features:
            if (values := declared_sentinels(declared, name)) is not None:
                sentinels[name] = values
                found.pop(name, None)
        clean = {}
        for name, one in cells.items():
            if len(known := one[np.abs(without_marks(one, sentinels[name])) <= LARGEST_VALUE]):
                clean[name] = known[~gross_errors(known)]
        are_degrees = 2 * len(coordinate_pairs(features)) == len(features)  # as their names declare
        skewed = tuple(name for name in clean if not are_degrees and is_very_skewed(clean[name]))
        # Amounts with long tails may spread alike, and a few of many pixels may be skewed.
        may_share = len(clean) == len(cells) >= 2 * len(skewed)
        shares_unit = are_degrees or (may_share and share_a_unit([*clean.values()]))
        return Survey(
            self.roles,
            shares_unit,
            tuple(_notes(cells, self.roles, found)),
            () if shares_unit else skewed,
            {name: own for name, own in sentinels.items() if own},
            any(sentinels.values()) or not all(np.isfinite(one).all() for one in cells.values()),
        )


def _notes(
    cells: Mapping[str, Floats], roles: Mapping[str, str], marks: Mapping[str, Sequence[Floats]]
) -> Iterator[str]:
    for name, (sentinels, tiers) in marks.items():
        if doubted := [*filter(may_be_amount, [*sentinels, *tiers])]:
            swapped = [*(one for one in sentinels if one not in doubted), *tiers]
            option = f"{name}=" + (",".join(f"{one:.10g}" for one in swapped) or "none")
            share = np.isin(cells[name], doubted).mean()
            taken = "a number" if len(tiers) else "missing"
            yield (
                f"{doubted[-1]:.10g} in {name!r} ({share:.1%} of the rows) counts as {taken}. "
                f"If that is wrong, give --sentinels {shlex.quote(option)}."
            )
    doubts = {
        "looks like a known answer": [n for n, one in cells.items() if may_be_the_answer(n, one)],
        "is missing in most rows": [n for n, one in cells.items() if np.isnan(one).mean() > 0.5],
        "could be a time since 1970": [
            n for n, one in cells.items() if roles[n] != DATE and may_be_timestamps(one)
        ],
    }
    for doubt, names in doubts.items():
        if names:
            which = "The feature" if len(names) == 1 else "Each of"
            yield (
                f"{which} {name_list(list(map(repr, names)))} {doubt}. To only compare such a "
                "column with the clusters, name it in --exclude and in --describe."
            )


def _sampled_rows(n_rows: int, most: int) -> Indices:
    """Runs start a power of two apart, as row groups often do, so that little else is decoded."""
    if n_rows <= most:
        return np.arange(n_rows)
    starts = np.arange(0, n_rows, 1 << ((n_rows - 1) // _MAX_RUNS).bit_length())
    rows = (starts[:, None] + np.arange(most // _MAX_RUNS)).ravel()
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
    # In an ample budget a loose bound fits, which spares reading the header of every page.
    usable_bytes = max(_READING_BYTES, (memory_bytes - COMPILER_BYTES) // 2)
    at_once, needed_bytes = plan_part(part, units, min(memory_bytes, usable_bytes))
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
