"""A compressed input is decoded once if the budget has room, with the same result."""

import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.data.source import ReadingPlan
from birchdisk.engine.held_rows import HELD_ROWS, HeldRows
from birchdisk.read.table_source import TableSource
from tests.support.tables import labels


@pytest.fixture
def table(write_parquet):
    rows = np.random.default_rng(0).integers(9, size=(3, 20_000)).astype(np.float64)
    rows[0, ::50] = np.nan
    return write_parquet("rows", dict(zip("abc", rows * [[1], [10], [1000]], strict=True)))


def test_three_scans_read_the_file_once_and_change_no_label(table, tmp_path, monkeypatch):
    reads, blocks = [], TableSource.blocks

    def counted(source, plan, rows=None):
        reads.append(rows)
        return blocks(source, plan, rows)

    monkeypatch.setattr(TableSource, "blocks", counted)
    options = {"k": 5, "scale": "standard", "missing": "mean"}
    assert HELD_ROWS in birchdisk.cluster(table, tmp_path / "a", **options).report["memory"]["plan"]
    assert reads.count(range(20_000)) == 1
    monkeypatch.setattr("birchdisk.engine.held_rows._ROW_BYTES", 2**20)  # so that they do not fit
    birchdisk.cluster(table, tmp_path / "b", **options)
    assert reads.count(range(20_000)) == 4
    assert np.array_equal(labels(tmp_path / "a"), labels(tmp_path / "b"))


def test_a_read_that_stops_early_or_differs_is_not_given_again(table, open_source):
    held, every = HeldRows(open_source(table)), range(20_000)
    next(held.blocks(ReadingPlan(8000), every))
    for size, rows in [(8000, every), (8000, range(9, 9000)), (7000, every), (8000, every)]:
        found = [block.rows for block in held.blocks(ReadingPlan(size), rows)]
        expected = [block.rows for block in held.source.blocks(ReadingPlan(size), rows)]
        np.testing.assert_equal(found, expected)


def test_a_run_that_starts_over_without_a_copy_lets_the_first_rows_go(tmp_path, monkeypatch):
    (lake := tmp_path / "lake").mkdir()
    columns = np.random.default_rng(0).normal(size=(6, 20_000)).round(1)
    pq.write_table(table := pa.table([*columns], [*"abcdef"]), lake / "a.parquet")
    pq.write_table(table.slice(5, 1000), lake / "b.parquet")
    earlier, n_alive, init = weakref.WeakSet(), [], HeldRows.__init__

    def counted(held, source):
        n_alive.append(len(earlier))
        earlier.add(held)
        init(held, source)

    monkeypatch.setattr(HeldRows, "__init__", counted)
    assert birchdisk.cluster(lake, k=5).report["rows"]["total"] == 20_000
    assert n_alive == [0, 0]
