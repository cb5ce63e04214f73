"""Choosing the rows whose texts give the keywords: as many from each prototype."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.collector import ArrayCollector, Batch, ScanContext
from birchdisk.data.arrays import Floats, Indices

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread consecutive rows evenly


@dataclass
class TextSample:
    """The rows with the least hashes of their numbers, so that any division of a scan agrees."""

    hashes: Floats  # (n_prototypes, n_each + 1), the last column being the largest
    rows: Indices  # (n_prototypes, n_each), or -1
    n_rows: Floats  # that each was chosen from

    def absorb(self, other: Self) -> None:
        hashes = np.hstack([self.hashes[:, :-1], other.hashes[:, :-1]])
        kept = np.arange(len(hashes))[:, None], np.argsort(hashes)[:, : self.rows.shape[1]]
        self.hashes = np.hstack([hashes[kept], hashes[kept][:, -1:]])
        self.rows = np.hstack([self.rows, other.rows])[kept]
        self.n_rows += other.n_rows


class TextSampleCollector(ArrayCollector[tuple[TextSample]]):
    def __init__(self, n_prototypes: int, n_each: int) -> None:
        self._n_prototypes, self._n_each = n_prototypes, n_each

    def start(self, context: ScanContext) -> None:
        n, n_each = self._n_prototypes, self._n_each
        hashes, rows = np.full((n, n_each + 1), np.inf), np.full((n, n_each), -1)
        self.totals = (TextSample(hashes, rows, np.zeros(n)),)

    def add(self, batch: Batch) -> None:
        (sample,), block, first = self.totals, batch.prepared, batch.first_row
        hashes = (np.arange(first, first + len(block.raw), dtype=np.uint64) * _GOLDEN).astype(float)
        hashes[block.padded(batch.labels.outlier, True)] = np.inf
        prototypes = block.padded(batch.labels.prototype, 0)
        kernels.kmeans.keep_closest(prototypes, hashes, first, sample.hashes, sample.rows)
        sample.n_rows += np.bincount(prototypes, hashes < np.inf, self._n_prototypes)
