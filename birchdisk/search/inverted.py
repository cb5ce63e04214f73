"""An approximate search among many centers: an inverted-file index (IVF).

The centers are divided into cells, and a row is compared only with those of its nearest cells.
How many cells that takes depends on the data, so the index measures it on the rows it is given.
"""

import math

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Indices, Rows, Singles
from birchdisk.search.cells import CellIndex
from birchdisk.search.flat import FlatIndex, empty_lists, in_whole_tiles
from birchdisk.search.index import Index, measured
from birchdisk.system.threads import ONE_THREAD, ThreadPool

USUAL_RECALL = 0.98  # the share of rows that should get their nearest center
# The first calibration searches enough rows exactly to expect this many misses. From then on,
# the number of cells follows the most recent of such trials.
_FIRST_MISSES, _RECENT_TRIALS, _ROWS_PER_TRIAL = 10, 2048, 256
# A miss that adds more than this share of the mean error counts as several. Among separate
# clusters, one miss can cost as much as dozens do among overlapping ones.
USUAL_EXCESS = 0.1
# Among separate groups a miss is too rare for the trials to see, but leaves its row far from the
# center found. Rows beyond this many times the median squared distance are searched again, exactly;
# of them, only the farthest, up to this share of all.
_FAR_MEDIANS, _MAX_SEARCHED_AGAIN = 4, 1 / 32
_MIN_PROBES, _PROBES_GROWTH = 4, 1.2
_CELLS_PER_ROOT, _KMEANS_STEPS = 3, 5


def pays_to_approximate(k: int, n_features: int, is_quantized: bool = False) -> bool:
    return k >= 512 if is_quantized else k >= 1024 and k * (n_features + 8) >= 2**19


class InvertedIndex(Index):
    is_exact = False

    def __init__(
        self,
        centers: Floats,
        itemsize: int | None,
        recall: float = USUAL_RECALL,
        threads: ThreadPool = ONE_THREAD,
        excess: float = USUAL_EXCESS,
    ) -> None:
        """With an `itemsize`, it multiplies integers of that size."""
        self._index = (
            CellIndex(centers, itemsize, threads) if itemsize else _FlatCells(centers, threads)
        )
        n_cells = self._index.n_probes
        self._recall, self._excess, self._choices = recall, excess, [_MIN_PROBES]
        while 2 * self._choices[-1] <= n_cells:
            self._choices.append(math.ceil(self._choices[-1] * _PROBES_GROWTH))
        self._choices[-1] = n_cells  # more than half would save nothing
        # The number of trials, and then their misses under each choice of `n_probes`.
        self.calibration = np.zeros(1 + len(self._choices))

    @property
    def n_probes(self) -> int:
        """The cells that a row is searched in."""
        n_trials, misses = self.calibration[0], self.calibration[1:]
        return self._choices[np.argmax(misses <= (1 - self._recall) * n_trials)]

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        """It audits a few of the rows first, since they may be unlike the earlier ones."""
        index = self._calibrated(rows, len(rows) // _ROWS_PER_TRIAL, threads)
        found, first_sq = index.estimated(rows, m, threads)
        if len(far := _far_rows(first_sq)):
            found[far] = self._exact().estimated(rows[far], m, threads)[0]
        return found

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        found, distances_sq = self._calibrated(rows, 0, threads).ranked(rows, m, threads)
        if len(far := _far_rows(distances_sq[:, 0])):
            found[far], distances_sq[far] = self._exact().ranked(rows[far], m, threads)
        return found, distances_sq

    def audit(self, rows: Rows, threads: ThreadPool) -> Floats:
        least_sq, missed = self._exact().nearest(rows, threads)[1], np.arange(len(rows))
        found_sq = least_sq.copy()
        for choice, n_probes in enumerate(self._choices[:-1], 1):
            if not len(missed):
                break
            self._index.n_probes = n_probes
            found_sq[missed] = self._index.nearest(rows[missed], threads)[1]
            missed = np.flatnonzero(excess := found_sq - least_sq)
            excess[_far_rows(found_sq)] = 0  # a search would put these right
            usual = self._excess * least_sq.mean()
            excess = np.clip(excess[excess > 0], usual, len(rows) * usual)
            self.calibration[choice] += excess.sum() / usual if usual else len(excess)
        self.calibration[0] += len(rows)
        self.calibration *= _RECENT_TRIALS / max(self.calibration[0], _RECENT_TRIALS)
        return least_sq

    def _calibrated(
        self, rows: Rows, n_trials: int, threads: ThreadPool
    ) -> "CellIndex | _FlatCells":
        n_first = min(_FIRST_MISSES / (1 - self._recall), _RECENT_TRIALS // 2)
        if n_trials := min(max(n_trials, int(n_first - self.calibration[0])), len(rows)):
            self.audit(rows[np.arange(n_trials) * len(rows) // n_trials], threads)
        self._index.n_probes = self.n_probes
        return self._index

    def _exact(self) -> "CellIndex | _FlatCells":
        self._index.n_probes = self._choices[-1]
        return self._index


def _far_rows(distances_sq: Floats) -> Indices:
    if not len(distances_sq):
        return np.empty(0, np.int64)
    median_sq = np.partition(distances_sq, middle := len(distances_sq) // 2)[middle]
    far = np.flatnonzero(distances_sq > _FAR_MEDIANS * median_sq)
    farthest_first = np.argsort(-distances_sq[far], kind="stable")
    return far[farthest_first[: math.ceil(_MAX_SEARCHED_AGAIN * len(distances_sq))]]


class _FlatCells(FlatIndex):
    """A search in float32, among the centers of each row's `n_probes` nearest cells.

    These come from k-means over the centers. On narrow rows, equal cells take thrice the probes.
    """

    def __init__(self, centers: Floats, threads: ThreadPool) -> None:
        n_cells = _CELLS_PER_ROOT * math.isqrt(len(centers))
        cells = list(np.linspace(0, len(centers) - 1, n_cells).astype(int)[:, None])
        for _ in range(_KMEANS_STEPS):
            pivots = np.array([centers[cell].mean(axis=0) for cell in cells])
            labels = FlatIndex(pivots).nearest(centers, threads)[0]
            ends = np.bincount(labels).cumsum()
            cells = [one for one in np.split(np.argsort(labels, kind="stable"), ends) if len(one)]
        members = [in_whole_tiles(cell) for cell in cells]
        super().__init__(centers, np.concatenate(members))
        # The very pivots that placed the centers, so that a row near a center finds its cell first.
        self._pivots, self.n_probes = FlatIndex(pivots[np.unique(labels)]), len(cells)
        self._tile_ends = np.cumsum([len(cell) // kernels.nearest.TILE for cell in members])

    def estimated(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        found = self.top(rows, m, threads)
        return found, measured(self.centers.exact, rows, found[:, :1].copy()).ravel()

    def _shortlist(self, rows: Rows, points: Singles, width: int) -> Singles:
        if self.n_probes == len(self._tile_ends):
            return super()._shortlist(rows, points, width)
        cells = self._pivots.top(rows, self.n_probes).astype(np.uint16).ravel()
        positions = np.argsort(cells, kind="stable") // self.n_probes
        ends = np.bincount(cells, minlength=len(self._tile_ends)).cumsum()
        lists = empty_lists(len(points), width)
        self._score(points, positions, ends, self._tile_ends, lists)
        return lists

    def _row_cells(self, width: int) -> int:
        return super()._row_cells(width) + 6 * self.n_probes
