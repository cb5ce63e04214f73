"""The keys of report.json. docs/outputs.md says what they mean."""

from typing import Any, Literal, NotRequired, TypedDict

from birchdisk.data.csv_format import CsvFacts
from birchdisk.data.curation_facts import DedupFacts, SampleFacts

RowCounts = dict[Literal["total", "clustered", "skipped", "outliers"], int]
SpillCounts = dict[Literal["written", "reabsorbed", "outlier_entries"], int]
DaskFacts = dict[Literal["workers", "partitions", "worker_peak_bytes"], int]


class TreeFacts(TypedDict):
    entries: int
    height: int
    threshold: float
    criterion: str
    rebuilds: int
    capacity: int
    peak_bytes: int


class MemoryFacts(TypedDict):
    budget_bytes: int
    peak_bytes: int
    by_phase: dict[str, int]
    plan: dict[str, int]


class PreparationFacts(TypedDict):
    standardized: bool
    log: list[str]
    categories: dict[str, list[str]]
    sentinels: NotRequired[dict[str, list[float]]]  # the values that count as missing cells
    coordinates: NotRequired[dict[str, str]]  # the columns of the `latitude` and the `longitude`


class Trait(TypedDict):
    column: str
    value: str | None  # of a category; then the figures are its shares
    mean: float
    overall: float
    deviation: float
    is_date: NotRequired[bool]  # then the figures are days since 1970; not in older reports
    is_flag: NotRequired[bool]  # then they are the shares of rows that have it


class Reason(TypedDict):
    """A column in which an outlier differs from the rows that it was compared with."""

    column: str
    value: float | str  # text for a category or a date
    usual: float | str


class Segment(TypedDict):
    cluster: int
    size: float
    share: float
    traits: list[Trait]
    keywords: NotRequired[list[str]]
    place: NotRequired[dict[str, float]]  # on the globe: `latitude`, `longitude` and `radius`


class Undo(TypedDict):
    """What `rollback` needs to bring back the result before this one."""

    step: int
    files: list[str]
    kept: list[str]  # those that the two results share, which are not in history/


class ModelFacts(TypedDict):
    """The whole model of a nightly OUT, where the rest of the report is of the last run's rows."""

    rows: int
    labels: int
    files: int
    partitions: int
    sse: float
    clusters: list[dict[str, float]]


class RunReport(TypedDict):
    """What every command reports."""

    command: str
    features: list[str]
    preparation: NotRequired[PreparationFacts]  # not in the reports of version 0.1
    scans: int
    notes: list[str]
    left_out: dict[str, str]
    kept: list[str]
    unread: dict[str, str]  # paths and reasons
    csv: list[CsvFacts]
    memory: MemoryFacts
    workers: int
    dask: DaskFacts | None
    seconds: dict[str, float]
    checkpoints: dict[str, Any]
    inputs: list[dict[str, Any]]
    settings: dict[str, Any]
    versions: dict[str, str]
    fingerprint: str
    files: list[str]
    crc32: dict[str, int]


class CurationReport(RunReport):
    """Of `dedup` or `sample`."""

    dedup: NotRequired[DedupFacts]
    sample: NotRequired[SampleFacts]
    rows: dict[Literal["total", "skipped", "surviving"], int]
    text: str | None
    scratch_bytes: int


class Report(RunReport):
    n_clusters: int
    levels: list[int]  # the number of parents at each
    roles: dict[str, str]  # of the features' columns
    text: str | None  # the column that names the clusters
    sse: float
    quality: dict[str, float | None]
    rows: RowCounts
    approximate: dict[Literal["accuracy", "rows_checked"], float] | None
    tree: TreeFacts
    spill: SpillCounts
    trace: list[dict[str, Any]]
    k_choice: dict[str, Any] | None
    drift: dict[str, Any] | None
    segments: list[Segment]
    examples: dict[str, list[dict[str, Any]]]
    label_parts: list[str]
    # Only a nightly OUT has the next four, and not one that an earlier version wrote.
    label_checksums: NotRequired[dict[str, list[int]]]  # each part's CRC-32, size and time
    undo: NotRequired[Undo]
    earlier_model: NotRequired[str]  # the fingerprint of the MODEL argument
    model: NotRequired[ModelFacts]
    dedup: NotRequired[DedupFacts]  # then it has only the keys of a `CurationReport`
    sample: NotRequired[SampleFacts]  # likewise
