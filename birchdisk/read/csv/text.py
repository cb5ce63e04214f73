"""The lines of a CSV file as UTF-8, whatever its compression and its encoding."""

import codecs
import io
import lzma
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.text import MIB

CHUNK_BYTES, LONGEST_ROW_BYTES = MIB, 2 * MIB
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2", b"\xfd7zXZ": "xz"}
# A table has too few words to tell one code page from another, so the others must be declared.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


class Text:
    """A window of whole `lines` that moves through a file. The first has the number `line`."""

    def __init__(self, path: str, stream: Any, encoding: str | None) -> None:
        self.path, self.encoding, self._stream = path, encoding, io.BufferedReader(stream)
        self.lines, self.line, self.has_more, self._rest = b"", 1, True, b""
        self._decoder: codecs.IncrementalDecoder | None = None
        start = self._stream.peek()
        if codec := next((name for mark, name in _CODECS.items() if start.startswith(mark)), ""):
            undo: Any = lzma.open if codec == "xz" else partial(pa.input_stream, compression=codec)
            self._stream = undo(self._stream)
        self.advance(0)
        self.lines = self.lines.removeprefix(codecs.BOM_UTF8)

    def advance(self, n_bytes: int) -> None:
        """Move past these bytes. If that is none, or leaves few, take in more lines."""
        self.line += _count_lines(self.lines[:n_bytes])
        self.lines, end = self.lines[n_bytes:], 0
        while self.has_more and not end and (not n_bytes or len(self.lines) < CHUNK_BYTES // 2):
            if len(self.lines) + len(self._rest) > LONGEST_ROW_BYTES:
                problem = f"starts a row of over {LONGEST_ROW_BYTES // MIB} MiB, which is the limit"
                line = self.line + (_count_lines(self.lines) if n_bytes else 0)
                raise self.error(line, f"{problem}. Close any open quote, or use Parquet")
            self._rest += self._read()
            end = max(self._rest.rfind(b"\n"), self._rest.rfind(b"\r", 0, -1)) + 1
        end = end if self.has_more else len(self._rest)
        self.lines, self._rest = self.lines + self._rest[:end], self._rest[end:]

    def skip(self, n_lines: int) -> None:
        while n_lines and (lines := self.lines.splitlines(keepends=True)[:n_lines]):
            self.advance(sum(map(len, lines)))
            n_lines -= len(lines)
        if n_lines:
            raise self.error(self.line, "is its last, short of --skip-rows. Skip fewer")

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path} cannot be read as CSV: line {line:,} {problem}.")

    def _read(self) -> bytes:
        try:
            raw = self._stream.read(CHUNK_BYTES)
            self.has_more = len(raw) == CHUNK_BYTES
            if not self.encoding and not raw.isascii():  # ASCII reads alike in them all
                import chardet  # it takes 0.1 s

                found = chardet.detect(raw, max_bytes=len(raw), include_encodings=_ENCODINGS)
                self.encoding = str(found["encoding"] or "utf-8").lower()
            if not self.encoding:
                return raw
            self._decoder = self._decoder or codecs.getincrementaldecoder(self.encoding)()
            return self._decoder.decode(raw, final=not self.has_more).encode()
        except lzma.LZMAError as error:
            raise ValueError(error) from error  # which `decoding` reports as damage
        except UnicodeDecodeError as error:
            line = self.line + _count_lines(self.lines + error.object[: error.start])
            raise self.error(line, f"is not {self.encoding} text. Give --encoding") from None


def _count_lines(content: bytes) -> int:
    n_feeds = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
    return n_feeds or content.count(b"\r")
