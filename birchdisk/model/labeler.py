"""The one way from prepared rows to labels, for a scan, `Model.predict` and the estimator."""

from collections.abc import Iterable, Iterator

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.data.clusters import Clusters, MixtureClusters
from birchdisk.data.labels import Labels
from birchdisk.data.preparation import Preparation, Prepared
from birchdisk.data.source import Block
from birchdisk.search import index_for
from birchdisk.search.direct import MOST_DIRECT_ROWS
from birchdisk.search.grouped import GroupIndex
from birchdisk.search.index import Index
from birchdisk.search.likeliest import likeliest
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.container import usable_cores
from birchdisk.system.threads import ThreadPool

# Of approximate labels. 2,000 measure their accuracy to 0.3%; the share costs a few percent.
_LEAST_AUDITED, _LEAST_AUDITED_SHARE = 2000, 1 / 256


class Labeler:
    """Assigns about `n_rows` rows to clusters. With `top`, it ranks that many for each row."""

    def __init__(
        self,
        clusters: Clusters,
        n_rows: int,
        threads: ThreadPool,
        top: int = 0,
        approximate: bool = False,
    ) -> None:
        self._clusters, self._threads, self._top = clusters, threads, top
        self._audited_share = max(_LEAST_AUDITED / max(n_rows, 1), _LEAST_AUDITED_SHARE)
        points, owners = clusters.prototypes.points, clusters.prototypes.owners
        self._voters, self._coefficients = None, np.empty(0)
        if clusters.projection:
            self._voters = Neighbors(points, clusters.projection, n_rows)
        if isinstance(clusters, MixtureClusters):
            self._coefficients = clusters.gaussians.coefficients()
        if self._voters or clusters.has_probabilities:
            self.index: Index = index_for(clusters.centers, n_rows, threads, top=top)
        elif top and not clusters.is_round:  # or a cluster would be listed twice
            self.index = GroupIndex(points, owners, n_rows, threads)
        else:
            self.index = index_for(points, n_rows, threads, approximate, top)

    def assign(self, block: Prepared, first_row: int) -> Labels:
        index, rows, threads = self.index, block.rows, self._threads
        if self._voters:
            return self._by_vote(self._voters, rows)
        if isinstance(clusters := self._clusters, MixtureClusters):
            given = clusters.gaussians, self._coefficients, rows, self._top or 1, threads
            ranked, probability = likeliest(*given)
            ranked_sq = _distances_sq(clusters.centers, rows, ranked)
            return Labels(clusters, ranked, ranked_sq, probability=probability)
        if not index.is_exact:
            audited = np.random.default_rng(first_row).random(len(rows)) < self._audited_share
            least_sq = index.audit(rows[audited], threads)
            nearest, nearest_sq = index.ranked(rows, self._top or 1, threads)
            are_right = nearest_sq[audited, 0] <= least_sq
            return Labels(self._clusters, nearest, nearest_sq, (len(are_right), are_right.sum()))
        if self._top:
            return Labels(self._clusters, *index.ranked(rows, self._top, threads))
        best, distance_sq = index.nearest(rows, threads)
        return Labels(self._clusters, best[:, None], distance_sq[:, None])

    def _by_vote(self, voters: Neighbors, rows: Rows) -> Labels:
        """The cluster that wins comes first, and then the others with the nearest centers."""
        clusters, (points, _, _, owners, _) = self._clusters, self._clusters.prototypes
        entry = voters.voted(rows, owners, self._threads)[:, None]
        ranked = owners.take(entry)
        if self._top > 1:
            nearest = self.index.ranked(rows, self._top, self._threads)[0]
            others = np.argsort(nearest == ranked, kind="stable")[:, :-1]
            ranked = np.hstack([ranked, np.take_along_axis(nearest, others, axis=1)])
        voted = entry.ravel(), _distances_sq(points, rows, entry).ravel()
        return Labels(clusters, ranked, _distances_sq(clusters.centers, rows, ranked), voted=voted)


def _distances_sq(points: Floats, rows: Rows, which: Ids) -> Floats:
    kernels.nearest.measure(points, rows, which, found := np.empty(which.shape))
    return found


def label_blocks(
    blocks: Iterable[Block], preparation: Preparation, clusters: Clusters, n_rows: int, top: int = 0
) -> Iterator[tuple[Prepared, Labels]]:
    """Label about `n_rows` rows that are at hand, with no plan and no checkpoints."""
    position = 0
    with ThreadPool(usable_cores() if n_rows > MOST_DIRECT_ROWS else 1) as threads:
        labeler = Labeler(clusters, n_rows, threads, top)
        for block in blocks:
            prepared = preparation.apply(block, position)
            yield prepared, labeler.assign(prepared, position)
            position += len(block.rows)
