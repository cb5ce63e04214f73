"""What a refit in a nightly OUT tells the user."""

import numpy as np

import birchdisk
from tests.support.tables import blobs


def test_a_refit_says_that_it_ends_a_window_and_when_its_ids_are_new(tmp_path):
    lake, out = tmp_path / "in", tmp_path / "out"
    lake.mkdir()
    for day, rows in enumerate(np.split(blobs(900, 2, 3)[0], 3)):
        np.save(lake / f"{day}.npy", rows)
    birchdisk.cluster(lake / "0.npy", out, k=3)
    birchdisk.update(out, lake, out, window=2, overwrite=True)
    refit = birchdisk.cluster(lake, out, k=3, match=out, overwrite=True)
    assert any("--window 2" in note for note in refit.report["notes"])
    assert not any("new ids" in note for note in refit.report["notes"])
    refit = birchdisk.cluster(lake, out, k=3, overwrite=True)
    assert any("new ids" in note for note in refit.report["notes"])
