"""Each row's most probable components of a Gaussian mixture."""

from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.data.gaussians import Gaussians
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

_FARTHEST = 1e100  # of a coordinate, so that no term overflows
_PIECE_VALUES = 2**17  # of terms or densities at a time, which then stay in the cache


class Posterior(NamedTuple):
    ranked: Ids  # (n, m): the most probable components, the first first
    probability: Floats  # of the first
    log_density: Floats  # of the mixture. Of wide rows, it is that along the principal axes.


@one_blas_thread()
def likeliest(
    gaussians: Gaussians, coefficients: Floats, rows: Rows, m: int, threads: ThreadPool
) -> Posterior:
    ranked, best = np.empty((len(rows), m), np.int32), np.empty(len(rows), np.int32)
    probability, log_density = np.empty((2, len(rows)))

    def judge(run: slice) -> None:
        coordinates = gaussians.coordinates(rows[run]).clip(-_FARTHEST, _FARTHEST)
        logs = terms_of(coordinates) @ coefficients
        if m > 1:
            ranked[run] = np.argsort(-logs, kind="stable")[:, :m]
        kernels.mixture.posteriors(logs, best[run], probability[run], log_density[run])

    threads.for_each(judge, runs(len(rows), coefficients))
    ranked[:, 0] = best
    log_density += np.linalg.slogdet(gaussians.axes.T @ gaussians.axes).logabsdet / 2
    return Posterior(ranked, probability, log_density)


def terms_of(coordinates: Floats) -> Floats:
    """(n, n_terms), in the order of `np.triu_indices`."""
    n, d = coordinates.shape
    kernels.mixture.fill_terms(coordinates, terms := np.empty((n, (d + 1) * (d + 2) // 2)))
    return terms


def runs(n_points: int, coefficients: Floats) -> list[slice]:
    """Fixed pieces of the points, so that no result depends on the threads."""
    step = max(_PIECE_VALUES // max(*coefficients.shape, 16), 64)
    return [slice(start, start + step) for start in range(0, n_points, step)]
