"""Near-duplicates beside SemDeDup's method on faiss, and a diverse sample beside a random one.

Each case names a Parquet file of one vector column, and after a colon a similarity or a size.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.peers import choose_blas_kernel
from benchmarks.support.files import read_rows
from benchmarks.support.measuring import Usage, measure
from benchmarks.support.options import new_parser
from benchmarks.support.running import BIRCHDISK, warm_file_cache
from benchmarks.support.tables import mebibytes, print_table

N_CHECKED, N_BUCKETS, N_VISITS = 8000, 1000, 3


def unit_rows(path: Path) -> np.ndarray:
    batches = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in read_rows(path))
    return np.concatenate(list(batches), dtype=np.float32)


def semdedup(path: Path, similarity: float, out: Path) -> None:
    """All in RAM. A row goes if an earlier one matches it in any of its three nearest buckets."""
    choose_blas_kernel()
    import faiss

    rows = unit_rows(path)
    model = faiss.Kmeans(
        rows.shape[1], N_BUCKETS, niter=5, spherical=True, max_points_per_centroid=64
    )
    model.train(rows)
    buckets, dropped = model.index.search(rows, N_VISITS)[1].ravel(), np.zeros(len(rows), bool)
    by_bucket = np.argsort(buckets, kind="stable") // N_VISITS
    for members in np.split(by_bucket, np.bincount(buckets).cumsum()[:-1]):
        own = rows[members]
        dropped[members] |= np.tril(own @ own.T >= similarity, -1).any(axis=1)
    np.save(out, dropped)


def recall(rows: np.ndarray, dropped: np.ndarray, similarity: float) -> float:
    """By an exact search for some of the kept rows, among the kept rows before each."""
    kept = rows[~dropped]
    checked = np.sort(np.random.default_rng(0).permutation(len(kept))[:N_CHECKED])
    missed = np.zeros(len(checked), bool)
    for start in range(0, len(kept), 10_000):
        first = np.searchsorted(checked, start)
        own, other = np.nonzero(
            kept[checked[first:]] @ kept[start : start + 10_000].T >= similarity
        )
        missed[first + own[start + other < checked[first + own]]] = True
    return dropped.sum() / (dropped.sum() + missed.mean() * len(kept))


def coverage(rows: np.ndarray, chosen: np.ndarray) -> float:
    """The mean cosine from a row to the nearest chosen one."""
    checked = rows[np.random.default_rng(1).permutation(len(rows))[:N_CHECKED]]
    pieces = np.array_split(chosen, len(chosen) // 10_000 + 1)
    return np.max([(checked @ rows[piece].T).max(axis=1) for piece in pieces], axis=0).mean()


def ours(command: str, path: Path, out: Path, *options: object) -> Usage:
    warm_file_cache(path)
    run = [sys.executable, "-m", BIRCHDISK, command, path, "-o", out, "--memory", "512MiB"]
    return measure([*run, "--overwrite", "--quiet", *options])


def costs(usage: Usage) -> list[str]:
    return [f"{usage.seconds:.1f}", mebibytes(usage.peak_bytes)]


def dedup_lines(path: Path, similarity: float, out: Path, has_peer: bool) -> Iterator[list[object]]:
    usage, rows = ours("dedup", path, out, "--similarity", similarity), unit_rows(path)
    dropped = pq.read_table(out / "duplicates.parquet")["duplicate"].to_numpy()
    reported = json.loads((out / "report.json").read_text())["dedup"]["recall"]
    runs = [(BIRCHDISK, usage, dropped, f"{reported:.3f}")]
    if has_peer:
        saved = out.with_suffix(".npy")
        call = f"semdedup(Path({str(path)!r}), {similarity}, Path({str(saved)!r}))"
        usage = measure([sys.executable, "-c", f"from benchmarks.curation import *; {call}"])
        runs.append(("SemDeDup on faiss", usage, np.load(saved), ""))
    for name, usage, dropped, claimed in runs:
        found = f"{dropped.sum():,}", f"{recall(rows, dropped, similarity):.3f}", claimed
        yield [path.stem, similarity, name, *costs(usage), *found]


def sample_line(path: Path, n: int, out: Path) -> list[object]:
    usage, rows = ours("sample", path, out, "-n", n, "--metric", "cosine"), unit_rows(path)
    chosen = pq.read_table(out / "sample.parquet")["row"].to_numpy()
    at_random = np.random.default_rng(0).permutation(len(rows))[:n]
    return [
        path.stem,
        n,
        *costs(usage),
        *(f"{coverage(rows, one):.3f}" for one in (at_random, chosen)),
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--dedup", nargs="+", default=[], metavar="FILE:SIMILARITY")
    parser.add_argument("--sample", nargs="+", default=[], metavar="FILE:N")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    measure([sys.executable, "-m", BIRCHDISK, "compile", "--quiet"])
    dedup, sample = (
        [(Path(file).absolute(), value) for file, value in (case.rsplit(":", 1) for case in cases)]
        for cases in (options.dedup, options.sample)
    )
    with tempfile.TemporaryDirectory(prefix=".run-", dir=(dedup + sample)[0][0].parent) as folder:
        out, has_peer = Path(folder) / "out", not options.no_peer
        lines = (one for p, value in dedup for one in dedup_lines(p, float(value), out, has_peer))
        header = ["set", "similarity", "by", "seconds", "peak MiB", "dropped", "recall", "reported"]
        print_table("Near-duplicates", header, lines)
        lines = (sample_line(path, int(n), out) for path, n in sample)
        print_table("Coverage", ["set", "n", "seconds", "peak MiB", "random", "diverse"], lines)


if __name__ == "__main__":
    main()
