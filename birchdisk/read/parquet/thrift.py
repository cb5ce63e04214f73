"""Reading Thrift's compact protocol, in which Parquet writes its footer and its page headers."""

from collections.abc import Iterator

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_VARINTS = (4, 5, 6)
_FIXED_BYTES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The unsigned LEB128 number at `at`, and where it ends."""
    value = shift = 0
    while (byte := data[at]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


class ThriftReader:
    """A place in such data. Reading past its end raises IndexError."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0
        self.strings: list[slice] = []  # where those lie that were passed over

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and the type of each field of a struct. The caller passes over its value."""
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._varint() >> 1
            yield number, tag & 0x0F

    def find(self, wanted: int) -> bool:
        """Go to the value of a field of the struct that starts here, if it has that field."""
        for number, code in self.fields():
            if number == wanted:
                return True
            self.skip(code)
        return False

    def numbers(self, prefix: str = "") -> dict[str, int]:
        """The integers and booleans of a struct. Field 2 of the struct in field 5 is "5.2"."""
        found: dict[str, int] = {}
        for number, code in self.fields():
            if code in _VARINTS:  # zigzag; none that matters is negative
                found[f"{prefix}{number}"] = self._varint() >> 1
            elif code in (_TRUE, _FALSE):  # a boolean field lives in its tag
                found[f"{prefix}{number}"] = code == _TRUE
            elif code == _STRUCT:
                found |= self.numbers(f"{prefix}{number}.")
            else:
                self.skip(code)
        return found

    def list_header(self) -> tuple[int, int]:
        """The length of a list, and the type of its items."""
        length, code = divmod(self._byte(), 16)
        return self._varint() if length == 15 else length, code

    def skip(self, code: int) -> None:
        if code in _VARINTS:
            self._varint()
        elif code == _BINARY:
            length = self._varint()
            self.strings.append(slice(self.at, self.at + length))
            self.at += length
        elif code in (_LIST, _SET):
            length, item = self.list_header()
            for _ in range(length):
                self.skip(_BYTE if item in (_TRUE, _FALSE) else item)
        elif code == _STRUCT:
            self.numbers()
        elif code in _FIXED_BYTES:
            for _ in range(_FIXED_BYTES[code]):  # so that a damaged list stops at the data's end
                self._byte()
        else:
            raise ValueError(f"its metadata has a value of the unknown type {code}")

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def _varint(self) -> int:
        value, self.at = varint(self._data, self.at)
        return value
