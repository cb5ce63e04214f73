"""One run of a sweep: checked here, performed by the real command, and reduced to a row."""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from birchdisk import __version__
from birchdisk.commands.cluster import plan_cluster
from birchdisk.commands.sweep.rand_index import adjusted_rand_index
from birchdisk.data.report import Report
from birchdisk.errors import BudgetError, InputError
from birchdisk.filesystem import locations
from birchdisk.options.declaration import PATH_OPTIONS
from birchdisk.options.settings import Settings, parse_options
from birchdisk.read import FoundFile
from birchdisk.write.labels.reader import class_counts
from birchdisk.write.names import LABELS, REPORT

DONE, TOO_SMALL, FAILED = "ok", "too small", "failed"
Outcome = dict[str, Any]


@dataclass(frozen=True)
class Run:
    options: dict[str, Any]  # as the grid gives them
    truth: str | None
    key: str  # equal only for the same options on the same data
    refusal: str | None  # why the budget is too small


def planned(
    options: dict[str, Any], truth: str | None, files: Sequence[FoundFile], folder: Path
) -> Run:
    """Raises InputError for anything wrong with the run but its budget."""
    settings = Settings(parse_options(_with_truth(options, truth)))
    refusal = fingerprint = None
    try:
        job = plan_cluster(list(files), settings, folder)
    except BudgetError as error:
        refusal = str(error)
    else:
        fingerprint = job.fingerprint
        if truth is not None and job.source.kept_fields()[0].type.num_fields:
            raise InputError(f"--truth {truth!r} holds several values a row. Name a plain column.")
    facts = (__version__, files, settings.recorded(), options.get("scheduler"), truth, fingerprint)
    return Run(options, truth, hashlib.sha256(repr(facts).encode()).hexdigest()[:32], refusal)


def perform(run: Run, inputs: Sequence[str], folder: Path) -> Outcome:
    """The run's figures. Its files, the labels among them, are gone afterwards."""
    if run.refusal:
        return {"status": TOO_SMALL, "message": run.refusal}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        config, out = Path(scratch, "run.toml"), Path(scratch, "out")
        config.write_text(_toml(_with_truth(run.options, run.truth)), encoding="utf-8")
        code, errors = _cluster([*inputs, "--config", str(config), "-o", str(out)])
        message = errors.strip().rpartition("\n")[2].removeprefix("birchdisk: ")
        if code == InputError.exit_code and " is too small: " in message:
            return {"status": TOO_SMALL, "message": message}
        if code == InputError.exit_code:
            raise InputError(message)
        if code:
            cause = f"Signal {-code} ended the run." if code < 0 else message
            return {"status": FAILED, "message": cause}
        report = json.loads((out / REPORT).read_bytes())
        labels = out / LABELS[report["settings"]["labels_format"]]
        scored = run.truth is not None and labels.exists()
        return _figures(report) | {
            "ari": adjusted_rand_index(class_counts(labels)) if scored else None
        }


def _with_truth(options: dict[str, Any], truth: str | None) -> dict[str, Any]:
    """The truth is never a feature, and is the first column of the labels."""
    if truth is None:
        return options
    if truth in options.get("columns", ()):
        raise InputError(f"--truth {truth!r} cannot also be a feature. Take it out of --columns.")
    return options | {
        "exclude": (*options.get("exclude", ()), truth),
        "keep": (truth, *options.get("keep", ())),
    }


def _toml(options: dict[str, Any]) -> str:
    """A file, since a flag cannot give a column whose name has a comma. JSON values are TOML."""
    paths = options.keys() & PATH_OPTIONS
    options = options | {name: locations.locate(options[name]) for name in paths}
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in options.items()]
    return "\n".join(lines)


def _cluster(arguments: list[str]) -> tuple[int, str]:
    command = [sys.executable, "-m", "birchdisk", "cluster", *arguments, "--quiet"]
    children: list[subprocess.Popen[str]] = []

    def start() -> None:
        child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace")
        children.append(child)

    try:
        # Signals interrupt only the main thread. One inside Popen would leave the child unknown.
        with ThreadPoolExecutor(1) as starter:
            starter.submit(lambda: None).result()  # so that leaving waits for the thread
            starter.submit(start).result()
        errors = children[0].communicate()[1]
    finally:
        for child in children:
            with child:  # Not killed: it has workers and files of its own to clear away.
                child.terminate()
                child.wait()
    return children[0].returncode, errors


def _figures(report: Report) -> Outcome:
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
        "message": " ".join(report["notes"]),
    }
