"""What a run tells its user about its figures and its model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.commands.run_summary import closing_summary
from birchdisk.errors import InputError

VALUES = np.random.default_rng(0).uniform(1, 2, size=(3, 200))
TRIPS = pa.table(dict(zip(("fare", "tip", "riders"), VALUES, strict=True)))


def test_an_update_by_the_first_release_can_be_inspected_and_reported(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "end_to_end/version_0_1/out", tmp_path / "o")
    rates = dict.fromkeys(["outlier_rate_before", "outlier_rate", "outlier_rate_change"], 0.0)
    drift = {"clusters": [], "appeared": [0], "vanished": [], **rates}
    report = json.loads((out / "report.json").read_text()) | {"drift": drift}
    (out / "report.json").write_text(json.dumps(report))
    assert "1 appeared (#0)" in birchdisk.inspect(out) and birchdisk.report(out).exists()


def test_sizes_are_headed_as_what_they_are():
    fitted = birchdisk.cluster(TRIPS, n_clusters=4, weight="riders", progress=False)
    text = closing_summary(fitted.report, "out")
    assert "cluster weight share" in " ".join(text.split())
    assert "estimate" not in text
    text = closing_summary(birchdisk.recluster(fitted.model, k=2, progress=False).report, "out")
    assert "estimated weight" in text and "estimated SSE" in text and "birchdisk predict" in text
    unlabeled = birchdisk.cluster(TRIPS, n_clusters=4, refine=0, progress=False)
    assert "estimated rows" in closing_summary(unlabeled.report, "out")


def test_a_missing_feature_is_not_taken_for_a_typo(tmp_path):
    model = birchdisk.cluster(TRIPS, n_clusters=2, progress=False).model
    new, path = TRIPS.rename_columns(["fare", "trip_id", "riders"]), tmp_path / "new.parquet"
    pq.write_table(new, path)
    for command, rows in (
        (birchdisk.predict, new),
        (birchdisk.predict, path),
        (birchdisk.update, path),
    ):
        with pytest.raises(InputError, match="The model needs") as raised:
            command(model, rows, tmp_path / "out", progress=False)
        assert "'tip'" in str(raised.value) and "Did you mean" not in str(raised.value)
