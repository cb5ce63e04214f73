"""Writing a result's tables, reading them back, and checking that its files are undamaged."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.data.report import Report
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import LABELS
from birchdisk.read import arrow
from birchdisk.write.labels.dataset import files_at


def write_table(
    path: Path, batches: Iterable[pa.RecordBatch], schema: pa.Schema | None = None, **options: Any
) -> None:
    """Write each batch as a row group. The `schema` is needed only if there may be no batch."""
    if schema is None:
        first = next(batches := iter(batches))
        schema, batches = first.schema, chain([first], batches)
    with (
        arrow.local_file(path, "wb") as file,
        pq.ParquetWriter(file, schema, **{"use_dictionary": False} | options) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch, row_group_size=len(batch))


def read_table(output: str, name: str) -> pa.Table:
    """A table of OUT: one file, or a folder of parts."""
    root = locations.locate(output)
    parts = files_at(root, name).values() or [locations.join(root, (name,))]  # which then raises
    return pa.concat_tables([_read_file(location, name) for location in parts])


def _read_file(location: str, name: str) -> pa.Table:
    with locations.open_binary(location) as stream:
        if name != LABELS["hdf5"]:
            return pq.ParquetFile(stream).read(use_threads=False)
        from birchdisk.write.labels.hdf5 import read_labels

        return read_labels(stream)


def is_whole(output: str, report: Report) -> bool:
    root = locations.locate(output)
    try:
        return all(
            locations.crc32_of(locations.join(root, tuple(path.split("/")))) == crc32
            for path, crc32 in report["crc32"].items()
        )
    except OSError:
        return False
