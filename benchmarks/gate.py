"""How many ordinary nights the gate holds back, and how many with a broken column.

A model is fitted to three nights. Each further night has 20 to 5,000 rows, and its own mix of the
segments. Those of a generated shop overlap in any single column. Those of a real table are its
`truth`, which the model does not know; a table without one has a steady mix.
"""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchdisk
from benchmarks.support.options import new_parser

Draw = Callable[[int], np.ndarray]
FAULTS = {
    "cents": lambda one, other: (100 * one, other),
    "partly cents": lambda one, other: (
        np.where(np.arange(len(one)) % 10 < 3, 100, 1) * one,
        other,
    ),
    "pounds": lambda one, other: (2.2 * one, other),
    "constant": lambda one, other: (0 * one, other),
    "swapped": lambda one, other: (other, one),
    "sentinel": lambda one, other: (np.where(np.arange(len(one)) % 10, one, -999), other),
    "shuffled": lambda one, other: (np.roll(one, 1), other),
}
NIGHTS_OF_A_MODEL = 25
MIX_CONCENTRATION = 10  # so a segment's share of 25% varies from about 7% to 50%


def shop(random: np.random.Generator) -> tuple[Draw, int]:
    k, width = random.integers(3, 9), random.integers(3, 11)
    centers, shares = random.uniform(2, 12, (k, width)), random.dirichlet(np.full(k, 4))
    units, is_skewed = 10 ** random.uniform(0, 2, width), random.random(width) < 0.3
    is_whole = random.random(width) < 0.3
    is_zero = random.random((k, width)) < 0.05  # as the price is for free users

    def draw(n_rows: int) -> np.ndarray:
        segments = random.choice(k, n_rows, p=random.dirichlet(MIX_CONCENTRATION * shares))
        rows = centers[segments] + random.normal(size=(n_rows, width))
        rows = np.where(is_skewed, np.exp(rows / 3), rows)
        return np.where(is_whole, rows.round(), rows * units) * ~is_zero[segments]

    return draw, int(k)


def table(path: Path, random: np.random.Generator) -> tuple[Draw, int]:
    frame = pq.read_table(path).to_pandas().dropna()
    truth = frame.pop("truth").factorize()[0] if "truth" in frame else np.zeros(len(frame), int)
    rows, sizes = frame.select_dtypes("number").to_numpy(np.float64), np.bincount(truth)

    def draw(n_rows: int) -> np.ndarray:
        chances = (random.dirichlet(MIX_CONCENTRATION * sizes / len(rows)) / sizes)[truth]
        return rows[random.choice(len(rows), n_rows, p=chances / chances.sum())]

    return draw, 8


def play(draw: Draw, k: int, folder: Path, random: np.random.Generator) -> Counter[str]:
    inputs, out, found = folder / "in", folder / "out", Counter[str]()

    def write(day: int, rows: np.ndarray) -> Path:
        (path := inputs / f"day={day}" / "part.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({f"x{at}": column for at, column in enumerate(rows.T)}), path)
        return path

    for day in range(3):
        write(day, draw(2000))
    birchdisk.cluster(inputs, out, n_clusters=k, scale="standard")
    for day in range(3, 3 + NIGHTS_OF_A_MODEL):
        path = write(day, draw(round(20 * 250 ** random.random())))
        try:
            drift = birchdisk.update(out, inputs, out, overwrite=True).report["drift"]
            found.update({name: bool(drift[name]) for name in ("emerging", "appeared", "vanished")})
        except birchdisk.DriftError:
            found["ordinary held"] += 1
            path.unlink()
        found["ordinary"] += 1
    for name, fault in FAULTS.items():
        rows = draw(2000)
        one, other = random.choice(np.flatnonzero(rows.std(axis=0)), 2, replace=False)
        rows[:, [one, other]] = np.column_stack(fault(rows[:, one], rows[:, other]))
        path = write(day + 1, rows)
        try:
            birchdisk.update(out, inputs, folder / name)
        except birchdisk.DriftError as error:
            found[f"{name} held"] += 1
            found["named"] += bool({f"x{one}", f"x{other}"} & {*error.files[str(path)][:1]})
    rows, axes = draw(2000), random.permutation(rows.shape[1])[: max(rows.shape[1] // 2, 2)]
    center, deviations = rows[0].copy(), rows.std(axis=0)
    center[axes] += random.choice([-4, -3, -2, 2, 3, 4], len(axes)) * deviations[axes]
    rows[:800] = random.normal(center, deviations / 3, rows[:800].shape)
    write(day + 1, rows)
    try:
        birchdisk.update(out, inputs, folder / "group")
    except birchdisk.DriftError:
        found["new group of 40% held"] += 1
    return found + Counter(models=1)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="Parquet; by default, shops")
    parser.add_argument("--shops", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments, total = parser.parse_args(), Counter[str]()
    random = np.random.default_rng(arguments.seed)
    for source in arguments.tables or range(arguments.shops):
        draw, k = table(source, random) if arguments.tables else shop(random)
        with tempfile.TemporaryDirectory() as folder:
            total += (found := play(draw, k, Path(folder).resolve(), random))
        print(source, dict(found), flush=True)
    print("all", dict(total))


if __name__ == "__main__":
    main()
