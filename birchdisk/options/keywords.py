"""The keywords of the public functions. Do not edit: .ci/write_keywords.py writes this file."""

# ruff: noqa
# fmt: off
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

class _Call(TypedDict, total=False):
    config: str | PathLike[str] | None
    progress: bool

class _ClusterUpdateReclusterSample(TypedDict, total=False):
    k: int | Literal['auto', 'leaves'] | None
    'short for `n_clusters`'
    n_clusters: int | Literal['auto', 'leaves'] | None
    'number of clusters (default: auto)'
    method: Literal['kmeans', 'ward', 'average', 'density', 'graph', 'mixture', 'auto'] | None
    'density finds any shape, graph topics, and mixture long or tilted groups (default: auto; kmeans if `k` is a number)'
    levels: int | str | Iterable[int] | None
    'numbers of coarser clusters, each level nested in the next'
    effort: Literal['fast', 'best'] | None
    'fast ends k-means sooner; best gives a lower SSE (default: best)'

class _Dedup(TypedDict, total=False):
    similarity: float | None
    'the least cosine of a match, whatever its length (default: 0.95)'
    within: float | None
    'or the largest distance of a match: by `metric`, and unscaled by default'
    against: Any | None
    'look for matches in this reference instead'
    against_dataset: str | None
    'which object of an HDF5 reference (default: as `dataset`)'

class _Sample(TypedDict, total=False):
    n: float | None
    'rows to choose, or a share if below 1'
    strategy: Literal['diverse', 'balanced'] | None
    'cover the space, or give each cluster an equal part (default: diverse)'

class _DedupSample(TypedDict, total=False):
    copy_rows: bool | None
    'also write the surviving rows, with all their columns, as rows.parquet (default: off)'

class _ClusterUpdateRecluster(TypedDict, total=False):
    min_cluster_size: float | None
    'for `method` density: rows, or a share if below 1 (default: 0.01)'
    max_diameter: float | None
    'agglomerate until this diameter, in place of `k`'
    outliers: Literal['exclude', 'include', 'off'] | None
    "whether outliers move centers (default: exclude; off if the clusters' size is limited)"

class _ClusterPredictUpdateRecluster(TypedDict, total=False):
    outlier_share: float | None
    'flag this share of the rows, by their score (default: auto, a calibrated limit)'

class _ClusterUpdate(TypedDict, total=False):
    refine: int | None
    'scans after the first; the last writes the labels (default: 1)'
    deleted: Literal['keep', 'drop'] | None
    'what becomes of the rows of a file that has gone (default: stop if it cannot be known)'
    key: str | Iterable[str] | None
    'the columns that identify a row, which are also kept (default: its values)'
    tree_memory: int | str | None
    'bytes for the CF tree alone (default: what k can use)'
    spill_limit: int | str | None
    'disk allowance of the spill file (default: 64MiB)'
    threshold: float | None
    'starting threshold; a radius unless `criterion` says otherwise (default: 0.0)'
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | None
    'how the closest child is chosen (default: d0; d4 from k = 1000)'
    branching_factor: int | None
    'children of a node (default: 32)'
    leaf_size: int | None
    'entries of a leaf (default: 32)'
    page_size: int | str | None
    'bytes of a node; sets B and L'
    delay_split: bool | None
    'with the tree full, spill before rebuilding (default: off)'
    merge_refinement: bool | None
    'merge the closest nodes after a split (default: off)'

class _ClusterPredictUpdateSample(TypedDict, total=False):
    approximate: bool | None
    'label by an index over the centers, for large k (default: off)'
    missing: Literal['partial', 'skip', 'mean', 'error'] | None
    'rows with null, NaN or infinite cells (default: partial; skip for vectors)'

class _ClusterPredictUpdate(TypedDict, total=False):
    top: int | None
    "also write each row's M nearest clusters and their distances"
    describe: str | Iterable[str] | None
    'columns to profile by cluster, though they are not features'
    weight: str | None
    'row weights'
    labels_format: Literal['parquet', 'hdf5'] | None
    'labels.parquet or labels.h5 (default: parquet)'

class _ClusterUpdateReclusterDedupSample(TypedDict, total=False):
    seed: int | None
    'seed of the clustering and the samples (default: 0)'

class _Cluster(TypedDict, total=False):
    init: str | PathLike[str] | None
    "starting centers, in the input's units; cluster i grows from row i"
    criterion: Literal['variance', 'radius', 'diameter'] | None
    'what the threshold bounds (default: variance)'

class _ClusterRecluster(TypedDict, total=False):
    match: str | PathLike[str] | None
    "keep that model's ids"

