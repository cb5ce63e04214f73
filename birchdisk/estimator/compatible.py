"""With a threshold, the estimator gives scikit-learn's subclusters and its cluster numbers."""

import heapq
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.collectors.collector import Batch
from birchdisk.collectors.summary import SummaryCollector
from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary

SCIKIT_LEARN_SLOTS = 50  # its default branching factor
# Ward's method takes quadratic time. At this size scikit-learn's also takes 8 GiB.
MAX_FOR_WARD = 32_768
# These go in one by one, as in scikit-learn, so that small data gives its very subclusters.
_TEXTBOOK_ROWS = 4096


class FixedThresholdCollector(SummaryCollector):
    """Summarizes under a fixed threshold, with the first rows inserted one by one."""

    def _add_earlier(self, earlier: Summary) -> None:
        # Put back at a threshold of 0, the subclusters do not merge with one another.
        tree = self._summarizer.tree
        tree.clear(0.0)
        heavy_first = earlier.entries[np.argsort(-earlier.entries.weight, kind="stable")]
        self._summarizer.add_summary(replace(earlier, entries=heavy_first, threshold_sq=0.0))
        tree.raise_threshold(max(earlier.threshold_sq, self._options.threshold**2))

    def add(self, batch: Batch) -> None:
        rows, weights = batch.prepared.with_positive_weight()
        if n_first := max(_TEXTBOOK_ROWS - self._summarizer.n_rows, 0):
            first = CFTable.of(rows[:n_first], weights[:n_first] if len(weights) else 1.0)
            self._summarizer.add_summary(Summary(first, first[:0], 0.0, len(first)))
        self._summarizer.add_rows(rows[n_first:], weights[n_first:])


def ward(features: CFTable, k: int) -> NDArray[np.intp]:
    """In linear memory, with the clusters numbered as AgglomerativeClustering numbers them."""
    dendrogram, n = Dendrogram(features), len(features)
    node_of, member_of, children = list(range(n)), list(range(n)), []
    for node, (survivor, other) in enumerate(dendrogram.pairs, n):
        children.append(sorted((node_of[survivor], node_of[other])))
        node_of[survivor] = node
        member_of.append(survivor)
    # scikit-learn undoes the last k - 1 merges on a heap, and numbers the clusters in heap order.
    heap = [-node_of[0]]
    for first, second in children[:-k:-1]:
        heapq.heappush(heap, -first)
        heapq.heappushpop(heap, -second)
    labels, numbers = dendrogram.cut_to(k), np.empty(k, np.intp)
    numbers[labels[[member_of[-node] for node in heap]]] = np.arange(k)
    return numbers[labels]
