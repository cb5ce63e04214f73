"""The estimates against the peak resident size of a fresh process."""

import json
import subprocess
import sys
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pytest

from birchdisk.text import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURE = """
import json, re, sys
from pathlib import Path
import numpy as np
from birchdisk.write.labels.columns import label_columns
from birchdisk.read import Selection, find_files, open_files
from birchdisk.write.labels.writer import LabelWriter, Layout, writer_bytes

def status(key):
    return 1024 * int(re.search(key + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

path, job, room = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
source = open_files(find_files([path]), Selection(), work_folder=None, memory_bytes=2**28)
block_rows = min(65536, 2**20 // len(source.features))
plan = source.plan_reading(block_rows, room) if job == "read" else None
estimate = plan.n_bytes if plan else writer_bytes(source, job)
before = status("VmRSS")
if job == "read":
    for block in source.blocks(plan):
        del block
else:
    with LabelWriter(path.with_name("labels"), Layout(source, job), range(source.n_rows)) as writer:
        for start in range(0, source.n_rows, block_rows):
            n_rows = min(block_rows, source.n_rows - start)
            writer.write({c.name: np.ones(n_rows, c.dtype) for c in label_columns(top=0)})
        writer.finish()
used = status("VmHWM") - before
print(json.dumps([estimate, used, sorted({"pandas", "h5py", "numba"} & set(sys.modules))]))
"""


def measure(path, job, available_mib=48):
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, path, job, str(available_mib * MIB)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def vectors(n_rows, width):
    return {"v": pa.FixedSizeListArray.from_arrays(random(n_rows * width), width)}


PARQUET = {
    "one row group": lambda: {"x": random(8_000_000), "y": random(8_000_000)},
    "wide": lambda: {f"c{i}": column for i, column in enumerate(random(768, 10_000))},
    "list": lambda: vectors(20_000, 768),
    "nulls and decimals": lambda: {"d": [Decimal("1.5"), None], "i": [None, 1], "id": ["a", None]},
}


@pytest.mark.parametrize("layout", PARQUET)
def test_parquet_is_read_within_its_estimate_without_pandas(write_parquet, layout):
    path = write_parquet("a", PARQUET[layout](), row_group_size=10**7, write_statistics=False)
    estimate, used, imported = measure(path, "read")
    assert used <= estimate <= 48 * MIB
    assert imported == []


def test_many_small_row_groups_fit_under_every_allocator(write_parquet, monkeypatch):
    table = {f"c{i}": column for i, column in enumerate(random(100, 60_000))}
    path = write_parquet("a", table, row_group_size=10_000)
    for pool in pa.supported_memory_backends():
        monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", pool)
        estimate, used, _ = measure(path, "read", 200)
        assert used <= estimate, pool


def test_large_pages_of_many_columns_fit_however_well_they_compress(write_parquet):
    table = {f"c{i}": column for i, column in enumerate(random(24, 500_000).round(1))}
    options = {"use_dictionary": False, "max_rows_per_page": 250_000, "compression": "zstd"}
    estimate, used, _ = measure(write_parquet("a", table, **options), "read", 120)
    assert used <= estimate <= 120 * MIB


@pytest.mark.parametrize(
    ("shape", "chunks"), [((250_000, 64), (250_000, 1)), ((60_000, 8), (1, 8))]
)
def test_hdf5_is_read_within_its_estimate(tmp_path, shape, chunks):
    with h5py.File(tmp_path / "a", "w") as file:
        dataset = file.create_dataset("X", shape, "f4", chunks=chunks, compression="lzf")
        step = max(chunks[0], 1000)
        for start in range(0, shape[0], step):
            dataset[start : start + step] = np.ones((step, shape[1]), "f4")
    estimate, used, _ = measure(tmp_path / "a", "read")
    assert used <= estimate <= 48 * MIB


@pytest.mark.parametrize("labels_format", ["parquet", "hdf5"])
def test_labels_are_written_within_their_estimate_without_pandas(write_parquet, labels_format):
    ids = pa.array(np.arange(600_000) * 10**12)
    path = write_parquet("a", {"x": random(len(ids)), "id": ids, "uuid": ids.cast(pa.string())})
    estimate, used, imported = measure(path, labels_format)
    assert used <= estimate <= 80 * MIB
    assert imported == ["h5py"] * (labels_format == "hdf5")


def test_a_huge_page_of_even_texts_is_not_charged_twice(write_parquet):
    text = np.random.default_rng(0).bytes(200 * 60_000).hex()
    ids = [text[at : at + 400] for at in range(0, len(text), 400)]
    options = {"use_dictionary": False, "data_page_size": 2**30, "max_rows_per_page": 10**9}
    path = write_parquet("a", {"x": random(len(ids)), "id": ids}, **options)
    estimate, used, _ = measure(path, "parquet")
    assert used <= estimate <= 200 * MIB


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_huge_arrow_batches_are_read_within_their_estimate(tmp_path, compression):
    table, options = pa.table(vectors(30_000, 768)), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(tmp_path / "a", table.schema, options=options) as writer:
        writer.write_table(table, 10_000 if compression else None)
    estimate, used, imported = measure(tmp_path / "a", "read")
    assert used <= estimate <= (160 if compression else 64) * MIB and imported == []


def repeated(texts, which):
    return pa.DictionaryArray.from_arrays(np.asarray(which, "i4"), texts)


SKEWED = {
    "a run": lambda: repeated(["a", "m" * 40_000], np.arange(50_000) // 4000 == 9),
    "one huge text": lambda: repeated(["a", "😀" + "m" * 12 * MIB], np.arange(5000) == 4000),
}


@pytest.mark.parametrize(
    ("layout", "labels_format"),
    [("a run", "parquet"), ("one huge text", "parquet"), ("one huge text", "hdf5")],
)
def test_skewed_texts_are_written_within_their_estimate(write_parquet, layout, labels_format):
    ids = SKEWED[layout]()
    path = write_parquet("a", {"x": random(len(ids)), "id": ids}, store_schema=False)
    estimate, used, _ = measure(path, labels_format)
    assert used <= estimate <= max(80 * MIB, 5 * used)


def test_a_huge_page_is_foreseen_however_late_it_comes(write_parquet):
    lists = vectors(12_000, 768)["v"].cast(pa.list_(pa.float32()))
    column = pa.concat_arrays([pa.nulls(80_000, lists.type), lists])
    options = {"use_dictionary": False, "data_page_size": 2**30}
    path = write_parquet("a", {"v": column}, **options)
    estimate, used, _ = measure(path, "read")
    assert 48 * MIB < used <= estimate < 4 * used


@pytest.mark.parametrize(
    ("n_long", "length", "job"),
    [(1500, 40_000, "parquet"), (2, 8 * MIB, "hdf5"), (1500, 40_000, "read")],
)
def test_long_hdf5_strings_stay_within_the_estimate(tmp_path, n_long, length, job):
    records = np.zeros(20_000, [("x", "f4"), ("id", h5py.string_dtype())])
    records["id"], records["id"][-n_long:] = "short", "m" * length + "\N{ROCKET}"
    with h5py.File(tmp_path / "a", "w") as file:
        file.create_dataset("X", data=records, chunks=(10_000,), compression="gzip")
    estimate, used, _ = measure(tmp_path / "a", job)
    assert used <= estimate <= 64 * MIB + 32 * length
