"""Blobs in the file layouts that are hardest to read in bounded memory."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.commands.generate import generate, synthetic

N_BLOBS = 100
SPREAD = 2.0
N_SMALL_FILES, N_ARROW_FILES, N_COMMITS = 2000, 2400, 5000


def write_streamed(path: Path, n_rows: int, n_features: int) -> None:
    generate("blobs", path, rows=n_rows, features=n_features, spread=SPREAD, truth=False)


def write_one_row_group(path: Path, n_rows: int, n_features: int) -> None:
    tables = map(_table, _blocks(n_rows, n_features))
    pq.write_table(pa.concat_tables(tables), path, row_group_size=n_rows)


def write_with_defaults(path: Path, n_rows: int, n_features: int) -> None:
    pq.write_table(pa.concat_tables(map(_table, _blocks(n_rows, n_features))), path)


def write_list_column(path: Path, n_rows: int, n_features: int) -> None:
    """A variable-length list with the writer's defaults, as pandas stores embeddings."""
    lists = [
        pa.ListArray.from_arrays(np.arange(0, rows.size + 1, n_features), rows.ravel())
        for rows in _blocks(n_rows, n_features)
    ]
    pq.write_table(pa.table({"embedding": pa.chunked_array(lists)}), path)


def write_column_chunks(path: Path, n_rows: int, n_features: int) -> None:
    rows = np.concatenate(list(_blocks(n_rows, n_features)))
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "rows", data=rows, chunks=(n_rows, 1), compression="gzip", compression_opts=1
        )


def write_small_files(path: Path, n_rows: int, n_features: int) -> None:
    path.mkdir()
    rows = np.concatenate(list(_blocks(n_rows, n_features)))
    for number, part in enumerate(np.array_split(rows, N_SMALL_FILES)):
        pq.write_table(_table(part), path / f"part-{number}.parquet")


def write_arrow_files(path: Path, n_rows: int, n_features: int) -> None:
    path.mkdir()
    rows = np.concatenate(list(_blocks(n_rows, n_features)))
    for number, table in enumerate(map(_table, np.array_split(rows, N_ARROW_FILES))):
        with pa.ipc.new_file(path / f"part-{number}.arrow", table.schema) as writer:
            writer.write_table(table)


def write_delta_commits(path: Path, n_rows: int, n_features: int) -> None:
    """A commit for each file, and no checkpoint. All have the first file's statistics."""
    from deltalake import write_deltalake

    rows = np.concatenate(list(_blocks(n_rows, n_features)))
    first, *others = np.array_split(rows, N_COMMITS)
    write_deltalake(path, _table(first))
    actions = map(json.loads, (path / f"_delta_log/{0:020}.json").read_text().splitlines())
    (added,) = (action["add"] for action in actions if "add" in action)
    for version, part in enumerate(others, 1):
        pq.write_table(_table(part), file := path / f"part-{version}.parquet")
        action = {"add": added | {"path": file.name, "size": file.stat().st_size}}
        (path / f"_delta_log/{version:020}.json").write_text(json.dumps(action))


def _blocks(n_rows: int, n_features: int) -> Iterator[np.ndarray]:
    mixture = synthetic.blobs(N_BLOBS, n_features, SPREAD, seed=0)
    return (rows for rows, _ in synthetic.stream(mixture, n_rows))


def _table(rows: np.ndarray) -> pa.Table:
    return pa.table({f"x{axis}": values for axis, values in enumerate(rows.T)})
