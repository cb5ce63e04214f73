"""The ways from prepared rows to labels. Each kind of `Clusters` gives its own, as `labeler`."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from birchdisk.data.arrays import Rows
from birchdisk.data.gaussians import Gaussians
from birchdisk.data.prepare.preparation import Preparation, Prepared
from birchdisk.data.source import Block, block_rows
from birchdisk.model.labels import Labels
from birchdisk.search.direct import MAX_DIRECT_ROWS
from birchdisk.search.index import Index, measured
from birchdisk.search.likeliest import likeliest
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.container import usable_cores
from birchdisk.system.threads import ThreadPool, read_ahead

if TYPE_CHECKING:
    from birchdisk.model.clusters import Clusters

# Of approximate labels. 2,000 measure their accuracy to 0.3%; the share costs a few percent.
_MIN_AUDITED, _MIN_AUDITED_SHARE = 2000, 1 / 256


class Labeler:
    """Gives each of about `n_rows` rows its nearest prototype, or ranks the `top` nearest."""

    def __init__(
        self, clusters: "Clusters", index: Index, n_rows: int, threads: ThreadPool, top: int
    ) -> None:
        self._clusters, self.index, self._threads, self._top = clusters, index, threads, top
        self._audited_share = max(_MIN_AUDITED / max(n_rows, 1), _MIN_AUDITED_SHARE)

    def assign(self, rows: Rows, first_row: int = 0) -> Labels:
        index, threads = self.index, self._threads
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


class VotingLabeler(Labeler):
    """Ranks first the cluster that a row's nearest prototypes vote for, and then by `index`."""

    def __init__(
        self, clusters: "Clusters", index: Index, voters: Neighbors, threads: ThreadPool, top: int
    ) -> None:
        super().__init__(clusters, index, 0, threads, top)
        self._voters = voters

    def assign(self, rows: Rows, first_row: int = 0) -> Labels:
        clusters, (points, _, _, owners, _) = self._clusters, self._clusters.prototypes
        entry = self._voters.voted(rows, owners, self._threads)[:, None]
        ranked = owners.take(entry)
        if self._top > 1:
            nearest = self.index.ranked(rows, self._top, self._threads)[0]
            others = np.argsort(nearest == ranked, kind="stable")[:, :-1]
            ranked = np.hstack([ranked, np.take_along_axis(nearest, others, axis=1)])
        voted = entry.ravel(), measured(points, rows, entry).ravel()
        return Labels(clusters, ranked, measured(clusters.centers, rows, ranked), voted=voted)


class MixtureLabeler(Labeler):
    """Ranks the components by their probability."""

    def __init__(
        self, clusters: "Clusters", index: Index, mixture: Gaussians, threads: ThreadPool, top: int
    ) -> None:
        super().__init__(clusters, index, 0, threads, top)
        self._mixture = mixture, mixture.coefficients()

    def assign(self, rows: Rows, first_row: int = 0) -> Labels:
        ranked, probability, _ = likeliest(*self._mixture, rows, self._top or 1, self._threads)
        ranked_sq = measured(self._clusters.centers, rows, ranked)
        return Labels(self._clusters, ranked, ranked_sq, probability=probability.astype(np.float32))


def label_blocks(
    blocks: Iterable[Block],
    preparation: Preparation,
    clusters: "Clusters",
    n_rows: int,
    top: int = 0,
) -> Iterator[tuple[Prepared, Labels]]:
    """Label about `n_rows` rows that are at hand, with no plan and no checkpoints."""

    def prepared() -> Generator[tuple[Prepared, int], None, None]:
        position = 0
        for block in blocks:
            yield preparation.apply(block, position), position
            position += len(block.rows)

    with ThreadPool(usable_cores() if n_rows > MAX_DIRECT_ROWS else 1) as threads:
        labeler = clusters.labeler(n_rows, threads, top)
        # A stream, which may reuse its buffer, counts as one block, and so is never read ahead.
        is_long = threads.n_threads > 1 and n_rows > 2 * block_rows(len(preparation.features))
        with closing(read_ahead(prepared(), 2, threads) if is_long else prepared()) as ready:
            for block, position in ready:
                yield block, labeler.assign(block.rows, position)
