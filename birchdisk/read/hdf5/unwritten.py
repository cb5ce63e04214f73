"""Finding the rows of an HDF5 dataset that were never written, where its fill value is zero.

Only an absent chunk proves it. The first write to a chunk, or to a contiguous dataset, allocates
all of it, and an unwritten row then has the bytes of a row of written zeros.
"""

from array import array as compact_list

import h5py
import numpy as np

from birchdisk.read.part import PIECE_BYTES


def absent_rows(dataset: h5py.Dataset, axis: int) -> tuple[range, ...] | None:
    """The rows whose chunks are all absent. None if a row lacks only some, or every row does.

    Writing seldom stops at a chunk's end, so the rows of zeros just before an absent one count too.
    """
    if not dataset.chunks:
        return None
    n_rows, step, starts = dataset.shape[axis], dataset.chunks[axis], compact_list("q")
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis]))
    present, counts = np.unique(starts, return_counts=True)
    across = [-(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if not len(present) or (counts < np.prod(across) // across[axis]).any():
        return None
    firsts, ends = np.append(0, present + step), np.append(present, n_rows)
    gaps = zip(firsts[firsts < ends].tolist(), ends[firsts < ends].tolist(), strict=True)
    return tuple(range(_start_of_zeros(dataset, axis, first, step), end) for first, end in gaps)


def _start_of_zeros(dataset: h5py.Dataset, axis: int, end: int, chunk_rows: int) -> int:
    """Where the rows of zeros begin that end the chunk before row `end`. Its first is written."""
    least = max(end - chunk_rows + 1, 0)
    step = PIECE_BYTES * dataset.shape[axis] // dataset.nbytes + 1
    while end > least and not dataset.dtype.hasobject:
        start = max(end - step, least)
        rows = np.ascontiguousarray(dataset[:, start:end].T if axis else dataset[start:end])
        if len(filled := np.flatnonzero(rows.view(np.uint8).reshape(len(rows), -1).any(axis=1))):
            return start + int(filled[-1]) + 1
        end = start
    return end
