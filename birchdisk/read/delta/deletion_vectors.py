"""Deletion vectors: the rows that a Delta table has deleted from a data file that it still uses.

deltalake gives only those of all files at once, at a byte a row. Here each is read as needed.
"""

import base64
import string
import uuid
import zlib
from typing import TYPE_CHECKING, NamedTuple

from birchdisk.errors import missing_extra
from birchdisk.filesystem import locations

if TYPE_CHECKING:
    from pyroaring import BitMap64

_MAGIC = (1681511377).to_bytes(4, "little")
_UUID_LENGTH = 20  # in Z85
# Z85 is Base85 with its digits in another order. Python has a decoder for it only from 3.13 on.
_Z85_AS_BASE85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


class DeletionVector(NamedTuple):
    """A vector as the log describes it. A vector never changes: more deletions make a new one."""

    storage_type: str  # "i": in the log; "u": in a file named by a UUID; "p": at a path
    path_or_inline: str
    offset: int | None
    n_bytes: int
    n_deleted: int

    @property
    def unique_id(self) -> str:
        """As the protocol defines it. It stays the same when the table moves."""
        at = "" if self.offset is None else f"@{self.offset}"
        return f"{self.storage_type}{self.path_or_inline}{at}"

    @property
    def uri(self) -> str:
        """Of its file, in the form in which the log names data files."""
        if self.storage_type == "p":
            return self.path_or_inline
        folder, name = self.path_or_inline[:-_UUID_LENGTH], self.path_or_inline[-_UUID_LENGTH:]
        return f"{folder}/deletion_vector_{uuid.UUID(bytes=_from_z85(name))}.bin".lstrip("/")


def read_deleted_rows(vector: DeletionVector, location: str | None) -> "BitMap64":
    """The positions of the deleted rows. `location` is the vector's file, if it has one."""
    try:
        from pyroaring import BitMap64
    except ImportError:
        raise missing_extra("pyroaring", "delta") from None

    if location is None:
        encoded = _from_z85(vector.path_or_inline)[: vector.n_bytes]
    else:
        with locations.open_binary(location) as stream:
            stream.seek((vector.offset or 1) + 4)  # after the file's version, and its own size
            encoded, checksum = stream.read(vector.n_bytes), stream.read(4)
        if zlib.crc32(encoded).to_bytes(4, "big") != checksum:
            raise ValueError("its checksum is wrong")
    if not encoded.startswith(_MAGIC):
        raise ValueError("it is no Roaring bitmap in the portable format")
    deleted = BitMap64.deserialize(encoded[len(_MAGIC) :])
    if len(deleted) != vector.n_deleted:
        raise ValueError(f"it has {len(deleted):,} rows, and the log says {vector.n_deleted:,}")
    return deleted


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_AS_BASE85))
