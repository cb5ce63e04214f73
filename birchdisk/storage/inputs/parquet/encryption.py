"""Finding the encrypted columns of a file with a plain footer.

pyarrow aborts the process when asked about one, so this reads the footer's Thrift itself.
"""

from collections.abc import Iterator

from birchdisk.storage.inputs.parquet.pages import varint

# Numbers of fields in parquet.thrift: FileMetaData.row_groups, RowGroup.columns, and
# ColumnChunk.crypto_metadata.
_ROW_GROUPS, _COLUMNS, _CRYPTO_METADATA = 4, 1, 8
# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_VARINTS = (4, 5, 6)


def encrypted_leaves(footer: bytes) -> set[int]:
    """The positions of the column chunks that are encrypted. All row groups agree on them."""
    thrift, leaves = _Thrift(footer), set()
    if thrift.find(_ROW_GROUPS) and thrift.list_header()[0] and thrift.find(_COLUMNS):
        for leaf in range(thrift.list_header()[0]):
            for number, code in thrift.fields():
                thrift.skip(code)
                if number == _CRYPTO_METADATA:
                    leaves.add(leaf)
    return leaves


class _Thrift:
    """A place in data in Thrift's compact protocol."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        value, self._at = varint(self._data, self._at)
        return value

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and type of each field of a struct. The caller passes over its value."""
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._varint() >> 1
            yield number, tag & 0x0F

    def find(self, wanted: int) -> bool:
        for number, code in self.fields():
            if number == wanted:
                return True
            self.skip(code)
        return False

    def list_header(self) -> tuple[int, int]:
        """The length of a list, and the type of its items."""
        length, code = divmod(self._byte(), 16)
        return self._varint() if length == 15 else length, code

    def skip(self, code: int) -> None:
        if code in _VARINTS:
            self._varint()
        elif code == _BINARY:
            length = self._varint()
            self._at += length
        elif code in (_LIST, _SET):
            length, item = self.list_header()
            for _ in range(length):
                self.skip(_BYTE if item in (_TRUE, _FALSE) else item)
        elif code == _STRUCT:
            for _, inner in self.fields():
                self.skip(inner)
        else:
            self._at += {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}[code]
