"""Every option, declared once. The flags, the TOML keys and the Python keywords come from here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from birchdisk.data.csv_format import QUOTES
from birchdisk.options.commands import COMMANDS, CURATING, MODEL_COMMANDS
from birchdisk.options.kinds import (
    CLUSTER_COUNT,
    COMPONENT_COUNT,
    DECIMAL_MARK,
    DELIMITER,
    ENCODING,
    INPUTS,
    LEVELS,
    NAMES,
    ROWS_OR_SHARE,
    SCHEDULER,
    SENTINELS,
    SIZE,
    SWITCH,
    Kind,
    any_text,
    location,
    number,
    one_of,
    or_auto,
    path,
    whole_number,
)
from birchdisk.options.methods import METHODS, method_of
from birchdisk.system.container import default_budget_bytes, usable_cores

MAX_SLOTS = 1024
_FITTING, _SCANNING = ("cluster", "update"), ("cluster", "predict", "update")
_CLUSTERING = ("cluster", "update", "recluster")
_READING, _CHOOSING_FEATURES = (*_SCANNING, *CURATING), ("cluster", *CURATING)


@dataclass(frozen=True)
class Option:
    kind: Kind
    about: str
    default: Any = None
    # In place of a default: the value that follows from the other options.
    derive: Callable[[Mapping[str, Any]], Any] | None = None
    commands: tuple[str, ...] = _FITTING  # those that take it
    affects_result: bool = True
    inherited: bool = True  # from a model, by later runs; only if it affects the result
    fixed_by_model: bool = False
    replaces: tuple[str, ...] = ()  # giving either drops the other from a config or a model

    @property
    def help(self) -> str:
        if self.default in (None, ()):
            return self.about
        return f"{self.about} (default: {self.kind.show(self.default)})"


def _option(kind: Kind, about: str, default: Any = None, **traits: Any) -> Any:
    return field(metadata={"option": Option(kind, about, default, **traits)})


def _fixed_option(kind: Kind, about: str, default: Any = None, **traits: Any) -> Any:
    traits = {"commands": ("cluster",), "fixed_by_model": True} | traits
    return _option(kind, about, default, **traits)


def _run_option(kind: Kind, about: str, default: Any = None, **traits: Any) -> Any:
    return _option(kind, about, default, **{"commands": _READING, "affects_result": False} | traits)


def _default_distance(values: Mapping[str, Any]) -> str:
    """Choose D4 at large k, where clusters are cut from dense regions and need even entries."""
    return "d4" if isinstance(values["n_clusters"], int) and values["n_clusters"] >= 1000 else "d0"


def _default_outliers(values: Mapping[str, Any]) -> str:
    """Under a limit on size, allow no outliers: each joins its nearest cluster, however far."""
    limits_leaves = values["n_clusters"] == "leaves" and values["threshold"]
    return "off" if limits_leaves or values["max_diameter"] is not None else "exclude"


@dataclass(frozen=True)
class ClusteringOptions:
    n_clusters: int | str = _option(
        CLUSTER_COUNT,
        "number of clusters (default: auto)",
        derive=lambda _: "auto",
        commands=(*_CLUSTERING, "sample"),
        replaces=("max_diameter",),
    )
    method: str = _option(
        one_of(*METHODS),
        "density finds any shape, graph topics, and mixture long or tilted groups "
        "(default: auto; kmeans if -k is a number)",
        derive=method_of,
        commands=(*_CLUSTERING, "sample"),
    )
    levels: tuple[int, ...] | str = _option(
        LEVELS,
        "numbers of coarser clusters, each level nested in the next",
        (),
        commands=(*_CLUSTERING, "sample"),
    )
    min_cluster_size: float = _option(
        ROWS_OR_SHARE,
        "for --method density: rows, or a share if below 1 (default: 0.01)",
        derive=lambda _: 0.01,
        commands=_CLUSTERING,
        replaces=("max_diameter",),
    )
    max_diameter: float | None = _option(
        number("D"), "agglomerate until this diameter, in place of -k", commands=_CLUSTERING
    )
    outliers: str = _option(
        one_of("exclude", "include", "off"),
        "whether outliers move centers (default: exclude; off if the clusters' size is limited)",
        derive=_default_outliers,
        commands=_CLUSTERING,
    )
    outlier_share: float | None = _option(
        or_auto(number("S", 1)),
        "flag this share of the rows, by their score (default: auto, a calibrated limit)",
        commands=MODEL_COMMANDS,
    )
    refine: int = _option(
        whole_number(0), "scans after the first; the last writes the labels", 1, inherited=False
    )
    effort: str = _option(
        one_of("fast", "best"),
        "fast ends k-means sooner; best gives a lower SSE",
        "best",
        commands=(*_CLUSTERING, "sample"),
    )
    approximate: bool = _option(
        SWITCH,
        "label by an index over the centers, for large k",
        False,
        commands=(*_SCANNING, "sample"),
        inherited=False,
    )
    top: int | None = _option(
        whole_number(1, 1024, "M"),
        "also write each row's M nearest clusters and their distances",
        commands=_SCANNING,
    )
    seed: int = _option(
        whole_number(0),
        "seed of the clustering and the samples",
        0,
        commands=(*_CLUSTERING, *CURATING),
    )
    init: str | None = _option(
        path("FILE"),
        "starting centers, in the input's units; cluster i grows from row i",
        commands=("cluster",),
        inherited=False,
        replaces=("match", "max_diameter", "min_cluster_size"),
    )
    match: str | None = _option(
        path("MODEL"), "keep that model's ids", commands=("cluster", "recluster"), inherited=False
    )
    deleted: str | None = _option(
        one_of("keep", "drop"),
        "what becomes of the rows of a file that has gone (default: stop if it cannot be known)",
    )
    window: int = _option(
        whole_number(0),
        "keep only the newest N partitions in the model; 0 keeps all",
        0,
        commands=("update",),
    )
    order: str | None = _option(
        one_of("names", "arrival"),
        "what makes a partition newer in a --window (default: stop if it cannot be known)",
        commands=("update",),
    )
    decay: float = _option(
        number("SHARE", 1),
        "share of old weight to drop",
        0.0,
        commands=("update",),
        inherited=False,
    )
    max_drift: float = _option(
        number("S", 1),
        "largest share of a new file's rows that may not fit the model; 1 accepts anything",
        0.5,
        commands=("update",),
        inherited=False,
    )
    on_drift: str = _option(
        one_of("stop", "skip"),
        "skip takes in the files that pass the gate; either ends with exit code 3",
        "stop",
        commands=("update",),
        affects_result=False,
    )


def _own_option(command: str, kind: Kind, about: str, default: Any = None, **traits: Any) -> Any:
    return _option(kind, about, default, commands=(command,), inherited=False, **traits)


@dataclass(frozen=True)
class CurationOptions:
    similarity: float = _own_option(
        "dedup",
        number("S", 1),
        "the least cosine of a match, whatever its length",
        0.95,
        replaces=("within",),
    )
    within: float | None = _own_option(
        "dedup",
        number("D"),
        "or the largest distance of a match: by --metric, and unscaled by default",
    )
    # The reference's own fingerprint goes into the result's.
    against: Any = _own_option(
        "dedup", INPUTS, "look for matches in this reference instead", affects_result=False
    )
    against_dataset: str | None = _own_option(
        "dedup", any_text("PATH"), "which object of an HDF5 reference (default: as --dataset)"
    )
    n: float | None = _own_option("sample", ROWS_OR_SHARE, "rows to choose, or a share if below 1")
    strategy: str = _own_option(
        "sample",
        one_of("diverse", "balanced"),
        "cover the space, or give each cluster an equal part",
        "diverse",
    )
    copy_rows: bool = _option(
        SWITCH,
        "also write the surviving rows, with all their columns, as rows.parquet",
        False,
        commands=CURATING,
        inherited=False,
    )


@dataclass(frozen=True)
class InputOptions:
    columns: tuple[str, ...] | None = _option(
        NAMES,
        "the features; text is a category (default: the vector, else numbers and flags)",
        commands=_CHOOSING_FEATURES,
    )
    include: tuple[str, ...] = _option(
        NAMES,
        "features to add to the default ones, such as dates and categories",
        (),
        commands=("cluster", "sample"),
        inherited=False,
    )
    exclude: tuple[str, ...] = _option(
        NAMES, "columns that are not features", (), commands=_CHOOSING_FEATURES, inherited=False
    )
    keep: tuple[str, ...] | None = _option(
        NAMES, "columns copied into the result (default: identifiers)", commands=_READING
    )
    key: tuple[str, ...] = _option(
        NAMES, "the columns that identify a row, which are also kept (default: its values)", ()
    )
    describe: tuple[str, ...] = _option(
        NAMES, "columns to profile by cluster, though they are not features", (), commands=_SCANNING
    )
    text: str | None = _option(
        any_text("COLUMN|none"),
        "the text for keywords and examples (default: the free text beside a vector)",
        commands=(*_SCANNING, "dedup"),
    )
    dataset: str | None = _option(
        any_text("PATH"), "which object of an HDF5 file", commands=_READING
    )
    fill_value: str | None = _option(
        one_of("missing", "data"),
        "HDF5: what a cell is that equals a fill value other than 0 (default: stop in doubt)",
        commands=_READING,
    )
    weight: str | None = _option(any_text("COLUMN"), "row weights", commands=_SCANNING)
    scale: str = _fixed_option(
        one_of("auto", "none", "standard"),
        "standardize each feature, for one more scan; auto does unless they share a unit",
        "auto",
        commands=_CHOOSING_FEATURES,
    )
    log: tuple[str, ...] = _fixed_option(
        NAMES,
        "columns to take on a logarithmic scale (default: the very skewed, under --scale auto)",
        (),
        commands=("cluster", "sample"),
    )
    metric: str = _fixed_option(
        one_of("euclidean", "cosine", "haversine"),
        "cosine compares directions, and is the default for sparse terms; haversine is km on Earth",
        "euclidean",
        commands=_CHOOSING_FEATURES,
    )
    project: int | str = _fixed_option(
        COMPONENT_COUNT,
        "cluster on N principal components; auto does for sparse or very wide rows",
        "auto",
        commands=("cluster", "sample"),
    )
    counts: str | None = _fixed_option(
        one_of("tfidf", "lognorm"),
        "weigh term counts; or scale each row's counts to 10,000 and take log(1 + x)",
        commands=("cluster", "sample"),
    )
    missing: str | None = _option(
        one_of("partial", "skip", "mean", "error"),
        "rows with null, NaN or infinite cells (default: partial; skip for vectors)",
        commands=(*_SCANNING, "sample"),
    )
    sentinels: tuple[str, ...] = _fixed_option(
        SENTINELS,
        "values that are missing cells, as in age=98,99,fee=none (default: those found)",
        (),
        commands=("cluster", "sample"),
    )


def _csv_option(kind: Kind, about: str) -> Any:
    return _option(or_auto(kind), f"CSV: {about} (default: auto)", commands=_READING)


@dataclass(frozen=True)
class DialectOptions:
    delimiter: str | None = _csv_option(DELIMITER, "the character between cells, tab or space")
    decimal: str | None = _csv_option(DECIMAL_MARK, "the decimal mark")
    skip_rows: int | None = _csv_option(whole_number(0), "lines above the table")
    skip_footer: int | None = _option(
        whole_number(0), "CSV: lines below the table", commands=_READING, inherited=False
    )
    encoding: str | None = _csv_option(ENCODING, "such as cp1251 or shift_jis")
    quote: str | None = _csv_option(one_of(*QUOTES), 'a quote in a cell is "", \\" or plain text')
    header: bool | None = _option(
        SWITCH, "CSV: whether the first row has names (default: auto)", commands=_READING
    )


@dataclass(frozen=True)
class TreeOptions:
    tree_memory: int | None = _option(SIZE, "bytes for the CF tree alone (default: what k can use)")
    spill_limit: int = _option(SIZE, "disk allowance of the spill file", 2**26)
    threshold: float = _option(
        number("T"), "starting threshold; a radius unless --criterion says otherwise", 0.0
    )
    criterion: str = _fixed_option(
        one_of("variance", "radius", "diameter"),
        "what the threshold bounds (default: variance)",
        derive=lambda values: "radius" if values["threshold"] else "variance",
    )
    distance: str = _option(
        one_of("d0", "d1", "d2", "d3", "d4"),
        "how the closest child is chosen (default: d0; d4 from k = 1000)",
        derive=_default_distance,
    )
    branching_factor: int = _option(
        whole_number(2, MAX_SLOTS, "B"), "children of a node (default: 32)", derive=lambda _: 32
    )
    leaf_size: int = _option(
        whole_number(2, MAX_SLOTS, "L"), "entries of a leaf (default: 32)", derive=lambda _: 32
    )
    page_size: int | None = _option(
        SIZE, "bytes of a node; sets B and L", replaces=("branching_factor", "leaf_size")
    )
    delay_split: bool = _option(SWITCH, "with the tree full, spill before rebuilding", False)
    merge_refinement: bool = _option(SWITCH, "merge the closest nodes after a split", False)


@dataclass(frozen=True)
class RunOptions:
    memory: int = _option(
        SIZE,
        "ceiling on the whole run (default: 1GiB, less in a container)",
        derive=lambda _: default_budget_bytes(),
        commands=COMMANDS,
        inherited=False,
    )
    labels_format: str = _option(
        one_of("parquet", "hdf5"), "labels.parquet or labels.h5", "parquet", commands=_SCANNING
    )
    overwrite: bool = _run_option(SWITCH, "replace a finished OUT", False, commands=COMMANDS)
    resume: bool = _run_option(SWITCH, "go on from the last checkpoint", False, commands=COMMANDS)
    checkpoint_seconds: float | None = _run_option(
        number("S"), "time between checkpoints (default: by their cost)"
    )
    spill_dir: str | None = _run_option(
        path("FOLDER"), "where temporary files go (default: beside OUT)"
    )
    threads: int = _run_option(
        whole_number(1, 1024),
        "threads that compute (default: usable cores)",
        derive=lambda _: usable_cores(),
        commands=COMMANDS,
    )
    scheduler: Any = _run_option(SCHEDULER, "run on Dask")
    workers: int | None = _run_option(whole_number(1), "number of Dask workers")
    partition_rows: int | None = _run_option(
        whole_number(1), "rows in a Dask task (default: by the input's size)"
    )


OPTIONS: dict[str, Option] = {
    declared.name: declared.metadata["option"]
    for group in (
        CurationOptions,
        ClusteringOptions,
        InputOptions,
        DialectOptions,
        TreeOptions,
        RunOptions,
    )
    for declared in fields(group)
}
PATH_OPTIONS = {name for name, option in OPTIONS.items() if option.kind.parse is location}


def flag(name: str) -> str:
    return {"n_clusters": "-k", "n": "-n"}.get(name) or "--" + name.replace("_", "-")
