"""Files and Python objects, read as one numbered run of rows in bounded memory.

`finding` lists the files, `opening` turns each into a `Part`, `columns` chooses the features, and
`TableSource` reads them. A part decodes pieces of about 1 MiB, and `blocks` copies those into the
blocks of rows that the engine asks for. `formats` lists the readers, each of which has a folder.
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
from birchdisk.read.table_source import TableSource

__all__ = [
    "Description",
    "FoundFile",
    "PythonObject",
    "Selection",
    "TableSource",
    "column_types",
    "describe",
    "feature_blocks",
    "find_files",
    "holds_datasets",
    "open_files",
    "open_object",
    "paths_or_object",
    "wide_rows",
]
