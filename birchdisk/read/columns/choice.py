"""Which columns are features, which are kept, and whether all parts agree on them."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from birchdisk.data.categories import Categories
from birchdisk.data.coordinates import default_coordinates
from birchdisk.data.csv_format import CsvOptions
from birchdisk.data.profiles import profiled_features
from birchdisk.errors import InputError, suggestion
from birchdisk.read.arrow.datatypes import has_floats
from birchdisk.read.columns.categories import common_values
from birchdisk.read.columns.codes import find_codes
from birchdisk.read.columns.declared import null_columns, typed_partitions
from birchdisk.read.columns.default_features import default_features, is_identifier
from birchdisk.read.columns.described import DescribedColumns
from birchdisk.read.finding.discovery import DECIMAL
from birchdisk.read.part import (
    ALL_NULL,
    BOOLEAN,
    ENCRYPTED_NUMBERS,
    NUMBER,
    PARTITION,
    RAGGED,
    TEXT,
    VECTOR,
    Column,
    Part,
)
from birchdisk.text import name_list

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
_SCALARS = (NUMBER, BOOLEAN)


class Selection(NamedTuple):
    """The options by which a user chooses the data."""

    columns: tuple[str, ...] | None = None  # None: the one vector, or else every quantity
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] | None = None  # None: identifier columns and a pandas index
    dataset: str | None = None
    weight: str | None = None
    categories: Categories | None = None  # a model's. None: any text named in `columns` is one
    model_features: tuple[str, ...] = ()  # they tell the width of a column that is all null
    matrix_width: int | None = None  # of a model's matrix, since x0 to x7 also fit a wider one
    describe: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # those of `describe` that a model names; new rows may lack them
    key: tuple[str, ...] = ()  # always kept, and no default features
    coordinates: bool = False  # whether the default features are a latitude and a longitude
    csv: CsvOptions = CsvOptions()

    def keeps(self, column: Column) -> bool:
        if column.name in self.key:
            return True
        return is_identifier(column) if self.keep is None else column.name in self.keep


class ChosenColumns(NamedTuple):
    """What a `Selection` comes to in the given files."""

    features: tuple[Column, ...]
    weight: Column | None
    kept: tuple[Column, ...]
    left_out: dict[str, str]  # each column that is no feature, and why
    columns: tuple[str, ...]  # as `Selection.columns`, these choose the same features again
    categories: Categories
    described: DescribedColumns = DescribedColumns()


def choose(parts: Sequence[Part], selection: Selection, memory_bytes: int) -> ChosenColumns:
    table = _MergedSchema(parts)
    named = selection.columns
    _require_matrix_width(parts, selection.matrix_width)
    weight_name = () if selection.weight is None else (selection.weight,)
    for name in (*(named or ()), *selection.exclude, *(selection.keep or ()), *weight_name):
        table.require_known(name, bool(selection.model_features) and name in (named or ()))

    for name in selection.key:
        table.require_known(name)
        table.in_every_file(name)

    left_out = dict.fromkeys(selection.exclude, "excluded")
    left_out |= {name: "key" for name in selection.key if named is None}
    if named is None and selection.coordinates:
        offered = [c for c in table.columns.values() if c.name not in (*left_out, *weight_name)]
        numbers = [c.name for c in offered if c.kind in (NUMBER, VECTOR) and not is_identifier(c)]
        names = default_coordinates(numbers, [column.name for column in offered])
    elif named is None:
        left_out |= dict.fromkeys(weight_name, "weight")
        offered = [column for column in table.columns.values() if column.name not in left_out]
        names = default_features(offered, partial(table.count_floats, memory_bytes=memory_bytes))
        codes = find_codes(parts, [table.columns[name] for name in names], memory_bytes)
        if len(codes) < len(names):  # if there is nothing else, they are what the user means
            names, left_out = [name for name in names if name not in codes], left_out | codes
    else:
        names = [name for name in dict.fromkeys(named) if name not in left_out]
    if (categories := selection.categories) is None:
        chosen = (table.columns[name] for name in names)
        texts = (table.category(c.name) for c in chosen if c.kind == TEXT or c.is_categorical)
        categories = {column.name: common_values(parts, column, memory_bytes) for column in texts}
    categories = {name: categories[name] for name in names if name in categories}
    features = tuple(
        table.category(name, len(categories[name]) + 1)
        if name in categories
        else table.numeric(name, selection.model_features)
        for name in names
    )
    weight = table.numeric(weight_name[0]) if weight_name else None
    if weight and weight.kind == VECTOR:
        raise InputError(f"--weight {weight.name!r} is a vector. Name a column of numbers.")

    taken = set(names)
    left_out = {
        name: "weight" if name in weight_name else left_out.get(name) or _why_left_out(column)
        for name, column in table.columns.items()
        if name not in taken
    }
    if not features:
        reasons = name_list([f"{name} ({why})" for name, why in left_out.items()])
        raise InputError(
            f"{parts[0].file.path} has no numeric column or vector to cluster by. "
            f"Left out: {reasons}. Name any that are numeric with --columns. Vectors that are "
            "text must be rewritten, as lists in Parquet or as a column for each number."
        )
    if selection.keep is None:
        kept = [c.name for c in table.columns.values() if is_identifier(c) and c.type is not None]
    else:
        kept = list(dict.fromkeys(selection.keep))
        for name in kept:
            table.in_every_file(name)
    profiled = {*profiled_features(names, {}), *categories}
    kept_columns = tuple(map(table.kept, dict.fromkeys([*kept, *selection.key])))
    described = _described(parts, table, selection, profiled, memory_bytes)
    return ChosenColumns(
        features, weight, kept_columns, left_out, tuple(names), categories, described
    )


def _described(
    parts: Sequence[Part],
    table: "_MergedSchema",
    selection: Selection,
    profiled: set[str],
    memory_bytes: int,
) -> DescribedColumns:
    """Those not `profiled` as features. In a file that lacks a column, its cells are missing."""
    absent = set(selection.optional) - table.columns.keys()
    names = [name for name in dict.fromkeys(selection.describe) if name not in profiled | absent]
    numbers, texts = [], []
    for name in names:
        table.require_known(name)
        versions = [schema[name] for schema in table.schemas.values() if name in schema]
        for column in versions:
            is_date = column.type is not None and pa.types.is_date(column.type)
            if column.type is None or not (is_date or column.kind in (TEXT, ALL_NULL, *_SCALARS)):
                raise InputError(
                    f"--describe takes numbers, text and dates, but {name!r} is none of them "
                    f"({column.kind}). Leave it out; --keep copies it to the labels."
                )
        if all(c.kind in (ALL_NULL, *_SCALARS) and not c.is_categorical for c in versions):
            numbers.append(table.kept(name))
        else:
            texts.append(Column(name, pa.large_string(), TEXT))
    values = {column.name: common_values(parts, column, memory_bytes) for column in texts}
    return DescribedColumns(tuple(numbers), tuple(texts), values, tuple(names))


def _why_left_out(column: Column) -> str:
    if column.role or is_identifier(column):
        return column.role or "identifier"
    return "not chosen" if column.kind == NUMBER else column.kind


def _require_matrix_width(parts: Sequence[Part], width: int | None) -> None:
    for part in parts:
        if part.is_matrix and width not in (None, len(part.columns)):
            raise InputError(
                f"{part.file.path} has {len(part.columns)} columns, but the model was made from "
                f"a matrix of {width}. Give it a matrix of the same width."
            )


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
    return inferred | typed_partitions(parts)


class _MergedSchema:
    """The columns of all parts, matched by name."""

    def __init__(self, parts: Sequence[Part]) -> None:
        partitions = partition_columns(parts)
        shapes = {(id(p.columns), p.file.table, *dict(p.file.partition)): p for p in parts}
        self._parts = parts
        self.schemas: dict[str, dict[str, Column]] = {}  # by the path of a part that has it
        self.columns: dict[str, Column] = {}
        for part in shapes.values():  # one for each schema
            schema = null_columns(part) | {column.name: column for column in part.columns}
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

    def count_floats(self, name: str, memory_bytes: int) -> float:
        """The floats in an average row of a column that is no feature, by its largest file."""
        column = self.columns[name]
        if column.type is None:  # HDF5 or NumPy, where nothing tells the length of a ragged list
            return math.inf if column.kind == RAGGED else column.width
        if not has_floats(column.type):
            return 0
        having = (part for part in self._parts if column in part.columns)
        largest = max(having, key=lambda part: part.file.n_bytes, default=None)
        return largest.count_floats(name, memory_bytes) if largest else 0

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
            if column.kind not in (*_SCALARS, VECTOR):
                raise InputError(
                    f"Column {name!r} of {path} is not numeric ({column.kind}). Rewrite it as "
                    "numbers, or as lists in Parquet, or leave it out with --exclude or --columns."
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
            if column.type is None or column.kind not in (TEXT, ALL_NULL, *_SCALARS):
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
