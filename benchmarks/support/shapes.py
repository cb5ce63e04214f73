"""Generated rows in shapes, each with its true cluster, or -1 for noise."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.files import TRUTH_COLUMN

Labeled = tuple[np.ndarray, np.ndarray]
N_SHAPES = 5
ORDERS = ("shuffled", "along", "x")
THICKNESS = 0.3  # the standard deviation across a ring or a spiral


def rings_and_spirals(n: int, order: str = "shuffled") -> Labeled:
    """Three rings around one center, beside two spirals around another, in 2% uniform noise."""
    random = np.random.default_rng(0)
    truth, along = random.integers(N_SHAPES, size=n, dtype=np.int8), random.random(n, np.float32)
    angle = 2 * np.pi * np.where(truth < 3, along, 0.5 + 2 * np.sqrt(along))
    radius = np.where(truth < 3, 4 + 4 * truth, 0.8 * angle)
    radius += THICKNESS * random.standard_normal(n, np.float32)
    angle[truth == 4] += np.pi
    rows = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    rows[truth >= 3, 0] += 30
    is_noise = random.random(n) < 0.02
    rows[is_noise], truth[is_noise] = random.uniform((-16, -16), (46, 16), (is_noise.sum(), 2)), -1
    if order == "shuffled":
        return rows, truth
    positions = np.argsort(rows[:, 0] if order == "x" else 2.0 * truth + along)
    return rows[positions], truth[positions]


def shapes_file(folder: Path, n: int, order: str) -> Path:
    """`rings_and_spirals` as Parquet in `folder`, generated if it is not there yet."""
    path = folder / f"shapes-{n}-{order}.parquet"
    if not path.exists():
        rows, truth = rings_and_spirals(n, order)
        folder.mkdir(parents=True, exist_ok=True)
        table = pa.table({"x": rows[:, 0], "y": rows[:, 1], TRUTH_COLUMN: truth})
        pq.write_table(table, draft := path.with_suffix(".partial"), use_dictionary=False)
        draft.replace(path)
    return path


def rings(n: int) -> Labeled:
    """Three, 4 apart."""
    random = np.random.default_rng(1)
    truth, angle = random.integers(3, size=n), random.uniform(0, 2 * np.pi, n)
    radius = random.normal(4 + 4 * truth, THICKNESS)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), truth


def blobs(n: int, gap: float = 8) -> Labeled:
    """Six, on a grid, with a standard deviation of 1."""
    random = np.random.default_rng(2)
    truth = random.integers(6, size=n)
    return random.normal(gap * np.column_stack(np.divmod(truth, 2))), truth


def moons(n: int) -> Labeled:
    random = np.random.default_rng(3)
    truth, angle = random.integers(2, size=n), random.uniform(0, np.pi, n)
    arcs = np.column_stack([np.cos(angle) + truth, np.sin(angle) * (1 - 2 * truth) + truth / 2])
    return random.normal(arcs, 0.09), truth


def bands(n: int) -> Labeled:
    """Five parallel waves, each with half the rows of the one below."""
    random = np.random.default_rng(4)
    shares = 0.5 ** np.arange(5)
    truth, x = random.choice(5, n, p=shares / shares.sum()), random.uniform(0, 12, n)
    return np.column_stack([x, random.normal(np.sin(x) + 1.6 * truth, 0.15)]), truth


def shells(n: int) -> Labeled:
    """Three spheres, one within the other."""
    random = np.random.default_rng(5)
    truth, directions = random.integers(3, size=n), random.normal(size=(n, 3))
    radius = random.normal(1 + truth, 0.07) / np.linalg.norm(directions, axis=1)
    return directions * radius[:, None], truth


def uneven(n: int) -> Labeled:
    """Four blobs, the densest 400 times as dense as the sparsest, in 10% noise."""
    random = np.random.default_rng(6)
    truth = random.integers(4, size=n)
    centers, spreads = np.array([(0, 0), (1.5, 0), (6, 4), (-6, 9)]), np.array([0.1, 0.2, 1, 2])
    rows, is_noise = random.normal(centers[truth], spreads[truth, None]), random.random(n) < 0.1
    rows[is_noise], truth[is_noise] = random.uniform(-14, 16, (is_noise.sum(), 2)), -1
    return rows, truth


def with_noise(draw: Callable[[int], Labeled], spread: float, n: int, width: int) -> Labeled:
    """A shape in two features, and normal noise in all the others."""
    rows, truth = draw(n)
    noise = np.random.default_rng(width).normal(0, spread, (n, width - 2))
    return np.column_stack([rows, noise]), truth


def rotated(draw: Callable[[int], Labeled], n: int, width: int) -> Labeled:
    """A shape on a plane that lies across all the features."""
    rows, truth = draw(n)
    return rows @ np.linalg.qr(np.random.default_rng(width).normal(size=(width, 2))).Q.T, truth
