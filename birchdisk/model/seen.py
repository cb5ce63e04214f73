"""The ledger: what a model records of each file that it has taken in."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import parent_of, real_path
from birchdisk.read import FoundFile
from birchdisk.read.delta.table import Partition
from birchdisk.read.finding.discovery import HIVE_NULL

BASE = ""  # the name of the partial summary that holds the rows of the first run
_folder_of = lru_cache(2**16)(parent_of)


class SeenFile(NamedTuple):
    path: str
    n_bytes: int
    modified_ns: int
    n_rows: int | None = None  # format 1 did not record it
    checksums: tuple[Any, ...] = ()  # of its rows' hashes: the fields of `Checksums`
    # What those hashes cover: a digest of the features' and the weight's names, then kept columns.
    hashed: tuple[str, ...] = ()
    byte_checksum: str = ""  # formats 1 and 2 had only this, and not for every file
    companions: tuple[tuple[Any, ...], ...] = ()  # path, size and time of others with its values
    table: str = ""  # the root of the Delta table whose log lists it
    deletion_vector: str = ""  # a digest of the rows that this log has deleted from it
    partition: str = ""  # as in "region=eu/day=3"; empty in a flat folder
    number: int = 0  # unique within the model
    arrival: tuple[int, ...] = (0, 0)  # the update that first brought its rows, and their time
    # "expired" rows have labels, but no weight. A "copy" holds only rows of other seen files.
    state: Literal["counted", "expired", "copy"] = "counted"
    gone: bool = False  # the file was deleted; its rows stay
    # Shared by gone files and the copies that now hold their rows. A window counts the gone ones.
    compaction: int | None = None
    held_in: str = BASE  # which of the model's partial summaries has its rows
    fade: float = 1.0  # the share of its weight that --decay has left
    labeled_in: int | None = None  # the number of its part of labels/
    label_row: int | None = None  # where its labels start in that part
    labeled_as: str | None = None  # its path in that part, if that is not `path`
    has_row_hashes: bool = False  # whether its labels have them
    is_stale: bool = False  # its labels are successors of other clusters, until it is labeled again

    @classmethod
    def of(cls, file: FoundFile) -> Self:
        """What can be recorded without opening the file."""
        vector = file.deletion_vector
        return cls(
            file.path,
            file.n_bytes,
            file.modified_ns,
            table=real_path(file.table.root) if file.table else "",
            deletion_vector=digest_of([vector.unique_id]) if vector else "",
            partition=partition_name(file.partition),
            arrival=(0, file.modified_ns),
        )

    @classmethod
    def from_stored(cls, facts: dict[str, Any]) -> Self:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        return cls(**{name: frozen(value) for name, value in facts.items()})

    def stored(self) -> dict[str, Any]:
        """Without the defaults, since a model may list many thousands."""
        defaults = self._field_defaults
        return {k: v for k, v in self._asdict().items() if k not in defaults or v != defaults[k]}

    def at(self, path: str) -> Self:
        labeled_as = self.labeled_as or self.path
        return self._replace(path=path, labeled_as=None if labeled_as == path else labeled_as)

    def moved_to(self, file: "SeenFile") -> Self:
        """The same rows, in that file."""
        names = ("n_bytes", "modified_ns", "companions", "table", "deletion_vector", "partition")
        place = {name: getattr(file, name) for name in names}
        return self.at(file.path)._replace(**place, gone=False, compaction=None)

    def unlabeled(self) -> Self:
        return self._replace(labeled_in=None, label_row=None, labeled_as=None, has_row_hashes=False)

    def as_copy(self, compaction: int | None = None) -> Self:
        return self.unlabeled()._replace(state="copy", compaction=compaction, held_in=BASE)

    def has_checksums_like(self, file: "SeenFile") -> bool:
        """Whether it has checksums, of the features and the weight that `file` is read with."""
        return bool(self.checksums) and self.hashed[:1] == file.hashed[:1]

    @property
    def label_rows(self) -> range:
        """Where its labels lie in their part."""
        return range(self.label_row or 0, (self.label_row or 0) + (self.n_rows or 0))

    @property
    def folder(self) -> str:
        return _folder_of(self.path)

    @property
    def root_and_names(self) -> tuple[str, tuple[str, ...]]:
        """The folder above its partition's folders, and the names below that."""
        store, names = locations.split(self.path)
        depth = 1 + len(self.partition_keys)
        return locations.join(store, names[:-depth]), names[-depth:]

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return tuple(pair.partition("=")[0] for pair in self.partition.split("/") if pair)

    @property
    def is_compacted(self) -> bool:
        """Whether it has gone, and a copy holds its rows."""
        return self.gone and self.compaction is not None and self.state != "copy"

    @property
    def stamp(self) -> tuple[int, int, str]:
        """While this stays the same, the file is not read again."""
        return self.n_bytes, self.modified_ns, self.deletion_vector

    @property
    def unit(self) -> str:
        """The partition that it belongs to. In a flat folder each file is one."""
        return self.partition or f"file {self.number}"

    @property
    def has_rows(self) -> bool:
        """Whether it stands for rows of its own, each of which needs a label."""
        return self.state != "copy" and self.n_rows != 0

    @property
    def has_weight(self) -> bool:
        return self.state == "counted" and self.n_rows != 0 and self.fade > 0


def digest_of(values: Sequence[object]) -> str:
    return hashlib.sha256(ascii(list(values)).encode()).hexdigest()[:12]


def partition_name(partition: Partition) -> str:
    return "/".join(f"{key}={HIVE_NULL if text is None else text}" for key, text in partition)
