"""Delta tables: the files that hold the current rows, and what the log says of their columns."""

import importlib.util
import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from birchdisk.errors import InputError, missing_extra
from birchdisk.filesystem import locations, objects
from birchdisk.filesystem.durable import link_or_copy
from birchdisk.filesystem.locations import Entry, names_below, parent_of, real_path
from birchdisk.read.delta.deletion_vectors import DeletionVector
from birchdisk.read.delta.log import LOG
from birchdisk.read.delta.schema import DeltaField, scalar_type, type_name
from birchdisk.read.finding.folders import Folders
from birchdisk.read.finding.table_formats import STREAM_REMEDY
from birchdisk.system.children import call_in_child

Partition = tuple[tuple[str, str | None], ...]  # names and values; None is null

_READ_LOG = "birchdisk.read.delta.log:read_log"
_READABLE_FEATURES = {
    *("columnMapping", "deletionVectors"),
    # These concern only the log, or types that Parquet files declare for themselves.
    *("v2Checkpoint", "vacuumProtocolCheck", "timestampNtz"),
    *("typeWidening", "variantType", "variantShredding"),
}


class LoggedFile(NamedTuple):
    written_ms: int
    partition: Partition
    deletion_vector: DeletionVector | None


@dataclass(frozen=True, eq=False)
class DeltaTable:
    """The latest version of a table."""

    root: str
    version: int
    fields: list[DeltaField] = field(repr=False)
    column_mapping: str  # "none", "name" or "id"
    partition_types: dict[str, pa.DataType]
    log_peak_bytes: int  # of the child that read the log
    files: dict[str, LoggedFile] = field(repr=False)  # by real path

    @property
    def columns(self) -> dict[str, str]:
        """Each column's type, as Delta names it."""
        return {column["name"]: type_name(column["type"]) for column in self.fields}

    def entries(self, folders: Folders, only_listed: bool = False) -> list[Entry]:
        """The current files; or with `only_listed`, those in folders that were already listed."""
        entries = []
        root = real_path(self.root)
        for path in self.files:
            if (names := names_below(root, path)) is not None:
                path = locations.join(self.root, names)  # as the user spelt the root
            folder, entry = parent_of(path), None
            if only_listed and folder not in folders.listed:
                continue
            with suppress(FileNotFoundError):
                entry = folders.entries(folder).get(locations.name_of(path))
            if entry is None:
                raise InputError(
                    f"{path} holds current rows of the Delta table {self.root}, but does not "
                    "exist. Restore it, or take it out of the log with FSCK REPAIR TABLE."
                )
            entries.append(entry)
        return entries


def load_table(root: str, memory_bytes: int) -> DeltaTable:
    """Read the log, in a child that holds at most `memory_bytes`."""
    if importlib.util.find_spec("deltalake") is None:  # importing it is left to the child
        raise missing_extra("deltalake", "delta")
    with tempfile.TemporaryDirectory(prefix="birchdisk-") as copy:
        _copy_log(locations.join(root, (LOG,)), Path(copy, LOG))
        task = f"Reading the log of {root}"
        snapshot, peak_bytes = call_in_child(task, _READ_LOG, copy, root, memory_bytes)
    for feature in snapshot["features"]:
        if feature.removesuffix("-preview") not in _READABLE_FEATURES:
            raise InputError(
                f"{root} is a Delta table that uses the feature {feature}, which birchdisk cannot "
                f"read. {STREAM_REMEDY}"
            )
    types = {column["name"]: type_name(column["type"]) for column in snapshot["fields"]}
    return DeltaTable(
        root,
        snapshot["version"],
        snapshot["fields"],
        snapshot["column_mapping"],
        {name: scalar_type(types[name], pa.string()) for name in snapshot["partition_columns"]},
        peak_bytes,
        {
            logged_path(root, uri): LoggedFile(
                written_ms, values, vector and DeletionVector(*vector)
            )
            for uri, written_ms, values, vector in snapshot["files"]
        },
    )


def _copy_log(log: str, copy: Path) -> None:
    """Copy the last checkpoint and the commits after it, which supersede all before them.

    So deltalake needs no credentials, and never parses the user's path.
    """
    first_version = 0
    entries = locations.list_folder(log)
    if pointer := entries.get("_last_checkpoint"):
        with suppress(ValueError, KeyError, TypeError):  # it is only a shortcut
            first_version = int(json.loads(locations.read_bytes(pointer.location))["version"])
    if not any(name.startswith(f"{first_version:020}.checkpoint.") for name in entries):
        first_version = 0
    targets = {
        entry.location: copy / name
        for name, entry in entries.items()
        if name.endswith((".json", ".parquet"))
        and not name.endswith(".compacted.json")
        and (version := name.partition(".")[0]).isdecimal()
        and int(version) >= first_version
    }
    (copy / "_sidecars").mkdir(parents=True)
    if sidecars := entries.get("_sidecars"):
        for name, entry in locations.list_folder(sidecars.location).items():
            targets[entry.location] = copy / "_sidecars" / name
    if locations.is_url(log):
        objects.in_parallel(link_or_copy, targets, targets.values())
    else:
        for path, link in targets.items():
            link.symlink_to(path)


def logged_path(root: str, uri: str) -> str:
    """The log gives a URI: relative to the root, or absolute as in a shallow clone."""
    scheme, colon, rest = uri.partition(":/")
    rest = unquote(rest)
    if colon and scheme == "file":
        return real_path("/" + rest.lstrip("/"))
    if colon and scheme.isalnum():
        # Hadoop's names for S3. The root's query holds the options of the store.
        url = f"{'s3' if scheme in ('s3a', 's3n') else scheme}:/{rest}"
        is_same_store = url.startswith(root.partition(":")[0])
        return url + "".join(root.partition("?")[1:]) if is_same_store else url
    if uri.startswith("/") and not locations.is_url(root):
        return real_path(unquote(uri))
    return real_path(locations.join(root, tuple(unquote(uri).split("/"))))
