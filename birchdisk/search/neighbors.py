"""Each row's few nearest entries, with weights: what links entries, and what votes on a row."""

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows, Singles
from birchdisk.data.projection import Projection
from birchdisk.search import index_for
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ONE_THREAD, ThreadPool

N_NEIGHBORS = 15
# A smaller group would lose every vote, so it keeps the rows that are nearest it.
_FEWEST_VOTERS = 4
_PIECE_VALUES, _MAX_PIECE_ROWS = 2**17, 1024  # pieces are fixed, so that threads change no bit


class Neighbors:
    """Finds the nearest of `points`, along the axes of a projection."""

    @one_blas_thread()
    def __init__(self, points: Floats, projection: Projection, n_rows: int) -> None:
        self._projection, self.n_each = projection, min(N_NEIGHBORS, len(points))
        self._index = index_for(projection.apply(points), n_rows, top=self.n_each + 1)
        # Along few axes, a vote gains under 0.01 of AMI on average, and takes ten times as long.
        self._nearest = None if projection.axes.size else index_for(points, n_rows)
        self._step = max(min(_PIECE_VALUES // points.shape[1], _MAX_PIECE_ROWS), 16)

    @one_blas_thread()
    def of(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Singles]:
        """The points, the nearest first, and weights that add up to 1.

        A weight is in proportion to how much nearer, in squared distance, its point is than the
        first one left out (Nie, Wang and Huang's adaptive neighbors). The nearest weighs no more
        than the next, since a point may be the row itself.
        """
        found = np.empty((len(rows), self.n_each), np.int32)
        weights = np.empty(found.shape, np.float32)

        def search(run: slice) -> None:
            projected = self._projection.apply(rows[run])
            ranked, ranked_sq = self._index.ranked(projected, self.n_each + 1, ONE_THREAD)
            gaps = ranked_sq[:, -1:] - ranked_sq[:, : self.n_each]
            gaps[:, 0] = gaps[:, min(1, self.n_each - 1)]
            gaps[gaps[:, 0] <= 0, 0] = 1  # where all are equally far
            found[run] = ranked[:, : self.n_each]
            weights[run] = gaps / gaps.sum(axis=1, keepdims=True)

        starts = range(0, len(rows), self._step)
        threads.for_each(search, [slice(start, start + self._step) for start in starts])
        return found, weights

    def voted(self, rows: Rows, groups: Ids, threads: ThreadPool) -> Ids:
        """Each row's nearest point in the group that has most of its weight.

        Rows that are not projected get just their nearest point.
        """
        if self._nearest:
            return self._nearest.nearest(rows, threads)[0]
        found, weights = self.of(rows, threads)
        can_win = np.bincount(groups) >= _FEWEST_VOTERS
        groups, best = groups.take(found), found[:, 0].copy()
        split = np.flatnonzero((groups != groups[:, :1]).any(axis=1) & can_win[groups[:, 0]])
        groups, weights = groups[split].T.copy(), weights[split].T.copy()
        votes = np.array([((groups == one) * weights).sum(axis=0) for one in groups])
        best[split] = found[split, votes.argmax(axis=0)]
        return best
