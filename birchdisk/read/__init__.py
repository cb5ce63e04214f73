"""Files and Python objects, read as one numbered run of rows in bounded memory.

`finding` lists the files, `opening` turns each into a `Part`, `columns` chooses the features, and
`table_source` reads them, behind the interface in `source`. A part decodes pieces of about 1 MiB,
and `blocks` copies those into blocks of rows. `formats` lists the readers, each in its own folder.
"""

from birchdisk.read.columns.choice import Selection
from birchdisk.read.finding.discovery import FoundFile, find_files
from birchdisk.read.objects.opening import (
    PythonObject,
    feature_blocks,
    open_object,
    paths_or_object,
    wide_rows,
)
from birchdisk.read.opening import Description, column_types, describe, holds_datasets, open_files
from birchdisk.read.source import InputSource
from birchdisk.read.table_source import empty_source

__all__ = [
    "Description",
    "FoundFile",
    "InputSource",
    "PythonObject",
    "Selection",
    "column_types",
    "describe",
    "empty_source",
    "feature_blocks",
    "find_files",
    "holds_datasets",
    "open_files",
    "open_object",
    "paths_or_object",
    "wide_rows",
]
