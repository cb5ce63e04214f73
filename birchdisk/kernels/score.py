"""A row's score: its root mean square distance to the nearest of a few neighborhoods of rows."""

import numpy as np

from birchdisk.kernels.jit import COMPILING, kernel
from birchdisk.kernels.nearest import PANEL, Centers, _fill_panel
from birchdisk.kernels.types import Rows, Singles, SingleTable

if COMPILING:
    from birchdisk.kernels.lanes import load, multiply_add, splat, store, subtract, zeros
    from birchdisk.kernels.tags import lesser


@kernel
def score_rows(
    neighborhoods: Centers, factors: Singles, rows: Rows, panel: SingleTable, scores: Singles
) -> None:
    """Score the rows a panel at a time. `panel` is scratch of shape (n_features + 1, PANEL).

    A tile has the scaled means of its neighborhoods, and then their variances. A row's features
    are scaled likewise, and then by their own `factors`. Differences are squared, since a product
    with the means would lose a tight group far from the origin.
    """
    n_features, like = len(neighborhoods.origin), zeros(PANEL)
    unit = 1 / neighborhoods.scale
    for first in range(0, len(rows), PANEL):
        _fill_panel(neighborhoods, rows[first:], panel)
        for axis in range(n_features):
            x = load(like, panel, axis * PANEL)
            store(panel, axis * PANEL, multiply_add(x, splat(like, factors[axis]), like))
        least = splat(like, np.inf)
        for index in range(len(neighborhoods.tiles)):
            tile = neighborhoods.tiles[index]
            variances = tile[n_features]
            s0, s1 = splat(like, variances[0]), splat(like, variances[1])
            s2, s3 = splat(like, variances[2]), splat(like, variances[3])
            for axis in range(n_features):
                x, means = load(like, panel, axis * PANEL), tile[axis]
                d0, d1 = subtract(x, splat(like, means[0])), subtract(x, splat(like, means[1]))
                d2, d3 = subtract(x, splat(like, means[2])), subtract(x, splat(like, means[3]))
                s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
                s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
            least = lesser(least, lesser(lesser(s0, s1), lesser(s2, s3)))
        if first + PANEL <= len(rows):
            store(scores, first, least)
        else:
            store(panel, n_features * PANEL, least)
            for lane in range(len(rows) - first):
                scores[first + lane] = panel[n_features, lane]
    for i in range(len(scores)):
        scores[i] = np.sqrt(scores[i]) * unit
