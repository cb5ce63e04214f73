"""birchdisk.KMeans beside scikit-learn's, as a notebook calls them: many times, on little data.

The files are Parquet tables of numbers, or of one list column. A column `truth` is left out.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.cluster import KMeans, MiniBatchKMeans

import birchdisk
from benchmarks.support.options import new_parser
from benchmarks.support.tables import print_table

N_SEEDS, N_BATCHES = 5, 20
FITS = (1000, 2), (1000, 20), (1000, 100), (5000, 2), (5000, 20), (50_000, 2), (50_000, 50)


def rows_of(path: Path) -> np.ndarray:
    frame = pq.read_table(path).to_pandas().drop(columns="truth", errors="ignore")
    rows = np.stack(frame.iloc[:, 0]) if frame.shape[1] == 1 else frame.to_numpy(np.float64)
    return np.ascontiguousarray(np.random.default_rng(0).permutation(rows))


def timed(call: Callable[[int], object]) -> tuple[float, list]:
    """The median milliseconds over the seeds, and each one's result."""
    call(0)
    time.sleep(0.2)  # until the other library's threads have stopped spinning
    seconds, results = [], []
    for seed in range(N_SEEDS):
        start = time.perf_counter()
        results.append(call(seed))
        seconds.append(time.perf_counter() - start)
    return 1e3 * float(np.median(seconds)), results


def race(rows: np.ndarray, peer: type, fit: Callable[[type, int], object]) -> str:
    sides = [timed(partial(fit, kind)) for kind in (birchdisk.KMeans, peer)]
    errors = [np.mean([model.score(rows) for model in models]) for _, models in sides]
    return f"{sides[0][0] / sides[1][0]:.2f}, {errors[0] / errors[1]:.3f}"


def fits(rows: np.ndarray, n_rows: int, k: int) -> str:
    def fit(kind: type, seed: int) -> object:
        return kind(k, random_state=seed).fit(rows[:n_rows])

    return race(rows[:n_rows], KMeans, fit) if n_rows <= len(rows) else ""


def batches(rows: np.ndarray, k: int) -> str:
    def fit(kind: type, seed: int) -> object:
        model = kind(k, random_state=seed)
        for batch in np.array_split(rows, N_BATCHES):
            model.partial_fit(batch)
        return model

    return race(rows, MiniBatchKMeans, fit)


def predictions(rows: np.ndarray, k: int, queries: Sequence[np.ndarray]) -> str:
    def milliseconds(kind: type) -> float:
        model = kind(k, random_state=0, max_iter=2).fit(rows[:4096])
        return timed(lambda _: [model.predict(query) for query in queries])[0]

    return f"{milliseconds(birchdisk.KMeans) / milliseconds(KMeans):.2f}"


CALLS: dict[str, Callable[[np.ndarray], str]] = {
    **{f"`fit`, {n:,} rows, k = {k}": partial(fits, n_rows=n, k=k) for n, k in FITS},
    f"{N_BATCHES} calls of `partial_fit`, k = 50": lambda rows: batches(rows[:20_000], 50),
    "`predict` of one row, k = 1,024": lambda rows: predictions(rows, 1024, rows[:100, None]),
    "`predict` of all rows, k = 20": lambda rows: predictions(rows, 20, [rows]),
}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    sets = {path.stem: rows_of(path) for path in parser.parse_args().files}
    print_table(
        "Time and SSE over scikit-learn's",
        ["", *(f"{name}, {rows.shape[1]}" for name, rows in sets.items())],
        ([name, *map(call, sets.values())] for name, call in CALLS.items()),
    )


if __name__ == "__main__":
    main()
