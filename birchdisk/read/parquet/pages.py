"""Reading the pages of a column chunk, chiefly to bound the memory that decoding it takes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.read.parquet.thrift import ThriftReader
from birchdisk.text import KIB, MIB

# A header is short unless its statistics hold long values. Arrow reads none above 16 MiB.
_HEADER_BYTES = (256, 16 * KIB, MIB, 16 * MIB)
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd"}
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


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    return min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)


def read_pages(file: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """The header of every page of `chunk` that holds values."""
    at, n_left = chunk_start(chunk), chunk.num_values
    while n_left > 0:
        page, at = _read_header(file, at)
        if page:
            n_left -= 0 if page.is_dictionary else page.n_values
            yield page


def _read_header(file: BinaryIO, at: int) -> tuple[Page | None, int]:
    """The page that starts at byte `at`, and where it ends."""
    for n_bytes in _HEADER_BYTES:
        file.seek(at)
        with suppress(LookupError):  # it is longer than that, or lacks a field
            thrift = ThriftReader(file.read(n_bytes))
            fields, offset = thrift.numbers(), at + thrift.at
            return _page(fields, offset), offset + fields["3"]
    raise ValueError(f"the page header at byte {at} cannot be read")


def _page(fields: dict[str, int], offset: int) -> Page | None:
    # Fields have their numbers in parquet.thrift: 1 is the type, 2 and 3 the sizes, 4 a checksum,
    # and 5, 7 and 8 the details of each type of page.
    place, has_checksum = (offset, fields["3"], fields["2"]), "4" in fields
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


def open_page(
    file: BinaryIO, page: Page, codec: str, has_levels: tuple[bool, bool]
) -> tuple[memoryview, memoryview, memoryview]:
    """The page's repetition levels, definition levels and values, still encoded."""
    file.seek(page.offset)
    data = memoryview(file.read(page.stored_bytes))
    if page.level_bytes:  # version 2 compresses only the values
        middle, end = page.level_bytes[0], sum(page.level_bytes)
        values = data[end:]
        if page.is_compressed and page.n_bytes > end:
            values = _decompress(values, page.n_bytes - end, codec)
        return data[:middle], data[middle:end], values
    data = _decompress(data, page.n_bytes, codec)
    levels = []
    for has_level in has_levels:
        is_stored = has_level and not page.is_dictionary
        end = 4 + int.from_bytes(data[:4], "little") if is_stored else 0
        levels.append(data[4:end])
        data = data[end:]
    return levels[0], levels[1], data


def _decompress(data: memoryview, n_bytes: int, codec: str) -> memoryview:
    if codec == "UNCOMPRESSED" or not n_bytes:
        return data
    if codec in _CODECS:
        return memoryview(pa.decompress(data, n_bytes, _CODECS[codec])).cast("B")
    if codec == "LZO":
        raise NotImplementedError("LZO compression")
    # What remains is LZ4: one raw block, or Hadoop's frames, each after its two sizes.
    frames, at = [], 0
    while at + 8 < len(data):
        size, stored = (int.from_bytes(data[i : i + 4]) for i in (at, at + 4))
        frames.append((data[at + 8 : at + 8 + stored], size))
        at += 8 + stored
    if at != len(data) or sum(size for _, size in frames) != n_bytes:
        frames = [(data, n_bytes)]
    return memoryview(b"".join(pa.decompress(*frame, "lz4_raw") for frame in frames))
