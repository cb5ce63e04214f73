"""A row's score: its root mean square distance to the nearest of a few neighborhoods of rows."""

from typing import Any

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined, kernel
from birchdisk.kernels.nearest import PANEL, Centers, fill_panel, score_tile
from birchdisk.kernels.types import Rows, Singles, SingleTable, Tiles

if COMPILING:
    from birchdisk.kernels.lanes import (
        any_less,
        load,
        multiply_add,
        splat,
        store,
        subtract,
        where_less,
        zeros,
    )
    from birchdisk.kernels.tags import lesser

_CANCELED = 2.0**-12  # a square below this part of a row's own has lost half of its digits


@inlined
def _by_differences(plain: Tiles, factors: Singles, panel: SingleTable) -> Any:
    """Each lane's least mean square. This takes twice as long as by products."""
    like = zeros(PANEL)
    least = splat(like, np.inf)
    for index in range(len(plain)):
        tile = plain[index]
        variances = tile[len(factors)]
        s0, s1 = splat(like, variances[0]), splat(like, variances[1])
        s2, s3 = splat(like, variances[2]), splat(like, variances[3])
        for axis in range(len(factors)):
            x = multiply_add(load(like, panel, axis * PANEL), splat(like, factors[axis]), like)
            d0, d1 = subtract(x, splat(x, tile[axis, 0])), subtract(x, splat(x, tile[axis, 1]))
            d2, d3 = subtract(x, splat(x, tile[axis, 2])), subtract(x, splat(x, tile[axis, 3]))
            s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
            s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
        least = lesser(least, lesser(lesser(s0, s1), lesser(s2, s3)))
    return least


@kernel
def score_rows(
    neighborhoods: Centers,
    plain: Tiles,
    factors: Singles,
    rows: Rows,
    panel: SingleTable,
    scores: Singles,
) -> None:
    """Score the rows a panel at a time. `panel` is scratch of shape (n_features + 1, PANEL).

    A row is scaled as for the nearest center, and then by each feature's factor, which the tiles of
    `neighborhoods` include. The `plain` tiles have the scaled means, and then the variances. They
    serve for a tight group far from the origin, which products would blur.
    """
    n_features, like = len(factors), zeros(PANEL)
    for first in range(0, len(rows), PANEL):
        fill_panel(neighborhoods, rows[first:], panel)
        norm, least = like, splat(like, np.inf)
        for axis in range(n_features):
            x = multiply_add(load(like, panel, axis * PANEL), splat(like, factors[axis]), like)
            norm = multiply_add(x, x, norm)
        for index in range(len(plain)):
            s0, s1, s2, s3 = score_tile(neighborhoods.tiles[index], panel, norm)
            least = lesser(least, lesser(lesser(s0, s1), lesser(s2, s3)))
        bound = multiply_add(norm, splat(like, _CANCELED), like)
        if any_less(like, where_less(bound, least, like, splat(like, 1))):  # also for a NaN
            least = where_less(bound, least, least, _by_differences(plain, factors, panel))
        if first + PANEL <= len(rows):
            store(scores, first, least)
        else:
            store(panel, n_features * PANEL, least)
            for lane in range(len(rows) - first):
                scores[first + lane] = panel[n_features, lane]
    unit = 1 / neighborhoods.scale
    for i in range(len(scores)):
        scores[i] = np.sqrt(scores[i]) * unit
