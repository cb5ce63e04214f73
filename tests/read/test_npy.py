import os

import numpy as np
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError

ROWS = np.arange(300.0).reshape(100, 3)


@pytest.fixture
def save(tmp_path):
    def save_all(*arrays, tail=b""):
        path = tmp_path / os.fsdecode(b"caf\xe9.npy")  # not UTF-8
        with path.open("wb") as file:
            for array in arrays:
                np.save(file, array)
            file.write(tail)
        return path

    return save_all


@pytest.mark.parametrize(
    "batches",
    [
        np.split(ROWS, 100),
        [ROWS[:0], ROWS[:7], ROWS[:0], np.asfortranarray(ROWS[7:60]), ROWS[60:], ROWS[:0]],
    ],
)
def test_arrays_that_agree_are_rows_of_one_table(save, read_rows, open_source, batches):
    path = save(*batches)
    np.testing.assert_array_equal(read_rows(path), ROWS)
    block = next(open_source(path, columns=("x1",)).blocks(ReadingPlan(100), range(5, 70)))
    np.testing.assert_array_equal(block.rows, ROWS[5:70, 1:2])


def test_batches_of_records_keep_their_ids(save, kept_table):
    records = np.rec.fromarrays([np.arange(100), ROWS[:, 0]], names="id,x")
    assert kept_table(save(records[:9], records[9:]))["id"].to_pylist() == list(range(100))


@pytest.mark.parametrize(
    ("arrays", "tail", "cause"),
    [
        ([ROWS, ROWS[:, 0]], b"", r"\(100, 3\) is followed by float64 \(100,\)"),
        ([ROWS, ROWS.astype(int)], b"", "not rows of one table"),
        ([ROWS, np.array({"a": 1})], b"", "not rows of one table"),
        (list(ROWS), b"", "several 1-D arrays"),
        ([ROWS], ROWS.tobytes(), "2,400 more bytes"),
        ([ROWS, ROWS], b"\n", "1 more bytes"),
        ([ROWS], b"\x93NUMPY\x01\x00\x76", "truncated"),
    ],
    ids=range(7),
)
def test_whatever_else_follows_an_array_stops_the_run(save, read_rows, arrays, tail, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(save(*arrays, tail=tail))
