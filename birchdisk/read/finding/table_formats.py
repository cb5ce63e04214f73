"""Recognizing lakehouse tables, whose data files also hold deleted and superseded rows."""

import re
from collections.abc import Collection
from typing import NamedTuple

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import parent_of, upward_from
from birchdisk.read.finding.folders import Folders

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Table metadata as the catalogs name it, or a manifest list. Any `*.metadata.json` is too loose.
_ICEBERG_METADATA = (
    rf"(v\d+|\d{{5}}(-.+)?|(\d+-)?{_UUID})(\.gz)?\.metadata\.json(\.gz)?|snap-\d+-.+\.avro"
)
_PAIMON_SCHEMA = r"schema-\d+"
# DuckLake's catalog is a database that can be anywhere, so only names give its files away.
_DUCKLAKE_FILE = rf"ducklake-({_UUID}.*|.+-delete)\.parquet"
_DUCKLAKE_FOLDER_SUFFIX = ".ducklake.files"
STREAM_REMEDY = (
    "Read it with a library for its format and pass the Arrow stream to birchdisk.cluster, "
    "or export its current rows to plain Parquet outside it."
)


class LakehouseTable(NamedTuple):
    format: str
    root: str

    def refusal(self) -> InputError:
        article = "an" if self.format == "Iceberg" else "a"
        return InputError(
            f"{self.root} is {article} {self.format} table, whose files also hold deleted rows. "
            f"{STREAM_REMEDY}"
        )


def table_at(folder: str, folders: Folders) -> LakehouseTable | None:
    """The table whose root is `folder`."""

    def holds(subfolder: str, pattern: str) -> bool:
        location = folders.subfolder(folder, subfolder)
        names = folders.visible_entries(location) if location else ()
        return any(re.fullmatch(pattern, name) for name in names)

    if folders.subfolder(folder, "_delta_log"):
        return LakehouseTable("Delta", folder)
    if folders.subfolder(folder, ".hoodie"):
        return LakehouseTable("Hudi", folder)
    if holds("metadata", _ICEBERG_METADATA):
        return LakehouseTable("Iceberg", folder)
    if holds("schema", _PAIMON_SCHEMA) and folders.subfolder(folder, "snapshot"):
        return LakehouseTable("Paimon", folder)
    if locations.name_of(folder).endswith(_DUCKLAKE_FOLDER_SUFFIX):
        return LakehouseTable("DuckLake", folder)
    return None


def table_above(files: Collection[str], folders: Folders) -> LakehouseTable | None:
    """A table that holds any of `files`, at whatever depth."""
    parents = dict.fromkeys(map(parent_of, files))
    for folder in dict.fromkeys(above for parent in parents for above in upward_from(parent)):
        if table := table_at(folder, folders):
            return table
    for file in files:
        if re.fullmatch(_DUCKLAKE_FILE, locations.name_of(file)):
            return LakehouseTable("DuckLake", parent_of(file))
    return None
