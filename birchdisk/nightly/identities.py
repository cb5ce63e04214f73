"""The hashes by which a file's rows are known again: from its labels, or else from the file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Indices
from birchdisk.data.source import ReadingPlan
from birchdisk.engine.job import hashed_by, plan_job, seen_files
from birchdisk.engine.opening import opening_bytes
from birchdisk.engine.plan import Workload
from birchdisk.errors import BudgetError, InputError, NoRowsError
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.labels import EarlierLabels
from birchdisk.nightly.overlap import Read, Runs, sharing
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile, InputSource, find_files
from birchdisk.scratch.hash_join import RowMask, unmatched_rows
from birchdisk.write.labels.hash_file import HashFile, column_bytes
from birchdisk.write.labels.row_hashes import Checksums, Range, hashed_columns

# What is hashed, as in `SeenFile.hashed`. It starts with NO_FEATURES if only columns are.
Hashed = tuple[str, ...]
NO_FEATURES = ""
_ANY_WORD = (-(2**63), 2**63 - 1)


class Identities:
    """Opens each input file at most once, and reads it only if its hashes are asked for."""

    def __init__(
        self,
        files: Sequence[FoundFile],
        open_files: Callable[[Sequence[FoundFile]], InputSource],
        labels: EarlierLabels,
        settings: Settings,
        work_folder: Path,
        held_bytes: int,
    ) -> None:
        """`held_bytes` is what the process holds meanwhile, such as a model."""
        self.folder = Path(settings.run.spill_dir or work_folder)
        self.labels, self.has_scanned = labels, False
        self.key: Hashed = (NO_FEATURES, *settings.input.key)
        self._found, self._open_files = {file.path: file for file in files}, open_files
        self._settings, self._held_bytes = settings, held_bytes
        self._sources: dict[str, InputSource] = {}  # by the path of each of their files
        self._hashes = HashFile(self.folder)
        self._places: dict[Hashed, dict[str, range]] = {}

    def close(self) -> None:
        self._hashes.close()

    def adopt(self, source: InputSource) -> None:
        """Use a source that is open already."""
        self._sources |= {file.path: source for file in source.files}

    def source_of(self, paths: Sequence[str]) -> InputSource | None:
        """These files as one table, in the input's order. None if they have no rows."""
        wanted = set(paths)
        sources = {self._sources.get(path) for path in paths}
        if len(sources) == 1 and (whole := sources.pop()):
            source = whole.subset(wanted, ReadingPlan(1))[0]
            return source if source.n_rows else None
        if unnamed := sorted(wanted - self._found.keys()):
            others = find_files(unnamed, opening_bytes(self._settings))
            self._found |= {file.path: file for file in others}
        try:
            files = [file for file in self._found.values() if file.path in wanted]
            opened = self._open_files(files) if files else None
        except NoRowsError:
            return None
        if opened:
            self.adopt(opened)
        return opened

    def can_open(self, files: Sequence[SeenFile]) -> bool:
        try:
            self._opened(files)
        except BudgetError:
            raise
        except InputError:
            return False
        return True

    def describe(self, files: Sequence[FoundFile]) -> list[SeenFile]:
        """The files with their numbers of rows."""
        source = self.source_of([file.path for file in files])
        found = (
            {f.path: f for f in seen_files(source, self._settings) if f.n_rows} if source else {}
        )
        return [found.get(file.path) or SeenFile.of(file)._replace(n_rows=0) for file in files]

    def all_columns(self, files: Sequence[SeenFile]) -> Hashed:
        """What hashes every value of these files, and not only those that a run reads."""
        names: set[str] = set()
        for source in self._opened(files):
            texts = source.categories.keys()  # whose rare values all make the same features
            names.update(hashed_columns(source, [*source.left_out, *texts]))
        return hashed_by(source, self._settings)[0], *sorted(names)

    def checksums(self, files: Sequence[SeenFile], hashed: Hashed) -> list[Checksums]:
        """Those on record, or else taken now."""
        totals = [Checksums(*(file.checksums if file.hashed == hashed else ())) for file in files]
        rows = {at: 0 for at, total in enumerate(totals) if not total.sketch}
        for at, hashes in self.reader(files, hashed)(list(rows)):
            totals[at] = Checksums.total([totals[at], Checksums.of(hashes, rows[at])])
            rows[at] += len(hashes)
        return totals

    def near(
        self, files: Sequence[SeenFile], others: Sequence[SeenFile], hashed: Hashed
    ) -> list[SeenFile]:
        """Those of the `files` whose zone maps let them share a row with another of the `others`.

        With identifiers or times that grow, that spares a night reading any earlier row.
        """
        if not (files and others):
            return []
        both = [*files, *others]
        # Texts become words of any size, so reading their ranges would gain nothing.
        names = [
            name
            for name in hashed[1:]
            if hashed[0] == NO_FEATURES or any(_is_narrow(_range(file, name)) for file in both)
        ]
        own, theirs = np.split(self._ranges(both, names), [len(files)], axis=1)
        counts = np.full(len(files), len(others))  # of ranges that overlap, in the best column
        for (least, most), (starts, ends) in zip(own.mT, np.sort(theirs.mT), strict=True):
            n_started, n_ended = starts.searchsorted(most, "right"), ends.searchsorted(least)
            counts = np.minimum(counts, n_started - n_ended)
        among = set(others)
        return [file for file, n in zip(files, counts, strict=True) if n > (file in among)]

    def sharing(
        self, files: Sequence[SeenFile], others: Sequence[SeenFile], hashed: Hashed
    ) -> list[SeenFile]:
        """Those of the `files` that have a row of another of the `others`."""
        files = self.near(files, others, hashed)
        if not (others := self.near(others, files, hashed)):
            return []
        numbers = {file.number for file in others}
        both = [*(file for file in files if file.number not in numbers), *others]
        new, n_rows = range(len(both))[-len(others) :], sum(file.n_rows or 0 for file in others)
        found = sharing(new, n_rows, self.reader(both, hashed), self.folder)
        numbers = {both[at].number for at in found}
        return [file for file in files if file.number in numbers]

    def reader(self, files: Sequence[SeenFile], hashed: Hashed) -> Read:
        """What reads these files for a join."""

        def read(chosen: Sequence[int]) -> Runs:
            runs = self._runs({at: files[at] for at in chosen}, hashed)
            if hashed[0] == NO_FEATURES:  # a key of nulls identifies nothing
                return ((at, hashes[hashes != 0]) for at, hashes in runs)
            return runs

        return read

    def absent_from(self, old: SeenFile, new: Sequence[SeenFile], hashed: Hashed) -> RowMask:
        """Which rows of a labeled file are not in the `new` ones. Null keys go by their values."""
        others, runs = self.reader(new, hashed)(range(len(new))), self._runs({0: old}, hashed)
        if hashed == self.key and old.has_row_hashes and self.has_null_keys(old):
            alike = [file for file in new if file.hashed[:1] == old.hashed[:1]]
            others = chain(others, self.reader(alike, old.hashed)(range(len(alike))))
            runs = self.labels.hashes({0: old}, hashed[1:], fills_nulls=True)
        own = (hashes for _, hashes in runs)
        return unmatched_rows(own, old.n_rows or 0, (hashes for _, hashes in others), self.folder)

    def starts_with_repeats(self, file: SeenFile, hashed: Hashed) -> bool:
        """Whether its first rows prove that these hashes are not unique, as of a category."""
        runs = islice(self.reader([file], hashed)([0]), 1)
        return any(len(np.unique(hashes)) < len(hashes) for _, hashes in runs)

    def has_null_keys(self, file: SeenFile) -> bool:
        runs = self.reader([file], self.key)([0])
        return sum(len(hashes) for _, hashes in runs) != file.n_rows

    def has_key(self, file: SeenFile) -> bool:
        return len(self.key) > 1 and self.are_stored(file, self.key)

    def are_stored(self, file: SeenFile, hashed: Hashed) -> bool:
        """Whether the file's labels give these hashes, so that the file itself may be gone."""
        if file.labeled_in is None:
            return False
        if hashed[0] == NO_FEATURES:
            return self.labels.has_columns(file, hashed[1:])
        return file.has_row_hashes and file.hashed == hashed

    def scan(self, files: Sequence[SeenFile], hashed: Hashed) -> None:
        """Hash these files' rows, unless that was done. It costs least for many at once."""
        kernels.load()
        places, names = self._places.setdefault(hashed, {}), set(hashed[1:])
        for whole, paths in self._opened([f for f in files if f.path not in places]).items():
            source = whole.subset(paths, ReadingPlan(1))[0]
            work = Workload(n_centers=1)
            work.process_bytes += self._held_bytes + column_bytes(source, names - {*source.kept})
            reading = plan_job("predict", self._settings, source, work).plan.reading
            quick_copy = kernels.transpose.copy_to_rows
            reading = replace(reading, staging_dir=self.folder, quick_copy=quick_copy)
            places |= self._hashes.add(source, None if hashed[0] == NO_FEATURES else reading, names)
            self.has_scanned |= hashed[0] != NO_FEATURES

    def _runs(self, files: Mapping[int, SeenFile], hashed: Hashed) -> Runs:
        """Runs of hashes, each with its file's key in `files`, and in order within a file."""
        labeled = {at: file for at, file in files.items() if self.are_stored(file, hashed)}
        others = {at: file for at, file in files.items() if at not in labeled}
        self.scan(list(others.values()), hashed)  # now, while the caller holds little
        places = {at: self._places[hashed].get(f.path, range(0)) for at, f in others.items()}
        return chain(
            self.labels.hashes(labeled, hashed[1:] if hashed[0] == NO_FEATURES else ()),
            ((at, run) for at, place in places.items() for run in self._hashes.pieces(place)),
        )

    def _ranges(self, files: Sequence[SeenFile], names: Sequence[str]) -> Indices:
        """For each column, each file's range. Only files that were never labeled are read."""
        unread = {f for f in files if f.labeled_in is None and not (f.gone or f.checksums)}
        unknown = [f for f in unread if any((f.path, n) not in self._hashes.ranges for n in names)]
        self.scan(unknown, (NO_FEATURES, *names))
        ranges = [
            self._hashes.ranges.get((f.path, name), _ANY_WORD) if f in unread else _range(f, name)
            for name in names
            for f in files
        ]
        return np.array(ranges, np.int64).reshape(len(names), len(files), 2)

    def _opened(self, files: Sequence[SeenFile]) -> dict[InputSource, set[str]]:
        self.source_of([file.path for file in files if file.path not in self._sources])
        paths: dict[InputSource, set[str]] = {}
        for file in files:
            if source := self._sources.get(file.path):
                paths.setdefault(source, set()).add(file.path)
        return paths


def _range(file: SeenFile, name: str) -> Range:
    """The range of a column, as far as it is on record."""
    ranges = dict(zip(file.hashed[1:], Checksums(*file.checksums).ranges, strict=False))
    return ranges.get(name, _ANY_WORD)


def _is_narrow(words: Range) -> bool:
    return words[1] - words[0] < 2**62
