"""What a run says of its result: the columns of clusters.parquet, and the report."""

import math
import platform
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from birchdisk import __version__
from birchdisk.data.cf_table import SCATTER, WEIGHT
from birchdisk.data.examples import Example
from birchdisk.data.paging import pieces
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.report import ModelFacts, Report, RunReport, Segment
from birchdisk.engine.job import Job, used_method
from birchdisk.engine.label import Labeled
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.filesystem.result_files import REPORT
from birchdisk.kernels.cache import numba_version
from birchdisk.model.drift import drift
from birchdisk.model.keywords import cluster_keywords, lacks_terms
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.model.reasons import reasons
from birchdisk.model.scoring import Scores
from birchdisk.model.tally import Tally
from birchdisk.options.settings import Settings
from birchdisk.text import MIB

_LIBRARIES = ("numpy", "pyarrow", "h5py")  # whose versions are reported, if the run used them
_MAX_OUTLIER_CELLS = 4096  # of one row, in the report
_NOTABLE_LOSS = 0.05  # skipping more of the rows than this can change the segments
Explained = tuple[list[Segment], dict[str, list[dict[str, Any]]]]  # as in the report


def cluster_columns(model: Model, tally: Tally, settings: Settings) -> dict[str, np.ndarray]:
    clusters = tally.clusters(model.clusters.centers, settings.clustering.outliers != "exclude")
    weights: np.ndarray = np.array([clusters.weight, tally.sums[1::2, WEIGHT]])
    if settings.input.weight is None:
        weights = weights.round().astype(np.int64)
    preparation, centers = model.preparation, clusters.mean
    radii = preparation.space.shown_radii(clusters)
    for _, means in pieces(centers):  # in place, as the centers may be many and wide
        means[:, : len(model.features)] = preparation.to_input_units(means)
    return {
        "cluster": model.ids,
        **model.clusters.parent_columns,
        "size": weights[0],
        "outliers": weights[1],
        "radius": radii,
        "diameter": preparation.space.lengths(clusters.diameter),
        "center": centers[:, : len(model.features)],
    }


def _shown_threshold(threshold: float, settings: Settings) -> float:
    """A tree's threshold, as `--threshold` would give it."""
    return settings.space.shown_bound(threshold, settings.tree.criterion)


def build_report(
    job: Job,
    runtime: Runtime,
    model: Model,
    labeled: Labeled,
    facts: RunFacts,
    scored: Scores,
    explained: Explained,
    checksums: dict[str, int],
) -> Report:
    """The report. `checksums` has the CRC-32 of each other file written, by its path in OUT."""
    source, settings, summary, tally = job.source, job.settings, model.summary, labeled.tally
    history, counted_text = summary.history, model.settings.get("text") if model.terms else None
    (sse, quality), shape = scored, job.plan.shape.fully_grown
    n_total, (n_checked, n_right) = source.n_rows or tally.n_clustered, tally.audited.tolist()
    has_scanned = bool(labeled.labeling and source.n_rows)
    facts = facts.plus(list(_remarks(job, model, tally, sse, facts)), scans=has_scanned)
    recorded = settings.recorded() | {"method": used_method(model, job)}
    return {
        "n_clusters": model.n_clusters,
        "levels": [len(np.unique(level)) for level in model.parents.T],
        "roles": source.roles,
        "text": source.text.name if source.text else counted_text,
        "sse": sse,
        "quality": quality,
        "rows": {
            "total": n_total,
            "clustered": tally.n_clustered,
            "skipped": n_total - tally.n_clustered,
            "outliers": tally.n_outliers,
        },
        "approximate": {
            "accuracy": n_right / n_checked if n_checked else 1.0,
            "rows_checked": n_checked,
        }
        if settings.clustering.approximate
        else None,
        "tree": {
            "entries": len(summary.entries),
            "height": history.height,
            "threshold": _shown_threshold(math.sqrt(summary.threshold_sq), settings),
            "criterion": settings.tree.criterion,
            "rebuilds": history.rebuilds,
            "capacity": shape.capacity * facts.built_tree,
            "peak_bytes": shape.peak_bytes * facts.built_tree,
        },
        "spill": {
            "written": history.written,
            "reabsorbed": history.reabsorbed,
            "outlier_entries": len(summary.outliers),
        },
        "trace": [
            step | {"threshold": _shown_threshold(step["threshold"], settings)}
            for step in history.trace
        ],
        "k_choice": facts.k_choice,
        "drift": drift(model, job.id_reference) | facts.drift if job.id_reference else None,
        "segments": explained[0],
        "examples": explained[1],
        "label_parts": [],
        **how_it_ran(job, runtime, model.preparation, facts, recorded, checksums),
    }


