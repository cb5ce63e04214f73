"""Choosing the features, the kept columns and the described ones, by the user's options."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from birchdisk.data.csv_format import CsvOptions
from birchdisk.data.prepare.categories import Categories
from birchdisk.data.prepare.coordinates import default_coordinates
from birchdisk.data.prepare.roles import CATEGORY, COUNTER, DATE, IDENTIFIERS, KEY
from birchdisk.data.profiles import profiled_features
from birchdisk.errors import InputError
from birchdisk.read.columns.categories import common_values, sampled_texts
from birchdisk.read.columns.dates import are_iso_dates, has_date_type, refuse_unread_dates
from birchdisk.read.columns.default_features import default_features, is_identifier
from birchdisk.read.columns.described import DescribedColumns
from birchdisk.read.columns.merged_schema import SCALARS, MergedSchema
from birchdisk.read.columns.survey import Survey, TableSample
from birchdisk.read.columns.text import TextColumn, default_text, named_text
from birchdisk.read.columns.unread_numbers import count_unread
from birchdisk.read.part import ALL_NULL, NUMBER, TEXT, VECTOR, Column, Part
from birchdisk.text import name_list

_NO_FEATURES = (*IDENTIFIERS, CATEGORY, DATE)  # by default


class Selection(NamedTuple):
    """The options by which a user chooses the data."""

    columns: tuple[str, ...] | None = None  # None: the one vector, or else every quantity
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] | None = None  # None: identifier columns and a pandas index
    dataset: str | None = None
    fill_value: str | None = None  # "missing" or "data". None: stop if that is in doubt
    weight: str | None = None
    categories: Categories | None = None  # a model's. None: any text named in `columns` is one
    dates: tuple[str, ...] | None = None  # a model's. None: those whose type or text shows it
    model_features: tuple[str, ...] = ()  # they tell the width of a column that is all null
    matrix_width: int | None = None  # of a model's matrix, since x0 to x7 also fit a wider one
    describe: tuple[str, ...] = ()
    text: str | None = "none"  # None: the free text beside a vector
    optional: tuple[str, ...] = ()  # what a model describes or has as text; new rows may lack it
    key: tuple[str, ...] = ()  # always kept, and no default features
    coordinates: bool = False  # whether the default features are a latitude and a longitude
    csv: CsvOptions = CsvOptions()
    include: tuple[str, ...] = ()  # features besides the default ones, or besides `columns`
    by_position: bool = False  # whether an input with none of `columns` gives its default features
    copies_rows: bool = False  # whether any column may be asked for later, as it is written
    found_keys: tuple[str, ...] = ()  # the counters and unique keys that a model's first input had
    counts: bool = False  # whether the features are declared to be counts, as of terms
    sentinels: tuple[str, ...] = ()

    def keeps(self, column: Column) -> bool:
        if self.copies_rows or column.name in self.key:
            return True
        if self.keep is None:
            return is_identifier(column) or column.name in self.found_keys
        return column.name in self.keep


class ChosenColumns(NamedTuple):
    """What a `Selection` comes to in the given files."""

    features: tuple[Column, ...]
    weight: Column | None
    kept: tuple[Column, ...]
    left_out: dict[str, str]  # each column that is no feature, and why
    columns: tuple[str, ...]  # as `Selection.columns`, these choose the same features again
    categories: Categories
    described: DescribedColumns = DescribedColumns()
    text: TextColumn | None = None
    survey: Survey = Survey()
    found_keys: tuple[str, ...] = ()  # the columns that are kept only for what their values show


def choose(parts: Sequence[Part], selection: Selection, memory_bytes: int) -> ChosenColumns:
    table = MergedSchema(parts)
    if selection.by_position and table.columns.keys().isdisjoint(selection.columns or ()):
        selection = selection._replace(columns=None)
    _require_named(parts, table, selection)
    names, reasons, sample = _feature_names(parts, table, selection, memory_bytes)
    features, categories = _features(parts, table, names, selection, memory_bytes)
    weight = None if selection.weight is None else table.numeric(selection.weight)
    if weight and weight.kind == VECTOR:
        raise InputError(f"--weight {weight.name!r} is a vector. Name a column of numbers.")
    taken = set(names)
    left_out = {
        name: reasons.get(name) or _why_left_out(column)
        for name, column in table.columns.items()
        if name not in taken
    }
    if not features:
        listed = name_list([f"{name} ({why})" for name, why in left_out.items()])
        raise InputError(
            f"{parts[0].file.path} has no numeric column or vector to cluster by. "
            f"Left out: {listed}. Name any that are numeric with --columns. Vectors that are "
            "text must be rewritten, as lists in Parquet or as a column for each number."
        )
    kept, found_keys = _kept(table, selection, left_out)
    profiled = {*profiled_features(names, {}), *categories}
    described = _described(parts, table, selection, profiled, memory_bytes)
    text = _text(parts, table, selection, features, memory_bytes)
    survey = sample.survey([name for name in names if name not in categories], selection.sentinels)
    if any(column.kind not in SCALARS for column in features):
        survey = survey._replace(shares_unit=not categories and len(features) == 1)
    return ChosenColumns(
        features, weight, kept, left_out, names, categories, described, text, survey, found_keys
    )


def _require_named(parts: Sequence[Part], table: MergedSchema, selection: Selection) -> None:
    """Stop if the input lacks a column that the options name, or a model's matrix."""
    for part in parts:
        if part.is_matrix and selection.matrix_width not in (None, len(part.columns)):
            raise InputError(
                f"{part.file.path} has {len(part.columns)} columns, but the model was made from "
                f"a matrix of {selection.matrix_width}. Give it a matrix of the same width."
            )
    for name in selection.columns or ():
        table.require_known(name, bool(selection.model_features))
    for other in (*selection.exclude, *(selection.keep or ()), selection.weight):
        if other is not None:
            table.require_known(other)
    for name in (*selection.key, *selection.include):
        table.require_known(name)
        table.in_every_file(name)


