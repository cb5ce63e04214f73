"""k-means on compressed sparse rows: row i has the cells `starts[i]` to `starts[i+1]`.

A table has a line for each of the rows' columns, and a column for each cluster. A row may have
several cells in one column, which count as their sum.
"""

from typing import NamedTuple

import numpy as np

from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import Floats, Ids, Indices, Row, Table


class Sums(NamedTuple):
    """Clusters as linear sums, which a row changes only in its own columns."""

    table: Table
    weights: Floats
    lengths_sq: Floats  # of the sums


@inlined
def _multiply(columns: Ids, values: Row, table: Table, products: Floats) -> None:
    """Four lines are added at once, so that their waits for memory overlap."""
    for center in range(len(products)):
        products[center] = 0
    n_fours = len(columns) // 4 * 4
    for at in range(0, n_fours, 4):
        a, b = table[np.uint32(columns[at])], table[np.uint32(columns[at + 1])]
        c, d = table[np.uint32(columns[at + 2])], table[np.uint32(columns[at + 3])]
        w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
        for center in range(len(products)):
            products[center] += (w * a[center] + x * b[center]) + (y * c[center] + z * d[center])
    for at in range(n_fours, len(columns)):
        line, value = table[np.uint32(columns[at])], values[at]
        for center in range(len(products)):
            products[center] += value * line[center]


@inlined
def _add(columns: Ids, values: Row, weight: float, table: Table, center: int) -> None:
    for at in range(len(columns)):
        table[np.uint32(columns[at]), np.uint32(center)] += weight * values[at]


@kernel
def measure(starts: Indices, columns: Ids, values: Row, zeros: Floats, lengths_sq: Floats) -> None:
    """Find the rows' squared lengths. `zeros` has one for each column, and is left as it was."""
    for row in range(len(lengths_sq)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            value, column = np.float64(values[at]), np.uint32(columns[at])
            total += value * (value + 2 * zeros[column])
            zeros[column] += value
        for at in range(starts[row], starts[row + 1]):
            zeros[np.uint32(columns[at])] = 0
        lengths_sq[row] = total


@kernel
def distances_sq(
    starts: Indices,
    columns: Ids,
    values: Row,
    lengths_sq: Floats,
    centers: Table,
    center_lengths_sq: Floats,
    found: Table,
) -> None:
    """Find the squared distance from each row to each center."""
    for row in range(len(found)):
        start, end, line = starts[row], starts[row + 1], found[row]
        _multiply(columns[start:end], values[start:end], centers, line)
        for center in range(len(line)):
            line[center] = max(lengths_sq[row] + center_lengths_sq[center] - 2 * line[center], 0.0)


@kernel
def add_rows(
    starts: Indices, columns: Ids, values: Row, weights: Floats, labels: Ids, table: Table
) -> None:
    """Add each row to the sum that its label names."""
    for row in range(len(labels)):
        start, end = starts[row], starts[row + 1]
        _add(columns[start:end], values[start:end], weights[row], table, labels[row])


@inlined
def _added_error(sums: Sums, center: int, weight: float, length_sq: float, product: float) -> float:
    """The error that a row adds to a cluster, or removes if its weight is negative."""
    total = max(sums.weights[center], 1e-150)
    distance_sq = length_sq + (sums.lengths_sq[center] / total - 2 * product) / total
    return weight * total / (total + weight) * distance_sq


@kernel
def transfer(
    starts: Indices,
    columns: Ids,
    values: Row,
    weights: Floats,
    lengths_sq: Floats,
    labels: Ids,
    sums: Sums,
    products: Floats,
) -> float:
    """Move each row to the cluster where it adds least error (Hartigan). Returns the gain."""
    gain = 0.0
    for row in range(len(labels)):
        weight, length_sq, home = weights[row], lengths_sq[row], int(np.int64(labels[row]))
        if weight == 0 or sums.weights[home] <= weight * (1 + 1e-6):
            continue
        start, end = starts[row], starts[row + 1]
        _multiply(columns[start:end], values[start:end], sums.table, products)
        saved = -_added_error(sums, home, -weight, length_sq, products[home])
        away, least = home, saved - 1e-12 * weight * length_sq  # a smaller gain is only rounding
        for center in range(len(products)):
            added = _added_error(sums, center, weight, length_sq, products[center])
            if added < least and center != home:
                away, least = center, added
        if away != home:
            labels[row], gain = away, gain + saved - least
            for center, signed in ((home, -weight), (away, weight)):
                _add(columns[start:end], values[start:end], signed, sums.table, center)
                sums.weights[center] += signed
                sums.lengths_sq[center] += signed * (2 * products[center] + signed * length_sq)
    return gain
