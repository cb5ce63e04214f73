"""From stored numbers to what they stand for: scaled values, times, and missing values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchdisk.errors import InputError

_MAX_TICKS = 9e18  # a little less than int64 holds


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
    undeclared_fills: tuple[Any, ...] = ()  # stored values that may never have been written
    valid: tuple[Any, Any] | None = None  # the least and greatest value, before it is scaled
    time: TimeScale | None = None

    @property
    def has_effect(self) -> bool:
        return self._replace(undeclared_fills=()) != Packing()

    @property
    def rescales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def with_fills_as(self, meaning: str) -> "Packing":
        """Settle the undeclared fill values, as "missing" or as "data"."""
        fills = self.undeclared_fills if meaning == "missing" else ()
        return self._replace(missing=(*self.missing, *fills), undeclared_fills=())

    def kept_dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        if self.rescales:
            return np.dtype(np.float64)
        return np.dtype(stored.str.replace("i", "u")) if self.unsigned else stored

    def unpack(
        self, stored: NDArray[Any], written: NDArray[np.bool_] | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The true values, as integers if they are whole, and which of them are present."""
        present = np.isin(stored, self.missing, invert=True) if self.missing else None
        if written is not None:
            present = np.broadcast_to(
                written if present is None else present & written, stored.shape
            )
        values = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        if self.valid:
            inside = (values >= self.valid[0]) & (values <= self.valid[1])
            present = inside if present is None else present & inside
        for fill in self.undeclared_fills:
            if (stored == fill).any(where=True if present is None else present):
                raise InputError(
                    f"The HDF5 input holds {fill}, which is also its dataset's fill value, so "
                    "those cells may never have been written. Give --fill-value missing or "
                    "--fill-value data, or name the value in the dataset's attribute _FillValue."
                )
        if self.rescales:
            values = values * np.float64(self.scale)
            values += self.offset
        return values, present

    def decode(
        self, stored: NDArray[Any], written: NDArray[np.bool_] | None = None
    ) -> NDArray[Any]:
        """The true values, with NaN for those that are missing."""
        values, present = self.unpack(stored, written)
        if present is not None:
            values = values.astype(np.result_type(values, np.float32))
            values[~present] = np.nan
        return values
