"""The interface of every file format: named columns, and the memory needed to read them."""

import errno
import lzma
import re
import struct
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.data.csv_format import CsvFacts
from birchdisk.errors import InputError
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.text import KIB, MIB

NUMBER, BOOLEAN, VECTOR, ALL_NULL = "number", "boolean", "vector", "all null"
TEXT = "text"  # as a feature it is a category, and its width is that of its features
RAGGED, LARGE_PICKLES = "ragged list", "large pickled objects"
PACKED_BYTES = 128  # in a row, from which bytes may be a vector. Hashes end at 64.
GEOMETRY, ENCRYPTED_NUMBERS = "geometry", "encrypted numbers"  # unread, yet may be the data
INDEX, PARTITION = "index", "partition"  # roles
PIECE_BYTES = MIB  # decoded at a time: it stays in the processor's cache until it is copied
_FILE_BYTES = 5 * KIB  # its part, and its entries in the model and the report
# What decoders raise, our own included, when bytes are not what they should be.
_DECODER_ERRORS = (
    *(OSError, pa.ArrowException, struct.error, lzma.LZMAError),
    *(ValueError, LookupError, RuntimeError, EOFError, ZeroDivisionError),
)
# Arrow and HDF5 raise the same types for a feature that they lack as for damage.
_UNSUPPORTED = re.compile(
    r"not (yet )?(implemented|supported|built)|unsupported|\bNYI\b|encrypt|too deeply nested", re.I
)


class Column(NamedTuple):
    """A column of an input file, as far as choosing and reading features needs to know it."""

    name: str
    type: pa.DataType | None  # its type in the labels file; None if it cannot be read at all
    kind: str  # NUMBER, BOOLEAN, VECTOR, ALL_NULL, or why it is no feature, such as "text"
    width: int = 1  # 0 for a vector whose rows are all null
    itemsize: int = 8  # 4 if float32 holds every value exactly
    role: str = ""  # INDEX or PARTITION
    filled: float = 1  # for a vector with empty lists, the share of rows that have a value
    is_categorical: bool = False  # by pandas' metadata: Parquet stores one of numbers as plain


class ColumnSpan(NamedTuple):
    """A request for `width` elements of a column, from `first` on. A scalar has one element."""

    name: str
    first: int
    width: int
    position: int  # the first column of the block that they fill


class PlacedValues(NamedTuple):
    """Decoded values, and the first column of the block that they fill."""

    position: int
    values: NDArray[Any]  # (n, width), of any real type and strides; null is NaN


Piece = list[PlacedValues]  # the same few rows of every span
Read = Callable[[Sequence[ColumnSpan], int, int], Iterator[Piece]]


