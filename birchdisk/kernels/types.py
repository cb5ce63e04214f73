"""The types of kernels' arguments. They are spelled as in Numba, but need no import of it."""

from typing import Any

import numpy as np


class Scalar:
    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> "Array":
        """`float64[:, ::1]` is a writable C-ordered array of two dimensions."""
        return Array(self, len(axes) if isinstance(axes, tuple) else 1)


class Array:
    """A C-ordered array. One that is writable passes for a read-only one."""

    def __init__(self, item: Scalar, ndim: int, readonly: bool = False) -> None:
        self.dtype, self.ndim, self.readonly = item.dtype, ndim, readonly


class NamedTuple:
    def __init__(self, members: tuple["Type", ...], cls: type[Any]) -> None:
        self.members, self.cls = members, cls


Type = Scalar | Array | NamedTuple
Signature = tuple[Type, ...]

boolean, int16, int32, int64 = Scalar("?"), Scalar("i2"), Scalar("i4"), Scalar("i8")
uint8, float32, float64 = Scalar("u1"), Scalar("f4"), Scalar("f8")


def dtypes_of(kinds: Signature) -> tuple[Any, ...]:
    """Their dtypes, nested as the arguments are."""
    return tuple(
        dtypes_of(one.members) if isinstance(one, NamedTuple) else one.dtype for one in kinds
    )
