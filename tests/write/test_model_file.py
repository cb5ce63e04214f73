import shutil
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.tables import write

# Three clusters of 300, 200 and 100 rows around these centers, made with --scale standard.
VERSION_1 = Path(__file__).with_name("model-v1.h5")
CENTERS = [[0, 0], [50, 1000], [100, -1000]]


def test_a_model_of_format_version_1_opens_whole(tmp_path):
    model = birchdisk.load(VERSION_1)
    assert model.features == ("x0", "x1") and model.sizes.tolist() == [300, 200, 100]
    np.testing.assert_allclose(model.centers, CENTERS, atol=0.3)
    assert model.predict(CENTERS).tolist() == [0, 1, 2] and len(model.seen) == 1
    more = write(tmp_path / "more.parquet", np.array(CENTERS, float))
    assert birchdisk.update(VERSION_1, more, tmp_path / "out").model.sizes.tolist() == [
        301,
        201,
        101,
    ]


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path / "future.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(InputError, match=r"future\.h5 has model format version 4.*Upgrade"):
        birchdisk.load(path)


def test_damage_anywhere_is_refused_by_name_or_harmless(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "model.h5"
    expected = birchdisk.load(VERSION_1).parts()
    flipped = (
        whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(0, len(whole), 97)
    )
    n_refused = 0
    for content in (b"", whole[:-500], *flipped):
        path.write_bytes(content)
        try:
            np.testing.assert_equal(birchdisk.load(tmp_path).parts(), expected)
        except InputError as error:
            assert f"{path} is damaged" in str(error)
            n_refused += 1
    assert n_refused > 20


def test_a_refused_model_leaves_hdf5_free_for_other_threads(tmp_path):
    path = shutil.copyfile(Path(__file__).with_name("model-v1.h5"), tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.create_group("stray")
    with pytest.raises(InputError) as refusal:
        birchdisk.load(path)
    other = threading.Thread(target=lambda: h5py.File(path).close(), daemon=True)
    other.start()
    other.join(20)
    assert not other.is_alive()
    assert "is damaged" in str(refusal.value)  # which is still held, with its frames
