"""Placing vectors on a plane, each near its neighbors, by t-SNE (van der Maaten and Hinton, 2008).

scikit-learn has t-SNE too, but the report would then need SciPy, and wait several times as long.
"""

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.projection import axes_of

_PERPLEXITY = 10  # about how many neighbors a point is to stay near
_STEPS, _EARLY_STEPS, _EARLY_EXAGGERATION = 400, 100, 6
# Each step repels from a fresh sample of the points, but for the last few, which take them all.
_SAMPLE, _EXACT_STEPS = 512, 40
_BLOCK_CELLS = 2**16  # of a table of pairs, to stay in the processor's cache
_COVERED = 0.25  # the share of the map that circles take
_SPACING_STEPS, _SPACING_ROUNDS = 180, 6  # each round looks again for the circles that may touch
_MAX_TOUCHING = 16


def nearest_others(points: Floats, most: int) -> tuple[Indices, Floats]:
    """Find each point's neighbors, the nearest first, and their squared distances."""
    points = points - points.mean(axis=0)
    most, norms, found = min(most, len(points) - 1), (points**2).sum(axis=1), []
    for block in np.array_split(np.arange(len(points)), len(points) // 256 + 1):
        squares = norms[block, None] + norms - 2 * points[block] @ points.T
        squares[np.arange(len(block)), block] = np.inf
        near = np.argpartition(squares, most)[:, :most]
        near = np.take_along_axis(near, np.take_along_axis(squares, near, 1).argsort(), 1)
        found.append((near, np.take_along_axis(squares, near, 1)))
    neighbors, squares = map(np.concatenate, zip(*found, strict=True))
    return neighbors, squares


def principal_directions(offsets: Floats, weights: Floats) -> Floats:
    """Find two principal axes, closely and with fixed signs, so that a map does not turn over."""
    directions = axes_of(offsets, weights, 2, seed=0, n_steps=12)[:, ::-1]
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])


def tsne(points: Floats) -> tuple[Floats, Indices]:
    """Return a place on the plane for each point, and its true neighbors, the nearest first."""
    n, random = len(points), np.random.default_rng(0)
    neighbors, squares = nearest_others(points, 3 * _PERPLEXITY)
    offsets = points - points.mean(axis=0)
    start = offsets @ principal_directions(offsets, np.ones(n))
    # A place is a complex number. The noise parts points that coincide.
    places = (start / (start.std() or 1) + random.normal(0, 0.01, (n, 2))) @ [1, 1j] / 100
    if n < 3:
        return _as_pairs(places), neighbors
    affinities = _affinities(squares, min(_PERPLEXITY, n / 3)) / (2 * n)
    velocity = np.zeros(n, complex)
    for step in range(_STEPS):
        gaps = places[:, None] - places[neighbors]
        pulls = gaps * (affinities / (1 + gaps.real**2 + gaps.imag**2))
        attraction = pulls.sum(axis=1)
        np.subtract.at(attraction, neighbors.ravel(), pulls.ravel())
        others = random.permutation(n)[: _SAMPLE if step < _STEPS - _EXACT_STEPS else n]
        exaggeration = _EARLY_EXAGGERATION if step < _EARLY_STEPS else 1
        force = _repulsion(places, others) - exaggeration * attraction
        velocity = 0.8 * velocity + n / exaggeration * force  # the rate of Belkina et al., 2019
        places += velocity
    return _as_pairs(places), neighbors


def _affinities(squares: Floats, perplexity: float) -> Floats:
    """Weigh each point's neighbors by a Gaussian, whose width is bisected to give `perplexity`."""
    excess = squares - squares[:, :1]
    excess /= np.maximum(excess[:, -1:], np.finfo(float).tiny)
    log_precision = np.zeros((len(squares), 1))
    for step in 16 / 2 ** np.arange(16):
        weights = np.exp(-excess * np.exp(log_precision))
        weights /= weights.sum(axis=1, keepdims=True)
        entropy = -(weights * np.log(weights + 1e-300)).sum(axis=1, keepdims=True)
        log_precision += np.where(entropy > np.log(perplexity), step, -step)
    return weights


def _repulsion(places: np.ndarray, others: Indices) -> np.ndarray:
    """The repulsive half of the gradient, as estimated from `others`."""
    pairs, norms, ones = _as_pairs(places), np.abs(places) ** 2, np.ones(len(places))
    # The product of these two is 1 plus the squared distance.
    left = np.column_stack([pairs, ones, 1 + norms]).astype(np.float32)
    right = np.vstack([-2 * pairs.T, norms, ones])[:, others].astype(np.float32, order="C")
    sources, total, sums = left[others, :3], -float(len(others)), []
    for block in np.array_split(left, len(left) * len(others) // _BLOCK_CELLS + 1):
        kernel = 1 / (block @ right)
        total += float((kernel @ sources[:, 2]).sum())
        sums.append(np.square(kernel, out=kernel) @ sources)
    x, y, weight = np.concatenate(sums).T
    return (places * weight - (x + 1j * y)) / total


def as_circles(places: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Give each place a circle with an area by its size, and push apart those that overlap."""
    areas = np.maximum(sizes / (sizes.mean() or 1), 0.05)  # an empty cluster can still be seen
    side = 3.5 * places.std(axis=0).mean() or 1  # of a square with that deviation
    radii = side * np.sqrt(_COVERED / np.pi * areas / areas.sum())
    # The noise parts places that coincide. Circles grow slowly, or they would jump past each other.
    centers = np.random.default_rng(0).normal(places, radii[:, None] / 1000) @ [1, 1j]
    for growths in np.linspace(0, 1.4, _SPACING_STEPS).clip(0, 1.08).reshape(_SPACING_ROUNDS, -1):
        near = nearest_others(_as_pairs(centers), _MAX_TOUCHING)[0]
        for growth in growths:
            gaps = centers[:, None] - centers[near]
            overlaps = np.maximum(growth * (radii[:, None] + radii[near]) - np.abs(gaps), 0)
            pushes = np.sign(gaps) * overlaps / 5
            centers += pushes.sum(axis=1)
            np.subtract.at(centers, near.ravel(), pushes.ravel())
    return _as_pairs(centers), radii


def _as_pairs(places: np.ndarray) -> Floats:
    return np.column_stack([places.real, places.imag])
