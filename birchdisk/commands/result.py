"""What the commands return."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from birchdisk.data.report import Report
from birchdisk.errors import InputError
from birchdisk.filesystem.result_files import (
    CLUSTERS,
    DUPLICATES,
    EXAMPLES,
    LABELS,
    PROFILES,
    ROWS,
    SAMPLE,
)
from birchdisk.model.model import Model, load
from birchdisk.read.part import INDEX
from birchdisk.write.tables import read_table

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. Its model and tables are read from `output` when first asked for."""

    output: str  # if none was given, a temporary folder that lasts as long as this object
    report: Report  # the contents of report.json
    reused: bool = False  # OUT already held this result, and was left as it was

    def __repr__(self) -> str:
        report = self.report
        what = f"{report['n_clusters']} clusters" if "n_clusters" in report else report["command"]
        return f"<birchdisk result: {what} in {self.output}>"

    def __fspath__(self) -> str:
        """So that a result can be passed wherever its OUT folder can."""
        return self.output

    @property
    def n_clusters(self) -> int:
        return self.report["n_clusters"]

    @cached_property
    def model(self) -> Model:
        return load(self.output)

    @cached_property
    def clusters(self) -> "pa.Table":
        """One row for each cluster."""
        return self._table(CLUSTERS)

    @cached_property
    def profiles(self) -> "pa.Table":
        """One row for each cluster and column."""
        return self._table(PROFILES)

    @cached_property
    def examples(self) -> "pa.Table":
        """Each cluster's most typical rows, and the farthest outliers."""
        return self._table(EXAMPLES)

    @cached_property
    def labels(self) -> "pa.Table":
        """One row for each row of the input, all in memory."""
        for name in set(LABELS.values()).intersection(self.report["files"]):
            return _with_pandas_index(read_table(self.output, name), self.report)
        raise InputError("This run wrote no labels. birchdisk.predict gives them from its model.")

    @cached_property
    def duplicates(self) -> "pa.Table":
        """After `dedup`: one row for each row of the input, all in memory."""
        return _with_pandas_index(self._table(DUPLICATES), self.report)

    @cached_property
    def sample(self) -> "pa.Table":
        """After `sample`: one row for each chosen row."""
        return _with_pandas_index(self._table(SAMPLE), self.report)

    @cached_property
    def rows(self) -> "pa.Table":
        """Under `copy_rows`: the surviving rows, with all their columns."""
        return self._table(ROWS)

    def _table(self, name: str) -> "pa.Table":
        if name not in self.report["files"]:
            written = ", ".join(self.report["files"])
            hint = " Pass copy_rows=True for it." if name == ROWS else ""
            raise InputError(
                f"This {self.report['command']} wrote no {name}, only {written}.{hint}"
            )
        return read_table(self.output, name)


def _with_pandas_index(labels: "pa.Table", report: Report) -> "pa.Table":
    """Mark the input's index, so that `to_pandas` gives a frame that aligns with the input."""
    # The kept columns come first, and some may have been renamed.
    fields = dict(zip(report["kept"], labels.column_names, strict=False))
    index = [name for name, why in report["left_out"].items() if why == INDEX and name in fields]
    untyped = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    described = {
        "index_columns": [fields[name] for name in index],
        "columns": [{"name": name, "field_name": fields[name], **untyped} for name in index],
    }
    return labels.replace_schema_metadata({"pandas": json.dumps(described)}) if index else labels
