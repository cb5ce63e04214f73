"""--resume trusts nothing that is stale or damaged."""

import os
import shutil

import h5py
import numpy as np
import pytest

import birchdisk
from birchdisk.collectors.tally import TallyCollector
from birchdisk.scratch.checkpoints import Checkpoints
from tests.support.interrupting import interrupted
from tests.support.tables import blobs, labels, labels_digest, same_partition, write


def zero_a_block(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(min(4096, path.stat().st_size // 2)))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [zero_a_block, truncate, os.unlink])
def test_damaged_draft_labels_are_written_again(tmp_path, damage):
    source = write(tmp_path / "in", blobs(70_000, 2, 3)[0])
    with interrupted(TallyCollector):
        birchdisk.cluster(source, tmp_path / "out", k=3, checkpoint_seconds=0)
    (draft,) = tmp_path.glob(".out.birchdisk/checkpoints/*/labels")
    damage(draft)
    result = birchdisk.cluster(source, tmp_path / "out", k=3, resume=True)
    assert list(result.report["checkpoints"]["resumed"]) == ["fit"]
    birchdisk.cluster(source, tmp_path / "straight", k=3)
    assert labels_digest(tmp_path / "out") == labels_digest(tmp_path / "straight")


def test_a_checkpoint_with_any_byte_changed_is_the_same_or_is_ignored(tmp_path):
    def restore(facts, arrays):
        assert facts == {"row": 7} and next(arrays["sums"]).tolist() == [0, 1, 2]
        return True

    Checkpoints(tmp_path, "run", False, 0).save(
        "stage", lambda: ({}, {"sums": [np.arange(3.0)]}), 7
    )
    (tmp_path / ".DS_Store").touch()
    path, n_ignored = tmp_path / "run/stage.zip", 0
    content = path.read_bytes()
    for position in range(len(content)):
        for mask in (1, 255):
            changed = bytes([content[position] ^ mask])
            path.write_bytes(content[:position] + changed + content[position + 1 :])
            n_ignored += not Checkpoints(tmp_path, "run", True, 0).resume("stage", restore)
    assert n_ignored > len(content)


@pytest.mark.parametrize("name", ["labels.parquet", "labels.h5", "model.h5", "clusters.parquet"])
def test_a_result_that_lost_a_file_is_not_up_to_date(tmp_path, name):
    arguments = write(tmp_path / "in", blobs(500, 2, 3)[0]), tmp_path / "out"
    options = {"k": 3, "resume": True, "labels_format": "hdf5" if "s.h5" in name else "parquet"}
    birchdisk.cluster(*arguments, **options)
    for damage in (zero_a_block, truncate, os.unlink):
        damage(tmp_path / "out" / name)
        assert not birchdisk.cluster(*arguments, **options).reused
        assert birchdisk.cluster(*arguments, **options).reused


def test_a_changed_source_of_a_virtual_dataset_is_noticed(tmp_path):
    layout = h5py.VirtualLayout((500, 2), "f8")
    layout[:] = h5py.VirtualSource(tmp_path / "source.h5", "rows", (500, 2))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_virtual_dataset("rows", layout)
    for seed in (0, 1):
        rows, truth = blobs(500, 2, 3, spread=50, seed=seed)
        with h5py.File(tmp_path / "source.h5", "w") as file:
            file["rows"] = rows
        birchdisk.cluster(tmp_path / "in.h5", tmp_path / "out", k=3, resume=True, overwrite=True)
        assert same_partition(labels(tmp_path / "out"), truth)


def test_an_input_replaced_under_the_same_size_and_time_is_noticed(tmp_path):
    for seed in (0, 1):
        rows, truth = blobs(500, 2, 3, spread=50, seed=seed)
        np.save(tmp_path / "new.npy", rows)
        os.utime(tmp_path / "new.npy", (0, 0))
        shutil.copy2(tmp_path / "new.npy", tmp_path / "in.npy")
        birchdisk.cluster(tmp_path / "in.npy", tmp_path / "out", k=3, resume=True, overwrite=True)
        assert same_partition(labels(tmp_path / "out"), truth)
