"""Going on from a polished model, whose clusters are a sharper summary than its entries."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary
from birchdisk.methods.method import Problem
from birchdisk.model.model import Model
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# An entry this many squared radii from its cluster's center is some group of its own.
_STRAY_RADII_SQ = 2


class KeptPolish(NamedTuple):
    summary: Summary  # for the global step: `earlier`, and the new rows' entries
    earlier: CFTable  # the model's clusters


def keep_polish(
    problem: Problem, options: ClusteringOptions, threads: ThreadPool
) -> KeptPolish | None:
    """What to cluster in place of the summary, if the earlier model is polished."""
    model, summary, new, k = problem.earlier, problem.summary, problem.new, options.n_clusters
    # Clusters can merge but not split, so they serve for no larger k.
    if not (model and model.clusters.polished and isinstance(k, int) and k <= model.n_clusters):
        return None
    polished_with = model.settings.get("outliers") or "exclude"
    if options.outliers != polished_with:
        return None
    earlier = _earlier_rows(model, summary, summary.weight - (new.weight if new else 0), threads)
    entries, outliers = (
        (earlier.joined(new.entries), new.outliers) if new else (earlier, earlier[:0])
    )
    if len(entries) < k:
        return None
    return KeptPolish(replace(summary, entries=entries, outliers=outliers), earlier)


def _earlier_rows(model: Model, summary: Summary, weight: float, threads: ThreadPool) -> CFTable:
    """Features of `weight` in all, for those rows of `model` that `summary` still has."""
    entries = model.summary.entries
    label, _, distance_sq = two_nearest(model.clusters.centers, entries.table, threads)
    # Far entries are also inside a cluster's weight. The small double count lets a slowly growing
    # group get a center.
    strays = entries[distance_sq > _STRAY_RADII_SQ * model.radii[label] ** 2]
    features = model.clusters.as_features().joined(strays)
    # A feature that touches no entry has left with its partition.
    present = summary.features
    nearest, _, distance_sq = two_nearest(present.mean, features.table, threads)
    touching = features.radius + present.radius[nearest]
    features = features[(np.sqrt(distance_sq) <= touching) & (weight > 0)]
    if len(features):
        features.reweight(weight / features.weight.sum())
    return features
