"""Each row's most probable components of a Gaussian mixture."""

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows, Singles
from birchdisk.data.gaussians import Gaussians, relative_densities, runs, terms_of
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

_FARTHEST = 1e100  # of a coordinate, so that no term overflows


@one_blas_thread()
def likeliest(
    gaussians: Gaussians, coefficients: Floats, rows: Rows, m: int, threads: ThreadPool
) -> tuple[Ids, Singles]:
    """The `m` most probable for each row, the first first, and the probability of that one."""
    found, probability = np.empty((len(rows), m), np.int32), np.empty(len(rows), np.float32)

    def judge(run: slice) -> None:
        coordinates = gaussians.coordinates(rows[run]).clip(-_FARTHEST, _FARTHEST)
        logs = terms_of(coordinates).T @ coefficients
        found[run] = (
            logs.argmax(axis=1)[:, None] if m == 1 else np.argsort(-logs, kind="stable")[:, :m]
        )
        best = logs[np.arange(len(logs)), found[run, 0]]
        probability[run] = 1 / (relative_densities(logs, best) @ np.ones(logs.shape[1], np.float32))

    threads.for_each(judge, runs(len(rows), coefficients))
    return found, probability
