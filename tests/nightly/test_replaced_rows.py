"""When the rows of a file that has gone are replaced, and what --deleted changes."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from birchdisk import InputError
from tests.support.nights import (
    cluster,
    clusters_by_id,
    flat,
    ids,
    labeled,
    put,
    update,
    values,
    weight,
)
from tests.support.tables import write


@pytest.mark.parametrize("key", [None, "row_id"])
@pytest.mark.parametrize(("deleted", "back"), [("keep", [105]), ("drop", ids(1)[3:])])
def test_rows_that_return_as_their_file_goes_erase_the_others_only_if_told(key, deleted, back):
    flat(1, 2), cluster(key=key), Path("in/1.parquet").unlink(), put("again.parquet", back)
    with pytest.raises(InputError, match=r"only .* are back.*--deleted"):
        update()
    update(deleted=deleted)
    assert labeled() == (ids(1) if deleted == "keep" else back) + ids(2)
    assert weight() == len(labeled())


def test_a_file_that_is_corrected_in_part_under_a_new_name_is_replaced():
    flat(1, 2), cluster(), Path("in/1.parquet").unlink()
    rows = np.vstack([values(ids(1)[:5], seed=1), values(ids(1)[5:])])
    write(Path("in/fixed.parquet"), rows, row_id=ids(1))
    model = update().model
    assert labeled() == ids(1, 2) and weight() == 60
    assert clusters_by_id()[100] == model.predict(rows)[0]


def test_deleted_drop_makes_the_model_mirror_the_folder():
    flat(1, 2)
    cluster(deleted="drop")
    Path("in/1.parquet").unlink()
    update()
    assert weight() == 30 and labeled() == ids(2)


def test_keep_counts_rows_that_return_once_though_some_of_them_repeat():
    rows = values([*ids(1), 100])
    write(Path("in/1.parquet"), rows), cluster(deleted="keep"), shutil.rmtree("in")
    write(Path("in/erased.parquet"), np.delete(rows, 5, axis=0))
    assert update().model.summary.n_rows == 31 == len(pq.read_table("out/labels"))


def test_a_redelivered_row_does_not_take_the_rest_of_an_expired_file():
    flat(1, 2), cluster(), Path("in/1.parquet").unlink(), update()
    put("3.parquet", [107, *ids(3)])
    with pytest.raises(InputError, match="only 1 of its 30 rows are back"):
        update()
    update(deleted="keep")
    assert labeled() == ids(1, 2, 3) and weight() == 90


def test_a_name_that_is_used_again_replaces_only_the_rows_that_return():
    flat(1, 2), cluster(), Path("in/2.parquet").unlink(), update()
    put("2.parquet", ids(2)[:20], seed=1)
    with pytest.raises(InputError, match="identifiers recur"):
        update()
    put("2.parquet", ids(2)[:20] * 2, seed=1)
    with pytest.raises(InputError, match="its name is back"):
        update()
    put("2.parquet", ids(3))
    update()
    assert weight() == 90 and labeled() == ids(1, 2, 3)
