"""The lines of a CSV file as UTF-8, whatever its compression and its encoding."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk.data.csv_format import CsvOptions
from birchdisk.errors import InputError
from birchdisk.text import MIB

CHUNK_BYTES, LONGEST_ROW_BYTES = MIB, 2 * MIB
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2", b"\xfd7zXZ": "xz"}
_CODE_PAGES = (874, 932, 936, 949, 950, *range(1250, 1258))  # those in which Excel saves
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", *(f"cp{number}" for number in _CODE_PAGES))
ASSUMED_ENCODING = "windows-1252"
_LATIN = ("windows-1250", ASSUMED_ENCODING, "windows-1254", "windows-1257")
# Latin text hardly has three bytes beyond ASCII in a row, unless one sign repeats, as in "£££".
_HIGH_BYTE = rb"[^\0-\x80\x85\x91-\x97\xa0]"  # but for €, spaces and punctuation
_OTHER_SCRIPT = re.compile(rb"(%s)(?!\1\1)%s{2}" % (_HIGH_BYTE, _HIGH_BYTE))
_CELL = re.compile(rb"[^\r\n\t,;]+")


class LineWindow:
    """A window of whole `lines` that moves through a file. The first has the number `line`."""

    def __init__(self, path: str, stream: Any, declared: CsvOptions) -> None:
        self.path, self.encoding, self._chunks = path, declared.encoding, self._decode(stream)
        if declared.skip_footer:
            self._chunks = _without_footer(self._chunks, declared.skip_footer)
        self.lines, self.line, self.has_more, self._rest = b"", 1, True, b""
        self.advance(0)
        self.lines = self.lines.removeprefix(codecs.BOM_UTF8)
        self._skip(declared.skip_rows or 0)

    def advance(self, n_bytes: int) -> None:
        """Move past these bytes. If that is none, or leaves few, take in more lines."""
        self.line += _count_lines(self.lines[:n_bytes])
        self.lines, n_stuck = self.lines[n_bytes:], 0 if n_bytes else len(self.lines)
        while self.has_more and len(self.lines) <= max(n_stuck, CHUNK_BYTES // 2):
            if n_stuck + len(self._rest) > LONGEST_ROW_BYTES:
                line = self.line + _count_lines(self.lines[n_stuck:])
                problem = f"starts a row of over {LONGEST_ROW_BYTES // MIB} MiB"
                raise self.error(line, f"{problem}. Close any open quote, or use Parquet")
            self.has_more = bool(chunk := next(self._chunks, b""))
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end or not chunk:
                self.lines += self._rest + memoryview(chunk)[:end]
                self._rest = b""
            self._rest += chunk[end:]

    def _skip(self, n_lines: int) -> None:
        while n_lines and (lines := self.lines.splitlines(keepends=True)[:n_lines]):
            self.advance(sum(map(len, lines)))
            n_lines -= len(lines)
        if n_lines:
            raise self.error(self.line, "is its last, short of --skip-rows. Skip fewer")

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path} cannot be read as CSV: line {line:,} {problem}.")

    def _decode(self, stream: Any) -> Iterator[bytes]:
        start = (stream := io.BufferedReader(stream)).peek()
        if codec := next((name for mark, name in CODECS.items() if start.startswith(mark)), ""):
            stream = lzma.open(stream) if codec == "xz" else pa.input_stream(stream, codec)  # noqa: SIM115
        for raw in (chunks := iter(lambda: stream.read(CHUNK_BYTES), b"")):
            if not self.encoding and raw.isascii():  # ASCII reads alike in them all
                yield raw
                continue
            if not self.encoding:
                self.encoding = self._encoding_of(raw)
            try:
                yield from map(str.encode, codecs.iterdecode(chain([raw], chunks), self.encoding))
            except UnicodeDecodeError as error:
                line = self.line + _count_lines(self.lines + error.object[: error.start])
                raise self.error(line, f"is not {self.encoding} text. Give --encoding") from None

    def _encoding_of(self, raw: bytes) -> str:
        """Unicode or Windows-1252. A table has too few words to tell Latin code pages apart."""
        import chardet  # it takes 0.1 s

        # Numbers would drown the few words. In UTF-16, whose NULs show it, cells cannot be told.
        cells = [cell for cell in dict.fromkeys(_CELL.findall(raw)) if not cell.isascii()]
        words = raw if b"\0" in raw else b" ".join(cells)
        found = chardet.detect(words, max_bytes=len(words), include_encodings=_ENCODINGS)
        if (encoding := (found["encoding"] or "utf-8").lower()).startswith("utf"):
            return encoding
        for cell in filter(_OTHER_SCRIPT.search, cells) if encoding not in _LATIN else ():
            raise self.error(
                self.line + _count_lines(self.lines + raw[: raw.index(cell)]),
                f"is not UTF-8, and may say {cell.decode(encoding, 'replace')[:40]!r}. Give "
                f"--encoding {encoding} if so, or else its own: cp1252 is Western European",
            )
        return ASSUMED_ENCODING


def _without_footer(chunks: Iterator[bytes], n_lines: int) -> Iterator[bytes]:
    """Hold back the last lines. Blank ones at the very end do not count."""
    held = b""
    for chunk in chunks:
        text = held + chunk
        end = sum(map(len, text.rstrip().splitlines(keepends=True)[:-n_lines]))
        if end := max(end, len(text) - LONGEST_ROW_BYTES):  # which `advance` then refuses
            yield text[:end]
        held = text[end:]


def _count_lines(content: bytes) -> int:
    n_feeds = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
    return n_feeds or content.count(b"\r")
