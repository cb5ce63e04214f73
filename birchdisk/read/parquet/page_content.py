"""Decompressing one page of a column chunk."""

import pyarrow as pa

from birchdisk.read.parquet.pages import Page

_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd"}


def open_page(
    stored: bytes, page: Page, codec: str, has_levels: tuple[bool, bool]
) -> tuple[memoryview, memoryview, memoryview]:
    """The page's repetition levels, definition levels and values, still encoded."""
    data = memoryview(stored)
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
