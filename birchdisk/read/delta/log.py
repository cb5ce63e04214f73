"""The current state of a local Delta log, as plain data.

It is read in a short-lived child, because deltalake and a loaded log leave a process larger for
good: by 40 MiB, and about 4 KiB for each data file of a checkpoint.
"""

import json
import threading
import time
from pathlib import Path
from typing import Any

from birchdisk.errors import BudgetError, InputError
from birchdisk.system.children import exit_with
from birchdisk.system.memory import peak_resident_bytes
from birchdisk.text import format_size

LOG = "_delta_log"
_WATCH_SECONDS = 0.005
_VECTOR_FIELDS = ("storageType", "pathOrInlineDv", "offset", "sizeInBytes", "cardinality")


def read_log(local_root: str, root: str, memory_bytes: int) -> dict[str, Any]:
    """Read the copy at `local_root`, which this rewrites, of the log of the table at `root`."""
    threading.Thread(target=_exit_beyond, args=(root, memory_bytes), daemon=True).start()
    try:
        return _snapshot(local_root)
    except BaseException as error:  # a panic in its Rust is no Exception
        cause = " ".join(str(error).split()).replace(local_root, root).rstrip(".")
        raise InputError(
            f"{root} is a Delta table whose log deltalake cannot read ({cause}). Restore the log "
            "if it is damaged, or export the current rows to plain Parquet outside the table."
        ) from None


def _snapshot(root: str) -> dict[str, Any]:
    from deltalake import DeltaTable

    version = _merge_commits(Path(root, LOG))
    table = DeltaTable(root)
    protocol, metadata = table.protocol(), table.metadata()
    features = protocol.reader_features or []
    actions = table.get_add_actions(flatten=False)

    def values(name: str, is_present: object = True) -> list[Any]:
        return list(actions[name].to_pylist()) if is_present else [None] * actions.num_rows

    files = zip(
        values("path"),
        values("modification_time"),
        map(_as_texts, values("partition", metadata.partition_columns)),
        (
            vector and [vector[name] for name in _VECTOR_FIELDS]
            for vector in values("deletion_vector", "deletionVectors" in features)
        ),
        strict=True,
    )
    # The protocol gives the setting no effect in a table that does not support the feature.
    has_mapping = protocol.min_reader_version == 2 or "columnMapping" in features
    column_mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    return {
        "version": version,
        "features": features,
        "column_mapping": column_mapping if has_mapping else "none",
        "fields": json.loads(table.schema().to_json())["fields"],
        "partition_columns": metadata.partition_columns,
        "files": list(files),
    }


def _merge_commits(log: Path) -> int:
    """Replace the commits after the last checkpoint with one, and return the table's version.

    deltalake takes some 80 KiB for each commit, however little it holds. As in the protocol's log
    compaction, the last action on each file stands for all before it.
    """
    checkpointed = max((int(path.name[:20]) for path in log.glob("*.checkpoint.*")), default=-1)
    last = max((int(path.name[:20]) for path in log.glob("[0-9]*")), default=-1)
    actions: dict[object, str] = {}
    commits = [log / f"{version:020}.json" for version in range(checkpointed + 1, last + 1)]
    for commit in commits:
        with commit.open("rb") as lines:
            for action in map(json.loads, filter(bytes.strip, lines)):
                for kind, facts in action.items():
                    if facts and kind in ("protocol", "metaData"):
                        actions[kind] = json.dumps({kind: facts})
                    elif facts and kind in ("add", "remove"):
                        facts.pop("stats", None)
                        vector = facts.get("deletionVector") or {}
                        key = facts["path"], *map(vector.get, _VECTOR_FIELDS[:3])
                        actions[key] = json.dumps({kind: facts})
        commit.unlink()  # first, since it may be a link to the table's own
    if actions:
        with commits[0].open("x") as merged:
            merged.writelines(f"{action}\n" for action in actions.values())
    return last


def _as_texts(partition: dict[str, Any] | None) -> tuple[tuple[str, str | None], ...]:
    """Partition values, spelled so that both `float` and Arrow's casts can read them."""

    def text(value: object) -> str | None:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return None if value is None else str(int(value) if isinstance(value, bool) else value)

    return tuple((name, text(value)) for name, value in (partition or {}).items())


def _exit_beyond(root: str, memory_bytes: int) -> None:
    """deltalake has no limit of its own, and the size of a log does not tell what it will take."""
    while peak_resident_bytes() <= memory_bytes:
        time.sleep(_WATCH_SECONDS)
    error = BudgetError(
        f"The log of the Delta table {root} takes more than the {format_size(memory_bytes)} that "
        "--memory leaves for it. Raise --memory, or compact it into fewer files with OPTIMIZE."
    )
    exit_with(error)
