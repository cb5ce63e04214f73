"""Clusters of any shape: `--method density` beside HDBSCAN and k-means.

sets      small sets, as stored and sorted
features  the same shapes in more and more features, and real tables
large     a file far larger than the memory, in three orders, beside a k-means run
peer      beside fast_hdbscan, as whole processes from Parquet to a labels file
picture   the picture of docs/hot-spots.md

A score is the adjusted Rand index (ARI) over the rows that the truth does not call noise.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import KDTree
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

import birchdisk
from benchmarks.support import shapes
from benchmarks.support.files import TRUTH_COLUMN, read_labels, read_rows
from benchmarks.support.measuring import ROOT
from benchmarks.support.options import add_selection, new_parser
from benchmarks.support.running import BIRCHDISK, run, warm_file_cache, without_truth
from benchmarks.support.shapes import N_SHAPES, Labeled
from benchmarks.support.tables import mebibytes, print_table
from birchdisk.commands import drawing

Lines = Iterator[list[str]]

TUNING_SETS = (
    *("cluto_t4_8k", "cluto_t7_10k", "cluto_t8_8k", "hdbscan"),
    *("isolation", "trapped_lovers", "smile", "chainlink"),
)
ROUND_SETS = ("s1", "s3", "a3", "unbalance")
GENERATED_SETS = (shapes.moons, shapes.bands, shapes.shells, shapes.uneven)
GENERATED_ROWS = 10_000
SMALL_TREE = "200KiB"  # the default tree holds every row of a small set, whatever their order

TABLES = ("pendigits", "letter", "satellite", "mnist_5k")
WIDTHS = (2, 3, 5, 10, 30, 100, 300)
WIDENED = {
    "rings, rotated": partial(shapes.rotated, shapes.rings),
    "rings, noise 0.3": partial(shapes.with_noise, shapes.rings, shapes.THICKNESS),
    "rings, noise 2": partial(shapes.with_noise, shapes.rings, 2),
    "blobs, noise 1": partial(shapes.with_noise, shapes.blobs, 1),
    "blobs, noise 2": partial(shapes.with_noise, shapes.blobs, 2),
}
FEW_ROWS = 3000
MAX_ROWS_BY_MATRIX = 7000  # HDBSCAN on a matrix of all distances is the same, and quicker


def read_set(path: Path) -> Labeled:
    return np.concatenate(list(read_rows(path)), dtype=float), read_truth(path)


def read_truth(path: Path) -> np.ndarray:
    return pq.read_table(path, columns=[TRUTH_COLUMN]).column(0).to_numpy()


def ari(truth: np.ndarray, labels: np.ndarray) -> float:
    return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])


def density(rows: np.ndarray, **options: Any) -> np.ndarray:
    result = birchdisk.cluster(rows, method="density", scale="none", **options)
    return result.labels["cluster"].to_numpy()


def hdbscan(rows: np.ndarray) -> np.ndarray:
    search = "brute" if len(rows) <= MAX_ROWS_BY_MATRIX else "auto"
    model = HDBSCAN(max(len(rows) // 100, 15), min_samples=15, algorithm=search, copy=True)
    return without_noise(rows, model.fit_predict(rows))


def without_noise(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each noise row joins the nearest clustered row, much as birchdisk's outliers do."""
    labels, is_noise = labels.copy(), labels < 0
    if not is_noise.all():
        labels[is_noise] = labels[~is_noise][KDTree(rows[~is_noise]).query(rows[is_noise])[1]]
    return labels


