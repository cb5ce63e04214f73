"""The attributes by which netCDF and the CF conventions say what stored numbers mean."""

import math
import re
from datetime import date
from typing import Any

import h5py
import numpy as np

from birchdisk.read.arrays.packing import Fill, Packing, TimeScale
from birchdisk.read.hdf5.attributes import number_attribute, text_attribute

_NETCDF_MARKS = ("_Netcdf4Dimid", "_Netcdf4Coordinates", "DIMENSION_LIST")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# A limit that would pack to this many times what the type holds is in packed units already.
_ABSURD_OVERSHOOT = 8

_TIME_UNITS = re.compile(r"(?i)\s*([a-z_]+)\s+(?:since|after|from|ref)\s+(\S.*?)\s*")
_REFERENCE_TIME = re.compile(
    r"(?i)(\d{1,4})-(\d\d?)-(\d\d?)(?:[T ]\s*(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([+-]?)(\d\d?):?(\d\d)?)?"
)
_SECOND = 10**9
_NANOSECONDS = {
    name: length
    for names, length in {
        "nanosecond nanosec nsec ns": 1,
        "microsecond microsec usec us": 10**3,
        "millisecond millisec msec ms": 10**6,
        "second sec s": _SECOND,
        "minute min": 60 * _SECOND,
        "hour hr h": 3600 * _SECOND,
        "day d": 86400 * _SECOND,
        "week": 7 * 86400 * _SECOND,
    }.items()
    for singular in names.split()
    for name in (singular, singular + "s")
}
_UNEVEN_UNITS = re.compile(r"(?i)month|year|yr")
_FIRST_GREGORIAN_DAY = date(1582, 10, 15)


def is_netcdf(dataset: h5py.Dataset) -> bool:
    return any(mark in dataset.attrs for mark in _NETCDF_MARKS)


def is_bare_dimension(item: h5py.HLObject) -> bool:
    return "NAME" in item.attrs and text_attribute(item, "NAME").startswith(_BARE_DIMENSION)


def is_axis(dataset: h5py.Dataset) -> bool:
    return text_attribute(dataset, "CLASS") == "DIMENSION_SCALE"


def packing_of(dataset: h5py.Dataset, fills: tuple[Fill, ...] = ()) -> Packing:
    """The packing that the attributes declare, for a dataset with these fill values."""
    dtype, fills = dataset.dtype.base, tuple(fill for fill in fills if not np.isnan(fill.value))
    if dtype.kind not in "iuf":
        return Packing(fills=fills)
    scale = float((number_attribute(dataset, "scale_factor") or [1])[0])
    offset = float((number_attribute(dataset, "add_offset") or [0])[0])
    limits = _declared_limits(dataset)
    unsigned = dtype.kind == "i" and text_attribute(dataset, "_Unsigned").lower() == "true"
    if dtype == np.int8 and all(isinstance(limit, np.integer) for limit in limits):
        unsigned |= limits[0] >= 0 and 127 < limits[1] < 256  # the older way to say so
    declared = number_attribute(dataset, "_FillValue") + number_attribute(dataset, "missing_value")
    if is_netcdf(dataset):  # which defines a default for `_FillValue`
        declared, fills = [*declared, *(fill.value for fill in fills if fill.has_gaps)], ()
    missing = [value for value in declared if value == value]
    if unsigned or dtype.kind == "f":  # the attribute's type can differ from the dataset's
        with np.errstate(over="ignore"):
            missing = [np.asarray(value).astype(dtype)[()] for value in missing]
    packing = Packing(scale, offset, unsigned, tuple(dict.fromkeys(missing)), fills)
    return packing._replace(valid=_valid_range(dataset, limits, packing), time=_time_scale(dataset))


def _find_attribute(dataset: h5py.Dataset, *spellings: str) -> list[Any]:
    """The numbers in the first of these attributes, spelled as valid_min, ValidMin or VALIDMIN."""
    names = {re.sub(r"[_ ]", "", n).lower(): n for n in dataset.attrs if isinstance(n, str)}
    return next((number_attribute(dataset, names[s]) for s in spellings if s in names), [])


def _declared_limits(dataset: h5py.Dataset) -> list[Any]:
    if len(both := _find_attribute(dataset, "validrange")) == 2:
        return both
    low = _find_attribute(dataset, "validmin", "validminimum")
    high = _find_attribute(dataset, "validmax", "validmaximum")
    return [low[0] if len(low) == 1 else -math.inf, high[0] if len(high) == 1 else math.inf]


