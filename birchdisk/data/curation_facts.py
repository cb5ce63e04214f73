"""What `dedup` and `sample` add to report.json. docs/outputs.md says what the keys mean."""

from typing import Any, Literal, TypedDict


class ShownRow(TypedDict):
    row: int
    kept: dict[str, str]
    text: str | None


class Pair(TypedDict):
    value: float  # their similarity, or their distance
    row: ShownRow
    match: ShownRow


class Threshold(TypedDict):
    value: float
    duplicates: int  # for any but the run's own, an estimate that leans high
    pairs: list[Pair]  # the least alike that it would drop


class Group(TypedDict):
    match: ShownRow
    duplicates: int


class DedupFacts(TypedDict):
    measure: Literal["similarity", "distance"]
    threshold: float
    duplicates: int
    recall: float
    rows_checked: int
    duplicates_checked: int
    missed: int  # of those
    buckets: int
    visits: int
    against: list[dict[str, Any]] | None
    groups: int
    largest_groups: list[Group]
    thresholds: list[Threshold]


class SampleFacts(TypedDict):
    strategy: str
    rows: int
    clusters: int  # that it has rows of
    levels: list[int]
    fewest: int  # rows of one cluster
    most: int
