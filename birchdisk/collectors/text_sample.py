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
    """The rows with the least keys, which follow from their numbers, however a scan is divided."""

    keys: Floats  # (n_prototypes, n_each + 1), the last column being the largest
    rows: Indices  # (n_prototypes, n_each), or -1
    sizes: Floats  # the weight that each was chosen from

    def absorb(self, other: Self) -> None:
        keys = np.hstack([self.keys[:, :-1], other.keys[:, :-1]])
        kept = np.arange(len(keys))[:, None], np.argsort(keys)[:, : self.rows.shape[1]]
        self.keys = np.hstack([keys[kept], keys[kept][:, -1:]])
        self.rows = np.hstack([self.rows, other.rows])[kept]
        self.sizes += other.sizes


class TextSampleCollector(ArrayCollector[tuple[TextSample]]):
    def __init__(self, n_prototypes: int, n_each: int) -> None:
        self._n_prototypes, self._n_each = n_prototypes, n_each

    def start(self, context: ScanContext) -> None:
        n, n_each = self._n_prototypes, self._n_each
        keys, rows = np.full((n, n_each + 1), np.inf), np.full((n, n_each), -1)
        self.totals = (TextSample(keys, rows, np.zeros(n)),)

    def add(self, batch: Batch) -> None:
        (sample,), block, first = self.totals, batch.prepared, batch.first_row
        hashes = np.arange(first, first + len(block.raw), dtype=np.uint64) * _GOLDEN
        weights = ~batch.labels.outlier * (block.weights if len(block.weights) else 1.0)
        weights, prototypes = block.padded(weights, 0), block.padded(batch.labels.prototype, 0)
        # Weighted sampling by exponential keys (Efraimidis and Spirakis).
        draws, keys = -np.log((hashes + 1.0) / 2**64), np.full(len(hashes), np.inf)
        np.divide(draws, weights, out=keys, where=weights > 0)
        kernels.kmeans.keep_closest(prototypes, keys, first, sample.keys, sample.rows)
        sample.sizes += np.bincount(prototypes, weights, self._n_prototypes)
