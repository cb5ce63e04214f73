"""The version of what model.h5 holds, and how a model of an older version is brought up to it.

`Model.parts` and `Model.from_parts` know only the newest version. A key that they gain needs
its value for older models here.
"""

from typing import Any

import numpy as np

from birchdisk.data.steps import Standardization, UnitLength
from birchdisk.model.seen import partition_name
from birchdisk.storage.inputs.finding.discovery import partition_in_path

VERSION = 2

Facts = dict[str, Any]
Arrays = dict[str, np.ndarray]


def migrated(version: int, facts: Facts, arrays: Arrays) -> tuple[Facts, Arrays]:
    """The facts and arrays of a stored model, in the newest format."""
    return _from_version_1(facts, arrays) if version == 1 else (facts, arrays)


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
        facts["steps"].append(UnitLength.name)
    # It is unknown, and under --missing skip most rows may go missing every night.
    facts["skip_rate"] = 0.9 if facts["missing"] == "skip" else 0.0
    facts["polished"], facts["design_effect"] = False, 1.0
    return facts, arrays
