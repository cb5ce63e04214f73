"""Rows without identifiers that are equal by chance must cost no label."""

from pathlib import Path

import pyarrow.parquet as pq

from tests.support.nights import cluster, update, values
from tests.support.tables import write


def test_an_erasure_in_one_file_takes_no_label_from_another_that_has_expired():
    common, repeated = 1000, 1001
    days = {"0": [*range(30), common, repeated, repeated], "1": [*range(100, 130), common]}
    for name, rows in days.items():
        write(Path("in", f"{name}.parquet"), values(rows))
    cluster(deleted="keep")
    write(Path("in/2.parquet"), values(range(200, 230)))
    update(window=1)
    Path("in/0.parquet").unlink()
    update()
    write(Path("in/1.parquet"), values(days["1"][1:]))
    write(Path("in/3.parquet"), values([5, *range(300, 329)]))
    update()
    assert len(pq.read_table("out/labels")) == 33 + 30 + 30 + 30
