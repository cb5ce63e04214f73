"""Which files of a Hugging Face `datasets` folder hold its rows.

Beside them lie its descriptions, the results of `map` and `filter`, and what an earlier
`save_to_disk` to the same folder left.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import parent_of

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_CACHE = re.compile(r"cache-.+\.arrow|tmp\w{8}")


def side_files(paths: Collection[str]) -> set[str]:
    """Those of `paths` that lie beside a dataset's own files and are not among them."""
    folders: dict[str, set[str]] = {}
    for path in paths:
        folders.setdefault(parent_of(path), set()).add(locations.name_of(path))
    side: set[str] = set()
    for folder, names in folders.items():
        if any(name.endswith(".arrow") for name in names):
            side |= {locations.join(folder, (name,)) for name in _side_names(folder, names)}
            above = parent_of(folder)
            splits = _listed(above, _SPLITS, "splits") if len(folders) > 1 else []
            if any(locations.join(above, (str(split),)) in folders for split in splits):
                side.add(locations.join(above, (_SPLITS,)))
                if locations.name_of(folder) not in splits:
                    side |= {locations.join(folder, (name,)) for name in names}
    return side


def _side_names(folder: str, names: set[str]) -> set[str]:
    described = {_STATE, _INFO} | set(filter(_CACHE.fullmatch, names))
    files = _listed(folder, _STATE, "_data_files")
    shards = {str(file.get("filename")) for file in files if isinstance(file, dict)}
    if shards & names:
        for shard in sorted(shards - names):
            if not locations.look_up(locations.join(folder, (shard,))):
                raise InputError(
                    f"{folder} lacks {shard}, which its {_STATE} lists. Copy it again."
                )
        return (described | {name for name in names if name.endswith(".arrow")}) - shards
    # The folder that `load_dataset` downloads to has no list. Cache files alone are meant as input.
    is_dataset = names - described and locations.look_up(locations.join(folder, (_INFO,)))
    return described if is_dataset else set()


def _listed(folder: str, name: str, key: str) -> list[Any]:
    """The list under `key` in a JSON file. Other programs write files of these names too."""
    try:
        return list(json.loads(locations.read_bytes(locations.join(folder, (name,))))[key])
    except (PermissionError, ValueError, KeyError, TypeError):
        return []
