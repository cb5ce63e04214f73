"""Giving a model's clusters their parents under `--levels`, or carrying the earlier ones over."""

from dataclasses import replace

import numpy as np

from birchdisk.algorithms.levels import even_counts, nested_parents
from birchdisk.data.arrays import Ids
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool


def with_parents(
    model: Model, earlier: Model | None, options: ClusteringOptions, threads: ThreadPool
) -> Model:
    """The model with its levels. An update of `earlier` keeps the parents with the ids."""
    parents = None
    if options.levels and earlier and _still_suit(earlier, model.n_clusters, options):
        parents = _inherited(model, earlier, threads)
    elif options.levels:
        counts = options.levels
        features = model.clusters.as_features()
        features.reweight(1 / model.summary.row_weight)
        np.maximum(features.weight, 1e-6, out=features.weight)  # or an empty one would be dropped
        parents = nested_parents(
            features,
            even_counts(model.n_clusters) if isinstance(counts, str) else counts,
            options.seed,
            threads,
        )
    return replace(model, clusters=replace(model.clusters, parents=parents))


def shortfall_notes(model: Model, options: ClusteringOptions) -> list[str]:
    """A note if `-k auto` has found too few clusters for the first level."""
    if not isinstance(options.levels, tuple) or not options.levels:
        return []
    note = (
        f"There are only {model.n_clusters:,} clusters, so a level of {options.levels[0]:,} "
        "just repeats them. Give --levels smaller numbers, or auto."
    )
    return [note] if options.levels[0] >= model.n_clusters else []


def _still_suit(earlier: Model, k: int, options: ClusteringOptions) -> bool:
    """Whether the earlier levels are those asked for. `auto` allows k to halve or double."""
    counts = [int(level.max()) + 1 for level in earlier.parents.T]
    if options.levels != "auto":
        return counts == list(options.levels)
    return bool(counts) and even_counts(k // 2)[:1] <= counts[:1] <= even_counts(2 * k)[:1]


def _inherited(model: Model, earlier: Model, threads: ThreadPool) -> Ids:
    """A cluster with a new id joins the parents of the nearest earlier cluster."""
    places = np.searchsorted(earlier.ids, model.ids)
    if (is_new := ~np.isin(model.ids, earlier.ids)).any():
        centers = in_space_of(earlier, model, model.clusters.centers[is_new])
        places[is_new] = index_for(earlier.clusters.centers).nearest(centers, threads)[0]
    return earlier.parents[places]