def _valid_range(
    dataset: h5py.Dataset, limits: list[Any], packing: Packing
) -> tuple[Any, Any] | None:
    """The limits in packed units, or None if there are none that make sense."""
    dtype = dataset.dtype.base
    if any(map(math.isfinite, limits)):
        unpacked = packing.rescales and _are_unpacked(limits, dtype, packing)
    elif len(limits := _find_attribute(dataset, "unpackedvalidrange")) == 2:
        unpacked = True
    else:
        return None
    low, high = (np.asarray(limit).item() for limit in limits)
    low, high = -math.inf if low != low else low, math.inf if high != high else high
    if unpacked and packing.scale:
        low, high = ((limit - packing.offset) / packing.scale for limit in (low, high))
        low, high = (low, high) if packing.scale > 0 else (high, low)
        if dtype.kind != "f":  # as a value at the limit was rounded when it was packed
            low, high = np.round([low, high]).tolist()
    elif packing.unsigned:
        n_values = 256**dtype.itemsize
        low, high = (x + n_values if -n_values // 2 <= x < 0 else x for x in (low, high))
    if dtype.kind == "f":  # 0.1 as a float32 is greater than 0.1 as a float64
        with np.errstate(over="ignore"):
            low, high = np.array([low, high]).astype(dtype)
    return (low, high) if low < high else None


def _are_unpacked(limits: list[Any], dtype: np.dtype[Any], packing: Packing) -> bool:
    """Whether the limits are true values, although CF asks for packed ones.

    As in netCDF-Java, limits of a wider real type are true values. But Python writers often store
    packed limits as floats, so whole numbers that would be absurd as true values count as packed.
    """
    given = [limit for limit in limits if math.isfinite(limit)]
    reals = [limit for limit in given if isinstance(limit, float | np.floating)]
    if dtype.kind == "f":
        return any(np.asarray(limit).itemsize > dtype.itemsize for limit in reals)
    largest = np.iinfo(dtype).max * (2 if packing.unsigned else 1) + 1
    could_be_packed = all(limit == int(limit) and abs(float(limit)) <= largest for limit in given)
    extent = max(abs(float(limit) - packing.offset) for limit in given)
    absurd = extent > _ABSURD_OVERSHOOT * largest * abs(packing.scale)
    return bool(reals) and not (could_be_packed and absurd)


def _time_units(dataset: h5py.Dataset) -> tuple[str, str] | None:
    """The unit and the reference time of "hours since 2020-01-01"."""
    units = text_attribute(dataset, "units") or text_attribute(dataset, "Units")
    found = _TIME_UNITS.fullmatch(units)
    if not found or not (found[1].lower() in _NANOSECONDS or _UNEVEN_UNITS.search(found[1])):
        return None
    # "days since last purchase" is a measurement.
    return (found[1].lower(), found[2]) if re.search(r"\d{4}|\d-\d+-\d", found[2]) else None


def is_time(dataset: h5py.Dataset) -> bool:
    return _time_units(dataset) is not None


def _time_scale(dataset: h5py.Dataset) -> TimeScale | None:
    """How to convert the values to timestamps; None for other units, or a 360-day calendar."""
    unit, reference = _time_units(dataset) or ("", "")
    parts = _REFERENCE_TIME.fullmatch(reference)
    if not parts or unit not in _NANOSECONDS:
        return None
    calendar = text_attribute(dataset, "calendar").lower() or "standard"
    if calendar not in ("standard", "gregorian", "proleptic_gregorian"):
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in parts.groups()[:6])
    try:
        start = date(year, month, day)
    except ValueError:
        return None
    days = (start - date(1970, 1, 1)).days
    if start < _FIRST_GREGORIAN_DAY and calendar != "proleptic_gregorian":  # a Julian date
        century = (year - (month <= 2)) // 100
        days += century - century // 4 - 2
    zone_minutes = (60 * int(parts[9] or 0) + int(parts[10] or 0)) * (-1 if parts[8] == "-" else 1)
    seconds = ((days * 24 + hour) * 60 + minute - zone_minutes) * 60 + second
    epoch = seconds * _SECOND + int((parts[7] or "").ljust(9, "0")[:9])
    if _NANOSECONDS[unit] == 1 or epoch % 1000:
        return TimeScale("ns", epoch, _NANOSECONDS[unit]) if abs(epoch) < 2**63 else None
    return TimeScale("us", epoch // 1000, _NANOSECONDS[unit] // 1000)
