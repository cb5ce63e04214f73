"""The rows that illustrate a result: each cluster's most typical, and the most unusual outliers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Floats, Indices, Rows

N_CLOSEST, N_FARTHEST = 3, 20
MAX_CLUSTERS_WITH_EXAMPLES = 10_000  # in the report, where each takes kilobytes of memory
_MAX_CELLS = 50_000  # of the closest rows. Beyond that, only their numbers are recorded.


class Example(NamedTuple):
    center: int  # the position of its cluster in the model
    row: int
    distance: float
    cells: Floats  # as read; empty if they were not recorded
    is_outlier: bool
    score: float
    text: str = ""  # the start of its `--text`


@dataclass
class Examples:
    """The example rows found so far. Those of consecutive runs of rows add up."""

    closest_sq: Floats  # (k, N_CLOSEST + 1), the last column being the largest
    closest_rows: Indices  # (k, N_CLOSEST), or -1
    closest_cells: Floats  # (k, N_CLOSEST, n_features or 0)
    closest_scores: Floats  # (k, N_CLOSEST)
    far_scores: Floats  # the highest first
    far_sq: Floats
    far_rows: Indices
    far_centers: Indices
    far_cells: Floats

    @classmethod
    def none(cls, k: int, n_features: int) -> Self:
        n_cells = n_features if k * N_CLOSEST * n_features <= _MAX_CELLS else 0
        return cls(
            np.full((k, N_CLOSEST + 1), np.inf),
            np.full((k, N_CLOSEST), -1),
            np.zeros((k, N_CLOSEST, n_cells)),
            np.zeros((k, N_CLOSEST)),
            np.empty(0),
            np.empty(0),
            np.empty(0, np.int64),
            np.empty(0, np.int64),
            np.empty((0, n_features)),
        )

    def absorb(self, other: Self) -> None:
        both_sq = np.hstack([self.closest_sq[:, :-1], other.closest_sq[:, :-1]])
        rows = np.hstack([self.closest_rows, other.closest_rows])
        kept = np.arange(len(rows))[:, None], np.lexsort((rows, both_sq))[:, :N_CLOSEST]
        self.closest_sq = np.hstack([both_sq[kept], both_sq[kept][:, -1:]])
        self.closest_rows = rows[kept]
        self.closest_cells = np.hstack([self.closest_cells, other.closest_cells])[kept]
        self.closest_scores = np.hstack([self.closest_scores, other.closest_scores])[kept]
        self.add_outliers(
            other.far_scores, other.far_sq, other.far_rows, other.far_centers, other.far_cells
        )

    def add_outliers(
        self, scores: Rows, distances_sq: Floats, rows: Indices, centers: np.ndarray, cells: Rows
    ) -> None:
        kept = np.argsort(-np.r_[self.far_scores, scores], kind="stable")[:N_FARTHEST]
        self.far_scores = np.r_[self.far_scores, scores][kept]
        self.far_sq = np.r_[self.far_sq, distances_sq][kept]
        self.far_rows = np.r_[self.far_rows, rows][kept]
        self.far_centers = np.r_[self.far_centers, centers][kept]
        self.far_cells = np.r_[self.far_cells, cells][kept]

    @property
    def rows(self) -> Indices:
        """Ascending, with -1 for each empty place."""
        return np.sort(np.r_[self.closest_rows.ravel(), self.far_rows])

    def listed(self, sizes: Floats, lengths: Callable[[Floats], Floats]) -> Iterator[Example]:
        """The typical rows of the largest clusters, the closest first; then the outliers."""
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MAX_CLUSTERS_WITH_EXAMPLES])
        places = np.lexsort((self.closest_rows[largest], self.closest_sq[largest, :-1]))
        centers, places = largest.repeat(N_CLOSEST), places.ravel()
        is_filled = self.closest_rows[centers, places] >= 0
        at = centers[is_filled], places[is_filled]
        rows, scores = self.closest_rows[at].tolist(), self.closest_scores[at].tolist()
        distances, cells = lengths(np.sqrt(self.closest_sq[at])).tolist(), self.closest_cells[at]
        yield from map(Example, at[0].tolist(), rows, distances, cells, repeat(False), scores)
        far = self.far_centers.tolist(), self.far_rows.tolist()
        distances, scores = lengths(np.sqrt(self.far_sq)).tolist(), self.far_scores.tolist()
        yield from map(Example, *far, distances, self.far_cells, repeat(True), scores)
