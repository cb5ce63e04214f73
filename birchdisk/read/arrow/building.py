"""Making Arrow arrays from buffers, since `pa.array` imports pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from birchdisk.data.sparse_rows import SparseRows

_SPARK_LISTS = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
SPARK_VECTOR = pa.struct({"type": pa.int8(), "size": pa.int32()} | _SPARK_LISTS)


def _bitmap(flags: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def utf8(text: str) -> bytes:
    """`text` as valid UTF-8. A byte of a path that is not UTF-8 is written like \\xe9."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace").encode()


def from_texts(texts: Sequence[str | bytes], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    decoded = (t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts)
    encoded = list(map(utf8, decoded))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers, booleans or text; a matrix as vectors. Contiguous native numbers are not copied."""
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(from_numpy(values.ravel(), valid), values.shape[1])
    if values.dtype.kind in "SUO":
        return from_texts(values.tolist())
    if values.dtype.kind == "b":
        buffers = [_bitmap(valid), _bitmap(values)]
        return pa.Array.from_buffers(pa.bool_(), len(values), buffers)
    code = f"{values.dtype.kind}{min(values.dtype.itemsize, 8)}"
    values = np.require(values, code, ["C", "A"])
    buffers = [_bitmap(valid), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def lists_of(values: pa.Array, lengths: ArrayLike, kind: pa.DataType | None = None) -> pa.Array:
    """The values, cut into lists of these lengths."""
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pa.ListArray.from_arrays(from_numpy(offsets), values, type=kind)


def spark_vectors(rows: SparseRows) -> pa.Array:
    """The rows as Spark ML stores sparse vectors, which is the one usual way in Parquet."""
    order = np.lexsort((rows.columns, np.arange(len(rows)).repeat(rows.counts)))
    cells = rows.columns[order], rows.values[order].astype(np.float64)
    lists = (lists_of(from_numpy(one), rows.counts) for one in cells)
    kinds, sizes = np.zeros(len(rows), np.int8), np.full(len(rows), rows.width, np.int32)
    return pa.StructArray.from_arrays(
        [from_numpy(kinds), from_numpy(sizes), *lists], fields=list(SPARK_VECTOR)
    )


def repeat_text(text: str, n: int) -> pa.Array:
    encoded = utf8(text)
    offsets = np.arange(n + 1, dtype=np.int32) * len(encoded)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(encoded * n)]
    return pa.Array.from_buffers(pa.string(), n, buffers)
