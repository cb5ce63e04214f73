# Written by .ci/write_stub.py from the declaration of the options. Do not edit.
# ruff: noqa
# fmt: off
from birchdisk.commands.generate import generate as generate
from birchdisk.commands.report import report as report
from birchdisk.commands.request import Inputs
from birchdisk.commands.request import Location
from birchdisk.commands.result import Result as Result
from birchdisk.commands.rollback import rollback as rollback
from birchdisk.commands.sweep.command import Sweep as Sweep
from birchdisk.errors import BirchdiskError as BirchdiskError
from birchdisk.errors import BudgetError as BudgetError
from birchdisk.errors import DriftError as DriftError
from birchdisk.errors import InputError as InputError
from birchdisk.estimator.birch import Birch as Birch
from birchdisk.model.model import Model as Model
from birchdisk.model.model import load as load
from birchdisk.system.progress import Progress
from collections.abc import Iterable
from collections.abc import Sequence
from os import PathLike
from typing import Any
from typing import Literal

__version__: str
__all__ = ['BirchdiskError', 'BudgetError', 'DriftError', 'InputError', 'Model', 'Result', 'Sweep', 'cluster', 'generate', 'inspect', 'load', 'predict', 'recluster', 'report', 'rollback', 'sweep', 'update']

def cluster(
    inputs: Inputs | object = None,
    output: Location | None = None,
    *,
    n_clusters: int | Literal['auto', 'leaves'] | None = None,
    k: int | Literal['auto', 'leaves'] | None = None,
    method: Literal['kmeans', 'ward', 'average', 'density'] | None = None,
    min_cluster_size: float | None = None,
    max_diameter: float | None = None,
    outliers: Literal['exclude', 'include', 'off'] | None = None,
    refine: int | None = None,
    approximate: bool | None = None,
    top: int | None = None,
    seed: int | None = None,
    match: str | PathLike[str] | None = None,
    deleted: Literal['keep', 'drop'] | None = None,
    columns: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    key: str | Iterable[str] | None = None,
    describe: str | Iterable[str] | None = None,
    dataset: str | None = None,
    weight: str | None = None,
    scale: Literal['auto', 'none', 'standard'] | None = None,
    log: str | Iterable[str] | None = None,
    metric: Literal['euclidean', 'cosine', 'haversine'] | None = None,
    missing: Literal['skip', 'mean', 'error'] | None = None,
    delimiter: str | None = None,
    decimal: Literal['.', ','] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    quote: Literal['double', 'backslash', 'none'] | None = None,
    header: bool | None = None,
    tree_memory: int | str | None = None,
    spill_limit: int | str | None = None,
    threshold: float | None = None,
    criterion: Literal['variance', 'radius', 'diameter'] | None = None,
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | None = None,
    branching_factor: int | None = None,
    leaf_size: int | None = None,
    page_size: int | str | None = None,
    delay_split: bool | None = None,
    merge_refinement: bool | None = None,
    memory: int | str | None = None,
    labels_format: Literal['parquet', 'hdf5'] | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    checkpoint_seconds: float | None = None,
    spill_dir: str | PathLike[str] | None = None,
    threads: int | None = None,
    scheduler: Any | None = None,
    workers: int | None = None,
    partition_rows: int | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Cluster the rows of `inputs`, and label them.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        n_clusters: number of clusters (default: auto)
        k: short for `n_clusters`
        method: the global step; density finds clusters of any shape (default: kmeans)
        min_cluster_size: for `method` density: rows, or a share if below 1 (default: 0.01)
        max_diameter: agglomerate until this diameter, in place of `k`
        outliers: whether outliers join the global step (default: exclude; off under a limit)
        refine: scans after the first; the last writes the labels (default: 1)
        approximate: label by an index over the centers, for very large k (default: off)
        top: also write each row's M nearest clusters and their distances
        seed: seed of the global step (default: 0)
        match: keep that model's ids
        deleted: what becomes of the rows of a file that has gone (default: stop if it cannot be known)
        columns: the features; text is a category (default: the vector, else every quantity)
        exclude: columns that are not features
        keep: columns copied into the labels file (default: identifiers)
        key: the columns that identify a row, which are also kept (default: its values)
        describe: columns to profile by cluster, though they are not features
        dataset: which object of an HDF5 file
        weight: row weights
        scale: standardize each feature, for one more scan; auto does unless they share a unit (default: auto)
        log: skewed columns to take on a logarithmic scale
        metric: cosine normalizes rows and centers; haversine is km between latitudes and longitudes (default: euclidean)
        missing: null, NaN and infinite cells (default: skip, unless most rows)
        delimiter: CSV: the character between cells, tab or space (default: auto)
        decimal: CSV: the decimal mark (default: auto)
        skip_rows: CSV: lines above the table (default: auto)
        encoding: CSV: such as cp1251 or shift_jis (default: auto)
        quote: CSV: a quote in a cell is "", \" or plain text (default: auto)
        header: CSV: whether the first row has names (default: auto)
        tree_memory: bytes for the CF tree alone (default: what k can use)
        spill_limit: disk allowance of the spill file (default: 64MiB)
        threshold: starting threshold; a radius unless `criterion` says otherwise (default: 0.0)
        criterion: what the threshold bounds (default: variance)
        distance: how the closest child is chosen (default: d0; d4 from k = 1000)
        branching_factor: children of a node (default: 32)
        leaf_size: entries of a leaf (default: 32)
        page_size: bytes of a node; sets B and L
        delay_split: with the tree full, spill before rebuilding (default: off)
        merge_refinement: merge the closest nodes after a split (default: off)
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        labels_format: labels.parquet or labels.h5 (default: parquet)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        checkpoint_seconds: time between checkpoints (default: by their cost)
        spill_dir: where temporary files go (default: beside OUT)
        threads: threads that compute (default: usable cores)
        scheduler: run on Dask
        workers: number of Dask workers
        partition_rows: rows in a Dask task (default: by the input's size)
        config: a TOML file of options
        progress: show progress on stderr
    """

def inspect(
    inputs: Inputs | None = None,
    config: Location | None = None,
    *,
    n_clusters: int | Literal['auto', 'leaves'] | None = None,
    k: int | Literal['auto', 'leaves'] | None = None,
    method: Literal['kmeans', 'ward', 'average', 'density'] | None = None,
    min_cluster_size: float | None = None,
    max_diameter: float | None = None,
    outliers: Literal['exclude', 'include', 'off'] | None = None,
    refine: int | None = None,
    approximate: bool | None = None,
    top: int | None = None,
    seed: int | None = None,
    match: str | PathLike[str] | None = None,
    deleted: Literal['keep', 'drop'] | None = None,
    columns: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    key: str | Iterable[str] | None = None,
    describe: str | Iterable[str] | None = None,
    dataset: str | None = None,
    weight: str | None = None,
    scale: Literal['auto', 'none', 'standard'] | None = None,
    log: str | Iterable[str] | None = None,
    metric: Literal['euclidean', 'cosine', 'haversine'] | None = None,
    missing: Literal['skip', 'mean', 'error'] | None = None,
    delimiter: str | None = None,
    decimal: Literal['.', ','] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    quote: Literal['double', 'backslash', 'none'] | None = None,
    header: bool | None = None,
    tree_memory: int | str | None = None,
    spill_limit: int | str | None = None,
    threshold: float | None = None,
    criterion: Literal['variance', 'radius', 'diameter'] | None = None,
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | None = None,
    branching_factor: int | None = None,
    leaf_size: int | None = None,
    page_size: int | str | None = None,
    delay_split: bool | None = None,
    merge_refinement: bool | None = None,
    memory: int | str | None = None,
    labels_format: Literal['parquet', 'hdf5'] | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    checkpoint_seconds: float | None = None,
    spill_dir: str | PathLike[str] | None = None,
    threads: int | None = None,
    scheduler: Any | None = None,
    workers: int | None = None,
    partition_rows: int | None = None,
) -> str:
    """Describe an input and the plan of a run with these options; or a model, or an OUT.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        n_clusters: number of clusters (default: auto)
        k: short for `n_clusters`
        method: the global step; density finds clusters of any shape (default: kmeans)
        min_cluster_size: for `method` density: rows, or a share if below 1 (default: 0.01)
        max_diameter: agglomerate until this diameter, in place of `k`
        outliers: whether outliers join the global step (default: exclude; off under a limit)
        refine: scans after the first; the last writes the labels (default: 1)
        approximate: label by an index over the centers, for very large k (default: off)
        top: also write each row's M nearest clusters and their distances
        seed: seed of the global step (default: 0)
        match: keep that model's ids
        deleted: what becomes of the rows of a file that has gone (default: stop if it cannot be known)
        columns: the features; text is a category (default: the vector, else every quantity)
        exclude: columns that are not features
        keep: columns copied into the labels file (default: identifiers)
        key: the columns that identify a row, which are also kept (default: its values)
        describe: columns to profile by cluster, though they are not features
        dataset: which object of an HDF5 file
        weight: row weights
        scale: standardize each feature, for one more scan; auto does unless they share a unit (default: auto)
        log: skewed columns to take on a logarithmic scale
        metric: cosine normalizes rows and centers; haversine is km between latitudes and longitudes (default: euclidean)
        missing: null, NaN and infinite cells (default: skip, unless most rows)
        delimiter: CSV: the character between cells, tab or space (default: auto)
        decimal: CSV: the decimal mark (default: auto)
        skip_rows: CSV: lines above the table (default: auto)
        encoding: CSV: such as cp1251 or shift_jis (default: auto)
        quote: CSV: a quote in a cell is "", \" or plain text (default: auto)
        header: CSV: whether the first row has names (default: auto)
        tree_memory: bytes for the CF tree alone (default: what k can use)
        spill_limit: disk allowance of the spill file (default: 64MiB)
        threshold: starting threshold; a radius unless `criterion` says otherwise (default: 0.0)
        criterion: what the threshold bounds (default: variance)
        distance: how the closest child is chosen (default: d0; d4 from k = 1000)
        branching_factor: children of a node (default: 32)
        leaf_size: entries of a leaf (default: 32)
        page_size: bytes of a node; sets B and L
        delay_split: with the tree full, spill before rebuilding (default: off)
        merge_refinement: merge the closest nodes after a split (default: off)
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        labels_format: labels.parquet or labels.h5 (default: parquet)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        checkpoint_seconds: time between checkpoints (default: by their cost)
        spill_dir: where temporary files go (default: beside OUT)
        threads: threads that compute (default: usable cores)
        scheduler: run on Dask
        workers: number of Dask workers
        partition_rows: rows in a Dask task (default: by the input's size)
    """

def predict(
    model: Location | Model | None = None,
    inputs: Inputs | object = None,
    output: Location | None = None,
    *,
    approximate: bool | None = None,
    top: int | None = None,
    keep: str | Iterable[str] | None = None,
    describe: str | Iterable[str] | None = None,
    dataset: str | None = None,
    weight: str | None = None,
    missing: Literal['skip', 'mean', 'error'] | None = None,
    delimiter: str | None = None,
    decimal: Literal['.', ','] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    quote: Literal['double', 'backslash', 'none'] | None = None,
    header: bool | None = None,
    memory: int | str | None = None,
    labels_format: Literal['parquet', 'hdf5'] | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    checkpoint_seconds: float | None = None,
    spill_dir: str | PathLike[str] | None = None,
    threads: int | None = None,
    scheduler: Any | None = None,
    workers: int | None = None,
    partition_rows: int | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Label the rows of `inputs` with a model, in one scan.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        approximate: label by an index over the centers, for very large k (default: off)
        top: also write each row's M nearest clusters and their distances
        keep: columns copied into the labels file (default: identifiers)
        describe: columns to profile by cluster, though they are not features
        dataset: which object of an HDF5 file
        weight: row weights
        missing: null, NaN and infinite cells (default: skip, unless most rows)
        delimiter: CSV: the character between cells, tab or space (default: auto)
        decimal: CSV: the decimal mark (default: auto)
        skip_rows: CSV: lines above the table (default: auto)
        encoding: CSV: such as cp1251 or shift_jis (default: auto)
        quote: CSV: a quote in a cell is "", \" or plain text (default: auto)
        header: CSV: whether the first row has names (default: auto)
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        labels_format: labels.parquet or labels.h5 (default: parquet)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        checkpoint_seconds: time between checkpoints (default: by their cost)
        spill_dir: where temporary files go (default: beside OUT)
        threads: threads that compute (default: usable cores)
        scheduler: run on Dask
        workers: number of Dask workers
        partition_rows: rows in a Dask task (default: by the input's size)
        config: a TOML file of options
        progress: show progress on stderr
    """

def recluster(
    model: Location | Model | None = None,
    output: Location | None = None,
    *,
    n_clusters: int | Literal['auto', 'leaves'] | None = None,
    k: int | Literal['auto', 'leaves'] | None = None,
    method: Literal['kmeans', 'ward', 'average', 'density'] | None = None,
    min_cluster_size: float | None = None,
    max_diameter: float | None = None,
    outliers: Literal['exclude', 'include', 'off'] | None = None,
    seed: int | None = None,
    match: str | PathLike[str] | None = None,
    memory: int | str | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    threads: int | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Cluster a model's summary again, with another k or method. Reads no input.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        n_clusters: number of clusters (default: auto)
        k: short for `n_clusters`
        method: the global step; density finds clusters of any shape (default: kmeans)
        min_cluster_size: for `method` density: rows, or a share if below 1 (default: 0.01)
        max_diameter: agglomerate until this diameter, in place of `k`
        outliers: whether outliers join the global step (default: exclude; off under a limit)
        seed: seed of the global step (default: 0)
        match: keep that model's ids
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        threads: threads that compute (default: usable cores)
        config: a TOML file of options
        progress: show progress on stderr
    """

def sweep(
    inputs: Inputs | None = None,
    output: Location | None = None,
    config: Location | None = None,
    progress: bool | Progress = False,
    *,
    n_clusters: int | Literal['auto', 'leaves'] | Sequence[int | Literal['auto', 'leaves']] | None = None,
    k: int | Literal['auto', 'leaves'] | Sequence[int | Literal['auto', 'leaves']] | None = None,
    method: Literal['kmeans', 'ward', 'average', 'density'] | Sequence[Literal['kmeans', 'ward', 'average', 'density']] | None = None,
    min_cluster_size: float | Sequence[float] | None = None,
    max_diameter: float | Sequence[float] | None = None,
    outliers: Literal['exclude', 'include', 'off'] | Sequence[Literal['exclude', 'include', 'off']] | None = None,
    refine: int | Sequence[int] | None = None,
    approximate: bool | Sequence[bool] | None = None,
    top: int | Sequence[int] | None = None,
    seed: int | Sequence[int] | None = None,
    match: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    deleted: Literal['keep', 'drop'] | Sequence[Literal['keep', 'drop']] | None = None,
    columns: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    exclude: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    keep: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    key: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    describe: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    dataset: str | Sequence[str] | None = None,
    weight: str | Sequence[str] | None = None,
    scale: Literal['auto', 'none', 'standard'] | Sequence[Literal['auto', 'none', 'standard']] | None = None,
    log: str | Iterable[str] | Sequence[str | Iterable[str]] | None = None,
    metric: Literal['euclidean', 'cosine', 'haversine'] | Sequence[Literal['euclidean', 'cosine', 'haversine']] | None = None,
    missing: Literal['skip', 'mean', 'error'] | Sequence[Literal['skip', 'mean', 'error']] | None = None,
    delimiter: str | Sequence[str] | None = None,
    decimal: Literal['.', ','] | Sequence[Literal['.', ',']] | None = None,
    skip_rows: int | Sequence[int] | None = None,
    encoding: str | Sequence[str] | None = None,
    quote: Literal['double', 'backslash', 'none'] | Sequence[Literal['double', 'backslash', 'none']] | None = None,
    header: bool | Sequence[bool] | None = None,
    tree_memory: int | str | Sequence[int | str] | None = None,
    spill_limit: int | str | Sequence[int | str] | None = None,
    threshold: float | Sequence[float] | None = None,
    criterion: Literal['variance', 'radius', 'diameter'] | Sequence[Literal['variance', 'radius', 'diameter']] | None = None,
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | Sequence[Literal['d0', 'd1', 'd2', 'd3', 'd4']] | None = None,
    branching_factor: int | Sequence[int] | None = None,
    leaf_size: int | Sequence[int] | None = None,
    page_size: int | str | Sequence[int | str] | None = None,
    delay_split: bool | Sequence[bool] | None = None,
    merge_refinement: bool | Sequence[bool] | None = None,
    memory: int | str | Sequence[int | str] | None = None,
    labels_format: Literal['parquet', 'hdf5'] | Sequence[Literal['parquet', 'hdf5']] | None = None,
    overwrite: bool | Sequence[bool] | None = None,
    resume: bool | Sequence[bool] | None = None,
    checkpoint_seconds: float | Sequence[float] | None = None,
    spill_dir: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    threads: int | Sequence[int] | None = None,
    scheduler: Any | Sequence[Any] | None = None,
    workers: int | Sequence[int] | None = None,
    partition_rows: int | Sequence[int] | None = None,
    truth: str | None = None,
) -> Sweep:
    """Cluster `inputs` once for each budget, each time in a fresh process.

    The keywords are those of `cluster`, and `truth`, a column of true classes. A list of values
    is crossed with every other list. `tree_memory` or `memory` is needed.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        n_clusters: number of clusters (default: auto)
        k: short for `n_clusters`
        method: the global step; density finds clusters of any shape (default: kmeans)
        min_cluster_size: for `method` density: rows, or a share if below 1 (default: 0.01)
        max_diameter: agglomerate until this diameter, in place of `k`
        outliers: whether outliers join the global step (default: exclude; off under a limit)
        refine: scans after the first; the last writes the labels (default: 1)
        approximate: label by an index over the centers, for very large k (default: off)
        top: also write each row's M nearest clusters and their distances
        seed: seed of the global step (default: 0)
        match: keep that model's ids
        deleted: what becomes of the rows of a file that has gone (default: stop if it cannot be known)
        columns: the features; text is a category (default: the vector, else every quantity)
        exclude: columns that are not features
        keep: columns copied into the labels file (default: identifiers)
        key: the columns that identify a row, which are also kept (default: its values)
        describe: columns to profile by cluster, though they are not features
        dataset: which object of an HDF5 file
        weight: row weights
        scale: standardize each feature, for one more scan; auto does unless they share a unit (default: auto)
        log: skewed columns to take on a logarithmic scale
        metric: cosine normalizes rows and centers; haversine is km between latitudes and longitudes (default: euclidean)
        missing: null, NaN and infinite cells (default: skip, unless most rows)
        delimiter: CSV: the character between cells, tab or space (default: auto)
        decimal: CSV: the decimal mark (default: auto)
        skip_rows: CSV: lines above the table (default: auto)
        encoding: CSV: such as cp1251 or shift_jis (default: auto)
        quote: CSV: a quote in a cell is "", \" or plain text (default: auto)
        header: CSV: whether the first row has names (default: auto)
        tree_memory: bytes for the CF tree alone (default: what k can use)
        spill_limit: disk allowance of the spill file (default: 64MiB)
        threshold: starting threshold; a radius unless `criterion` says otherwise (default: 0.0)
        criterion: what the threshold bounds (default: variance)
        distance: how the closest child is chosen (default: d0; d4 from k = 1000)
        branching_factor: children of a node (default: 32)
        leaf_size: entries of a leaf (default: 32)
        page_size: bytes of a node; sets B and L
        delay_split: with the tree full, spill before rebuilding (default: off)
        merge_refinement: merge the closest nodes after a split (default: off)
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        labels_format: labels.parquet or labels.h5 (default: parquet)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        checkpoint_seconds: time between checkpoints (default: by their cost)
        spill_dir: where temporary files go (default: beside OUT)
        threads: threads that compute (default: usable cores)
        scheduler: run on Dask
        workers: number of Dask workers
        partition_rows: rows in a Dask task (default: by the input's size)
        truth: a column of true classes
    """

def update(
    model: Location | Model | None = None,
    inputs: Inputs | None = None,
    output: Location | None = None,
    *,
    n_clusters: int | Literal['auto', 'leaves'] | None = None,
    k: int | Literal['auto', 'leaves'] | None = None,
    method: Literal['kmeans', 'ward', 'average', 'density'] | None = None,
    min_cluster_size: float | None = None,
    max_diameter: float | None = None,
    outliers: Literal['exclude', 'include', 'off'] | None = None,
    refine: int | None = None,
    approximate: bool | None = None,
    top: int | None = None,
    seed: int | None = None,
    deleted: Literal['keep', 'drop'] | None = None,
    window: int | None = None,
    decay: float | None = None,
    max_drift: float | None = None,
    keep: str | Iterable[str] | None = None,
    key: str | Iterable[str] | None = None,
    describe: str | Iterable[str] | None = None,
    dataset: str | None = None,
    weight: str | None = None,
    missing: Literal['skip', 'mean', 'error'] | None = None,
    delimiter: str | None = None,
    decimal: Literal['.', ','] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    quote: Literal['double', 'backslash', 'none'] | None = None,
    header: bool | None = None,
    tree_memory: int | str | None = None,
    spill_limit: int | str | None = None,
    threshold: float | None = None,
    distance: Literal['d0', 'd1', 'd2', 'd3', 'd4'] | None = None,
    branching_factor: int | None = None,
    leaf_size: int | None = None,
    page_size: int | str | None = None,
    delay_split: bool | None = None,
    merge_refinement: bool | None = None,
    memory: int | str | None = None,
    labels_format: Literal['parquet', 'hdf5'] | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    checkpoint_seconds: float | None = None,
    spill_dir: str | PathLike[str] | None = None,
    threads: int | None = None,
    scheduler: Any | None = None,
    workers: int | None = None,
    partition_rows: int | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Bring the model up to date with the files of `inputs`, and label the new rows.

    An option left at None comes from `config`, from a model, or is its default.

    Keyword Args:
        n_clusters: number of clusters (default: auto)
        k: short for `n_clusters`
        method: the global step; density finds clusters of any shape (default: kmeans)
        min_cluster_size: for `method` density: rows, or a share if below 1 (default: 0.01)
        max_diameter: agglomerate until this diameter, in place of `k`
        outliers: whether outliers join the global step (default: exclude; off under a limit)
        refine: scans after the first; the last writes the labels (default: 1)
        approximate: label by an index over the centers, for very large k (default: off)
        top: also write each row's M nearest clusters and their distances
        seed: seed of the global step (default: 0)
        deleted: what becomes of the rows of a file that has gone (default: stop if it cannot be known)
        window: keep only the newest N partitions in the model; 0 keeps all (default: 0)
        decay: share of old weight to drop (default: 0.0)
        max_drift: share of a new partition that may be outliers or skipped; 1 accepts anything (default: 0.5)
        keep: columns copied into the labels file (default: identifiers)
        key: the columns that identify a row, which are also kept (default: its values)
        describe: columns to profile by cluster, though they are not features
        dataset: which object of an HDF5 file
        weight: row weights
        missing: null, NaN and infinite cells (default: skip, unless most rows)
        delimiter: CSV: the character between cells, tab or space (default: auto)
        decimal: CSV: the decimal mark (default: auto)
        skip_rows: CSV: lines above the table (default: auto)
        encoding: CSV: such as cp1251 or shift_jis (default: auto)
        quote: CSV: a quote in a cell is "", \" or plain text (default: auto)
        header: CSV: whether the first row has names (default: auto)
        tree_memory: bytes for the CF tree alone (default: what k can use)
        spill_limit: disk allowance of the spill file (default: 64MiB)
        threshold: starting threshold; a radius unless `criterion` says otherwise (default: 0.0)
        distance: how the closest child is chosen (default: d0; d4 from k = 1000)
        branching_factor: children of a node (default: 32)
        leaf_size: entries of a leaf (default: 32)
        page_size: bytes of a node; sets B and L
        delay_split: with the tree full, spill before rebuilding (default: off)
        merge_refinement: merge the closest nodes after a split (default: off)
        memory: ceiling on the whole run (default: 1GiB, less in a container)
        labels_format: labels.parquet or labels.h5 (default: parquet)
        overwrite: replace a finished OUT (default: off)
        resume: go on from the last checkpoint (default: off)
        checkpoint_seconds: time between checkpoints (default: by their cost)
        spill_dir: where temporary files go (default: beside OUT)
        threads: threads that compute (default: usable cores)
        scheduler: run on Dask
        workers: number of Dask workers
        partition_rows: rows in a Dask task (default: by the input's size)
        config: a TOML file of options
        progress: show progress on stderr
    """
