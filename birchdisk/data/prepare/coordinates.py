"""Telling from their names which columns are a latitude and a longitude."""

import re
from collections.abc import Sequence

from birchdisk.data.prepare.roles import words_of
from birchdisk.errors import InputError
from birchdisk.text import name_list

_LATITUDE, _LONGITUDE = re.compile("lat(itude)?"), re.compile("long(itude)?|lon|lng")


def coordinate_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each latitude and longitude whose names are otherwise alike, as `gpsLat` and `gpsLng` are."""

    def by_affixes(word: re.Pattern[str]) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = {}
        for name in names:
            for match in word.finditer(lower := name.lower()):
                found.setdefault((lower[: match.start()], lower[match.end() :]), []).append(name)
        return found

    longitudes = by_affixes(_LONGITUDE)
    return [
        (latitude, longitude)
        for affixes, latitudes in by_affixes(_LATITUDE).items()
        for latitude in latitudes
        for longitude in longitudes.get(affixes, ())
    ]


def default_coordinates(numbers: Sequence[str], names: Sequence[str]) -> list[str]:
    """The one pair among a table's columns, in their order. `numbers` are the numeric ones."""
    pairs = coordinate_pairs(numbers) or coordinate_pairs(names)
    if len(pairs) == 1:
        return [name for name in names if name in pairs[0]]
    if pairs:
        choices = name_list([f"--columns {latitude},{longitude}" for latitude, longitude in pairs])
        raise InputError(f"There are several latitudes and longitudes. Choose one of: {choices}.")
    if list(numbers) in (["x0", "x1"], ["0", "1"]):  # a plain array, or a frame made of one
        return list(numbers)
    raise InputError(
        "--metric haversine needs a latitude and a longitude, and no two columns are named so. "
        f"Give --columns LATITUDE,LONGITUDE. The numeric ones are: {name_list(numbers) or 'none'}."
    )


def coordinate_axes(features: Sequence[str]) -> tuple[int, int]:
    """Where the latitude and the longitude are. Unless a name tells, they come in that order."""
    if len(features) != 2:
        raise InputError(
            f"--metric haversine takes two features, not {len(features):,}: "
            f"{name_list(features)}. "
            "Give --columns LATITUDE,LONGITUDE; --describe profiles other columns."
        )
    if pairs := coordinate_pairs(features):
        return (0, 1) if pairs[0][0] == features[0] else (1, 0)
    first, second = map(_coordinate_named, features)
    if first and first == second:
        raise InputError(
            f"{features[0]!r} and {features[1]!r} are both named as a {first}. "
            "Give --columns a latitude and a longitude."
        )
    return (1, 0) if first == "longitude" or second == "latitude" else (0, 1)


def _coordinate_named(feature: str) -> str | None:
    column, _, item = feature.partition("[")
    kinds = [
        "latitude" if _LATITUDE.fullmatch(word) else "longitude"
        for word in words_of(column)
        if _LATITUDE.fullmatch(word) or _LONGITUDE.fullmatch(word)
    ]
    if len(kinds) == 2 and item in ("0]", "1]"):  # of a vector such as `lon_lat`
        return kinds[int(item[0])]
    return kinds[0] if len(kinds) == 1 else None
