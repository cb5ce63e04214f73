"""The columns of all files as one table, and whether the files agree on them."""

import re
from collections.abc import Sequence

import pyarrow as pa

from birchdisk.errors import InputError, suggestion
from birchdisk.read.arrow.datatypes import column_of
from birchdisk.read.finding.discovery import DECIMAL
from birchdisk.read.part import (
    ALL_NULL,
    BOOLEAN,
    ENCRYPTED_NUMBERS,
    NUMBER,
    PARTITION,
    TEXT,
    VECTOR,
    Column,
    Part,
)
from birchdisk.text import name_list

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
SCALARS = (NUMBER, BOOLEAN)


def partition_columns(parts: Sequence[Part]) -> dict[str, Column]:
    values: dict[str, list[str]] = {}
    for part in parts:
        for key, value in part.file.partition:
            values.setdefault(key, []).extend([] if value is None else [value])
    inferred = {
        key: Column(
            key,
            pa.int64() if all(map(_WHOLE_NUMBER.fullmatch, texts)) else pa.string(),
            NUMBER if all(map(DECIMAL.fullmatch, texts)) else "text",
            role=PARTITION,
        )
        for key, texts in values.items()
    }
    return inferred | _typed_partitions(parts)


class MergedSchema:
    """The columns of all parts, matched by name."""

    def __init__(self, parts: Sequence[Part]) -> None:
        partitions = partition_columns(parts)
        shapes = {(id(p.columns), p.file.table, *dict(p.file.partition)): p for p in parts}
        self.schemas: dict[str, dict[str, Column]] = {}  # by the path of a part that has it
        self.columns: dict[str, Column] = {}
        for part in shapes.values():  # one for each schema
            schema = _null_columns(part) | {column.name: column for column in part.columns}
            for key, _ in part.file.partition:
                schema[key] = schema.get(key, partitions[key])._replace(role=PARTITION)
            self.schemas[part.file.path] = schema
            for name, column in schema.items():
                known = self.columns.setdefault(name, column)
                # A column that is numeric anywhere is chosen, and then checked everywhere.
                # A file whose vectors are all missing does not tell their width.
                is_unknown = known.kind == ALL_NULL or not known.width
                if is_unknown or (column.kind in (NUMBER, VECTOR) and column.width):
                    self.columns[name] = column._replace(role=known.role or column.role)

    def require_known(self, name: str, is_model_feature: bool = False) -> None:
        if name not in self.columns:
            known = list(self.columns)
            needed = " The model needs it as a feature: add it to the input."
            hint = needed if is_model_feature else suggestion(name, known)
            raise InputError(
                f"{next(iter(self.schemas))} has no column {name!r}."
                f"{hint} Its columns are {name_list(known, 12)}."
            )

    def in_every_file(self, name: str) -> dict[str, Column]:
        """The column in each schema, by path. Every file must have it."""
        having = {path: schema[name] for path, schema in self.schemas.items() if name in schema}
        for path in self.schemas:
            if path not in having:
                raise InputError(
                    f"{path} has no column {name!r}, which {next(iter(having))} has. "
                    "Leave out that file, or the column."
                )
        return having

    def numeric(self, name: str, model_features: Sequence[str] = ()) -> Column:
        """The column as a feature: numeric, and of one width in all files."""
        versions = {p: c for p, c in self.in_every_file(name).items() if c.kind != ALL_NULL}
        for path, column in versions.items():
            if column.kind == ENCRYPTED_NUMBERS:
                raise InputError(
                    f"Column {name!r} of {path} is encrypted. Write a decrypted copy, or leave it "
                    "out with --exclude or --columns."
                )
            if column.kind not in (*SCALARS, VECTOR):
                raise InputError(
                    f"Column {name!r} of {path} is not numeric ({column.kind}). Rewrite it as "
                    "numbers, or as lists in Parquet"
                    + ("." if model_features else ", or leave it out with --exclude or --columns.")
                )
        shapes = {(c.kind == VECTOR, c.width): p for p, c in versions.items() if c.width}
        if not shapes:
            if name in model_features:
                return Column(name, pa.float64(), NUMBER)
            if width := sum(feature.startswith(f"{name}[") for feature in model_features):
                return Column(name, pa.list_(pa.float64()), VECTOR, width)
            raise InputError(
                f"Column {name!r} is null in every row. Leave it out with --exclude or --columns."
            )
        if len(shapes) > 1:
            found = " but ".join(
                f"{f'a vector of {width}' if is_vector else 'a number'} in {path}"
                for (is_vector, width), path in shapes.items()
            )
            raise InputError(f"Column {name!r} is {found}. Name only files that agree.")
        widest = max(column.itemsize for column in versions.values())
        return versions[next(iter(shapes.values()))]._replace(itemsize=widest)

    def category(self, name: str, width: int = 1) -> Column:
        """The column as text, whatever a file stores: in one CSV file it may hold only digits."""
        for path, column in self.in_every_file(name).items():
            if column.type is None or column.kind not in (TEXT, ALL_NULL, *SCALARS):
                raise InputError(
                    f"Column {name!r} of {path} is not text ({column.kind}), so it cannot be a "
                    "category. Name only files that agree."
                )
        return Column(name, pa.large_string(), TEXT, width, itemsize=4)

    def kept(self, name: str) -> Column:
        """The column as it goes to the labels, in a type that holds its values in all files."""
        versions = {path: schema[name] for path, schema in self.schemas.items() if name in schema}
        for path, column in versions.items():
            if column.type is None:
                raise InputError(
                    f"Column {name!r} of {path} cannot be kept ({column.kind}). "
                    "Leave it out of --keep."
                )
        types = {column.type: path for path, column in versions.items()}
        try:
            schemas = [pa.schema([(name, kept_type)]) for kept_type in types]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException as error:
            found = " but ".join(f"{kept_type} in {path}" for kept_type, path in types.items())
            raise InputError(
                f"The kept column {name!r} is {found}. Name only files that agree, "
                "or choose other columns with --keep."
            ) from error
        return self.columns[name]._replace(type=common)


def _null_columns(part: Part) -> dict[str, Column]:
    """Every stored column of the part's Delta table, as it reads in a file that lacks it."""
    table = part.file.table
    names = [name for name in table.columns if name not in table.partition_types] if table else []
    return {name: column_of(name, pa.null()) for name in names}


def _typed_partitions(parts: Sequence[Part]) -> dict[str, Column]:
    """The partition columns whose type a Delta table declares."""
    columns: dict[str, Column] = {}
    for table in dict.fromkeys(part.file.table for part in parts):
        for name, arrow_type in table.partition_types.items() if table else ():
            column = column_of(name, arrow_type)._replace(role=PARTITION)
            if columns.setdefault(name, column) != column:
                raise InputError(
                    f"The partition column {name!r} is {columns[name].type} in one Delta table "
                    f"but {arrow_type} in another. Name only tables that agree."
                )
    # Beside plain folders, whose values may be any text, the type is inferred from all values.
    plain = {key for part in parts if not part.file.table for key, _ in part.file.partition}
    return {name: column for name, column in columns.items() if name not in plain}
