"""HDF5 attributes as text or numbers, however their writer typed them."""

import re
from typing import Any

import h5py
import numpy as np


def text_attribute(item: h5py.HLObject, name: str) -> str:
    value = item.attrs.get(name, "")
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def number_attribute(item: h5py.HLObject, name: str) -> list[Any]:
    """NumPy scalars of the attribute's type. Text such as "0, 100" gives Python numbers."""
    values = np.ravel(item.attrs.get(name, []))
    if values.dtype.kind in "iuf":
        return list(values)
    words = re.findall(r"[^\s,;\[\]]+", text_attribute(item, name))
    try:
        return [int(word) if word.lstrip("+-").isdigit() else float(word) for word in words]
    except ValueError:
        return []