class _Update(TypedDict, total=False):
    window: int | None
    'keep only the newest N partitions in the model; 0 keeps all (default: 0)'
    order: Literal['names', 'arrival'] | None
    'what makes a partition newer in a `window` (default: stop if it cannot be known)'
    decay: float | None
    'share of old weight to drop (default: 0.0)'
    max_drift: float | None
    "largest share of a new file's rows that may not fit the model; 1 accepts anything (default: 0.5)"
    on_drift: Literal['stop', 'skip'] | None
    'skip takes in the files that pass the gate; either ends with exit code 3 (default: stop)'

class _ClusterDedupSample(TypedDict, total=False):
    columns: str | Iterable[str] | None
    'the features; text is a category (default: the vector, else numbers and flags)'
    exclude: str | Iterable[str] | None
    'columns that are not features'
    scale: Literal['auto', 'none', 'standard'] | None
    'standardize each feature, for one more scan; auto does unless they share a unit (default: auto)'
    metric: Literal['euclidean', 'cosine', 'haversine'] | None
    'cosine compares directions, and is the default for sparse terms; haversine is km on Earth (default: euclidean)'

class _ClusterSample(TypedDict, total=False):
    include: str | Iterable[str] | None
    'features to add to the default ones, such as dates and categories'
    log: str | Iterable[str] | None
    'columns to take on a logarithmic scale (default: the very skewed, under `scale` auto)'
    project: int | Literal['none', 'auto'] | None
    'cluster on N principal components; auto does for sparse or very wide rows (default: auto)'
    counts: Literal['tfidf', 'lognorm'] | None
    "weigh term counts; or scale each row's counts to 10,000 and take log(1 + x)"
    sentinels: float | str | Iterable[float | str] | None
    'values that are missing cells, as in age=98,99,fee=none (default: those found)'

class _ClusterPredictUpdateDedupSample(TypedDict, total=False):
    keep: str | Iterable[str] | None
    'columns copied into the result (default: identifiers)'
    dataset: str | None
    'which object of an HDF5 file'
    fill_value: Literal['missing', 'data'] | None
    'HDF5: what a cell is that equals a fill value other than 0 (default: stop in doubt)'
    delimiter: str | None
    'CSV: the character between cells, tab or space (default: auto)'
    decimal: Literal['.', ','] | None
    'CSV: the decimal mark (default: auto)'
    skip_rows: int | None
    'CSV: lines above the table (default: auto)'
    skip_footer: int | None
    'CSV: lines below the table'
    encoding: str | None
    'CSV: such as cp1251 or shift_jis (default: auto)'
    quote: Literal['double', 'backslash', 'none'] | None
    'CSV: a quote in a cell is "", \\" or plain text (default: auto)'
    header: bool | None
    'CSV: whether the first row has names (default: auto)'
    checkpoint_seconds: float | None
    'time between checkpoints (default: by their cost)'
    spill_dir: str | PathLike[str] | None
    'where temporary files go (default: beside OUT)'
    scheduler: Any | None
    'run on Dask'
    workers: int | None
    'number of Dask workers'
    partition_rows: int | None
    "rows in a Dask task (default: by the input's size)"

class _ClusterPredictUpdateDedup(TypedDict, total=False):
    text: str | None
    'the text for keywords and examples (default: the free text beside a vector)'

class _ClusterPredictUpdateReclusterDedupSample(TypedDict, total=False):
    memory: int | str | None
    'ceiling on the whole run (default: 1GiB, less in a container)'
    overwrite: bool | None
    'replace a finished OUT (default: off)'
    resume: bool | None
    'go on from the last checkpoint (default: off)'
    threads: int | None
    'threads that compute (default: usable cores)'

