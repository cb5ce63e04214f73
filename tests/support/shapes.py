"""Rows in shapes that no center describes."""

import numpy as np


def rings(n, seed=0, radii=(4, 8, 12), noise=0.02, arc=2 * np.pi):
    """Rings around the origin, in uniform noise; and each row's ring, or -1."""
    random = np.random.default_rng(seed)
    truth, angle = random.integers(len(radii), size=n), random.uniform(0, arc, n)
    distance = np.array(radii)[truth] + random.normal(0, 0.2, n)
    rows = np.c_[np.cos(angle), np.sin(angle)] * distance[:, None]
    is_noise = random.random(n) < noise
    rows[is_noise], truth[is_noise] = random.uniform(-30, 30, (is_noise.sum(), 2)), -1
    return rows, truth
