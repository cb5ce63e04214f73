"""Reading FlatBuffers, in which Arrow writes its schemas and the headers of its batches."""

import struct

import numpy as np
from numpy.typing import NDArray


class FlatBuffer(bytearray):
    """Finds the fields of FlatBuffers tables. A table is the position where it starts."""

    def _number(self, code: str, at: int) -> int:
        return struct.unpack_from(code, self, at)[0]

    def follow(self, at: int) -> int:
        return at + self._number("<I", at)

    def field(self, table: int, index: int) -> int:
        """Where the field is, or 0 if it is absent."""
        vtable, slot = table - self._number("<i", table), 4 + 2 * index
        offset = self._number("<H", vtable + slot) if slot < self._number("<H", vtable) else 0
        return offset and table + offset

    def tables(self, table: int, index: int) -> list[int]:
        if not (at := self.field(table, index)):
            return []
        vector = self.follow(at)
        return [self.follow(vector + 4 + 4 * i) for i in range(self._number("<I", vector))]

    def scalar(self, table: int, index: int, code: str) -> int:
        """A field of the type that `struct` calls `code`. An absent one is 0."""
        return (at := self.field(table, index)) and self._number(code, at)

    def integers(self, table: int, index: int, width: int) -> NDArray[np.int64]:
        """A vector of structs of `width` 64-bit integers, as rows."""
        if not (at := self.field(table, index)):
            return np.empty((0, width), np.int64)
        vector = self.follow(at)
        count = width * self._number("<I", vector)
        return np.frombuffer(self, "<i8", count, vector + 4).reshape(-1, width)
