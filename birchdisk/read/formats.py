"""The file formats that birchdisk reads, and recognizing them by content. Add a format here."""

import codecs
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read.arrays.npy import NpyPart
from birchdisk.read.columns.choice import Selection
from birchdisk.read.csv.text import CODECS
from birchdisk.read.delta.part import DeltaPart
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.ipc.messages import is_ipc
from birchdisk.read.ipc.part import IpcPart
from birchdisk.read.parquet import ParquetPart
from birchdisk.read.part import Part, decoding

if TYPE_CHECKING:
    from birchdisk.read.hdf5.candidates import Contents

_HEAD_BYTES = 512
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_OTHER_FORMATS = {
    b"PARE": "is encrypted Parquet. Write a decrypted copy",
    b"CDF": "is netCDF-3, which is not HDF5. Run nccopy -k nc4 IN.nc OUT.nc to convert it",
    b"MATLAB 5": "is a MATLAB file older than 7.3. Save it again with: save(..., '-v7.3')",
    b"PK\x03\x04": "is a zip archive, but no sparse .npz. Unzip it, or save a workbook as CSV",
    b"\xd0\xcf\x11\xe0": "is an Office file, as .xls is. Save the sheet as CSV, and name that",
    b"FEA1": "is Feather version 1. Read it with pyarrow.feather, and write it again",
}
_PACKED_TEXT = (*CODECS, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A line of cells, of which a later one may hold a NUL; or UTF-16 without its signature.
_TEXT_WITH_NULS = re.compile(rb"[ -~]*[,;\t|][\t -~]*[\r\n]|\0?([\t-~]\0){8}")
_SPARSE_TEXTS = {  # how each starts, and what converts it
    "Matrix Market": (
        re.compile(rb"%%MatrixMarket"),
        "for a folder of 10x Genomics, scanpy.read_10x_mtx(FOLDER).write_h5ad('cells.h5ad'); "
        "else scipy.sparse.save_npz('rows.npz', scipy.io.mmread(PATH).tocsr())",
    ),
    "svmlight": (
        re.compile(rb"(#.*\n)*[-+.,\d]+( qid:\d+)?( \d+:[-+.\deE]+)+\s+([-+.,\d]+ )?\d+:[-+.\d]"),
        "scipy.sparse.save_npz('rows.npz', sklearn.datasets.load_svmlight_file(PATH)[0])",
    ),
}


class Format(NamedTuple):
    name: str
    matches: Callable[[bytes, BinaryIO], bool]  # given a file's first bytes, and the open file
    # Within that many bytes of memory. None for CSV, whose files are opened together.
    open: Callable[[FoundFile, Selection, int], Part] | None
    contents: "Callable[[FoundFile], Contents] | None" = None  # if a file holds several tables


def _is_hdf5(head: bytes, stream: BinaryIO) -> bool:
    offset, n_bytes = 0, stream.seek(0, 2)
    while offset < n_bytes:  # a user block of any power of two can come first
        stream.seek(offset)
        if stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
        offset = max(512, 2 * offset)
    return False


def _is_text(head: bytes, stream: BinaryIO) -> bool:
    return b"\0" not in head or head.startswith(_PACKED_TEXT) or bool(_TEXT_WITH_NULS.match(head))


def _is_sparse_npz(head: bytes, stream: BinaryIO) -> bool:
    if head.startswith(b"PK"):
        import zipfile

        with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
            return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())
    return False


def _refuse_sparse_text(path: str, head: bytes) -> None:
    """Such a file would pass for CSV. 10x Genomics ships its own in gzip."""
    with suppress(zlib.error):
        head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    for name, (start, conversion) in _SPARSE_TEXTS.items():
        if start.match(head):
            raise InputError(
                f"{path} is in the {name} format. Convert it, with a row for each item to cluster: "
                f"{conversion}"
            )


def _open_npz(file: FoundFile, selection: Selection, memory_bytes: int) -> Part:
    from birchdisk.read.sparse.scipy_matrix import NpzPart  # zipfile is slow to import

    return NpzPart(file)


def _open_parquet(file: FoundFile, selection: Selection, memory_bytes: int) -> Part:
    if file.table:
        return DeltaPart(file, file.table, memory_bytes)
    return ParquetPart(file, memory_bytes, selection.keeps)


def _open_hdf5(file: FoundFile, selection: Selection, memory_bytes: int) -> Part:
    from birchdisk.read.hdf5.reader import open_table  # h5py is slow to import

    return open_table(file, selection)


def _hdf5_contents(file: FoundFile) -> "Contents":
    from birchdisk.read.hdf5.reader import survey_file

    return survey_file(file)


FORMATS = (
    Format("Parquet", lambda head, _: head.startswith(b"PAR1"), _open_parquet),
    Format("NumPy", lambda head, _: head.startswith(b"\x93NUMPY"), lambda file, *_: NpyPart(file)),
    Format(
        "Arrow",
        lambda head, _: is_ipc(head),
        lambda file, _, memory_bytes: IpcPart(file, memory_bytes),
    ),
    Format("SciPy", _is_sparse_npz, _open_npz),
    Format("HDF5", _is_hdf5, _open_hdf5, _hdf5_contents),
    Format("CSV", _is_text, None),
)


def format_of(file: FoundFile) -> Format:
    if not file.n_bytes:
        raise InputError(f"{file.path} is empty (0 bytes). Write it again, or leave it out.")
    with decoding(file), locations.open_binary(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
        _refuse_sparse_text(file.path, head)
        for known in FORMATS:
            if known.matches(head, stream):
                return known
    for signature, problem in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise InputError(f"{file.path} {problem}.")
    names = ", ".join(known.name for known in FORMATS)
    raise InputError(
        f"{file.path} is in no format that birchdisk reads. Convert it to one: {names}."
    )
