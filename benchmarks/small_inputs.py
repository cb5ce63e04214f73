"""birchdisk.KMeans beside scikit-learn's, as a notebook calls them: many times, on little data.

The files are Parquet tables of numbers, or of one list column. A column `truth` is left out.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.cluster import KMeans, MiniBatchKMeans

import birchdisk
from benchmarks.support.options import new_parser
from benchmarks.support.tables import print_table

N_SEEDS, N_BATCHES, BATCH_ROWS = 5, 20, 1000


def rows_of(path: Path) -> np.ndarray:
    frame = pq.read_table(path).to_pandas().drop(columns="truth", errors="ignore")
    rows = np.stack(frame.iloc[:, 0]) if frame.shape[1] == 1 else frame.to_numpy(np.float64)
    return np.random.default_rng(0).permutation(rows)


def timed(call: Callable[[int], object]) -> tuple[float, list]:
    """The median milliseconds over the seeds, and each one's result."""
    call(0)
    time.sleep(0.3)  # until the other library's threads have stopped spinning
    seconds, results = [], []
    for seed in range(N_SEEDS):
        start = time.perf_counter()
        results.append(call(seed))
        seconds.append(time.perf_counter() - start)
    return 1e3 * float(np.median(seconds)), results


def race(case: str, rows: np.ndarray, peer: type, fit: Callable[[type, int], object]) -> list[str]:
    sides = [timed(lambda seed, kind=kind: fit(kind, seed)) for kind in (birchdisk.KMeans, peer)]
    (ours, _), (theirs, _) = sides
    errors = [np.mean([model.score(rows) for model in models]) for _, models in sides]
    return [
        case,
        f"{ours:.1f}",
        f"{theirs:.1f}",
        f"{ours / theirs:.2f}",
        f"{errors[0] / errors[1]:.3f}",
    ]


def fits(rows: np.ndarray, k: int) -> list[str]:
    def fit(kind: type, seed: int) -> object:
        return kind(k, random_state=seed).fit(rows)

    return race(f"fit, {len(rows):,} rows, k = {k}", rows, KMeans, fit)


def batches(rows: np.ndarray, k: int) -> list[str]:
    def fit(kind: type, seed: int) -> object:
        model = kind(k, random_state=seed)
        for batch in np.array_split(rows, N_BATCHES):
            model.partial_fit(batch)
        return model

    return race(f"{N_BATCHES} x partial_fit, k = {k}", rows, MiniBatchKMeans, fit)


def single_rows(rows: np.ndarray, k: int) -> list[str]:
    times = []
    for kind in (birchdisk.KMeans, KMeans):
        model = kind(k, random_state=0, max_iter=2).fit(rows)
        times.append(
            timed(lambda _, model=model: [model.predict(row[None]) for row in rows[:100]])[0]
        )
    ours, theirs = np.array(times) / 100
    return [f"predict one row, k = {k}", f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}", ""]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-k", type=int, default=50)
    options, lines = parser.parse_args(), []
    for path in options.files:
        rows = rows_of(path)
        found = [fits(rows[:n], options.k) for n in (1000, 5000, 50_000) if n <= len(rows)]
        found.append(batches(rows[: N_BATCHES * BATCH_ROWS], options.k))
        found.append(single_rows(rows[:4096], 1024))
        lines += [[f"{path.stem}, {rows.shape[1]} features", *line] for line in found]
    header = ["set", "call", "ms", "scikit-learn's", "time / theirs", "SSE / theirs"]
    print_table("Small inputs", header, lines)


if __name__ == "__main__":
    main()
