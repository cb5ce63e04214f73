"""The customers of a shop, in four segments that overlap in any one column."""

import numpy as np

SEGMENTS = np.array([[25, 4, 2], [60, 12, 5], [120, 4, 12], [40, 25, 3]])


def shop(n_rows, seed, mix=(0.4, 0.3, 0.2, 0.1)):
    random = np.random.default_rng(seed)
    noise = random.normal(size=(n_rows, 3)) * [12, 3, 1.5]
    return SEGMENTS[random.choice(4, n_rows, p=mix)] + noise


def in_cents(rows, share=1.0):
    rows[: int(share * len(rows)), 0] *= 100
    return rows
