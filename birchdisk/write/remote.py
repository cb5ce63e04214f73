"""Publishing to object storage, by uploading under temporary keys and having the store copy."""

import errno
import hashlib
import io
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from birchdisk.errors import InputError
from birchdisk.filesystem import locations, objects
from birchdisk.filesystem.result_files import PENDING
from birchdisk.write.publisher import Journal, Publisher, files_below


class RemotePublisher(Publisher):
    def __init__(self, url: str, spill_dir: str | None) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "birchdisk"
        # Named after the URL, so that runs share a lock and --resume finds the checkpoints.
        name = hashlib.sha256(os.fsencode(url)).hexdigest()[:20]
        super().__init__(url, url, Path(spill_dir or cache, f".{name}.birchdisk").resolve())

    def probe(self, old_files: Sequence[str]) -> None:
        # A role that is limited to the keys below OUT may not ask about OUT's own.
        with suppress(PermissionError):
            if (entry := locations.look_up(self.location)) and not entry.is_folder:
                raise InputError(f"{self.output} is a file. Give -o a folder for the results.")
        # Before any upload, since some stores answer one by making the missing bucket.
        with suppress(FileNotFoundError):
            locations.list_folder(self._at(PENDING))
        self._write(trial := f"{PENDING}/probe", b"birchdisk")
        self._place({f"{trial}d": trial})
        self._remove_folder(PENDING)

    def make_parts_folder(self) -> str:
        folder = f"{PENDING}/parts-{uuid.uuid4().hex}"
        self._write(f"{folder}/mark", b"birchdisk")  # workers check that they see the folder
        return self._at(folder)

    def _copy_in_store(self, location: str) -> str | None:
        if locations.split(location)[0] != locations.split(self.location)[0]:
            return None
        objects.copy(location, copy := self._at(f"{PENDING}/carried/{uuid.uuid4().hex}"))
        return copy

    def _stage(self, staging: Path, parts: Mapping[str, str]) -> dict[str, str]:
        depth = len(locations.split(self.location)[1])
        put = {path: "/".join(locations.split(part)[1][depth:]) for path, part in parts.items()}
        folder = f"{PENDING}/new-{uuid.uuid4().hex}"
        for path in files_below(staging):
            put[path] = f"{folder}/{path}"
            with (staging / path).open("rb") as file:
                objects.upload(file, self._at(put[path]))
        if not self._holds_staged(put):
            raise OSError(errno.ENOENT, "Another run removed the new files", self._at(PENDING))
        return put

    def _apply(self, journal: Journal) -> None:
        if not self._holds_staged(journal.put):
            raise self._damaged()
        super()._apply(journal)

    def _holds_staged(self, put: Mapping[str, str]) -> bool:
        return set(put.values()) <= set(self._files_at(PENDING))

    def _write(self, path: str, content: bytes) -> None:
        objects.upload(io.BytesIO(content), self._at(path))

    def _place(self, put: Mapping[str, str]) -> None:
        objects.in_parallel(objects.copy, map(self._at, put.values()), map(self._at, put))

    def remove(self, paths: Sequence[str]) -> None:
        objects.in_parallel(objects.remove_file, map(self._at, paths))
        # Arrow leaves a marker in a folder that it empties, and readers would take it for data.
        for folder in {str(f) for path in paths for f in PurePosixPath(path).parents[:-1]}:
            if not self._files_at(folder):
                self._remove_folder(folder)

    def _remove_folder(self, path: str) -> None:
        objects.remove_folder(self._at(path))
