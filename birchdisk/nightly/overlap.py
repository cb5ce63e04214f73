"""Which rows files have in common, by an exact join of their hashes.

Bloom filters and sketches only spare the join the rows and files that cannot matter. Files are
named by their positions, and `read` gives the hashes of those that it is asked for.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Flags, Indices
from birchdisk.scratch.hash_join import count_hashes
from birchdisk.write.labels.row_hashes import SKETCH_HASHES

_MAX_FILTER_WORDS = 2**20  # 8 MiB
Runs = Iterator[tuple[int, Indices]]
Read = Callable[[Sequence[int]], Runs]


@dataclass
class Overlap:
    """How the rows of one file occur among those of the files on the other side of a join."""

    others: set[int] = field(default_factory=set)
    n_shared: int = 0  # of its rows are there
    is_covered: bool = True  # all of its rows are there
    is_balanced: bool = True  # and each just as often
    has_repeats: bool = False  # some row occurs twice on its side, or in a file that stays
    is_in_staying: bool = False  # some row occurs in a file that stays
    has_single_match: bool = False  # some row that is not repeated occurs there just once


class _BloomFilter:
    def __init__(self, n_rows: int) -> None:
        n_words = 1 << (n_rows // 2).bit_length()  # which passes at most 1 in 2,000 other rows
        self._bitmap = np.zeros(min(n_words, _MAX_FILTER_WORDS), np.int64)

    def add(self, hashes: Indices) -> None:
        kernels.ledger.set_bits(hashes, self._bitmap)

    def passed(self, hashes: Indices) -> Indices:
        found: Flags = np.empty(len(hashes), np.bool_)
        kernels.ledger.test_bits(hashes, self._bitmap, np.empty_like(hashes), found)
        return hashes[found]


def sharing(new: range, n_new_rows: int, read: Read, folder: Path) -> set[int]:
    """The files, old or `new`, that have a row of another new one. The old ones come first."""
    new_runs, old_runs = read(new), read(range(new.start))
    once, twice = _BloomFilter(n_new_rows), _BloomFilter(n_new_rows)
    for _, hashes in new_runs:
        twice.add(once.passed(hashes))
        once.add(hashes)

    def candidates() -> Runs:
        for file, hashes in old_runs:
            twice.add(passed := once.passed(hashes))
            yield file, passed
        yield from ((file, twice.passed(hashes)) for file, hashes in read(new))

    found: set[int] = set()
    for lines in count_hashes(candidates(), folder):
        is_new = lines.files >= new.start
        found.update(_any_of(lines.files, lines.total(is_new) > is_new))
    return found


def overlaps(n_old: int, new: range, read: Read, folder: Path) -> dict[int, Overlap]:
    """For the first `n_old` files and the `new` ones, their overlaps with the other side.

    The files between the two stay. A row that they have as well is a repeated one.
    """
    found = {file: Overlap() for file in range(new.stop)}
    for lines in count_hashes(read(range(new.stop)), folder):
        files, counts, groups = lines
        is_old, is_new = files < n_old, files >= new.start
        in_new, in_old = lines.total(counts * is_new), lines.total(counts * is_old)
        here, there = np.where(is_new, in_new, in_old), in_old * is_new + in_new * is_old
        is_in_staying = lines.total(~is_old & ~is_new) > 0
        is_repeated = (here > 1) | is_in_staying
        for file in _any_of(files, is_in_staying):
            found[file].is_in_staying = True
        for file in _any_of(files, there < counts):
            found[file].is_covered = False
        for file in _any_of(files, (there != counts) & (there != here)):
            found[file].is_balanced = False
        for file in _any_of(files, is_repeated):
            found[file].has_repeats = True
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


def repeating(sketches: Sequence[Sequence[int]], n_old: int, read: Read, folder: Path) -> set[int]:
    """The new files whose rows all occur in earlier ones; then, of the rest, all in later ones.

    Each row must occur there just as often, or few distinct values would make every file a copy.
    """
    files, found = range(len(sketches)), set[int]()
    suspects = {1: set(files[n_old:]), -1: set(files)}  # by the direction in which they may repeat
    for n_probes in (1, SKETCH_HASHES):  # the least hash alone clears most files, with no reading
        if probes := {file: sketches[file][:n_probes] for file in suspects[1] | suspects[-1]}:
            owners, first, last = _occurrences(probes, sketches, n_old, read)
            suspects[1].difference_update(_any_of(owners, first >= owners))
            suspects[-1].difference_update(_any_of(owners, (last <= owners) | (last < n_old)))
    for direction in (1, -1):
        if suspects[direction] - found:
            rest = [file for file in files if file not in found][::direction]
            found |= _repeating_earlier(rest, suspects[direction] - found, read, folder)
    return found


def _occurrences(
    probes: dict[int, Sequence[int]], sketches: Sequence[Sequence[int]], n_old: int, read: Read
) -> tuple[Indices, Indices, Indices]:
    """For each probe: its file, and the first and the last file that has it.

    A sketch has all of a file's hashes up to its greatest, so only greater probes make it be read.
    The probes of old files are sought only in new ones.
    """
    owners = np.repeat(list(probes), list(map(len, probes.values())))
    values = np.array([value for own in probes.values() for value in own], np.int64)
    distinct, probe_of = np.unique(values, return_inverse=True)
    in_old, in_new = values[owners >= n_old].max(initial=-(2**63)), values.max()
    unread = [
        file
        for file, sketch in enumerate(sketches)
        if len(sketch) == SKETCH_HASHES and sketch[-1] < (in_old if file < n_old else in_new)
    ]
    (bloom := _BloomFilter(8 * len(distinct))).add(distinct)
    first, last = np.full(len(distinct), len(sketches)), np.full(len(distinct), -1)
    known = (np.array(sketch, np.int64) for sketch in sketches)
    for file, hashes in chain(enumerate(known), read(unread)):
        at = np.searchsorted(distinct, passed := bloom.passed(hashes)) % len(distinct)
        at = at[distinct[at] == passed]
        first[at], last[at] = np.minimum(first[at], file), np.maximum(last[at], file)
    return owners, first[probe_of], last[probe_of]


def _repeating_earlier(
    files: Sequence[int], suspects: set[int], read: Read, folder: Path
) -> set[int]:
    ranks, found = {file: rank for rank, file in enumerate(files)}, set(suspects)
    bloom = _BloomFilter(4 * _MAX_FILTER_WORDS)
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
