"""Running birchdisk or a peer in a fresh process, the same way for every benchmark."""

import functools
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import birchdisk
from benchmarks.support.files import TRUTH_COLUMN, has_truth
from benchmarks.support.measuring import Usage, measure
from birchdisk.text import MIB

BIRCHDISK = "birchdisk"


class Run(NamedTuple):
    usage: Usage
    report: dict[str, Any]
    out: Path


@contextmanager
def run(
    contender: str,
    source: Path,
    n_clusters: int | str,
    options: Sequence[object] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Run]:
    """Cluster `source` into a folder that lasts as long as the `with` block."""
    if contender == BIRCHDISK:
        _compile_kernels()
    # Large outputs go beside the input, since the system's temporary folder may be in memory.
    beside = source.parent if source.stat().st_size > 64 * MIB else None
    with tempfile.TemporaryDirectory(prefix=".run-", dir=beside) as scratch:
        out = Path(scratch).absolute() / "out"
        usage = measure([*_command(contender, source, n_clusters, out), *options], env)
        yield Run(usage, json.loads((out / "report.json").read_text()), out)


def without_truth(source: Path) -> list[str]:
    """The options that keep a public set's true labels out of birchdisk's features."""
    return ["--exclude", TRUTH_COLUMN] if has_truth(source) else []


def warm_file_cache(path: Path) -> None:
    """Read `path` once, so that the first contender does not pay for the disk."""
    with path.open("rb") as file:
        while file.read(MIB):
            pass


def _command(contender: str, source: Path, n_clusters: int | str, out: Path) -> list[object]:
    job = [source.absolute(), "-k", n_clusters, "-o", out]
    if contender == BIRCHDISK:
        return [sys.executable, "-m", "birchdisk", "cluster", *job, "--overwrite", "--quiet"]
    return [sys.executable, "-m", "benchmarks.peers", contender, *job]


@functools.cache
def _compile_kernels() -> None:
    """Fill the kernel cache with small runs, narrow and wide, that rebuild and spill."""
    with tempfile.TemporaryDirectory() as scratch:
        for features in (2, 128):
            source = Path(scratch) / f"{features}.parquet"
            birchdisk.generate("blobs", source, rows=20_000, features=features, noise=0.02)
            measure(_command(BIRCHDISK, source, 20, Path(scratch) / "out"))