def _feature_names(
    parts: Sequence[Part], table: MergedSchema, selection: Selection, memory_bytes: int
) -> tuple[tuple[str, ...], dict[str, str], TableSample]:
    """The features' columns, the reasons for leaving some others out, and a sample of them."""
    named, reasons = selection.columns, dict.fromkeys(selection.exclude, "excluded")
    reasons |= {name: "key" for name in selection.key if named is None}
    reasons |= {} if selection.weight is None else {selection.weight: "weight"}
    offered = [c for c in table.columns.values() if c.name not in reasons]
    if named is not None:
        names = [name for name in named if name not in selection.exclude]
    elif selection.coordinates:
        numbers = [c.name for c in offered if c.kind in (NUMBER, VECTOR) and not is_identifier(c)]
        names = default_coordinates(numbers, [column.name for column in offered])
    else:
        names = default_features(offered, partial(count_unread, parts, memory_bytes=memory_bytes))
    included = [name for name in selection.include if name not in selection.exclude]
    columns = {name: table.columns[name] for name in (*names, *included)}
    is_new = not (selection.model_features or selection.coordinates or selection.by_position)
    scalars = [column for column in columns.values() if is_new and column.kind in SCALARS]
    sample = TableSample(parts, scalars, selection.counts, memory_bytes)
    if named is not None:
        return tuple(columns), reasons, sample
    roles = sample.roles | {column.name: CATEGORY for column in scalars if column.is_categorical}
    names = [
        name
        for name, column in columns.items()
        if not is_identifier(column) or name in included or sample.overrules_name(name)
    ]
    others = {n: roles[n] for n in names if roles.get(n) in _NO_FEATURES and n not in included}
    if len(others) == len(names):  # if there is nothing else, they are what the user means
        others = {}
    return tuple(name for name in names if name not in others), reasons | others, sample


def _kept(
    table: MergedSchema, selection: Selection, left_out: dict[str, str]
) -> tuple[tuple[Column, ...], tuple[str, ...]]:
    """The columns for the labels, and those of them that only their values showed to be keys."""
    found = set[str]()
    if (kept := selection.keep) is None:
        found = {*selection.found_keys, *(n for n in left_out if left_out[n] in (COUNTER, KEY))}
        typed = [c for c in table.columns.values() if c.type is not None]
        kept = tuple(c.name for c in typed if is_identifier(c) or c.name in found)
    for name in selection.keep or ():
        table.in_every_file(name)
    found_keys = tuple(name for name in kept if name in found and name not in selection.key)
    return tuple(map(table.kept, dict.fromkeys([*kept, *selection.key]))), found_keys


