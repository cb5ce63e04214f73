"""One run of a sweep: checked here, performed in a fresh process, and reduced to a row."""

import hashlib
import math
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from birchdisk import __version__
from birchdisk.commands.cluster import cluster, plan_cluster
from birchdisk.commands.sweep.rand_index import adjusted_rand_index
from birchdisk.engine.plan import MIN_BYTES
from birchdisk.errors import BirchdiskError, BudgetError, InputError
from birchdisk.filesystem.result_files import LABELS
from birchdisk.options.settings import Settings, parse_options
from birchdisk.read import FoundFile
from birchdisk.system.children import call_in_child
from birchdisk.system.progress import Progress
from birchdisk.text import MIB
from birchdisk.write.labels.reader import class_counts

DONE, TOO_SMALL, FAILED = "ok", "too small", "failed"
Outcome = dict[str, Any]


@dataclass(frozen=True)
class Run:
    options: dict[str, Any]  # as the grid gives them
    truth: str | None
    key: str  # equal only for the same options on the same data
    refusal: str | None  # why the budget is too small
    fingerprint: str | None  # unless it is refused; equal only for runs with the same clusters


def planned(
    options: dict[str, Any], truth: str | None, files: Sequence[FoundFile], folder: Path
) -> Run:
    """Plan a run, and raise InputError for anything wrong with it but its budget."""
    settings = Settings(parse_options(_with_truth(options, truth)))
    refusal = fingerprint = None
    try:
        job = plan_cluster(list(files), settings, folder)
    except BudgetError as error:
        refusal = str(error)
    else:
        fingerprint = job.fingerprint
        if truth is not None and job.source.kept_columns.fields()[0].type.num_fields:
            raise InputError(f"--truth {truth!r} holds several values a row. Name a plain column.")
    facts = (__version__, files, settings.recorded(), options.get("scheduler"), truth, fingerprint)
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    return Run(options, truth, key, refusal, fingerprint)


def least_memory(run: Run, files: Sequence[FoundFile], folder: Path) -> int:
    """The least `--memory`, in whole MiB, under which a run has its plan, and so its clusters."""

    def suffices(mebibytes: int) -> bool:
        options = run.options | {"memory": mebibytes * MIB}
        return planned(options, run.truth, files, folder).fingerprint == run.fingerprint

    most = math.ceil(Settings(parse_options(run.options)).run.memory / MIB)
    if suffices(least := min(MIN_BYTES // MIB, most)):  # as is usual, so try it first
        return least * MIB
    return bisect_left(range(most), True, least, key=suffices) * MIB


def perform(run: Run, inputs: Sequence[str], folder: Path) -> Outcome:
    """Perform a run and return its figures. All its files are gone afterwards."""
    if run.refusal:
        return {"status": TOO_SMALL, "message": run.refusal}
    options = _with_truth(run.options, run.truth)
    try:
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            arguments = inputs, Path(scratch, "out"), options, run.truth is not None
            return call_in_child("The run", f"{__name__}:_cluster_and_score", *arguments)[0]
    except BudgetError as error:
        return {"status": TOO_SMALL, "message": str(error)}
    except InputError:
        raise
    except (BirchdiskError, OSError) as error:
        return {"status": FAILED, "message": str(error).strip().rpartition("\n")[2]}


def _with_truth(options: dict[str, Any], truth: str | None) -> dict[str, Any]:
    """Leave the truth out of the features, and keep it as the first column of Parquet labels."""
    if truth is None:
        return options
    if truth in options.get("columns", ()):
        raise InputError(f"--truth {truth!r} cannot also be a feature. Take it out of --columns.")
    return options | {
        "exclude": (*options.get("exclude", ()), truth),
        "keep": (truth, *options.get("keep", ())),
        "labels_format": "parquet",
    }


def _cluster_and_score(
    inputs: Sequence[str], out: Path, options: dict[str, Any], has_truth: bool
) -> Outcome:
    """This is the child's whole work, so the memory of the process is the run's."""
    progress: Any = Progress(whole_process=True)
    report = cluster(inputs, out, progress=progress, **options).report
    labels = out / LABELS["parquet"]
    is_scored = has_truth and labels.exists()
    tree, spill = report["tree"], report["spill"]
    return {
        "status": DONE,
        "clusters": report["n_clusters"],
        "entries": tree["entries"],
        "threshold": tree["threshold"],
        "rebuilds": tree["rebuilds"],
        "spilled": spill["written"],
        "reabsorbed": spill["reabsorbed"],
        "outlier_rows": report["rows"]["outliers"],
        "tree_peak_bytes": tree["peak_bytes"],
        "peak_bytes": report["memory"]["peak_bytes"],
        **{f"seconds_{phase}": round(seconds, 4) for phase, seconds in report["seconds"].items()},
        "sse": report["sse"],
        "D": report["quality"]["weighted_diameter"],
        "ari": adjusted_rand_index(class_counts(labels)) if is_scored else None,
        "message": " ".join(report["notes"]),
    }
