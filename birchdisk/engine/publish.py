"""Writing a job's result: the clusters, what explains them, the model and the report."""

from functools import partial
from pathlib import Path

from birchdisk.collectors.profiles import ProfileCollector
from birchdisk.data.examples import Example
from birchdisk.data.profiles import Places
from birchdisk.data.report import Report
from birchdisk.engine.job import Job
from birchdisk.engine.label import Labeled
from birchdisk.engine.results import (
    Explained,
    add_keywords,
    build_report,
    cluster_columns,
    model_facts,
    reported_examples,
)
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.texts import with_texts
from birchdisk.filesystem.locations import crc32_of
from birchdisk.filesystem.result_files import (
    CLUSTERS,
    EXAMPLES,
    LABELS,
    MODEL,
    PROFILES,
    part_paths,
    with_folders,
    write_report,
)
from birchdisk.model.feature_statistics import correlations, feature_spreads, separating_column
from birchdisk.model.keywords import keyword_columns
from birchdisk.model.model import Model
from birchdisk.model.scoring import score
from birchdisk.write.clusters_file import write_clusters
from birchdisk.write.examples_file import write_examples
from birchdisk.write.history import Ledger, after_update
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.profiles_file import write_profiles
from birchdisk.write.workspace import Workspace

_MAX_SEGMENTS = 10  # in the report, and so in the closing summary


def publish(
    job: Job,
    runtime: Runtime,
    workspace: Workspace,
    model: Model,
    labeled: Labeled,
    facts: RunFacts,
    ledger: Ledger | None = None,
) -> Report:
    """Put all the files in OUT. With a `ledger`, what they replace goes to the history."""
    staging, checksums = workspace.staging, {}
    job.source.check_unchanged()
    if labeled.labeling:
        files, paths = labeled.labeling.files, [LABELS[job.settings.run.labels_format]]
        if runtime.workers_folder(job):
            workspace.take_parts([file.location for file in files])
            paths = part_paths(len(files))
        checksums = {path: file.crc32 for path, file in zip(paths, files, strict=True)}
    with runtime.progress.phase("write"), workspace.syncing_staged():
        scores = score(model, labeled.tally, job.settings.clustering, runtime.threads)
        columns = cluster_columns(model, labeled.tally, job.settings)
        model, examples = with_texts(job, model, labeled.texts, _examples(model, labeled))
        keywords = keyword_columns(model)
        write_clusters(staging / CLUSTERS, columns, keywords)
        places = Places.of(model.preparation, columns["center"], columns["radius"])
        del columns  # at large k, the profiles need their room
        explained = _write_explanation(staging, job, model, labeled, places, examples)
        model.save(staging / MODEL)
        for name in (CLUSTERS, PROFILES, EXAMPLES, MODEL):
            checksums[name] = crc32_of(str(staging / name))
    report = build_report(job, runtime, model, labeled, facts, scores, explained, checksums)
    if keywords:
        add_keywords(report, model, keywords["keywords"], job.id_reference)
    if ledger:
        report["model"] = model_facts(model)
        if job.input_model:
            report["earlier_model"] = job.input_model.fingerprint
    return publish_report(workspace, with_folders(report, ()), {}, ledger)


def publish_report(
    workspace: Workspace,
    report: Report,
    kept: dict[str, str],
    ledger: Ledger | None,
    can_be_undone: bool = True,
) -> Report:
    """Publish what is staged, with this report, the `kept` files of OUT and those of `ledger`."""
    if ledger:
        kept = kept | ledger.files
        if can_be_undone:
            held, earlier = workspace.held_files(), workspace.finished()
            history, report["undo"] = after_update(held, kept, earlier)
            kept |= history
        report = {**with_folders(report, kept), "label_checksums": ledger.checksums}
    report = write_report(workspace.staging, report)
    workspace.publish(kept)
    return report


def _examples(model: Model, labeled: Labeled) -> list[Example]:
    lengths = model.preparation.space.lengths
    return list(labeled.examples[0].listed(model.sizes, lengths)) if labeled.examples else []


def _write_explanation(
    folder: Path,
    job: Job,
    model: Model,
    labeled: Labeled,
    places: Places | None,
    examples: list[Example],
) -> Explained:
    """Write the profiles and the examples. Without labels, the profiles are the summary's."""
    preparation = model.with_missing_rule(job.settings.input.missing).preparation
    with_outliers = job.settings.clustering.outliers != "exclude"
    profiler = ProfileCollector(job.source, preparation, model.n_clusters, with_outliers)
    profiles = profiler.profiles(model, labeled.tally, labeled.profiles)
    write_profiles(folder / PROFILES, profiles)
    cache = labeled.examples[1] if labeled.examples else KeptCache()
    write_examples(folder / EXAMPLES, examples, model.ids, job.source, cache)
    spreads = feature_spreads(model) if profiles.columns and preparation.space.is_flat else {}
    names = [column.name for column in profiles.columns]
    separating = partial(separating_column, model)
    segments = profiles.segments(
        _MAX_SEGMENTS, spreads, correlations(model, names), separating, places
    )
    return segments, reported_examples(model, labeled.rule, examples)
