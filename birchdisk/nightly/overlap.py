"""Which rows files have in common, by an exact join of their hashes.

Bloom filters and probes only spare the join the rows and files that cannot matter. Files are named
by their positions, and `read` gives the hashes of those that it is asked for.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Flags, Indices
from birchdisk.scratch.hash_join import count_hashes

_MOST_FILTER_WORDS = 2**20  # 8 MiB
_PROBES_PER_FILE, _MOST_PROBES = 32, 2**18
Runs = Iterator[tuple[int, Indices]]


class Read(Protocol):
    def __call__(self, chosen: Sequence[int], /, most_rows: int | None = None) -> Runs: ...


@dataclass
class Overlap:
    """How the rows of one file occur among those of the files on the other side of a join."""

    others: set[int] = field(default_factory=set)
    n_shared: int = 0  # of its rows are there
    is_covered: bool = True  # all of its rows are there
    is_balanced: bool = True  # and each just as often
    has_repeats: bool = False  # some row occurs twice in it, or in a bystander
    repeats_peers: bool = False  # some row occurs in another file of its own side
    has_single_match: bool = False  # some row that is not repeated occurs there just once


class _BloomFilter:
    def __init__(self, n_rows: int) -> None:
        n_words = 1 << (n_rows // 4).bit_length()  # which passes at most 1 in 200 other rows
        self._bitmap = np.zeros(min(n_words, _MOST_FILTER_WORDS), np.int64)

    def add(self, hashes: Indices) -> None:
        kernels.ledger.set_bits(hashes, self._bitmap)

    def passed(self, hashes: Indices) -> Indices:
        found: Flags = np.empty(len(hashes), np.bool_)
        kernels.ledger.test_bits(hashes, self._bitmap, found)
        return hashes[found]


def sharing(old: range, new: range, n_new_rows: int, read: Read, folder: Path) -> list[int]:
    """The `old` files that have any row of the `new` ones, whose positions come after theirs."""
    if not (old and new):
        return []
    new_runs, old_runs = read(new), read(old)
    in_new, in_both = _BloomFilter(n_new_rows), _BloomFilter(n_new_rows)
    for _, hashes in new_runs:
        in_new.add(hashes)

    def candidates() -> Runs:
        for file, hashes in old_runs:
            in_both.add(passed := in_new.passed(hashes))
            yield file, passed
        yield from ((file, in_both.passed(hashes)) for file, hashes in read(new))

    found: set[int] = set()
    for lines in count_hashes(candidates(), folder):
        is_new = lines.files >= new.start
        found.update(np.unique(lines.files[~is_new & (lines.total(is_new) > 0)]).tolist())
    return sorted(found)


def overlaps(
    old: Sequence[int], bystanders: Sequence[int], new: range, read: Read, folder: Path
) -> dict[int, Overlap]:
    """For each old and new file, its overlap with those of the other side.

    The `bystanders` lie between the two. A row that they have as well is a repeated one.
    """
    found = {file: Overlap() for file in (*old, *bystanders, *new)}
    for lines in count_hashes(chain(read(old), read(bystanders), read(new)), folder):
        files, counts, groups = lines
        is_old, is_new = files <= max(old), files >= new.start
        in_new, in_old = lines.total(counts * is_new), lines.total(counts * is_old)
        here, there = np.where(is_new, in_new, in_old), in_old * is_new + in_new * is_old
        is_repeated = (counts > 1) | (lines.total(~is_old & ~is_new) > 0)
        for file in _any_of(files, there < counts):
            found[file].is_covered = False
        for file in _any_of(files, (there != counts) & (there != here)):
            found[file].is_balanced = False
        for file in _any_of(files, is_repeated):
            found[file].has_repeats = True
        for file in _any_of(files, here > counts):
            found[file].repeats_peers = True
        n_shared = np.bincount(files, np.minimum(counts, there))
        for file in np.flatnonzero(n_shared).tolist():
            found[file].n_shared += int(n_shared[file])
        for file in _any_of(files, ~is_repeated & (there == 1)):
            found[file].has_single_match = True
        # The lines of a hash start with an old file, and end with a new one.
        ends = np.searchsorted(groups, groups + ~is_new) - ~is_new
        for pair in np.unique((files * new.stop + files[ends])[there > 0]).tolist():
            file, other = divmod(pair, new.stop)
            found[file].others.add(other)
            found[other].others.add(file)
    return found


def repeating(files: Sequence[int], read: Read, folder: Path) -> set[int]:
    """The files whose rows all occur in earlier ones; then, of the rest, all in later ones.

    Each row must occur there just as often, or few distinct values would make every file a copy.
    """
    suspects, found = _suspects(files, read), set[int]()
    for direction in (1, -1):
        if suspects[direction] - found:
            rest = [file for file in files if file not in found][::direction]
            found |= _repeating_earlier(rest, suspects[direction] - found, read, folder)
    return found


def _suspects(files: Sequence[int], read: Read) -> dict[int, set[int]]:
    """The files whose first few rows all occur in earlier files (1), or in later ones (-1)."""
    heads = list(read(files, max(min(_PROBES_PER_FILE, _MOST_PROBES // len(files)), 1)))
    owners = np.concatenate([np.full(len(hashes), file) for file, hashes in heads])
    probes, probe_of = np.unique(np.concatenate([one for _, one in heads]), return_inverse=True)
    (bloom := _BloomFilter(16 * len(probes))).add(probes)
    first, last = np.full(len(probes), max(files)), np.full(len(probes), min(files))
    for file, hashes in read(files):
        passed = np.unique(bloom.passed(hashes))
        at = np.searchsorted(probes, passed) % len(probes)
        at = at[probes[at] == passed]
        first[at], last[at] = np.minimum(first[at], file), np.maximum(last[at], file)
    return {
        1: set(files).difference(_any_of(owners, first[probe_of] >= owners)),
        -1: set(files).difference(_any_of(owners, last[probe_of] <= owners)),
    }


def _repeating_earlier(
    files: Sequence[int], suspects: set[int], read: Read, folder: Path
) -> set[int]:
    ranks, found = {file: rank for rank, file in enumerate(files)}, set(suspects)
    bloom = _BloomFilter(4 * _MOST_FILTER_WORDS)
    for _, hashes in read(sorted(suspects)):
        bloom.add(hashes)
    runs = ((ranks[file], bloom.passed(hashes)) for file, hashes in read(sorted(files)))
    for lines in count_hashes(runs, folder):
        before = lines.total_before()
        # A second copy has the rows of the file before it, and half as many as all before it.
        is_repeated = (before == lines.counts) | (np.roll(lines.counts, 1) == lines.counts)
        found -= {files[rank] for rank in _any_of(lines.files, ~is_repeated | (before == 0))}
    return found


def _any_of(files: Indices, flags: Flags) -> Iterable[int]:
    """The files that have a flagged line."""
    return np.flatnonzero(np.bincount(files[flags])).tolist()
