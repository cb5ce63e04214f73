"""What version 0.1.0 wrote keeps working.

It wrote version_0_1/out, which must never be made again with a later one:
birchdisk cluster /srv/data/visits -k 3 --scale standard --threads 1 -o /srv/data/out
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from tests.support.tables import clusters, labels, read, same_partition

EARLIER = Path(__file__).parent / "version_0_1"


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(EARLIER / "out", tmp_path / "out")


@pytest.mark.parametrize("model", ["out", "out/model.h5"])
def test_predict_gives_the_labels_that_it_gave(model, tmp_path):
    birchdisk.predict(EARLIER / model, EARLIER / "visits", tmp_path / "new")
    then, now = read(EARLIER / "out/labels.parquet"), read(tmp_path / "new/labels.parquet")
    assert list(now) == [*then, "score"]
    for name, values in then.items():
        np.testing.assert_allclose(now[name], values, rtol=1e-5, err_msg=name)


def test_update_in_place_takes_only_the_new_file_and_keeps_the_ids(out, tmp_path):
    visits = shutil.copytree(EARLIER / "visits", tmp_path / "visits")
    new = {"id": [90, 91, 92], "seconds": [0.0, 1000.0, 2000.0], "depth": [0.0, 1.0, 0.0]}
    pq.write_table(pa.table(new), visits / "day-2.parquet")
    result = birchdisk.update(out, visits, out, overwrite=True)
    assert result.model.summary.n_rows == 93
    assert labels(out).tolist() == labels(EARLIER / "out")[:3].tolist()


def test_recluster_finds_the_same_clusters_or_fewer(out, tmp_path):
    birchdisk.recluster(out, tmp_path / "three", n_clusters=3, method="ward")
    birchdisk.predict(tmp_path / "three", EARLIER / "visits", tmp_path / "labeled")
    assert same_partition(labels(tmp_path / "labeled"), labels(out))
    birchdisk.recluster(out, tmp_path / "two", n_clusters=2)
    assert sorted(clusters(tmp_path / "two")["size"]) == [30, 60]


def test_inspect_and_load_show_its_clusters_in_the_units_of_the_input(out):
    centers = clusters(out)["center"]
    np.testing.assert_allclose(birchdisk.load(out).centers, centers)
    for target in (out, out / "model.h5"):
        text = birchdisk.inspect(target)
        assert "3 clusters" in text and "90 rows" in text and f"{centers[2, 0]:.6g}" in text


def test_report_makes_its_page(out):
    page = birchdisk.report(out).read_text()
    assert "<svg" in page and "seconds" in page and "day-1.parquet" in page