def kmeans(rows: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return KMeans(n_classes(truth), n_init=10, random_state=0).fit_predict(rows)


def n_classes(labels: np.ndarray) -> int:
    return len(np.unique(labels[labels >= 0]))


def set_lines(sets: dict[str, Labeled]) -> Lines:
    found = []
    for name, (rows, truth) in sets.items():
        order = np.lexsort((rows[:, 0], truth))
        scores = [ari(truth, labels) for labels in (kmeans(rows, truth), hdbscan(rows))]
        scores.append(ari(truth, density(rows)))
        for size in (None, SMALL_TREE):
            scores.append(ari(truth[order], density(rows[order], tree_memory=size)))
        found.append(scores)
        yield [name, *(f"{score:.2f}" for score in scores)]
    yield ["mean", *(f"{score:.3f}" for score in np.mean(found, axis=0))]


def compare_sets(options: argparse.Namespace) -> None:
    def public(names: tuple[str, ...]) -> dict[str, Labeled]:
        return {name: read_set(options.public / f"{name}.parquet") for name in names}

    header = ["", "k-means", "HDBSCAN", "density", "sorted", "sorted, small tree"]
    for title, sets in {
        "The public shapes, which chose the constants": public(TUNING_SETS),
        "Other shapes": {draw.__name__: draw(GENERATED_ROWS) for draw in GENERATED_SETS},
        "Round clusters": public(ROUND_SETS),
    }.items():
        print_table(title, header, set_lines(sets))


def width_lines(many_rows: int) -> Lines:
    for name, draw in WIDENED.items():
        scores: dict[str, list[float]] = {}
        for width in WIDTHS:
            (rows, truth), (more_rows, more_truth) = draw(FEW_ROWS, width), draw(many_rows, width)
            for method, score in {
                "k-means": ari(truth, kmeans(rows, truth)),
                "HDBSCAN": ari(truth, hdbscan(rows)),
                "density": ari(truth, density(rows)),
                f"density, {many_rows:,} rows": ari(more_truth, density(more_rows)),
            }.items():
                scores.setdefault(method, []).append(score)
        for method, line in scores.items():
            yield [name * (method == "k-means"), method, *(f"{score:.2f}" for score in line)]


def table_lines(folder: Path) -> Lines:
    for name in TABLES:
        rows, truth = read_set(folder / f"{name}.parquet")
        found = kmeans(rows, truth), hdbscan(rows), density(rows), density(rows, k=n_classes(truth))
        cells = (f"{ari(truth, labels):.2f} ({n_classes(labels)})" for labels in found)
        yield [name, str(rows.shape[1]), *cells]


def compare_features(options: argparse.Namespace) -> None:
    header = ["", "features", "k-means", "HDBSCAN", "density", "density, true k"]
    print_table("Real tables: ARI (clusters found)", header, table_lines(options.public))
    title = f"By the number of features, on {FEW_ROWS:,} rows"
    print_table(title, ["", "", *map(str, WIDTHS)], width_lines(options.rows))


def timed(source: Path, contender: str, k: int | str, *flags: object) -> tuple[float, list[str]]:
    """The seconds of one run, less any that a peer spent compiling; and its cells."""
    if contender == BIRCHDISK:
        flags += (*without_truth(source), "--scale", "none")
    warm_file_cache(source)
    with run(contender, source, k, flags) as done:
        labels = read_labels(done.out)
    if labels.min() < 0:
        labels = without_noise(read_set(source)[0], labels)
    seconds = done.usage.seconds - done.report.get("compile_seconds", 0)
    score = ari(read_truth(source), labels)
    return seconds, [f"{score:.4f}", mebibytes(done.usage.peak_bytes), f"{seconds:.1f}"]


def large_lines(options: argparse.Namespace) -> Lines:
    for order in options.orders:
        source = shapes.shapes_file(options.data, options.rows, order)
        budget = "--memory", options.memory
        ours, cells = timed(source, BIRCHDISK, "auto", "--method", "density", *budget)
        usual, _ = timed(source, BIRCHDISK, N_SHAPES, *budget)
        yield [order, *cells, f"{usual:.1f}", f"{ours / usual:.2f}"]


def compare_large(options: argparse.Namespace) -> None:
    header = ["order", "ARI", "peak MiB", "seconds", "k-means, seconds", "time over k-means'"]
    print_table(f"{options.rows:,} rows in {options.memory}", header, large_lines(options))


def compare_peer(options: argparse.Namespace) -> None:
    source = shapes.shapes_file(options.data, options.rows, "shuffled")
    ours, our_cells = timed(source, BIRCHDISK, "auto", "--method", "density")
    theirs, their_cells = timed(source, "fast-hdbscan", N_SHAPES)
    lines = [[BIRCHDISK, *our_cells, 1], ["fast_hdbscan", *their_cells, f"{theirs / ours:.1f}"]]
    header = ["", "ARI", "peak MiB", "seconds", "time over birchdisk's"]
    print_table(f"{options.rows:,} rows", header, lines)


def draw_picture(options: argparse.Namespace) -> None:
    sets = {
        "Rings and spirals in noise": shapes.rings_and_spirals(40_000),
        "Uneven densities": shapes.uneven(4000),
        "Blobs that overlap": shapes.blobs(4000, gap=2.6),
    }
    with drawing.style():
        figure = Figure((9, 4.4))
        grid = figure.subplots(2, len(sets), width_ratios=(1.9, 1, 1))
        for column, (title, (rows, truth)) in zip(grid.T, sets.items(), strict=True):
            methods = {"k": n_classes(truth)}, {"method": "density"}
            for axes, method in zip(column, methods, strict=True):
                labels = birchdisk.cluster(rows, scale="none", **method).labels
                colors = np.array([drawing.color(one) for one in labels["cluster"].to_pylist()])
                colors[labels["outlier"].to_numpy()] = drawing.FAINT
                axes.scatter(*rows.T, 2, colors, lw=0)
                axes.set(xticks=[], yticks=[], frame_on=False)
                axes.set_aspect(1, "datalim")
            column[0].set_title(title, loc="center")
        for axes, name in zip(grid[:, 0], ("k-means, true k", "--method density"), strict=True):
            axes.set_ylabel(name, weight="bold")
        figure.savefig(options.output, dpi=90)
    # A palette makes the file a fraction of the size.
    Image.open(options.output).quantize(64, Image.Quantize.FASTOCTREE).save(options.output)


def main() -> None:
    parser = new_parser(__doc__)
    parts = parser.add_subparsers(required=True)

    def add_part(name: str, function: Any, rows: int = 0) -> argparse.ArgumentParser:
        part = parts.add_parser(name)
        part.set_defaults(function=function)
        if rows:
            part.add_argument("--rows", type=int, default=rows, help=f"default: {rows:,}")
        return part

    for part in add_part("sets", compare_sets), add_part("features", compare_features, 50_000):
        part.add_argument("--public", type=Path, required=True, help="the folder of the sets")
    large = add_part("large", compare_large, 50_000_000)
    large.add_argument("--memory", default="384MiB")
    add_selection(large, "--orders", shapes.ORDERS)
    for part in large, add_part("peer", compare_peer, 5_000_000):
        folder = ROOT / "benchmarks" / "data"
        part.add_argument("--data", type=Path, default=folder, help="for generated files")
    picture = add_part("picture", draw_picture)
    picture.add_argument("--output", type=Path, default=ROOT / "docs" / "images" / "shapes.png")
    options = parser.parse_args()
    options.function(options)


if __name__ == "__main__":
    main()
