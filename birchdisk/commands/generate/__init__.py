"""The `generate` command: test data of any size, streamed to a file."""

import math
import os
from numbers import Integral
from pathlib import Path

from birchdisk.commands.generate import synthetic
from birchdisk.errors import InputError, suggestion
from birchdisk.write.samples import write_sample

KINDS = ("ds1", "ds2", "ds3", "blobs")
DEFAULT_ROWS = 100_000
DEFAULT_CLUSTERS = 100
DEFAULT_BLOB_FEATURES = 16
DEFAULT_BLOB_SPREAD = 2.0


def generate(
    kind: str,
    output: str | os.PathLike,
    *,
    rows: int | None = None,
    features: int | None = None,
    n_clusters: int | None = None,
    spread: float | None = None,
    noise: float = 0.0,
    ordered: bool = False,
    vector: bool = False,
    truth: bool = True,
    seed: int = 0,
    overwrite: bool = False,
) -> int:
    """Write float32 rows drawn from normal clusters, and return how many were written.

    Args:
        kind: `ds1` (a grid), `ds2` (a sine curve) or `ds3` (random) from the BIRCH paper, all in
            two dimensions; or `blobs`, of any width.
        output: a .parquet, .h5, .hdf5 or .npy file. It appears whole or not at all.
        rows: how many rows, noise included; 100,000 by default.
        features: the width of `blobs`; 16 by default.
        n_clusters: 100 by default.
        spread: the deviation of the centers of `blobs`, whose own sigma is about 1; 2 by default.
        noise: the share of the rows that is uniform over the clusters' extent.
        ordered: write the very same rows cluster after cluster, not shuffled.
        vector: store one column `features`, not columns `x0`, `x1` and so on.
        truth: store each row's true cluster, -1 for noise, as `truth_id`.
        seed: decides the clusters and the rows.
        overwrite: replace an existing file.
    """
    n_rows = DEFAULT_ROWS if rows is None else rows
    n_clusters = DEFAULT_CLUSTERS if n_clusters is None else n_clusters
    _check_count("--rows", n_rows, least=1)
    _check_count("-k", n_clusters, least=1)
    _check_count("--seed", seed, least=0)
    if not 0 <= noise <= 1:
        raise InputError(f"--noise is a share of the rows, not {noise}. Write 0.05 for 5%.")
    mixture = _mixture(kind, n_clusters, features, spread, seed)
    blocks = synthetic.stream(mixture, n_rows, noise=noise, ordered=ordered, seed=seed)
    write_sample(Path(output), blocks, int(n_rows), vector=vector, truth=truth, overwrite=overwrite)
    return n_rows


def _mixture(
    kind: str, n_clusters: int, features: int | None, spread: float | None, seed: int
) -> synthetic.Mixture:
    if kind not in KINDS:
        raise InputError(
            f"Cannot generate {kind!r}. Choose one of {', '.join(KINDS)}.{suggestion(kind, KINDS)}"
        )
    if kind == "blobs":
        features = DEFAULT_BLOB_FEATURES if features is None else features
        spread = DEFAULT_BLOB_SPREAD if spread is None else spread
        _check_count("--features", features, least=1)
        if not 0 <= spread < math.inf:
            raise InputError(f"--spread cannot be {spread}. Give a finite number, 0 or more.")
        return synthetic.blobs(n_clusters, features, spread, seed)
    if features not in (None, 2):
        raise InputError(f"{kind} has 2 features, not {features}. Generate blobs for other widths.")
    if spread is not None:
        raise InputError(f"{kind} places its own centers. Drop --spread, or generate blobs.")
    if kind == "ds3":
        return synthetic.scattered(n_clusters, seed)
    return synthetic.grid(n_clusters) if kind == "ds1" else synthetic.sine(n_clusters)


def _check_count(option: str, value: int, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{option} cannot be {value!r}. Give a whole number, {least} or more.")
