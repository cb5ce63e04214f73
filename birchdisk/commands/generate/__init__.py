"""The `generate` command: test data of any size, streamed to a file."""

import os
from pathlib import Path

from birchdisk.commands.generate import synthetic
from birchdisk.errors import InputError, suggestion
from birchdisk.options.kinds import number, whole_number
from birchdisk.options.settings import parse_value
from birchdisk.write.generated import write_generated

KINDS = ("ds1", "ds2", "ds3", "blobs")


def generate(
    kind: str,
    output: str | os.PathLike,
    *,
    rows: int = 100_000,
    features: int | None = None,
    n_clusters: int = 100,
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
        rows: how many rows, noise included.
        features: the width of `blobs`; 16 by default.
        n_clusters: how many clusters.
        spread: the deviation of the centers of `blobs`, whose own sigma is about 1; 2 by default.
        noise: the share of the rows that is uniform over the clusters' extent.
        ordered: write the very same rows cluster after cluster, not shuffled.
        vector: store one column `features`, not columns `x0`, `x1` and so on.
        truth: store each row's true cluster, -1 for noise, as `truth_id`.
        seed: decides the clusters and the rows.
        overwrite: replace an existing file.
    """
    n_rows = parse_value("rows", whole_number(1), rows)
    n_clusters = parse_value("n_clusters", whole_number(1), n_clusters)
    seed = parse_value("seed", whole_number(0), seed)
    noise = parse_value("noise", number("SHARE", 1), noise)
    mixture = _mixture(kind, n_clusters, features, spread, seed)
    blocks = synthetic.stream(mixture, n_rows, noise=noise, ordered=ordered, seed=seed)
    write_generated(Path(output), blocks, n_rows, vector=vector, truth=truth, overwrite=overwrite)
    return n_rows


def _mixture(
    kind: str, n_clusters: int, features: int | None, spread: float | None, seed: int
) -> synthetic.Mixture:
    if kind not in KINDS:
        raise InputError(
            f"Cannot generate {kind!r}. Choose one of {', '.join(KINDS)}.{suggestion(kind, KINDS)}"
        )
    if kind == "blobs":
        width = parse_value("features", whole_number(1), 16 if features is None else features)
        deviation = parse_value("spread", number("S"), 2 if spread is None else spread)
        return synthetic.blobs(n_clusters, width, deviation, seed)
    if features not in (None, 2):
        raise InputError(f"{kind} has 2 features, not {features}. Generate blobs for other widths.")
    if spread is not None:
        raise InputError(f"{kind} places its own centers. Drop --spread, or generate blobs.")
    if kind == "ds3":
        return synthetic.scattered(n_clusters, seed)
    return synthetic.grid(n_clusters) if kind == "ds1" else synthetic.sine(n_clusters)
