"""Reading the page headers of a column chunk, to bound the memory that decoding it takes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow.parquet as pq

from birchdisk.read.parquet.thrift import ThriftReader
from birchdisk.text import KIB, MIB

# A header is short unless its statistics hold long values. Arrow reads none above 16 MiB.
_HEADER_BYTES = (256, 16 * KIB, MIB, 16 * MIB)
_MAX_RECENT = 3  # headers: of a full page, of a last one, and one to spare
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_CODEC_BYTES = {"ZSTD": 160 * KIB, "GZIP": 48 * KIB}  # the context that each column keeps
_COLUMN_BYTES = 24 * KIB  # a decoder with no page
_ENTRY_BYTES = 16  # a decoder's pointer and length for each text in a dictionary


class Page(NamedTuple):
    offset: int  # in the file, after the header
    stored_bytes: int
    n_bytes: int  # decompressed
    n_values: int  # nulls and empty lists included
    encoding: int
    is_dictionary: bool = False
    level_bytes: tuple[int, int] | None = None  # of repetition and definition, in version 2
    is_compressed: bool = True
    has_checksum: bool = False


class Header(NamedTuple):
    page: Page | None  # at offset 0; None for a kind that holds no values
    stored_bytes: int
    length: int
    mask: int  # of its bits that tell all this; the others are statistics
    bits: int


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    return min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)


def read_pages(
    file: BinaryIO, chunk: pq.ColumnChunkMetaData, recent: list[Header] | None = None
) -> Iterator[Page]:
    """The header of every page of `chunk`. Chunks with like pages can share a `recent` list."""
    at, n_left, recent = chunk_start(chunk), chunk.num_values, [] if recent is None else recent
    while n_left > 0:
        file.seek(at)
        data = file.read(_HEADER_BYTES[0])
        for header in recent:  # comparing takes a tenth of the time of parsing
            if int.from_bytes(data[: header.length]) & header.mask == header.bits:
                break
        else:
            header = _read_header(file, at, data)
            recent[:] = header, *recent[: _MAX_RECENT - 1]
        if page := header.page:
            n_left -= 0 if page.is_dictionary else page.n_values
            yield Page(at + header.length, *page[1:])
        at += header.length + header.stored_bytes


def _read_header(file: BinaryIO, at: int, data: bytes) -> Header:
    """`data` is what has been read from `at` so far."""
    for n_bytes in _HEADER_BYTES:
        data += file.read(n_bytes - len(data))
        with suppress(LookupError):  # it is longer than that, or lacks a field
            return _parse_header(data)
    raise ValueError(f"the page header at byte {at} cannot be read")


def _parse_header(data: bytes) -> Header:
    thrift = ThriftReader(data)
    fields, length = thrift.numbers(), thrift.at
    mask = bytearray(b"\xff") * length
    for span in thrift.strings:
        mask[span] = bytes(span.stop - span.start)
    parsed, bits = int.from_bytes(mask), int.from_bytes(data[:length])
    return Header(_page(fields), fields["3"], length, parsed, bits & parsed)


def _page(fields: dict[str, int]) -> Page | None:
    # Fields have their numbers in parquet.thrift: 1 is the type, 2 and 3 the sizes, 4 a checksum,
    # and 5, 7 and 8 the details of each type of page.
    place, has_checksum = (0, fields["3"], fields["2"]), "4" in fields
    if fields["1"] == _DICTIONARY_PAGE:
        return Page(*place, fields["7.1"], fields["7.2"], is_dictionary=True)
    if fields["1"] == _DATA_PAGE:
        return Page(*place, fields["5.1"], fields["5.2"], has_checksum=has_checksum)
    if fields["1"] == _DATA_PAGE_V2:
        levels, is_compressed = (fields["8.6"], fields["8.5"]), bool(fields.get("8.7", True))
        return Page(
            *place, fields["8.1"], fields["8.4"], False, levels, is_compressed, has_checksum
        )
    return None


def decoder_bytes(
    chunk: pq.ColumnChunkMetaData, buffer_bytes: int, pages: Iterable[Page] | None = None
) -> int:
    """The most that Arrow holds to decode `chunk`. Without `pages`, any page may fill the chunk."""
    entry_bytes = _ENTRY_BYTES * (chunk.physical_type == "BYTE_ARRAY")
    if pages is None:
        stored_bytes, page_bytes = chunk.total_compressed_size, chunk.total_uncompressed_size
        # Some writers give a dictionary no offset, so go by the encodings.
        has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
        n_entries = min(chunk.num_values, page_bytes // 4)
        dictionary_bytes = has_dictionary * (page_bytes + entry_bytes * n_entries)
    else:
        stored_bytes = page_bytes = dictionary_bytes = 0
        for page in pages:
            stored_bytes = max(stored_bytes, page.stored_bytes)
            page_bytes = max(page_bytes, page.n_bytes)
            if page.is_dictionary:
                dictionary_bytes = page.n_bytes + entry_bytes * page.n_values
    read_bytes = min(max(stored_bytes, buffer_bytes), chunk.total_compressed_size)
    codec_bytes = _CODEC_BYTES.get(chunk.compression, 0)
    return _COLUMN_BYTES + codec_bytes + read_bytes + page_bytes + dictionary_bytes
