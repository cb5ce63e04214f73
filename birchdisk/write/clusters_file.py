"""clusters.parquet: one row for each cluster."""

from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from birchdisk.filesystem.result_files import CLUSTERS
from birchdisk.read import arrow
from birchdisk.write.tables import read_table, write_table


def write_clusters(
    path: Path, columns: dict[str, np.ndarray], keywords: dict[str, list[list[str]]]
) -> None:
    """Write the columns in row groups of bounded size. A 2-D column is written as lists."""

    def rows(start: int, stop: int) -> pa.RecordBatch:
        parts = [values[start:stop] for values in columns.values()]
        arrays = [arrow.from_numpy(part) if part.ndim == 1 else _lists(part) for part in parts]
        arrays += [_text_lists(lists[start:stop]) for lists in keywords.values()]
        return pa.RecordBatch.from_arrays(arrays, names=[*columns, *keywords])

    k, n_features = columns["center"].shape
    group_rows = max(2**18 // n_features, 1)
    write_table(path, (rows(start, start + group_rows) for start in range(0, k, group_rows)))


def read_clusters(output: str) -> dict[str, np.ndarray]:
    columns = read_table(output, CLUSTERS).to_pydict()
    return {
        name: np.fromiter(values, object) if name.endswith("keywords") else np.array(values)
        for name, values in columns.items()
    }


def _text_lists(lists: list[list[str]]) -> pa.Array:
    return arrow.lists_of(arrow.from_texts([*chain(*lists)]), [*map(len, lists)])


def _lists(matrix: np.ndarray) -> pa.Array:
    return arrow.lists_of(arrow.from_numpy(matrix.ravel()), np.full(len(matrix), matrix.shape[1]))
