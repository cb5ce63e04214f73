"""CLARANS (Ng and Han), the k-medoids search that the BIRCH paper measures itself against."""

import numpy as np
from scipy.spatial.distance import cdist

N_STARTS = 2  # `numlocal`
PATIENCE = 250  # `maxneighbor`: the swaps in a row that may fail. This is a short search.


def clarans(rows: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """The medoids with the least sum of distances that any start reaches."""
    random = np.random.default_rng(seed)
    return min((_descend(rows, k, random) for _ in range(N_STARTS)), key=lambda end: end[0])[1]


def _descend(rows: np.ndarray, k: int, random: np.random.Generator) -> tuple[float, np.ndarray]:
    """Swap a random medoid for a random row whenever that lowers the sum."""
    medoids = random.choice(rows, k, replace=False)
    owner, first, second = _two_nearest(rows, medoids)
    n_failures = 0
    while n_failures < PATIENCE:
        leaving, coming = random.integers(k), rows[random.integers(len(rows))]
        to_coming = cdist([coming], rows)[0]
        n_failures += 1
        if np.minimum(np.where(owner == leaving, second, first), to_coming).sum() < first.sum():
            to_either = np.minimum(to_coming, cdist([medoids[leaving]], rows)[0])
            medoids[leaving], n_failures, near = coming, 0, to_either <= second
            owner[near], first[near], second[near] = _two_nearest(rows[near], medoids)
    return first.sum(), medoids


def _two_nearest(rows: np.ndarray, medoids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's nearest medoid, and its distances to that and to the next."""
    distances = cdist(rows, medoids)
    first, second = np.partition(distances, 1)[:, :2].T.copy()
    return distances.argmin(axis=1), first, second
