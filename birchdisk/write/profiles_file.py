"""profiles.parquet: one row for each cluster and column."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from birchdisk.data.prepare.categories import OTHER
from birchdisk.data.profiles import QUANTILES, ColumnProfile, Profiles
from birchdisk.filesystem.result_files import PROFILES
from birchdisk.read import arrow
from birchdisk.write.tables import read_table, write_table

_FIGURES = ("mean", "median", "missing", "p05", "p25", "p75", "p95")
_SCHEMA = pa.schema(
    [
        ("cluster", pa.int32()),
        ("column", pa.string()),
        *((name, pa.float64()) for name in _FIGURES),
        ("values", pa.list_(pa.string())),
        ("shares", pa.list_(pa.float64())),
        ("rows", pa.float64()),
        ("is_date", pa.bool_()),
    ]
)
_GROUP_CELLS = 2**14  # means and shares in a row group


def write_profiles(path: Path, profiles: Profiles) -> None:
    n_cells = sum(column.means.shape[1] for column in profiles.columns)
    step = max(_GROUP_CELLS // max(n_cells, 1), 1)
    starts = range(0, len(profiles.ids) if n_cells else 0, step)
    batches = (_batch(profiles, slice(at, at + step)) for at in starts)
    write_table(path, batches, _SCHEMA, use_dictionary=["column"])


def _batch(profiles: Profiles, clusters: slice) -> pa.RecordBatch:
    ids, columns = profiles.ids[clusters], profiles.columns
    figures = {name: np.full((len(ids), len(columns)), np.nan) for name in _FIGURES}
    for at, column in enumerate(columns):
        if not column.values:
            figures["mean"][:, at] = column.means[clusters, 0]
        if column.missing is not None:
            figures["missing"][:, at] = column.missing[clusters]
        if column.quantiles is not None:
            for name, values in zip(QUANTILES, column.quantiles[clusters].T, strict=True):
                figures[name][:, at] = values
    arrays = [
        arrow.from_numpy(ids.astype(np.int32).repeat(len(columns))),
        pa.concat_arrays([arrow.from_texts([column.name for column in columns])] * len(ids)),
        *(arrow.from_numpy(f.ravel(), np.isfinite(f).ravel()) for f in figures.values()),
        *_commonest(profiles, range(len(profiles.ids))[clusters]),
        arrow.from_numpy(profiles.sizes[clusters].repeat(len(columns))),
        arrow.from_numpy(np.tile([column.is_date for column in columns], len(ids))),
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


def _commonest(profiles: Profiles, clusters: range) -> list[pa.Array]:
    """The lists of values and of their shares. They are empty for a number."""
    categories = [(at, column) for at, column in enumerate(profiles.columns) if column.values]
    lengths = np.zeros((len(clusters), len(profiles.columns)), np.int32)
    values, shares = [], []
    for row, cluster in enumerate(clusters if categories else ()):
        for at, column in categories:
            own = column.means[cluster].tolist()
            found = [place for place, share in enumerate(own) if share > 0]
            found.sort(key=lambda place: (column.values[place] == OTHER, -own[place]))
            lengths[row, at] = len(found)
            values += [column.values[place] for place in found]
            shares += [own[place] for place in found]
    cells = arrow.from_texts(values), arrow.from_numpy(np.array(shares, np.float64))
    return [arrow.lists_of(array, lengths) for array in cells]


def read_profiles(output: str) -> Profiles:
    table = read_table(output, PROFILES)
    if not len(table):
        return Profiles(np.empty(0, np.int64), np.empty(0), [])
    ids = arrow.to_numbers(table["cluster"].combine_chunks())
    n_columns = int((ids == ids[0]).sum())
    figures = {
        name: arrow.to_numbers(table[name].combine_chunks()).reshape(-1, n_columns)
        for name in (*_FIGURES, "rows")
    }
    columns = []
    for at, name in enumerate(table["column"][:n_columns].to_pylist()):
        means, values = figures["mean"][:, at : at + 1], tuple[str, ...]()
        if np.isnan(means).all():
            own = table.take(arrow.from_numpy(np.arange(at, len(table), n_columns)))
            lists = own["values"].to_pylist(), own["shares"].to_pylist()
            found = [dict(zip(*pair, strict=True)) for pair in zip(*lists, strict=True)]
            if any(found):
                values = (*sorted(set().union(*found) - {OTHER}), OTHER)
                means = np.array(
                    [[one.get(v, 0 if one else np.nan) for v in values] for one in found]
                )
        quantiles = np.column_stack([figures[level][:, at] for level in QUANTILES])
        known = (
            None if np.isnan(array).all() else array
            for array in (figures["missing"][:, at], quantiles)
        )
        is_date = "is_date" in table.column_names and table["is_date"][at].as_py()
        columns.append(
            ColumnProfile(name, means, next(known), next(known), values, is_date=is_date)
        )
    return Profiles(ids[::n_columns].astype(np.int64), figures["rows"][:, 0], columns)