def _features(
    parts: Sequence[Part],
    table: MergedSchema,
    names: Sequence[str],
    selection: Selection,
    memory_bytes: int,
) -> tuple[tuple[Column, ...], Categories]:
    """The columns as they will be read, and the common values of those that are categories."""
    features, categories, known = [], {}, selection.categories
    for name in names:
        column = table.columns[name]
        texts = cache(partial(sampled_texts, parts, name, memory_bytes))
        if known and name in known:
            categories[name] = known[name]
        elif _is_date(parts, column, selection.dates, texts):
            table.in_every_file(name)
            features.append(_as_dates(table, name))
            continue
        elif known is None and (column.kind == TEXT or column.is_categorical):
            table.category(name)  # which stops at files that disagree
            if not column.is_categorical:
                refuse_unread_dates(name, texts())
            categories[name] = common_values(name, texts())
        features.append(
            table.category(name, len(categories[name]) + 1)
            if name in categories
            else table.numeric(name, selection.model_features)
        )
    if known is None and len(categories) == len(features) > 0 and not any(categories.values()):
        raise InputError(
            f"No value is common in {name_list(list(categories))}, so as a category it tells no "
            "rows apart. Store a vector as a list of numbers; sentences need an embedding first."
        )
    return tuple(features), categories


def _is_date(
    parts: Sequence[Part],
    column: Column,
    known: tuple[str, ...] | None,
    texts: Callable[[], Counter[str]],
) -> bool:
    """A model fixes which features are dates, as the same times as numbers have another unit."""
    if known is None:
        is_text = column.kind == TEXT and column.type is not None and not column.is_categorical
        return are_iso_dates(texts()) if is_text else has_date_type(column)
    is_date = column.name in known
    if column.kind not in (TEXT, ALL_NULL) and has_date_type(column) != is_date:
        raise InputError(
            f"Column {column.name!r} was {'a date' if is_date else 'a number'} when the model was "
            f"made, but is {column.type or column.kind} in {parts[0].file.path}. "
            "Store it as it was then."
        )
    return is_date


def _as_dates(table: MergedSchema, name: str) -> Column:
    return table.kept(name)._replace(kind=DATE, width=1, itemsize=8)


def _text(
    parts: Sequence[Part],
    table: MergedSchema,
    selection: Selection,
    features: Sequence[Column],
    memory_bytes: int,
) -> TextColumn | None:
    name = selection.text
    is_there = name in table.columns and table.columns[name].kind == TEXT
    if name == "none" or (name in selection.optional and not is_there):
        return None
    if name is not None:
        table.require_known(name)
        return named_text(parts, table.columns[name], memory_bytes)
    if not any(column.kind == VECTOR for column in features):
        return None
    taken = {*selection.exclude, *selection.key, *(column.name for column in features)}
    others = [
        c for c in table.columns.values() if not (c.name in taken or c.role or is_identifier(c))
    ]
    return default_text(parts, others, memory_bytes)


def _described(
    parts: Sequence[Part],
    table: MergedSchema,
    selection: Selection,
    profiled: set[str],
    memory_bytes: int,
) -> DescribedColumns:
    """Those not `profiled` as features. In a file that lacks a column, its cells are missing."""
    absent = set(selection.optional) - table.columns.keys()
    names = [name for name in dict.fromkeys(selection.describe) if name not in profiled | absent]
    numbers, values = [], {}
    for name in names:
        table.require_known(name)
        versions = [schema[name] for schema in table.schemas.values() if name in schema]
        texts = cache(partial(sampled_texts, parts, name, memory_bytes))
        if _is_date(parts, table.columns[name], None, texts):
            numbers.append(_as_dates(table, name))
            continue
        for column in versions:
            if column.type is None or column.kind not in (TEXT, ALL_NULL, *SCALARS):
                raise InputError(
                    f"--describe takes numbers, text and dates, but {name!r} is none of them "
                    f"({column.kind}). Leave it out; --keep copies it to the labels."
                )
        if all(c.kind in (ALL_NULL, *SCALARS) and not c.is_categorical for c in versions):
            numbers.append(table.kept(name))
        else:
            values[name] = common_values(name, texts())
    as_text = tuple(Column(name, pa.large_string(), TEXT) for name in values)
    return DescribedColumns(tuple(numbers), as_text, values, tuple(names))


def _why_left_out(column: Column) -> str:
    if column.role or is_identifier(column):
        return column.role or "identifier"
    if has_date_type(column):
        return DATE
    return "not chosen" if column.kind in SCALARS else column.kind
