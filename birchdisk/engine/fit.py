"""From a summary to a model: the global step, any refining scans, and the clusters' ids."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

import numpy as np

from birchdisk.collectors.scan import Scan
from birchdisk.collectors.tally import TallyCollector
from birchdisk.engine.job import Task
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.summarize import Summarized
from birchdisk.methods import method_for
from birchdisk.methods.method import Clustering, Problem, structure_notes
from birchdisk.model.calibration import new_rule, rule_of
from birchdisk.model.drift import emerging_groups, new_rows_drift
from birchdisk.model.keywords import with_earlier_terms, with_terms_of
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.model.parents import shortfall_notes, with_parents
from birchdisk.model.stable_ids import closest_numbering, with_matched_ids
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.system.threads import ThreadPool

_STAGE = "fit"


def fit(
    task: Task,
    runtime: Runtime,
    summarize: Callable[[], Summarized],
    can_resume: Callable[[Model], bool] = lambda model: True,
) -> tuple[Model, RunFacts]:
    """Cluster what `summarize` gives. It is not called if a checkpoint has got beyond that."""
    restored = _restored(runtime)
    if restored and can_resume(restored[0]):
        model, facts = restored
    else:
        model, facts = _save(runtime, *_global_step(task, runtime, summarize()))
    while facts.refinements < _n_refinements(task):
        model, facts = _save(runtime, *_refine(task, runtime, model, facts))
    return model, facts


def _n_refinements(task: Task) -> int:
    """Count the scans that move the centers. The last of `--refine` writes the labels instead."""
    return max(task.settings.clustering.refine - 1, 0) if task.source.n_rows else 0


def _global_step(task: Task, runtime: Runtime, summarized: Summarized) -> tuple[Model, RunFacts]:
    problem, facts, base, rows, components = summarized
    summary, preparation, earlier = problem.summary, problem.preparation, problem.earlier
    problem, options = problem._replace(folder=runtime.temp_folder), task.settings.clustering
    with runtime.progress.phase("cluster"):
        if task.id_reference:
            problem = problem._replace(matched_method=task.id_reference.settings.get("method", ""))
        updated = _updated(problem, options, runtime.threads)
        found = updated or method_for(options, preparation.width).fit(problem, runtime.threads)
    if found.polish:
        with runtime.progress.phase("polish"):
            found = found._replace(clusters=found.polish(runtime.temp_folder), polish=None)
    if found.numbered_like is not None:
        order = np.argsort(closest_numbering(found.clusters.centers, found.numbered_like))
        clusters = replace(found.clusters.in_order(order), ids=found.clusters.ids)
        found = found._replace(clusters=clusters)
    if base:
        model = replace(base, preparation=preparation, summary=summary, clusters=found.clusters)
    else:
        skip_rate = facts.n_skipped / max(task.source.n_rows, 1)
        model = Model(preparation, summary, found.clusters, skip_rate=skip_rate)
        model = replace(model, components=components)
    rule = model.outlier_rule if updated else None
    model = _calibrated(task, runtime, replace(model, sample=rows or model.sample), rule)
    if found.method:
        model = replace(model, settings=model.settings | {"method": found.method})
    is_update = bool(problem.update and problem.update.reports_drift)
    if is_update or not updated:  # or these are still the clusters that the choice was made for
        model = replace(model, k_choice=found.k_choice)
    notes = [*found.notes, *structure_notes(model.k_choice)]
    facts = replace(facts.plus(notes), k_choice=model.k_choice)
    if updated:
        model = replace(model, next_id=max(model.next_id, int(model.ids[-1]) + 1))
    else:
        model = replace(model, next_id=model.n_clusters)
        model = model if _n_refinements(task) else _with_final_ids(task, runtime, model)
    model = _with_levels_and_terms(task, runtime, model, earlier, is_update)
    facts = facts.plus(shortfall_notes(model, task.settings.clustering))
    if not (problem.update and earlier and is_update):
        return model, facts
    new, fade, unit, threads = problem.new, problem.update.fade, summary.row_weight, runtime.threads
    groups = found.waiting or emerging_groups(new, model.clusters, earlier, fade, unit, threads)
    if new and new.n_entries:
        facts = replace(facts, drift=new_rows_drift(new.features, groups, model, earlier, threads))
    return replace(model, emerging=groups.whole), facts


def _updated(
    problem: Problem, options: ClusteringOptions, threads: ThreadPool
) -> Clustering | None:
    """The earlier clusters with the new rows, by the method that found them, if they may stay."""
    if not ((update := problem.update) and update.keeps_clusters):
        return None
    options = replace(options, method=update.model.settings.get("method") or options.method)
    return method_for(options, problem.preparation.width).update(problem, update, threads)


def _with_levels_and_terms(
    task: Task, runtime: Runtime, model: Model, earlier: Model | None, is_update: bool
) -> Model:
    options, threads = task.settings.clustering, runtime.threads
    model = with_parents(model, earlier if is_update else None, options, threads)
    if not earlier:
        return model
    earlier = with_terms_of(earlier, task.settings.input.text)
    return with_earlier_terms(model, earlier, is_update, threads)


def _refine(task: Task, runtime: Runtime, model: Model, facts: RunFacts) -> tuple[Model, RunFacts]:
    """Move the centers to the means of their rows, in one scan."""
    options, clusters = task.settings.clustering, model.clusters
    rule = rule_of(model, options.outlier_share, runtime.threads)
    tallying = TallyCollector(model, rule, options.approximate)
    scan = Scan("refine", [tallying], model.preparation, f"refine-{facts.refinements}")
    tally, _ = runtime.scan(scan, task).of(tallying)
    features = tally.clusters(clusters.centers, options.outliers != "exclude")
    centers, radii = clusters.space.centers_and_radii(features)
    if options.outliers == "exclude":
        radii = np.maximum(radii, clusters.radii)  # or each scan would trim the cluster further
    clusters = replace(clusters, centers=centers, radii=radii, sizes=features.weight.copy())
    model = _calibrated(task, runtime, replace(model, clusters=clusters))
    facts = replace(facts, refinements=facts.refinements + 1)
    if facts.refinements == _n_refinements(task):
        model = _with_final_ids(task, runtime, model)
    return model, facts.plus(scans=1)


def _calibrated(
    task: Task, runtime: Runtime, model: Model, earlier: OutlierRule | None = None
) -> Model:
    if not (model.sample or task.input_model):  # an estimator flags no rows
        return model
    share = task.settings.clustering.outlier_share
    return replace(model, outlier_rule=new_rule(model, share, runtime.threads, earlier))


def _with_final_ids(task: Task, runtime: Runtime, model: Model) -> Model:
    reference = task.id_reference
    return with_matched_ids(model, reference, runtime.threads) if reference else model


def _save(runtime: Runtime, model: Model, facts: RunFacts) -> tuple[Model, RunFacts]:
    def snapshot() -> Snapshot:
        saved, arrays = model.parts()
        pieces: dict[str, Iterable[np.ndarray]] = {name: [one] for name, one in arrays.items()}
        return {"model": saved, "facts": asdict(facts)}, pieces

    runtime.checkpoints.save_when_due(_STAGE, snapshot)
    model.summary.page_out()
    return model, facts


def _restored(runtime: Runtime) -> tuple[Model, RunFacts] | None:
    found = []

    def restore(saved: Facts, arrays: SavedArrays) -> bool:
        model = Model.from_parts(saved["model"], {name: next(one) for name, one in arrays.items()})
        found.append((model.paged(runtime.temp_folder), RunFacts(**saved["facts"])))
        return True

    return found[0] if runtime.checkpoints.resume(_STAGE, restore) else None
