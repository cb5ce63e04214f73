"""Saving a run's state now and then, so that `--resume` can go on from it."""

import json
import shutil
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from birchdisk.data import paging
from birchdisk.filesystem.durable import replacing

Facts = dict[str, Any]
Snapshot = tuple[Facts, dict[str, Iterable[np.ndarray]]]  # each array comes in pieces
SavedArrays = Mapping[str, Iterator[np.ndarray]]

_MIN_SECONDS, _MAX_SECONDS = 1.0, 600.0
_FIRST_SECONDS = 5.0  # a run that is cut short sooner loses next to nothing
_SHARE_AT_RISK = 0.05  # of the run so far; each checkpoint of the labels ends a row group
_SECONDS_PER_SECOND_SPENT = 40  # so checkpoints take about 2.5% of a run


class Checkpoints:
    """Named stages, each a zip of JSON facts and arrays. Only the same run's are ever loaded."""

    def __init__(self, folder: Path, fingerprint: str, resume: bool, seconds: float | None) -> None:
        self.folder, self._fixed_seconds = folder / fingerprint, seconds
        self._began = time.monotonic()
        self._due_at = self._began + (_FIRST_SECONDS if seconds is None else seconds)
        self._deferred: dict[str, tuple[Callable[[], Snapshot], int | None]] = {}
        self.n_saved, self.seconds = 0, 0.0
        self.discarded = False
        self.resumed: dict[str, int | None] = {}  # the row that each stage went on from
        for other in folder.iterdir() if folder.exists() else []:
            if not other.is_dir():
                other.unlink()
            elif not resume or other != self.folder:
                self.discarded = resume
                shutil.rmtree(other)
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    @property
    def any_saved(self) -> bool:
        return any(self.folder.glob("*.zip"))

    def save_when_due(
        self, stage: str, snapshot: Callable[[], Snapshot], row: int | None = None
    ) -> None:
        """Save a finished stage, now or with the next checkpoint: a short run writes none."""
        self._deferred[stage] = snapshot, row
        if self.due:
            self.save(stage, snapshot, row)

    def save(self, stage: str, snapshot: Callable[[], Snapshot], row: int | None = None) -> None:
        started = time.monotonic()
        for name, (take, at_row) in (self._deferred | {stage: (snapshot, row)}).items():
            facts, arrays = take()
            self._write(name, facts | {"row": at_row}, arrays)
        self._deferred = {}
        spent = time.monotonic() - started
        self.n_saved, self.seconds = self.n_saved + 1, self.seconds + spent
        by_age = min((started - self._began) * _SHARE_AT_RISK, _MAX_SECONDS)
        by_cost = max(_MIN_SECONDS, by_age, _SECONDS_PER_SECOND_SPENT * spent)
        pause = by_cost if self._fixed_seconds is None else self._fixed_seconds
        self._due_at = time.monotonic() + pause

    def resume(self, stage: str, restore: Callable[[Facts, SavedArrays], bool]) -> Facts | None:
        """Offer the stage, if it is undamaged, to `restore`. Returns its facts if that takes it."""
        path = self.folder / f"{stage}.zip"
        try:
            with zipfile.ZipFile(path) as archive:
                facts, counts = json.loads(archive.read("facts.json"))
                if archive.testzip() or len(archive.namelist()) != 1 + sum(counts.values()):
                    return None
        except Exception:  # a damaged zip file can raise nearly anything
            return None

        def pieces(name: str) -> Iterator[np.ndarray]:
            for index in range(counts[name]):
                with zipfile.ZipFile(path) as archive, archive.open(f"{name}/{index}") as member:
                    piece = np.lib.format.read_array(member, allow_pickle=False)
                yield piece

        if not restore(facts, {name: pieces(name) for name in counts}):
            return None
        self.resumed[stage] = facts["row"]
        return facts

    def _write(self, stage: str, facts: Facts, arrays: Mapping[str, Iterable[np.ndarray]]) -> None:
        counts = dict.fromkeys(arrays, 0)
        with (
            replacing(self.folder / f"{stage}.zip") as draft,
            zipfile.ZipFile(draft, "w") as archive,
        ):
            for name, pieces in arrays.items():
                for piece in pieces:
                    with archive.open(f"{name}/{counts[name]}", "w", force_zip64=True) as member:
                        _write_array(member, piece)
                    counts[name] += 1
            archive.writestr("facts.json", json.dumps([facts, counts]))


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    """In the .npy format, without bringing all of a paged array into memory."""
    header = np.lib.format.header_data_from_array_1_0(array) | {"fortran_order": False}
    np.lib.format.write_array_header_1_0(file, header)
    for _, piece in paging.pieces(np.atleast_1d(array)):
        file.write(piece.tobytes())
