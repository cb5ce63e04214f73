"""Telling from their names whether features share a unit, for `--scale auto`."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|[%$€£°]")
AXES = {"x", "y", "z", "easting", "northing"}
_DEGREES = {"lat", "latitude", "lon", "lng", "long", "longitude"}


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words: `storeNo`, `STORE_NO` and `Store no.` are alike."""
    return [word.lower() for word in _WORD.findall(name)]


def share_a_unit(features: Sequence[str]) -> bool:
    """Whether the names differ only in numbers or axes, or are all latitudes and longitudes."""
    names = list(map(words_of, features))
    patterns = {
        tuple("#" if word.isdigit() else "x" if word in AXES else word for word in words)
        for words in names
    }
    degrees = [_DEGREES & {*words[:1], *words[-1:]} for words in names]
    return len(patterns) == 1 or (all(degrees) and any(found != {"long"} for found in degrees))
