"""The hashes by which a file's rows are known again: from its labels, or else from the file."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from birchdisk import kernels
from birchdisk.data.source import ReadingPlan
from birchdisk.engine.job import hashed_by, opening_bytes, plan_job, seen_files
from birchdisk.engine.plan import Workload
from birchdisk.errors import BudgetError, InputError, NoRowsError
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.labels import EarlierLabels
from birchdisk.nightly.overlap import Read, Runs
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile, TableSource, find_files
from birchdisk.scratch.hash_file import HashFile, column_bytes
from birchdisk.scratch.hash_join import RowMask, unmatched_rows
from birchdisk.write.labels.row_hashes import Checksums, hashed_columns

# What is hashed, as in `SeenFile.hashed`. It starts with NO_FEATURES if only columns are.
Hashed = tuple[str, ...]
NO_FEATURES = ""


def _salt(scope: str) -> int:
    return zlib.crc32(ascii(scope).encode())


class Identities:
    """Opens each input file at most once, and reads it only if its hashes are asked for."""

    def __init__(
        self,
        files: Sequence[FoundFile],
        open_files: Callable[[Sequence[FoundFile]], TableSource],
        labels: EarlierLabels,
        settings: Settings,
        work_folder: Path,
        held_bytes: int,
    ) -> None:
        """`held_bytes` is what the process holds meanwhile, such as a model."""
        self.folder = Path(settings.run.spill_dir or work_folder)
        self.labels, self.has_scanned = labels, False
        self._found, self._open_files = {file.path: file for file in files}, open_files
        self._settings, self._held_bytes = settings, held_bytes
        self._sources: dict[str, TableSource] = {}  # by the path of each of their files
        self._hashes = HashFile(self.folder)
        self._places: dict[Hashed, dict[str, range]] = {}

    def close(self) -> None:
        self._hashes.close()

    def adopt(self, source: TableSource) -> None:
        """Use a source that is open already."""
        self._sources |= {file.path: source for file in source.files}

    def source_of(self, paths: Sequence[str]) -> TableSource | None:
        """These files as one table, in the input's order. None if they have no rows."""
        wanted = set(paths)
        sources = {self._sources.get(path) for path in paths}
        if len(sources) == 1 and (whole := sources.pop()):
            source = whole.subset(wanted, ReadingPlan(1))[0]
            source.conversion_bytes = whole.conversion_bytes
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
        totals, rows = [Checksums()] * len(files), [0] * len(files)
        for at, hashes in self._runs(files, hashed):
            totals[at] = Checksums.total([totals[at], Checksums.of(hashes, rows[at])])
            rows[at] += len(hashes)
        return totals

    def reader(
        self, files: Sequence[SeenFile], hashed: Hashed, scope: Callable[[SeenFile], str]
    ) -> Read:
        """What reads these files for a join, in which only rows of the same `scope` are equal."""
        salts = [_salt(scope(file)) for file in files]

        def read(chosen: Sequence[int], /, most_rows: int | None = None) -> Runs:
            runs = self._runs([files[at] for at in chosen], hashed, most_rows)
            if hashed[0] == NO_FEATURES:  # a key of nulls identifies nothing
                runs = ((at, hashes[hashes != 0]) for at, hashes in runs)
            return ((chosen[at], hashes ^ salts[chosen[at]]) for at, hashes in runs)

        return read

    def absent_from(self, old: SeenFile, new: Sequence[SeenFile], hashed: Hashed) -> RowMask:
        """Which rows of a labeled file are not in the `new` ones."""
        others = self.reader(new, hashed, lambda file: "")(range(len(new)))
        own = (hashes ^ _salt("") for _, hashes in self._runs([old], hashed))
        return unmatched_rows(own, old.n_rows or 0, (hashes for _, hashes in others), self.folder)

    def _runs(
        self, files: Sequence[SeenFile], hashed: Hashed, most_rows: int | None = None
    ) -> Runs:
        """Runs of hashes, each with its file's position in `files`, and in order within a file."""
        kernels.load()
        labeled = {at: file for at, file in enumerate(files) if self.are_stored(file, hashed)}
        others = {at: file for at, file in enumerate(files) if at not in labeled}
        self._scan(list(others.values()), hashed)  # now, while the caller holds little

        def stream() -> Runs:
            names = hashed[1:] if hashed[0] == NO_FEATURES else None
            yield from self.labels.hashes(labeled, names, most_rows)
            for at, file in others.items():
                place = self._places[hashed].get(file.path, range(0))[:most_rows]
                yield from ((at, hashes) for hashes in self._hashes.pieces(place))

        return stream()

    def are_stored(self, file: SeenFile, hashed: Hashed) -> bool:
        """Whether the file's labels give these hashes, so that the file itself may be gone."""
        if file.labeled_in is None:
            return False
        if hashed[0] == NO_FEATURES:
            return self.labels.has_columns(file, hashed[1:])
        return file.has_row_hashes and file.hashed == hashed

    def _opened(self, files: Sequence[SeenFile]) -> dict[TableSource, set[str]]:
        self.source_of([file.path for file in files if file.path not in self._sources])
        paths: dict[TableSource, set[str]] = {}
        for file in files:
            if source := self._sources.get(file.path):
                paths.setdefault(source, set()).add(file.path)
        return paths

    def _scan(self, files: Sequence[SeenFile], hashed: Hashed) -> None:
        places, names = self._places.setdefault(hashed, {}), set(hashed[1:])
        for whole, paths in self._opened([f for f in files if f.path not in places]).items():
            source = whole.subset(paths, ReadingPlan(1))[0]
            work = Workload(n_centers=1)
            work.process_bytes += self._held_bytes + column_bytes(source, names - {*source.kept})
            reading = plan_job("predict", self._settings, source, work).plan.reading
            quick_copy = kernels.transpose.copy_transposing
            reading = replace(reading, staging_dir=self.folder, quick_copy=quick_copy)
            places |= self._hashes.add(source, None if hashed[0] == NO_FEATURES else reading, names)
            self.has_scanned = True