class ClusterKeywords(_ClusterUpdateReclusterSample, _ClusterUpdateRecluster, _ClusterPredictUpdateRecluster, _ClusterUpdate, _ClusterPredictUpdateSample, _ClusterPredictUpdate, _ClusterUpdateReclusterDedupSample, _Cluster, _ClusterRecluster, _ClusterDedupSample, _ClusterSample, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateDedup, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class PredictKeywords(_ClusterPredictUpdateRecluster, _ClusterPredictUpdateSample, _ClusterPredictUpdate, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateDedup, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class UpdateKeywords(_ClusterUpdateReclusterSample, _ClusterUpdateRecluster, _ClusterPredictUpdateRecluster, _ClusterUpdate, _ClusterPredictUpdateSample, _ClusterPredictUpdate, _ClusterUpdateReclusterDedupSample, _Update, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateDedup, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class ReclusterKeywords(_ClusterUpdateReclusterSample, _ClusterUpdateRecluster, _ClusterPredictUpdateRecluster, _ClusterUpdateReclusterDedupSample, _ClusterRecluster, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class DedupKeywords(_Dedup, _DedupSample, _ClusterUpdateReclusterDedupSample, _ClusterDedupSample, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateDedup, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class SampleKeywords(_ClusterUpdateReclusterSample, _Sample, _DedupSample, _ClusterPredictUpdateSample, _ClusterUpdateReclusterDedupSample, _ClusterDedupSample, _ClusterSample, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateReclusterDedupSample, _Call): ...
class InspectKeywords(_ClusterUpdateReclusterSample, _ClusterUpdateRecluster, _ClusterPredictUpdateRecluster, _ClusterUpdate, _ClusterPredictUpdateSample, _ClusterPredictUpdate, _ClusterUpdateReclusterDedupSample, _Cluster, _ClusterRecluster, _ClusterDedupSample, _ClusterSample, _ClusterPredictUpdateDedupSample, _ClusterPredictUpdateDedup, _ClusterPredictUpdateReclusterDedupSample): ...

class SweepKeywords(TypedDict, total=False):
    truth: str | None
    k: int | Literal['auto', 'leaves'] | Sequence[int | Literal['auto', 'leaves']] | None
    n_clusters: int | Literal['auto', 'leaves'] | Sequence[int | Literal['auto', 'leaves']] | None
    method: Literal['kmeans', 'ward', 'average', 'density', 'graph', 'mixture', 'auto'] | Sequence[Literal['kmeans', 'ward', 'average', 'density', 'graph', 'mixture', 'auto']] | None
    levels: int | str | Iterable[int] | Sequence[int | str | Iterable[int]] | None
    min_cluster_size: float | Sequence[float] | None
    max_diameter: float | Sequence[float] | None
    outliers: Literal['exclude', 'include', 'off'] | Sequence[Literal['exclude', 'include', 'off']] | None
    outlier_share: float | Sequence[float] | None
    refine: int | Sequence[int] | None
    effort: Literal['fast', 'best'] | Sequence[Literal['fast', 'best']] | None
    approximate: bool | Sequence[bool] | None
    top: int | Sequence[int] | None
    seed: int | Sequence[int] | None
    init: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    match: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    deleted: Literal['keep', 'drop'] | Sequence[Literal['keep', 'drop']] | None
    columns: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    include: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    exclude: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    keep: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    key: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    describe: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    text: str | Sequence[str] | None
    dataset: str | Sequence[str] | None
    fill_value: Literal['missing', 'data'] | Sequence[Literal['missing', 'data']] | None
    weight: str | Sequence[str] | None
    scale: Literal['auto', 'none', 'standard'] | Sequence[Literal['auto', 'none', 'standard']] | None
    log: str | Iterable[str] | Sequence[str | Iterable[str]] | None
    metric: Literal['euclidean', 'cosine', 'haversine'] | Sequence[Literal['euclidean', 'cosine', 'haversine']] | None
    project: int | Literal['none', 'auto'] | Sequence[int | Literal['none', 'auto']] | None
    counts: Literal['tfidf', 'lognorm'] | Sequence[Literal['tfidf', 'lognorm']] | None
    missing: Literal['partial', 'skip', 'mean', 'error'] | Sequence[Literal['partial', 'skip', 'mean', 'error']] | None
    sentinels: float | str | Iterable[float | str] | Sequence[float | str | Iterable[float | str]] | None
    delimiter: str | Sequence[str] | None
    decimal: Literal['.', ','] | Sequence[Literal['.', ',']] | None
    skip_rows: int | Sequence[int] | None
    skip_footer: int | Sequence[int] | None
    encoding: str | Sequence[str] | None
    quote: Literal['double', 'backslash', 'none'] | Sequence[Literal['double', 'backslash', 'none']] | None
    header: bool | Sequence[bool] | None
    tree_memory: int | str | Sequence[int | str] | None
    spill_limit: int | str | Sequence[int | str] | None
    threshold: float | Sequence[float] | None
    criterion: Literal['variance', 'radius', 'diameter'] | Sequence[Literal['variance', 'radius', 'diameter']] | None
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | Sequence[Literal['d0', 'd1', 'd2', 'd3', 'd4']] | None
    branching_factor: int | Sequence[int] | None
    leaf_size: int | Sequence[int] | None
    page_size: int | str | Sequence[int | str] | None
    delay_split: bool | Sequence[bool] | None
    merge_refinement: bool | Sequence[bool] | None
    memory: int | str | Sequence[int | str] | None
    labels_format: Literal['parquet', 'hdf5'] | Sequence[Literal['parquet', 'hdf5']] | None
    overwrite: bool | Sequence[bool] | None
    resume: bool | Sequence[bool] | None
    checkpoint_seconds: float | Sequence[float] | None
    spill_dir: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    threads: int | Sequence[int] | None
    scheduler: Any | Sequence[Any] | None
    workers: int | Sequence[int] | None
    partition_rows: int | Sequence[int] | None
