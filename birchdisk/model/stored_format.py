"""The version of what model.h5 holds, and how a model of an older version is brought up to it.

`Model.parts` and `Model.from_parts` know only the newest version. A key that they gain needs
its value for older models here.
"""

import hashlib
import re
from typing import Any

import numpy as np

from birchdisk.data.prepare.space import Sphere
from birchdisk.data.prepare.steps import Standardization
from birchdisk.filesystem import locations
from birchdisk.model.seen import partition_name
from birchdisk.options.methods import method_of
from birchdisk.read.finding.discovery import partition_in_path

VERSION = 3
_DIGESTED_BYTES = 2**15  # formats 1 and 2 had a digest of half as many at each end of a file

Facts = dict[str, Any]
Arrays = dict[str, np.ndarray]


def migrated(version: int, facts: Facts, arrays: Arrays) -> tuple[Facts, Arrays]:
    """The facts and arrays of a stored model, in the newest format."""
    for migrate in (_from_version_1, _from_version_2)[version - 1 :]:
        facts, arrays = migrate(facts, arrays)
    return facts, arrays


def has_byte_checksum(location: str, checksum: str) -> bool:
    """Whether a file has the `byte_checksum` that format 1 or 2 recorded."""
    if checksum.startswith("crc32:"):
        return checksum == f"crc32:{locations.crc32_of(location)}"
    with locations.open_binary(location) as stream:
        content, n_end = stream.read(_DIGESTED_BYTES), _DIGESTED_BYTES // 2
    digest = hashlib.sha256(content[:n_end] + content[-n_end:]).hexdigest()[:32]
    return checksum == f"ends:{digest}"


def _from_version_2(facts: Facts, arrays: Arrays) -> tuple[Facts, Arrays]:
    for file in facts["seen"]:
        # Only a checksum of all the bytes can tell that a file is unchanged.
        digest, crc32 = file.pop("digest"), file.pop("checksum", None)
        if crc32 is not None:
            file["byte_checksum"] = f"crc32:{crc32}"
        elif digest and file["n_bytes"] <= _DIGESTED_BYTES:
            file["byte_checksum"] = f"ends:{digest}"
        file.pop("sample", None)
        if file.get("state") == "duplicate":
            file["state"] = "copy"
    # Without -k the default was k-means too.
    facts["settings"]["method"] = method_of(facts["settings"] | {"n_clusters": 1})
    if (baseline := arrays.pop("baseline", None)) is not None:  # the mark of an updated model
        arrays["emerging"] = baseline[:0]  # its groups had no sizes, and will be found again
    facts["stored_summaries"], facts["matrix_width"] = {}, None
    facts["dates"], facts["found_keys"], facts["k_choice"] = [], [], None
    columns = facts["settings"].get("columns") or [""]
    if width := re.fullmatch(r"\(of (\d+)\)", columns[-1]):  # it was listed as one more column
        facts["settings"]["columns"], facts["matrix_width"] = columns[:-1], int(width[1])
    return facts, arrays


def _from_version_1(facts: Facts, arrays: Arrays) -> tuple[Facts, Arrays]:
    fields = ("path", "n_bytes", "modified_ns", "digest")
    facts["seen"] = [dict(zip(fields, file, strict=True)) for file in facts["seen"]]
    for number, file in enumerate(facts["seen"]):
        partition = partition_name(tuple(partition_in_path(file["path"]).items()))
        file |= {"number": number, "partition": partition, "arrival": [0, file["modified_ns"]]}
    facts["partial_summaries"] = []
    facts["categories"], facts["steps"] = {}, []
    if "deviation" in arrays:
        arrays["origin"] = arrays["mean"]
        facts["steps"].append(Standardization.name)
    if facts["metric"] == "cosine":
        facts["steps"].append(Sphere.name)
    # It is unknown, and under --missing skip most rows may go missing every night.
    facts["skip_rate"] = 0.9 if facts["missing"] == "skip" else 0.0
    facts["polished"], facts["design_effect"] = False, 1.0
    return facts, arrays