def how_it_ran(
    job: Job,
    runtime: Runtime,
    preparation: Preparation,
    facts: RunFacts,
    recorded: dict[str, Any],
    checksums: dict[str, int],
) -> RunReport:
    """The part of the report that every command has, with its `recorded` settings."""
    source, settings = job.source, job.settings
    progress, saved = runtime.progress, runtime.checkpoints
    dask = runtime.dask.facts if runtime.dask else None
    return {
        "command": job.command,
        "features": list(preparation.features),
        "preparation": preparation.described(),
        "scans": facts.scans,
        "notes": [*source.notes(), *facts.notes],
        "left_out": source.left_out,
        "kept": list(source.kept),
        "unread": dict(source.unread),
        "csv": source.csv,
        "memory": {
            "budget_bytes": settings.run.memory,
            "peak_bytes": max(progress.peak_bytes.values()),
            "by_phase": progress.peak_bytes,
            "plan": job.plan.parts,
        },
        "workers": dask["workers"] if dask else 0,
        "dask": dask,
        "seconds": progress.seconds | {"total": progress.elapsed},
        "checkpoints": {"saved": saved.n_saved, "seconds": saved.seconds, "resumed": saved.resumed},
        "inputs": [file._asdict() for file in source.files],
        "settings": recorded | {"threads": job.plan.threads(settings.run.threads)},
        "versions": {"birchdisk": __version__, "python": platform.python_version()}
        | {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
        | {"numba": numba_version()},
        "fingerprint": job.fingerprint,
        "files": sorted({REPORT, *(path.partition("/")[0] for path in checksums)}),
        "crc32": checksums,
    }


def add_keywords(
    report: Report, model: Model, keywords: list[list[str]], earlier: Model | None
) -> None:
    """Give keywords to the report's segments, and to the clusters that its drift lists."""
    by_id = dict(zip(model.ids.tolist(), keywords, strict=True))
    for segment in report["segments"]:
        segment["keywords"] = by_id[segment["cluster"]]
    if (n_bare := keywords.count([])) and model.n_clusters > 1 and model.terms:
        cause = "No word near the start of their texts sets them apart. Try another --text."
        if lacks_terms(model).any():
            cause = "Labeling rows that have their text finds them."
        report["notes"].append(f"There are no keywords for {n_bare:,} of the clusters. {cause}")
    if not (drift := report["drift"]):
        return
    if drift["vanished"] and earlier and earlier.terms:
        by_id = dict(zip(earlier.ids.tolist(), cluster_keywords(earlier), strict=True)) | by_id
    listed = [*drift["appeared"], *drift["vanished"], *drift["idle"]]
    listed += [one["cluster"] for one in (*drift["emerging"], *drift["shifts"])]
    drift["keywords"] = {str(cluster): by_id.get(cluster, []) for cluster in listed}


def _remarks(job: Job, model: Model, tally: Tally, sse: float, facts: RunFacts) -> Iterator[str]:
    """Notes on what may surprise in the result, each with the option that would change it."""
    options = job.settings.clustering
    if job.source.described.order and not options.refine:
        yield "--describe needs labels, and --refine 0 writes none."
    keeps_out = options.outliers == "exclude" and model.clusters.is_round and not job.input_model
    if keeps_out and 2 * tally.sums[1::2, SCATTER].sum() > sse > 0:
        yield (
            "Outliers make up most of the SSE. They are kept out of the centers; "
            "--outliers include gives them clusters."
        )
    if facts.built_tree and (full_bytes := job.plan.full_bytes):
        yield (
            f"To fit the budget, the tree was shrunk to {job.plan.shape.capacity:,} entries, which "
            f"can change the clusters. --memory {math.ceil(full_bytes / MIB)}MiB avoids that."
        )
    if options.approximate and options.refine and not tally.audited[0]:
        yield "The labels are exact: --approximate would not be quicker for this model."
    skips_by_default = not job.input_model and model.preparation.missing in (None, "partial")
    if skips_by_default and (loss := tally.skipped.n_rows / job.source.n_rows) > _NOTABLE_LOSS:
        advice = model.preparation.advice_on(tally.skipped)
        yield f"{loss:.0%} of the rows got no cluster: values are missing in {advice}."


def model_facts(model: Model) -> ModelFacts:
    """The whole model. Its sizes and its SSE are estimates, from the summary."""
    counted = [file for file in model.seen if file.has_weight]
    radii, shares = model.preparation.space.lengths(model.radii), model.sizes / model.sizes.sum()
    columns = {"cluster": model.ids, "size": model.sizes, "share": shares, "radius": radii}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "rows": model.summary.n_rows,
        "labels": sum(file.n_rows or 0 for file in model.seen if file.labeled_in is not None),
        "files": len(counted),
        "partitions": len({file.unit for file in counted}),
        "sse": float(model.sizes @ radii**2),
        "clusters": [dict(zip(columns, row, strict=True)) for row in rows],
    }


def reported_examples(
    model: Model, rule: OutlierRule, examples: list[Example]
) -> dict[str, list[dict[str, Any]]]:
    listed: dict[str, list[dict[str, Any]]] = {"closest": [], "farthest": []}
    for example in examples:
        cells = example.cells[:_MAX_OUTLIER_CELLS] if example.is_outlier else example.cells
        entry = {
            "cluster": int(model.ids[example.center]),
            "row": example.row,
            "distance": example.distance,
            "score": min(example.score, sys.float_info.max),
            "values": [value if math.isfinite(value) else None for value in cells.tolist()],
        }
        if example.is_outlier and (why := reasons(model, rule, example)):
            entry["reasons"] = why
        listed["farthest" if example.is_outlier else "closest"].append(entry)
    return listed
