"""Decompressing and decoding a CSV file, in bounded chunks."""

import bz2
import gzip
import lzma

import numpy as np
import pyarrow as pa
import pytest

from birchdisk.data.csv_format import CsvOptions
from birchdisk.errors import InputError
from birchdisk.read.csv import text as csv_text

N_EARLY = 3000  # rows that fill several chunks


pytestmark = pytest.mark.usefixtures("csv_in_process")


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda b: pa.compress(b, "zstd", True)],
)
def test_compressed_files(write, read_rows, compress):
    numbers = np.random.default_rng(0).integers(10**9, size=2000)
    packed = compress("\n".join(["a", *map(str, numbers)]).encode())
    assert (read_rows(write(packed))[:, 0] == numbers).all()
    assert len(read_rows(write(packed + compress(b"\n7\n")))) == len(numbers) + 1
    for damaged in packed[:-500], packed[:10] + b"\xff" * 40 + packed[50:]:
        with pytest.raises(InputError, match="corrupt or truncated"):
            read_rows(write(damaged))


@pytest.mark.parametrize(("city", "encoding"), [("Łódź", "cp1250"), ("Köln", "windows-1252")])
def test_a_code_page_is_noted_until_it_is_declared(write, open_source, kept_table, city, encoding):
    path, csv = write(f"id,a\n{city},1\n".encode(encoding)), CsvOptions(encoding=encoding)
    (note,) = open_source(path).notes()
    assert str(path) in note and "--encoding" in note
    assert not open_source(path, csv=csv).notes()
    assert kept_table(path, csv=csv)["id"].to_pylist() == [city]
    assert not open_source(write(f"id,a\n{city},1\n")).notes()


@pytest.mark.parametrize(("city", "encoding"), [("Москва", "cp1251"), ("東京都", "cp932")])
def test_another_script_must_be_declared(write, kept_table, city, encoding):
    path = write(f"id,a\n{city},1\n{city},2\n".encode(encoding))
    with pytest.raises(InputError, match=f"line 2 is not UTF-8, and may say '{city}'.*cp1252"):
        kept_table(path)
    assert kept_table(path, csv=CsvOptions(encoding=encoding))["id"].to_pylist() == [city] * 2


@pytest.mark.parametrize(
    "text", ["Umeå", "Muñoz", "Tromsø", "m²", "£££", "¡¡¡Sí!", "“É”…", "Größe"]
)
def test_western_text_needs_no_option(write, kept_table, text):
    assert kept_table(write(f"id,a\n{text},1\n".encode("cp1252")))["id"].to_pylist() == [text]


def test_long_text_is_read_in_bounded_chunks(write, open_source):
    path = write("a,body\n" + "1,x\n" * N_EARLY + ('2,"' + "text\n" * 400 + '"\n') * 200)
    source = open_source(path, keep=("body",))
    assert source.n_rows == N_EARLY + 200
    assert max(body.nbytes for (body,) in source.kept_columns.pieces(0, source.n_rows)) < (
        3 * csv_text.CHUNK_BYTES
    )


def test_a_line_of_too_many_cells_is_refused_at_once(write, open_source, monkeypatch):
    monkeypatch.setattr(csv_text, "CHUNK_BYTES", 2**20)
    with pytest.raises(InputError, match="line 1 has over 131,072 cells"):
        open_source(write("1," * 2**18 + "1\n"))
