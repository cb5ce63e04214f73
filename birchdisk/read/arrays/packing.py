"""From stored numbers to what they stand for: scaled values, times, and missing values."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchdisk.errors import InputError

_MAX_TICKS = 9e18  # a little less than int64 holds
_MIN_MARKER = 999  # a fill value such as -999 or 1e20 was most likely chosen to be no real value


@dataclass
class Fill:
    """An HDF5 fill value, of which no attribute says whether it means a missing cell."""

    value: Any
    has_gaps: bool  # whether the dataset shows that some cells were left to it
    owner: str = field(compare=False)  # the dataset and its file, for a message
    # What reading has met so far, so that the order of the rows does not matter.
    _met_cell: bool = field(default=False, compare=False)
    _met_rival: bool = field(default=False, compare=False)

    @property
    def is_marker(self) -> bool:
        return self.has_gaps or abs(float(self.value)) >= _MIN_MARKER

    def marks(self, stored: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which cells are missing. It stops at single ones that other values make plausible."""
        are_equal = (stored == self.value) & present & self.is_marker
        if self.is_marker and not self.has_gaps:
            is_blank_row = are_equal.all(axis=-1) & (stored.ndim == 2 and stored.shape[1] > 1)
            self._met_cell |= bool(are_equal[~is_blank_row].any())
            self._met_rival |= bool((stored[present & ~are_equal] / float(self.value) > 0.5).any())
        if self._met_cell and self._met_rival:
            raise InputError(
                f"{self.owner} holds {self.value} among values of that size, but that is also its "
                "fill value. Give --fill-value missing or --fill-value data, or name it in the "
                "attribute _FillValue."
            )
        return are_equal


class TimeScale(NamedTuple):
    """Converts numbers to timestamps: v is the time `epoch + v * step`, in `unit` from 1970."""

    unit: str
    epoch: int
    step: int

    def ticks(self, values: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The times, and which of them exist: NaN and NumPy's NaT do not."""
        elapsed = values * np.float64(self.step)
        exists = (np.abs(elapsed) < _MAX_TICKS) & (np.abs(elapsed + self.epoch) < _MAX_TICKS)
        if values.dtype.kind == "f":
            return np.where(exists, elapsed, 0).round().astype(np.int64) + self.epoch, exists
        return values.astype(np.int64) * self.step + self.epoch, exists


class Packing(NamedTuple):
    """How to decode an array's numbers, by netCDF's conventions. The default changes nothing."""

    scale: float = 1.0
    offset: float = 0.0
    unsigned: bool = False
    missing: tuple[Any, ...] = ()  # stored values that mean no value
    fills: tuple[Fill, ...] = ()
    valid: tuple[Any, Any] | None = None  # the least and greatest value, before it is scaled
    time: TimeScale | None = None

    @property
    def has_effect(self) -> bool:
        return self != Packing()

    @property
    def rescales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def with_fills_as(self, meaning: str) -> "Packing":
        """Settle the undeclared fill values, as "missing" or as "data"."""
        values = (fill.value for fill in self.fills if meaning == "missing")
        return self._replace(missing=(*self.missing, *values), fills=())

    def kept_dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        if self.rescales:
            return np.dtype(np.float64)
        return np.dtype(stored.str.replace("i", "u")) if self.unsigned else stored

    def unpack(self, stored: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The true values, as integers if they are whole, and which of them are present."""
        present = np.isin(stored, self.missing, invert=True) if self.missing else None
        values = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        if self.valid:
            inside = (values >= self.valid[0]) & (values <= self.valid[1])
            present = inside if present is None else present & inside
        for fill in self.fills:
            present = np.ones(stored.shape, bool) if present is None else present
            present = present & ~fill.marks(stored, present)
        if self.rescales:
            values = values * np.float64(self.scale)
            values += self.offset
        return values, present

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        """The true values, with NaN for those that are missing."""
        values, present = self.unpack(stored)
        if present is not None:
            values = values.astype(np.result_type(values, np.float32))
            values[~present] = np.nan
        return values
