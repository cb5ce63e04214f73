"""Weighing sparse or wide rows, learning their principal axes from a sample, and projecting."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Flags, Floats, Ids, Indices, Rows, Singles
from birchdisk.data.components import MAX_COLUMNS, Components, Recipe, packed_names
from birchdisk.data.projection import SPARE_AXES, principal_axes
from birchdisk.data.sparse_rows import PIECE_CELLS, SparseRows
from birchdisk.errors import InputError
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool, read_ahead

_TOTAL_COUNT = 10_000  # of a row under lognorm, as in Seurat and scanpy's tutorials
_LARGEST_CELL = 1e30  # so that components fit in single precision
_BASIS_COPIES = 5  # in double precision, at the peak of a QR decomposition


class Projected(NamedTuple):
    points: Rows  # NaN for a row with a gap
    hashes: Indices  # of the rows as stored
    n_cells: Indices  # (n, 2), to add up: the cells that are not zero, and those with no axis


def learning_bytes(recipe: Recipe) -> int:
    basis_cells = min(recipe.width, MAX_COLUMNS) * (recipe.n_components + SPARE_AXES)
    return 8 * _BASIS_COPIES * basis_cells + 48 * recipe.width


def cleaned(rows: SparseRows, recipe: Recipe, name: str) -> SparseRows:
    """The rows in double precision, with no column twice. Messages call their file `name`."""
    rows = replace(rows, values=rows.values.astype(np.float64))
    kernels.sparse.merge_repeats(*rows.arrays, np.empty(rows.width, np.int32))
    least, most = rows.values.min(initial=0), rows.values.max(initial=0)
    if not np.isfinite([least, most]).all():  # an infinite cell is a missing one
        rows.values[np.isinf(rows.values)] = np.nan
        least, most = np.nanmin(rows.values, initial=0), np.nanmax(rows.values, initial=0)
    if recipe.counts and least < 0:
        raise InputError(
            f"{name} has the value {least:g}, which is no count. --counts takes the raw "
            "counts, and so does a model that was made with it."
        )
    if max(-least, most) > _LARGEST_CELL:
        raise InputError(
            f"{name} has {max(least, most, key=abs):g}, beyond the limit of {_LARGEST_CELL:g} for "
            "rows that are projected. Rescale it, or use --project none."
        )
    return rows


def are_usable(rows: SparseRows, recipe: Recipe) -> Flags:
    """Which rows have no gap, and under lognorm, a count to scale."""
    totals = rows.row_sums(rows.values)
    return totals > 0 if recipe.counts == "lognorm" else ~np.isnan(totals)


def _weighted(rows: SparseRows, recipe: Recipe, idf: Floats) -> SparseRows:
    def over(values: Floats, totals: Floats) -> Floats:
        return values * np.repeat(1 / np.where(totals == 0, 1, totals), rows.counts)

    values = rows.values
    if recipe.counts == "lognorm":
        scaled = over(values, rows.row_sums(values) / _TOTAL_COUNT)
        # NumPy vectorizes this logarithm on more processors than it does log1p.
        values = np.log((1 + scaled).astype(np.float32)).astype(np.float64)
    elif recipe.counts == "tfidf":
        values = values * idf.take(rows.columns)
    if recipe.counts == "tfidf" or (recipe.by_direction and not recipe.standardizes):
        values = over(values, np.sqrt(rows.row_sums(values * values)))
    return replace(rows, values=values)


def learn(
    sample: Callable[[], Iterable[SparseRows]], recipe: Recipe, names: list[str], seed: int
) -> Components:
    """`sample` gives the same cleaned and complete rows on each call."""
    idf = _inverse_frequencies(sample(), recipe.width) if recipe.counts == "tfidf" else np.empty(0)

    def weighted() -> Iterator[SparseRows]:
        return (_weighted(rows, recipe, idf) for rows in sample())

    if recipe.n_components:
        columns, origin, deviations = _varying_columns(weighted, recipe)
    else:
        columns = np.arange(recipe.width, dtype=np.int32)
        origin, deviations = np.zeros(recipe.width), np.ones(recipe.width)
    axes = np.zeros((len(columns), recipe.n_components), np.float32)
    had_counts = np.array([all(rows.has_counts for rows in sample())])
    components = Components(
        recipe, packed_names(names), had_counts, idf, columns, origin, deviations, axes
    )

    def multiplied(table: Singles) -> Iterator[tuple[SparseRows, Floats]]:
        shift = -np.einsum("i,ij->j", origin, table)
        for rows in weighted():
            points = np.tile(shift, (len(rows), 1))
            kernels.sparse.multiply(*rows.arrays, components.slots, table, points)
            yield rows, points

    def times_scatter(basis: Floats) -> Floats:
        table = np.ascontiguousarray(basis / deviations[:, None], np.float32)
        product, total = np.zeros(basis.shape), np.zeros(basis.shape[1])
        with closing(read_ahead(multiplied(table), 1)) as pieces:  # a thread for each product
            for rows, points in pieces:
                kernels.sparse.multiply_transposed(*rows.arrays, components.slots, points, product)
                total += points.sum(axis=0)
        product -= origin[:, None] * total
        product /= deviations[:, None]
        return product

    if n_axes := min(axes.shape):  # with fewer columns that vary, the last components are 0
        with one_blas_thread():
            axes[:, :n_axes] = principal_axes(times_scatter, len(columns), n_axes, seed)[:, ::-1]
    return components


def _inverse_frequencies(sample: Iterable[SparseRows], width: int) -> Floats:
    """Smoothed as scikit-learn does, as if one more document had every term."""
    n_rows, having = 1, np.ones(width)
    for rows in sample:
        n_rows += len(rows)
        np.add.at(having, rows.columns[rows.values != 0], 1.0)
    return 1 + np.log(n_rows / having)


def _varying_columns(
    sample: Callable[[], Iterable[SparseRows]], recipe: Recipe
) -> tuple[Ids, Floats, Floats]:
    """The columns that lie farthest from the origin, that origin, and their units."""
    n_rows, origin, n_stored, squares = 0, *np.zeros((3, recipe.width))
    for rows in sample():
        n_rows += len(rows)
        np.add.at(origin, rows.columns, rows.values)
    origin *= (recipe.standardizes or not recipe.by_direction) / max(n_rows, 1)
    for rows in sample():
        columns, values = rows.columns[rows.values != 0], rows.values[rows.values != 0]
        np.add.at(n_stored, columns, 1.0)
        np.add.at(squares, columns, (values - origin[columns]) ** 2)
    deviations = np.sqrt((squares + (n_rows - n_stored) * origin**2) / max(n_rows, 1))
    if not recipe.standardizes and 0 < deviations.max() < 1 / _LARGEST_CELL:
        raise InputError(
            f"The rows differ by under {1 / _LARGEST_CELL:g}, which is too little to project. "
            "Rescale them, or use --project none."
        )
    used = np.flatnonzero(n_stored)
    used = np.sort(used[np.argsort(-deviations[used], kind="stable")[:MAX_COLUMNS]])
    is_scaled = recipe.standardizes & (deviations[used] > 1e-12 * np.abs(origin[used]))
    return used.astype(np.int32), origin[used], np.where(is_scaled, deviations[used], 1)


def project(
    rows: SparseRows, components: Components, name: str, threads: ThreadPool
) -> Iterator[Projected]:
    """A few rows' components at a time."""
    recipe, slots, (table, shift) = components.recipe, components.slots, components.affine_map

    def work(some: SparseRows, found: Projected, run: slice) -> None:
        own = cleaned(some[run], recipe, name)
        kernels.sparse.hash_cells(*own.arrays, found.hashes[run])
        own, sums = _weighted(own, recipe, components.idf), np.tile(shift, (len(own), 1))
        if recipe.n_components:
            counted = kernels.sparse.multiply(*own.arrays, slots, table, sums)
            found.n_cells[run.start] = counted
        found.points[run] = sums if recipe.n_components else own.dense()
        if recipe.counts == "lognorm":
            found.points[run][~are_usable(own, recipe)] = np.nan

    width = recipe.n_features
    for start in range(0, len(rows), n_rows := max(2 * PIECE_CELLS // width, 1)):
        some = rows[start : start + n_rows]
        points, hashes = np.empty((len(some), width), np.float32), np.empty(len(some), np.int64)
        found = Projected(points, hashes, np.zeros((len(some), 2), np.int64))
        step = -(-len(some) // threads.n_threads)
        runs = [slice(at, at + step) for at in range(0, len(some), step)]
        threads.for_each(partial(work, some, found), runs)
        yield found
