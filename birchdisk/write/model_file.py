"""model.h5: JSON facts and plain arrays, with a format version and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from birchdisk.data.paging import pieces
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.deferred_errors import DeferredErrorFile
from birchdisk.filesystem.result_files import JOURNAL, MODEL

FORMAT = b"birchdisk-model"


def find_model(given: str) -> locations.Entry:
    """The model file that `given`, a file or an OUT folder, names."""
    entry = locations.look_up(locations.locate(given))
    if entry is not None and entry.is_folder:
        folder = entry.location
        entry = locations.look_up(locations.join(folder, (MODEL,)))
        if entry is None and locations.look_up(locations.join(folder, (JOURNAL,))):
            raise InputError(
                f"The first result of {given} is not all in place yet. Wait for the run that "
                "writes it, or if that has failed, run it again with --resume."
            )
    if entry is None:
        raise InputError(f"There is no model at {given}. Name a {MODEL}, or the OUT that holds it.")
    return entry


def is_model(given: str) -> bool:
    """Whether `given` is meant as a model, whole or not."""
    try:
        location = find_model(given).location
    except InputError:
        return False
    head = locations.read_bytes(location, 4096)
    return head.startswith(b"\x89HDF") and FORMAT in head


def write_model(
    path: Path, version: int, facts: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    import h5py

    arrays = arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
    stream = DeferredErrorFile(path, "w+")
    with stream.reporting(), stream, h5py.File(stream, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = version
        file.attrs["crc32"] = _checksum(arrays)
        for name, array in arrays.items():
            dataset = file.create_dataset(name, array.shape, array.dtype)
            for run, piece in pieces(array):
                dataset[run] = piece


def read_model(
    given: str, newest_version: int
) -> tuple[int, dict[str, Any], dict[str, np.ndarray]]:
    """The format version, the facts and the arrays, as they are stored."""
    import h5py

    entry = find_model(given)
    damaged = InputError(
        f"{entry.location} is damaged, or is not a birchdisk model. "
        "Restore it from a copy, or run birchdisk cluster again. In a nightly OUT, birchdisk "
        "rollback brings back the one before it."
    )
    with locations.open_binary(entry.location) as stream:
        try:
            with h5py.File(stream, "r") as file:
                if file.attrs["format"] != FORMAT:
                    raise damaged
                if (version := int(file.attrs["format_version"])) > newest_version:
                    raise InputError(
                        f"{entry.location} has model format version {version}, which is newer "
                        f"than this birchdisk reads ({newest_version}). Upgrade birchdisk."
                    )
                # Copied first: h5py's own iterator, left midway by an error, keeps h5py's lock.
                members = dict(file.items())
                if sum(dataset.nbytes for dataset in members.values()) > entry.n_bytes:
                    raise damaged
                arrays = {name: dataset[...] for name, dataset in members.items()}
                if _checksum(arrays) != file.attrs["crc32"]:
                    raise damaged
            return version, json.loads(arrays.pop("facts").tobytes()), arrays
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            if getattr(error, "errno", None) and locations.is_url(entry.location):
                raise
            raise damaged from error


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        for _, piece in pieces(arrays[name]):
            checksum = zlib.crc32(np.ascontiguousarray(piece).reshape(-1).data, checksum)
    return checksum
