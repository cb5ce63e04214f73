"""Frames as `DataFrame.to_hdf` writes them: split by dtype into blocks, in either format."""

import json
import re
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from birchdisk.read.arrays.layout import (
    Address,
    Layout,
    StoredArray,
    UnusableError,
    column_from_dtype,
    table_of,
)
from birchdisk.read.arrow import Period
from birchdisk.read.hdf5.attributes import text_attribute
from birchdisk.read.hdf5.datasets import stored_array
from birchdisk.read.hdf5.pickle_literals import read_literal
from birchdisk.read.hdf5.sparse import texts_of
from birchdisk.read.hdf5.variable_length import measure_text
from birchdisk.read.part import BOOLEAN, INDEX, LARGE_PICKLES, PACKED_BYTES, Column

_TIME = re.compile(r"(datetime|timedelta)64(?:\[(\w+))?")
_PERIOD = re.compile(r"period\[(.+)\]")
_NOWHERE = Address(0, None, 0)  # of a column that cannot be read


def frame_layout(group: h5py.Group, path: str) -> Layout:
    pandas_type = text_attribute(group, "pandas_type")
    if pandas_type in ("frame_table", "series_table"):
        return _table_format(group, path)
    if pandas_type in ("frame", "series"):
        return _fixed_format(group, path)
    raise UnusableError(f"is a pandas {pandas_type}, not a frame")


def _value(item: h5py.HLObject, name: str) -> Any:
    """An attribute. PyTables stores text as it is, and pickles what else is not an array."""
    value = item.attrs.get(name)
    if not isinstance(value, bytes):
        return value
    is_utf8_text = item.attrs.get_id(name).get_type().get_cset() == h5py.h5t.CSET_UTF8
    if is_utf8_text or not value.endswith(b"."):
        return value.decode(errors="replace")
    return read_literal(value)


def _column(name: Any, dtype: np.dtype[Any], pandas_dtype: str) -> Column:
    """A frame's column. `pandas_dtype` tells if stored integers are times, codes or booleans."""
    if time := _TIME.match(pandas_dtype):
        arrow_type = pa.timestamp if time[1] == "datetime" else pa.duration
        return Column(str(name), arrow_type(time[2] or "ns"), "time")
    if period := _PERIOD.fullmatch(pandas_dtype):
        return Column(str(name), Period(json.dumps({"freq": period[1]}).encode()), "time")
    if pandas_dtype == "category":
        return Column(str(name), None, "category codes")
    column = column_from_dtype(str(name), dtype)
    return column._replace(kind=BOOLEAN, type=pa.bool_()) if pandas_dtype == "bool" else column


def _names(dataset: h5py.Dataset) -> list[str]:
    if dataset.dtype.kind == "O":
        raise UnusableError("is a pandas frame whose column names are pickled objects")
    return texts_of(dataset)


def _may_be_vectors(pickled: h5py.HLObject, n_cells: int) -> bool:
    if not isinstance(pickled, h5py.Dataset) or text_attribute(pickled, "value_type") == "str":
        return False
    return measure_text(pickled, len(pickled)).total_bytes >= PACKED_BYTES * n_cells > 0


def _fixed_format(group: h5py.Group, path: str) -> Layout:
    if text_attribute(group, "axis0_variety") == "multi":
        raise UnusableError("is a pandas frame with several levels of column names")
    if "axis0" in group:
        if "shape" in group["axis0"].attrs:  # how pandas marks an array without values
            raise UnusableError("is an empty pandas frame")
        order, index = _names(group["axis0"]), "axis1"
        numbers = range(group.attrs["nblocks"])
        blocks = {f"block{i}_values": _names(group[f"block{i}_items"]) for i in numbers}
    else:
        order, index = [str(_value(group, "name") or "values")], "index"
        blocks = {"values": order}
    index_name = str(_value(group[index], "name") or "index") if index in group else "index"
    index_name = _free_index_name(index_name, order)
    n_rows = len(group.get(index, group.get(f"{index}_label0", ())))
    arrays: list[StoredArray] = []
    placed = {index_name: (Column(index_name, None, "multi-level index"), _NOWHERE)}
    for member, names in (blocks | ({index: [index_name]} if index in group else {})).items():
        dataset = group[member]
        if "shape" in dataset.attrs:
            raise UnusableError("is an empty pandas frame")
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind == "O":
            kind = (
                LARGE_PICKLES
                if _may_be_vectors(dataset, n_rows * len(names))
                else "pickled objects"
            )
            placed |= {name: (Column(name, None, kind), _NOWHERE) for name in names}
            continue
        pandas_dtype = text_attribute(dataset, "kind" if member == index else "value_type")
        if dataset.id.get_type().get_class() == h5py.h5t.BITFIELD:
            pandas_dtype = "bool"
        by_columns = "transposed" not in dataset.attrs
        for offset, name in enumerate(names):
            column = _column(name, dataset.dtype, pandas_dtype)
            placed[name] = column, Address(len(arrays), None, offset)
        arrays.append(stored_array(dataset, f"{path}/{member}", by_columns))
    if not arrays:
        raise UnusableError("is a pandas frame of pickled objects")
    column, address = placed[index_name]
    return table_of(
        arrays, [(column._replace(role=INDEX), address), *map(placed.__getitem__, order)]
    )


def _table_format(group: h5py.Group, path: str) -> Layout:
    table = group["table"]
    array = stored_array(table, f"{path}/table")
    order = [str(name) for name in _value(group, "non_index_axes")[0][1]]
    levels = _value(group, "levels")
    placed = {}
    for field in _value(group, "values_cols"):
        names = _value(table, f"{field}_kind")
        if not all(isinstance(name, str | int | float) for name in names):
            raise UnusableError("is a pandas frame whose column names are not text or numbers")
        pandas_dtype = _value(table, f"{field}_dtype")
        if _value(table, f"{field}_meta") == "category":
            pandas_dtype = "category"
        for offset, name in enumerate(names):
            column = _column(name, array.dtype[field].base, str(pandas_dtype))
            if isinstance(levels, list) and name in levels:
                column = column._replace(role=INDEX)
            placed[column.name] = column, Address(0, field, offset)
    columns = [placed[name] for name in order]
    if not isinstance(levels, list):  # with levels, the stored index only counts the rows
        about_index = (_value(group, "info") or {}).get("index", {})
        name = _free_index_name(str(about_index.get("index_name") or "index"), order)
        index = _column(name, array.dtype["index"], text_attribute(table, "index_kind"))
        columns.insert(0, (index._replace(role=INDEX), Address(0, "index", 0)))
    return table_of([array], columns)


def _free_index_name(index_name: str, columns: list[str]) -> str:
    return "__index_level_0__" if index_name in columns else index_name
