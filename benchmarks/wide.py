"""Every command and method, through each interface, beside the obvious peer or plain reading.

A command is timed as a whole process, from a Parquet file to its result, and so is its peer. A call
from Python is timed on an array, after a first call on a few rows has loaded the libraries.
With --ceiling, only the commands that scan are run, under that --memory, for their peaks.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.support.files import count_rows, read_rows
from benchmarks.support.measuring import CommandError, measure
from benchmarks.support.options import new_parser
from benchmarks.support.running import BIRCHDISK, warm_file_cache
from benchmarks.support.tables import mebibytes, print_table

K, FEW_ROWS = 20, 500
READING = "reading"
MAX_FOR_PEERS = {"AgglomerativeClustering": 20_000, "HDBSCAN": 20_000, "GaussianMixture": 20_000}
# The arguments, with IN and MODEL for the paths, and the peer.
COMMANDS = {
    "cluster": ("cluster IN", READING),
    "kmeans": (f"cluster IN -k {K}", "KMeans"),
    "ward": (f"cluster IN -k {K} --method ward", "AgglomerativeClustering"),
    "average": (f"cluster IN -k {K} --method average", "AgglomerativeClustering"),
    "density": ("cluster IN --method density", "HDBSCAN"),
    "graph": ("cluster IN --method graph", READING),
    "mixture": (f"cluster IN -k {K} --method mixture", "GaussianMixture"),
    "dedup": ("dedup IN --similarity 0.99", READING),
    "diverse": ("sample IN -n 0.05", READING),
    "balanced": ("sample IN -n 0.05 --strategy balanced", READING),
    "predict": ("predict MODEL IN", READING),
    "update": ("update HALF NIGHTS", READING),
    "recluster": (f"recluster MODEL -k {K // 2}", READING),
    "inspect": ("inspect IN", READING),
    "report": ("report MODEL", READING),
    "sweep": (f"sweep IN -k {K} --tree-memory 4MiB,16MiB", READING),
}
SCANNING = list(COMMANDS)[: list(COMMANDS).index("predict")]


def peer_call(name: str) -> Callable[[np.ndarray], Any]:
    from sklearn import cluster, mixture

    if name == "GaussianMixture":
        return mixture.GaussianMixture(K, reg_covar=1e-3, random_state=0).fit_predict
    if name == "HDBSCAN":
        return lambda rows: cluster.HDBSCAN(len(rows) // 100 + 2, copy=False).fit_predict(rows)
    return getattr(cluster, name)(n_clusters=K).fit_predict


def run_peer(name: str, path: str) -> None:
    if name == READING:
        for _ in read_rows(Path(path)):
            pass
    else:
        peer_call(name)(all_rows(Path(path)))


def all_rows(path: Path) -> np.ndarray:
    return np.concatenate(list(read_rows(path)))


def birchdisk(arguments: str, places: dict[str, Path], *options: object) -> Any:
    words = [places.get(word, word) for word in arguments.split()]
    out = [] if words[0] in ("inspect", "report") else ["-o", places["OUT"], "--overwrite"]
    return measure([sys.executable, "-m", BIRCHDISK, *words, *out, "--quiet", *options])


def earlier_results(path: Path, folder: Path) -> dict[str, Path]:
    """A model of all the rows, and one of every other row, with the rest as the next night."""
    places = {"IN": path} | {name: folder / name for name in ("MODEL", "HALF", "NIGHTS", "OUT")}
    birchdisk(f"cluster IN -k {K}", places | {"OUT": places["MODEL"]})
    table = pq.read_table(path)
    places["NIGHTS"].mkdir()
    pq.write_table(table[::2], places["NIGHTS"] / "1.parquet", use_dictionary=False)
    birchdisk(f"cluster NIGHTS -k {K}", places | {"OUT": places["HALF"]})
    pq.write_table(table[1::2], places["NIGHTS"] / "2.parquet", use_dictionary=False)
    return places


def line(path: Path, name: str, seconds: float, peer: str, theirs: float) -> list[object]:
    return [path.stem, name, f"{seconds:.3g}", peer, f"{theirs:.3g}", f"{seconds / theirs:.2f}"]


def command_lines(path: Path, folder: Path) -> Iterator[list[object]]:
    places, peers = earlier_results(path, folder), dict[str, float]()
    for name, (arguments, peer) in COMMANDS.items():
        peer = READING if count_rows(path) > MAX_FOR_PEERS.get(peer, np.inf) else peer
        if peer not in peers:
            call = f"from benchmarks.wide import run_peer; run_peer({peer!r}, {str(path)!r})"
            peers[peer] = measure([sys.executable, "-c", call]).seconds
        own = places | {"OUT": folder / name}
        yield line(path, name, birchdisk(arguments, own).seconds, peer, peers[peer])


def seconds_of(call: Callable[[np.ndarray], Any], rows: np.ndarray) -> float:
    call(rows[:: len(rows) // FEW_ROWS + 1])
    started = time.perf_counter()
    call(rows)
    return time.perf_counter() - started


def python_lines(path: Path) -> Iterator[list[object]]:
    from sklearn.cluster import KMeans

    import birchdisk as ours

    rows = all_rows(path)
    model, theirs = ours.cluster(rows, k=K).model, KMeans(K, random_state=0).fit(rows)
    fitted, peers = ours.KMeans(K, random_state=0).fit(rows), {}
    peers["KMeans.fit"] = seconds_of(KMeans(K, random_state=0).fit, rows)
    peers["KMeans.predict"] = seconds_of(theirs.predict, rows)
    calls: dict[str, Callable[[np.ndarray], Any]] = {
        "cluster(k)": lambda rows: ours.cluster(rows, k=K),
        "cluster()": ours.cluster,
        "dedup": lambda rows: ours.dedup(rows, similarity=0.99),
        "sample": lambda rows: ours.sample(rows, n=0.05),
        "KMeans.fit": ours.KMeans(K, random_state=0).fit,
        "Birch.fit": ours.Birch(n_clusters=K).fit,
        "Model.predict": model.predict,
        "KMeans.predict": fitted.predict,
    }
    for name, call in calls.items():
        peer = "KMeans.predict" if name.endswith("predict") else "KMeans.fit"
        yield line(path, name, seconds_of(call, rows), peer, peers[peer])


def ceiling_lines(path: Path, folder: Path, memory: str) -> Iterator[list[object]]:
    for name in SCANNING:
        try:
            usage = birchdisk(
                COMMANDS[name][0], {"IN": path, "OUT": folder / name}, "--memory", memory
            )
            yield [path.stem, name, f"{usage.seconds:.0f}", mebibytes(usage.peak_bytes)]
        except CommandError as error:
            yield [path.stem, name, "", str(error).splitlines()[-1]]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="Parquet, of numbers or of one vector")
    parser.add_argument("--ceiling", metavar="SIZE")
    options = parser.parse_args()
    measure([sys.executable, "-m", BIRCHDISK, "compile", "--quiet"])
    header = ["input", "what", "seconds", "beside", "its seconds", "ratio"]
    for path in map(Path.absolute, options.files):
        warm_file_cache(path)
        with tempfile.TemporaryDirectory(prefix=".run-", dir=path.parent) as folder:
            if options.ceiling:
                lines = ceiling_lines(path, Path(folder), options.ceiling)
                print_table(f"Under {options.ceiling}", [*header[:3], "peak MiB"], lines)
            else:
                print_table("The command", header, command_lines(path, Path(folder)))
                print_table("Python", header, python_lines(path))


if __name__ == "__main__":
    main()
