"""A few clustering features for each file of a first run, by which its rows can leave the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.nearest import CenterIndex
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import SCATTER, WEIGHT, CFTable
from birchdisk.data.preparation import Prepared
from birchdisk.storage.inputs import TableSource

_MOST_BYTES = 2**21  # for all the files, unless even one cell each takes more
_MOST_CELLS = 128


def _n_cells(n_files: int, width: int) -> int:
    return min(max(_MOST_BYTES // (n_files * 2 * 8 * (width + 2)), 1), _MOST_CELLS)


def tallies_bytes(n_files: int, width: int) -> int:
    """The most that the sums take, with their copy in the model."""
    return 0 if n_files < 2 else 2 * n_files * _n_cells(n_files, width) * 2 * 8 * (width + 3)


@dataclass
class FileTallies:
    """Sums over each file's rows in each cell. A cell is a cluster, or several if they are many."""

    starts: np.ndarray  # the first row of each file, and then the number of all rows
    cell_of: Ids  # for each cluster
    origins: Floats  # for each cell
    sums: Floats  # (files, 2 * cells, width + 2), as in a `Tally`

    @classmethod
    def none(cls, source: TableSource, centers: Floats) -> Self:
        (k, width), n_files = centers.shape, len(source.files)
        origins = centers[:: -(-k // _n_cells(n_files, width))].copy()
        cell_of = CenterIndex(origins).assign(CFTable.of(centers).table).best
        starts = np.cumsum([0, *(file.n_rows for file in source.files)])
        return cls(starts, cell_of, origins, np.zeros((n_files, 2 * len(origins), width + 2)))

    def add(self, block: Prepared, clusters: Ids, flagged: Flags, first_row: int) -> None:
        ends = first_row, first_row + len(block.raw) - 1
        first, last = (np.searchsorted(self.starts, ends, "right") - 1).tolist()
        edges = np.clip(self.starts[first : last + 2] - first_row, 0, len(block.raw))
        if block.usable is not None:
            edges = np.append(0, np.cumsum(block.usable))[edges]
        for file, run in enumerate(map(slice, edges, edges[1:]), first):
            kernels.ledger.tally_cells(
                block.rows[run], block.weights[run], clusters[run], flagged[run],
                self.cell_of, self.origins, self.sums[file],
            )  # fmt: skip

    def features(self) -> Floats:
        """A line for each feature that has rows: its file's position, and then the feature."""
        files, lines = np.nonzero(self.sums[:, :, WEIGHT])
        sums = self.sums[files, lines]
        offsets, weights = sums[:, :WEIGHT] / sums[:, WEIGHT, None], sums[:, WEIGHT]
        scatters = sums[:, SCATTER] - weights * np.einsum("ij,ij->i", offsets, offsets)
        means = offsets + self.origins[lines // 2]
        return np.column_stack([files, means, weights, np.maximum(scatters, 0)])
