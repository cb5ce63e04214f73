"""The look that the report's charts and the sweep's picture share. It needs the `plot` extra."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Formatter

from birchdisk.text import numeral, one_line, printable

INK, FAINT, ALERT = "#1f2933", "#9aa5b1", "#c0392b"
PALETTE = (
    *("#2f6fb3", "#e07b1a", "#2e9358", "#c9453f", "#8661b5", "#8c613c"),
    *("#d160a6", "#1a9aa8", "#9a9a1c", "#56657a", "#5b4fd6", "#b8860b"),
)
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a column may be named "$x$"
    "svg.fonttype": "none",
    "svg.hashsalt": "birchdisk",
    "font.size": 9.5,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), FAINT),
}


@contextmanager
def style() -> Iterator[None]:
    """Apply the project's look. The caller's matplotlib settings neither apply nor change."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def color(position: int) -> str:
    return PALETTE[position % len(PALETTE)]


def label(text: str, most: int = 40) -> str:
    """A name from the data, on one line and short enough for an axis."""
    line = one_line(printable(text))
    return line if len(line) <= most else f"{line[: most - 1]}…"


class _PlainNumbers(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis is not None
        return numeral(x, float(np.ptp(self.axis.get_view_interval())) / 10, trimmed=True)


def plain_numbers(axis: Axis) -> None:
    """Write full values at the ticks, in place of an offset and a power of ten in the corner."""
    axis.set_major_formatter(_PlainNumbers())
