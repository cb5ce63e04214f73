"""A folder that a nightly job watches, in the current folder: `in`, and the result `out`."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchdisk
from tests.support.tables import write


def put(name, ids, seed=0, **more_columns):
    """Write rows of three steady groups. A row's values follow from its id and the seed."""
    ids = np.array(ids, np.int64)
    return write(Path("in", name), values(ids, seed), row_id=ids, **more_columns)


def put_run(name, rows, run):
    """Write rows with a column that differs from run to run, and one that is a category."""
    put(name, rows, run=[f"run {run}"] * len(rows), region=["north", "south"] * (len(rows) // 2))


@cache
def value(one, seed):
    """With another seed, a row is in another group."""
    return np.random.default_rng([seed, one]).normal(20 * ((one + seed) % 3), 1, 2)


def values(ids, seed=0):
    return np.reshape([value(one, seed) for one in ids], (-1, 2))


def ids(*days):
    return [100 * day + row for day in days for row in range(30)]


def hive(*days):
    for day in days:
        put(f"day={day}/a.parquet", ids(day))


def flat(*days):
    for day in days:
        put(f"{day}.parquet", ids(day))


def compact(names, into, keep=False):
    """Into one file, in another order."""
    table = pa.concat_tables(pq.ParquetFile(Path("in", name)).read() for name in names)
    for name in () if keep else names:
        Path("in", name).unlink()
    pq.write_table(table.sort_by("x0"), Path("in", into))


def cluster(**options):
    return birchdisk.cluster("in", "out", n_clusters=3, overwrite=True, **options)


def update(**options):
    return birchdisk.update("out", "in", "out", overwrite=True, **options)


def labeled(out="out"):
    return sorted(pq.read_table(Path(out, "labels"))["row_id"].to_pylist())


def clusters_by_id():
    table = pq.read_table("out/labels").to_pydict()
    return dict(zip(table["row_id"], table["cluster"], strict=True))


def weight(out="out"):
    return round(birchdisk.load(out).summary.weight, 6)


def scramble(path):
    """Change a file's bytes, but not its size or time, nor another link to it."""
    status, content = (path := Path(path)).stat(), path.read_bytes()
    path.unlink()
    path.write_bytes(content[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
