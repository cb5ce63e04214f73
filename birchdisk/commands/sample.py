"""`birchdisk sample`: choosing rows that cover the input, or equally many from each cluster."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from birchdisk.collectors.scan import Scan
from birchdisk.commands.earlier_result import refuse_nightly_result
from birchdisk.commands.request import Inputs, Location, Request
from birchdisk.commands.result import Result
from birchdisk.curation.coverage import CoveragePlan, covering_rows
from birchdisk.curation.drawing import record_type
from birchdisk.curation.equal_parts import (
    ROW_BYTES,
    Chosen,
    EqualPartsCollector,
    overlapping_joined,
)
from birchdisk.curation.publishing import Curated, copied_source, file_names, publish, scratch
from birchdisk.data.curation_facts import SampleFacts
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.engine.fit import fit
from birchdisk.engine.job import Job, plan_job
from birchdisk.engine.plan import Workload
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.scaling import with_settled_scale
from birchdisk.engine.summarize import measured_preparation, summarize_input
from birchdisk.errors import InputError
from birchdisk.filesystem.result_files import SAMPLE
from birchdisk.options.keywords import SampleKeywords
from birchdisk.options.settings import Settings
from birchdisk.options.signature import shows_options
from birchdisk.read import InputSource
from birchdisk.write.curated import among, curating_bytes, write_sample

# One row from each k-means cluster covers best. With fewer rows in a cluster, greedy picks cover as
# well, in a fraction of the time. The centers must also fit a small budget.
_MIN_ROWS_EACH, _FEW_CLUSTERS, _MAX_CENTER_VALUES = 64, 1024, 2**21
_MAX_BALANCED = 2048  # clusters, by default
_DASK_COPIES = 3  # of the candidates, while those of several partitions are merged


class _Sampled(NamedTuple):
    chosen: Chosen
    preparation: Preparation
    n_scans: int
    levels: Sequence[int] = ()
    notes: Sequence[str] = ()


@shows_options
def sample(
    inputs: Inputs | object = None,
    output: Location | None = None,
    **options: Unpack[SampleKeywords],
) -> Result:
    """Choose exactly `n` distinct rows of `inputs`."""
    request = Request("sample", inputs=inputs, output=output, **options)
    settings, own = request.settings, request.settings.curation
    asked = _checked_size(settings)
    with request.locked():
        refuse_nightly_result(workspace := request.workspace)
        source = request.open_source(settings)
        n, copied = _count(asked, source.n_rows), copied_source(source, own.copy_rows)
        settings = with_settled_scale(settings, source, None)
        job, coverage = _planned(settings, source, copied, n, request.is_remote)
        if result := request.finished_result(job):
            return result
        n_bytes = coverage.scratch_bytes if coverage else 0
        with request.start(job, file_names(SAMPLE, copied)) as runtime:
            if coverage:
                with scratch(job, runtime, workspace, n_bytes) as scratch_folder:
                    sampled = _by_coverage(job, runtime, coverage, scratch_folder)
            else:
                sampled = _by_clusters(job, runtime, n, _has_own_clusters(settings))
            rows, columns, n_skipped = sampled.chosen
            with runtime.progress.phase("write"):
                crc32 = write_sample(workspace.staging / SAMPLE, source, rows, columns)
            sizes = np.unique(columns["cluster"], return_counts=True)[1].tolist()
            facts: SampleFacts = {
                "strategy": own.strategy,
                "rows": n,
                "clusters": len(sizes),
                "levels": list(sampled.levels),
                "fewest": min(sizes),
                "most": max(sizes),
            }
            curated = Curated(
                facts,
                {SAMPLE: crc32},
                sampled.preparation,
                partial(among, rows),
                n,
                n_skipped,
                sampled.n_scans,
                sampled.notes,
            )
            return request.result(publish(job, runtime, workspace, curated, copied, n_bytes))


def _checked_size(settings: Settings) -> float:
    if (n := settings.curation.n) is None or (n > 1 and not n.is_integer()):
        raise InputError("sample needs -n: a whole number of rows, or a share such as 0.1.")
    if settings.curation.strategy == "diverse" and _has_own_clusters(settings):
        raise InputError(
            "-k, --method and --levels are for the clusters of --strategy balanced. "
            "Add that, or leave them out."
        )
    return n


def _has_own_clusters(settings: Settings) -> bool:
    return bool(settings.given.keys() & {"n_clusters", "method", "levels"})


def _count(n: float, n_rows: int) -> int:
    count = max(round(n * n_rows), 1) if n < 1 else int(n)
    if count > n_rows:
        raise InputError(f"-n {count} is more than the input's {n_rows:,} rows. Give fewer.")
    return count


def _most_clustered(source: InputSource) -> int:
    affordable = _MAX_CENTER_VALUES // max(len(source.features), 256)
    return max(min(source.n_rows // _MIN_ROWS_EACH, affordable), _FEW_CLUSTERS)


def _planned(
    settings: Settings, source: InputSource, copied: InputSource | None, n: int, remote: bool
) -> tuple[Job, CoveragePlan | None]:
    work, coverage = Workload(source.n_rows, source.n_rows, remote=remote), None
    if settings.curation.strategy == "diverse" and n > _most_clustered(source):
        kind = record_type(settings, len(source.features), source)
        work, coverage = Workload(n_centers=1, remote=remote), CoveragePlan(kind, source.n_rows, n)
        work.process_bytes += coverage.fixed_bytes
        work.thread_bytes = coverage.thread_bytes
    else:
        work.process_bytes += n * ROW_BYTES * (_DASK_COPIES if settings.run.scheduler else 1)
        if settings.curation.strategy == "diverse":
            settings = Settings({**settings.given, "n_clusters": n, "outliers": "off"})
        elif not _has_own_clusters(settings):
            k = min(2 * math.isqrt(source.n_rows), _MAX_BALANCED, source.n_rows // 2 + 1)
            settings = Settings({"effort": "fast", **settings.given, "n_clusters": k})
    work.writer_bytes = curating_bytes(*filter(None, [copied]), source)
    return plan_job("sample", settings, source, work), coverage


def _by_coverage(job: Job, runtime: Runtime, plan: CoveragePlan, folder: Path) -> _Sampled:
    preparation = measured_preparation(job, runtime)
    chosen = covering_rows(job, runtime, preparation, plan, folder)
    return _Sampled(chosen, preparation, 1 + preparation.is_measured)


def _by_clusters(job: Job, runtime: Runtime, n: int, has_own_clusters: bool) -> _Sampled:
    model, facts = fit(job, runtime, partial(summarize_input, job, runtime))
    ids, parents = model.ids, model.parents
    is_balanced = job.settings.curation.strategy == "balanced"
    if is_balanced and not has_own_clusters:
        parents = (ids := overlapping_joined(model.clusters.as_features()))[:, None]
    choosing = EqualPartsCollector(model.clusters, parents, n, is_balanced, job.settings.clustering)
    candidates = runtime.scan(Scan("choose", [choosing], model.preparation), job).of(choosing)
    levels = [len(np.unique(level)) for level in model.parents.T]
    notes = facts.notes if has_own_clusters else ()  # or they are about a -k that nobody gave
    chosen = choosing.chosen(candidates, {"cluster": ids, **model.clusters.parent_columns})
    return _Sampled(chosen, model.preparation, facts.scans + 1, levels, notes)
