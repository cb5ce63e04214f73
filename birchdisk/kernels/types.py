"""The annotations that give a kernel its signature. They need no import of Numba.

An argument is one of these arrays, an `int`, a `float`, a `bool`, or a NamedTuple of them.
"""

from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Array:
    """A C-ordered array. One that is writable passes for a read-only one."""

    dtype: Any
    ndim: int
    readonly: bool = False


Floats = Annotated[NDArray[np.float64], Array("float64", 1)]
Table = Annotated[NDArray[np.float64], Array("float64", 2)]
ReadFloats = Annotated[NDArray[np.float64], Array("float64", 1, readonly=True)]
ReadTable = Annotated[NDArray[np.float64], Array("float64", 2, readonly=True)]
Singles = Annotated[NDArray[np.float32], Array("float32", 1)]
SingleTable = Annotated[NDArray[np.float32], Array("float32", 2)]
Tiles = Annotated[NDArray[np.float32], Array("float32", 3)]
Ids = Annotated[NDArray[np.int32], Array("int32", 1)]
IdTable = Annotated[NDArray[np.int32], Array("int32", 2)]
Indices = Annotated[NDArray[np.int64], Array("int64", 1)]
IndexTable = Annotated[NDArray[np.int64], Array("int64", 2)]
ReadIndices = Annotated[NDArray[np.int64], Array("int64", 1, readonly=True)]
Shorts = Annotated[NDArray[np.int16], Array("int16", 1)]
ShortTable = Annotated[NDArray[np.int16], Array("int16", 2)]
ReadBytes = Annotated[NDArray[np.uint8], Array("uint8", 1, readonly=True)]
Flags = Annotated[NDArray[np.bool_], Array("bool", 1)]

# A kernel that takes any of these is compiled twice, for float32 and for float64.
Rows = Annotated[NDArray[np.floating], Array(None, 2, readonly=True)]
Row = Annotated[NDArray[np.floating], Array(None, 1, readonly=True)]
WritableRow = Annotated[NDArray[np.floating], Array(None, 1)]
WritableRows = Annotated[NDArray[np.floating], Array(None, 2)]

# The type of each argument, or of each member of a NamedTuple: an Array or a class.
Signature = dict[str, Any]


def signature_of(annotated: Any) -> Signature:
    """Read the annotations of a kernel's function, or of a NamedTuple."""
    hints = get_type_hints(annotated, include_extras=True)
    hints.pop("return", None)
    return {name: getattr(hint, "__metadata__", [hint])[0] for name, hint in hints.items()}


def is_tuple(kind: Any) -> bool:
    return hasattr(kind, "_fields")


def dtype_of(kind: Any, precision: str) -> Any:
    """The dtype of an array or number, or nested tuples of them for a NamedTuple."""
    if is_tuple(kind):
        return tuple(dtype_of(member, precision) for member in signature_of(kind).values())
    if isinstance(kind, Array):
        return np.dtype(precision if kind.dtype is None else kind.dtype)
    return np.dtype(kind)
