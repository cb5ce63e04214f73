"""Arrow's arrays in memory, in which Parquet, IPC files, CSV and data frames all arrive.

`part` and `batches` are the bases of those readers. The names here also serve the writers.
"""

from birchdisk.read.arrow.building import from_numpy, from_texts, lists_of, repeat_text, utf8
from birchdisk.read.arrow.datatypes import BYTES_OFFSETS, Period, column_of
from birchdisk.read.arrow.files import local_file, open_input
from birchdisk.read.arrow.to_numpy import raw_values, storage, to_matrix, to_numbers, validity

__all__ = [
    "BYTES_OFFSETS",
    "Period",
    "column_of",
    "from_numpy",
    "from_texts",
    "lists_of",
    "local_file",
    "open_input",
    "raw_values",
    "repeat_text",
    "storage",
    "to_matrix",
    "to_numbers",
    "utf8",
    "validity",
]