class ReadCost(NamedTuple):
    """The memory that reading some columns of a part takes."""

    fixed_bytes: int
    unit_bytes: list[int]  # for each open unit of `Part.read_units`
    reallocates: bool = False  # whether units replace their buffers with larger ones

    def total_bytes(self, n_units: int | None = None) -> int:
        """The bytes with the `n_units` costliest units open, or with all of them."""
        units = sorted(self.unit_bytes, reverse=True)[:n_units]
        held_bytes, largest_bytes = sum(units), max(units, default=0)
        # The allocator keeps replaced buffers for a while. The shares are measured.
        slack_bytes = min(held_bytes, 20 * MIB + max(held_bytes // 4, largest_bytes * 2 // 3))
        return self.fixed_bytes + held_bytes + slack_bytes * self.reallocates


class KeptCost(NamedTuple):
    """The memory needed to copy the kept columns to the labels."""

    resident_bytes: int  # while the columns are read
    row_bytes: int  # about what a row of them takes in memory
    excess_bytes: int = 0  # by how much one column's piece can outgrow PIECE_BYTES


class Candidate(NamedTuple):
    """An object in an HDF5 file that `--dataset` can name."""

    path: str
    shape: tuple[int, ...]
    type: str
    problem: str  # why it cannot be clustered; empty if it can
    n_numbers: int = 0  # about how many it holds


class Part(ABC):
    """One input file as a table. It holds metadata only, so it pickles and keeps no handle."""

    format: str
    file: FoundFile
    n_rows: int
    columns: tuple[Column, ...]
    dataset: str | None = None
    is_matrix = False  # its columns have positions, not names
    companions: tuple[FoundFile, ...] = ()  # other files that hold its values
    range_indexes: Mapping[str, range] = {}  # columns that pandas stores as metadata alone
    _location: str | None = None
    csv: CsvFacts | None = None  # how it is written, if it is CSV
    is_remote = False  # behind a URL, where `cost` takes many requests

    @property
    def location(self) -> str:
        """Where its bytes are read from. A spooled object has another name in messages."""
        return self._location or self.file.path

    @abstractmethod
    def boundaries(self) -> Sequence[int]:
        """The rows at which reading can start without decoding anything before them."""

    def read_units(self, spans: Sequence[ColumnSpan]) -> list[list[ColumnSpan]]:
        """Split `spans` into the smallest groups that can be read without the others.

        A unit is a Parquet column, or the columns of an array that share their chunks.
        """
        return [[span] for span in spans]

    @abstractmethod
    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        """An upper bound on the memory needed to read these units. A `quick` one may be looser."""

    @abstractmethod
    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        """Rows `start` to `stop`, in pieces of about PIECE_BYTES, or of a page as it is stored."""

    @contextmanager
    def reader(self) -> Iterator[Read]:
        """Give a function like `read`, between whose calls the file stays open."""
        yield self.read

    @abstractmethod
    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        """An upper bound on the memory that `read_kept` needs."""

    @abstractmethod
    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        """Rows `start` to `stop` of the named stored columns, in small pieces."""

    def take_fills_as(self, meaning: str) -> None:  # noqa: B027
        """Read cells that equal an HDF5 fill value as "missing" or as "data", and not stop."""

    def use_folder(self, folder: Path) -> None:  # noqa: B027
        """Note where `prepare` may write."""

    def prepare(self) -> None:  # noqa: B027
        """Do now, and once, any long work that reading needs."""

    def held_bytes(self) -> int:
        """What is remembered of the file for the whole run, apart from what files share."""
        return _FILE_BYTES * (1 + len(self.companions))

    def check_unchanged(self) -> None:
        for file in (self.file, *self.companions):
            file.check_unchanged()


def side_by_side(spans: Sequence[ColumnSpan]) -> list[ColumnSpan]:
    """The spans, placed one after another from the first column of a block."""
    positions = accumulate((span.width for span in spans), initial=0)
    return [span._replace(position=at) for span, at in zip(spans, positions, strict=False)]


def overlaps(first_rows: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number of each run that rows `start` to `stop` pass through, and its own rows among them.

    `first_rows` has the first row of each run, and then the number of all rows.
    """
    number = bisect_right(first_rows, start) - 1
    while start < min(stop, first_rows[-1]):
        first, end = first_rows[number : number + 2]
        yield number, start - first, min(end, stop) - first
        start, number = end, number + 1


@contextmanager
def decoding(file: FoundFile) -> Iterator[None]:
    """Turn a decoder's errors into messages about `file`. System errors, with an errno, pass."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{file.path} may not be read. Check its permissions.") from error
    except BlockingIOError as error:
        raise InputError(
            f"{file.path} is open for writing in another program. Close it there, and run again."
        ) from error
    except _DECODER_ERRORS as error:
        code = getattr(error, "errno", None)
        if code == errno.EIO:  # checking the file would only time out again
            raise
        file.check_unchanged()
        if code:
            raise
        cause = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(cause):
            raise InputError(
                f"{file.path} uses a feature that birchdisk cannot read ({cause}). Write it "
                "again without that feature, or leave out the column that has it."
            ) from error
        if isinstance(error, UnicodeError):
            raise InputError(
                f"{file.path} has a name or a text that is not UTF-8 ({cause}). Write it again "
                "with UTF-8 names."
            ) from error
        raise InputError(
            f"{file.path} is corrupt or truncated ({cause}). Copy or write it again."
        ) from error
