"""Finding the rows of an HDF5 dataset that were never written, where they would read as zeros.

Only an absent chunk proves it. The first write to a chunk, or to a contiguous dataset, allocates
all of it, and from then on the bytes of an unwritten row are those of a row of written zeros.
"""

import os
from array import array as compact_list
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np


def absent_rows(dataset: h5py.Dataset, axis: int) -> tuple[range, ...] | None:
    """The rows whose chunks are all absent. None if a row lacks only some, or every row does."""
    if not dataset.chunks:
        return None
    n_rows, step, starts = dataset.shape[axis], dataset.chunks[axis], compact_list("q")
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis]))
    present, counts = np.unique(starts, return_counts=True)
    across = [-(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if not len(present) or (counts < np.prod(across) // across[axis]).any():
        return None
    firsts, ends = np.append(0, present + step), np.append(present, n_rows)
    return tuple(map(range, firsts[firsts < ends].tolist(), ends[firsts < ends].tolist()))


def has_hole(dataset: h5py.Dataset) -> bool:
    """Whether the file system stores nothing for some part of a contiguous dataset.

    This is a reason for a note, and no proof: `cp --sparse` and compressing file systems turn
    written zeros into holes, and other copies fill holes in.
    """
    if dataset.file.driver == "sec2" and (start := dataset.id.get_offset()):
        with suppress(OSError), Path(dataset.file.filename).open("rb", buffering=0) as file:
            return bool(file.seek(start, os.SEEK_HOLE) < start + dataset.id.get_storage_size())
    return False
