"""A few clustering features for each file of a first run, by which its rows can leave the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import WEIGHT
from birchdisk.data.prepare.preparation import Prepared
from birchdisk.model.tally import Tally, as_features
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool
from birchdisk.text import MIB

# For all the files: what their cells share, and the most for even one cell each.
_USUAL_BYTES, _MAX_BYTES = 2 * MIB, 16 * MIB
_MAX_CELLS = 128


def _n_cells(n_files: int, width: int) -> int:
    """0 for a lone file, whose summary is its own, and for more files than there is room for."""
    cell_bytes = n_files * 2 * 8 * (width + 2)
    if n_files < 2 or cell_bytes > _MAX_BYTES:
        return 0
    return min(max(_USUAL_BYTES // cell_bytes, 1), _MAX_CELLS)


def tallies_bytes(n_files: int, width: int) -> int:
    """The most that the sums take, with their copy in the model."""
    return 2 * n_files * _n_cells(n_files, width) * 2 * 8 * (width + 3)


@dataclass
class FileTallies:
    """Sums over each file's rows in each cell. A cell is a prototype, or several if they are many.

    A file's sums are the difference between the running tally at its end and at its start, so they
    cost nothing for each row.
    """

    starts: Indices  # the first row of each file, and then the number of all rows
    cell_of: Ids  # for each prototype
    origins: Floats  # for each cell
    sums: Floats  # (files, 2 * cells, width + 2), as in a `Tally`

    @classmethod
    def none(cls, file_rows: Sequence[int], points: Floats, threads: ThreadPool) -> Self | None:
        (n_points, width), n_files = points.shape, len(file_rows)
        if not (n_cells := _n_cells(n_files, width)):
            return None
        origins = points[:: -(-n_points // n_cells)].copy()
        cell_of = two_nearest(origins, points, threads).best
        starts = np.cumsum([0, *file_rows])
        sums = np.zeros((n_files, 2 * len(origins), width + 2))
        return cls(starts, cell_of, origins, sums)

    def runs(
        self, block: Prepared, first_row: int, stop: int, tally: Tally, points: Floats
    ) -> Iterator[slice]:
        """The block's usable rows by file, in a scan up to row `stop`.

        The caller adds each run to `tally`, that of the prototypes at `points`, before the next.
        """
        at, end = first_row, first_row + len(block.raw)
        while at < end:
            file = self._file_of(at)
            edges = np.array([at, at := min(int(self.starts[file + 1]), end)]) - first_row
            if block.usable is not None:
                edges = np.array([np.count_nonzero(block.usable[:edge]) for edge in edges])
            yield slice(*edges)
            if at in (self.starts[file + 1], stop):
                pooled = np.zeros_like(self.sums[file])
                kernels.ledger.pool_cells(tally.sums, points, self.cell_of, self.origins, pooled)
                self.sums[file] += pooled
                if at < stop:
                    self.sums[self._file_of(at)] -= pooled

    def absorb(self, other: Self) -> None:
        self.sums += other.sums

    def _file_of(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1

    def features(self) -> Floats:
        """A line for each feature that has rows: its file's position, and then the feature."""
        files, lines = np.nonzero(self.sums[:, :, WEIGHT] > 0)
        features = as_features(self.sums[files, lines], self.origins[lines // 2])
        return np.column_stack([files, features])
