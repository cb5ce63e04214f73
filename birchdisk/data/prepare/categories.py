"""A text column as features: one of 0 or 1 for each common value, and one for all others."""

from collections.abc import Iterable, Mapping, Sequence

Categories = Mapping[str, Sequence[str]]  # each category's column, and its common values

OTHER = "(other)"  # rare values, and those that a model never saw


def category_features(column: str, values: Iterable[str]) -> list[str]:
    return [f"{column}={value}" for value in (*values, OTHER)]
