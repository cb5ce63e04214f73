"""Giving a model's clusters their parents under `--levels`, or carrying the earlier ones over."""

from dataclasses import replace

import numpy as np

from birchdisk.algorithms.levels import even_counts, nested_parents
from birchdisk.data.arrays import Ids
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.options.settings import Settings, parse_options
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool


def with_parents(
    model: Model, earlier: Model | None, options: ClusteringOptions, threads: ThreadPool
) -> Model:
    """The model with its levels. If it keeps the ids of `earlier`, it keeps their parents too."""
    parents = None
    if options.levels and earlier and _asks_the_same(earlier, options):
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


def _asks_the_same(earlier: Model, options: ClusteringOptions) -> bool:
    saved = parse_options({name: earlier.settings.get(name) for name in ("levels", "n_clusters")})
    before = Settings(saved).clustering
    return (before.levels, before.n_clusters) == (options.levels, options.n_clusters)


def _inherited(model: Model, earlier: Model, threads: ThreadPool) -> Ids:
    """A cluster with a new id joins the parents of the nearest earlier cluster."""
    places = np.searchsorted(earlier.ids, model.ids)
    if (is_new := ~np.isin(model.ids, earlier.ids)).any():
        centers = in_space_of(earlier, model, model.clusters.centers[is_new])
        places[is_new] = index_for(earlier.clusters.centers).nearest(centers, threads)[0]
    return earlier.parents[places]
