"""A model's keywords, from the terms that it has counted for each prototype."""

from dataclasses import replace

import numpy as np

from birchdisk.algorithms.keywords import N_KEYWORDS, keywords
from birchdisk.data.arrays import Flags
from birchdisk.data.term_counts import TermCounts
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

# The share of a prototype's weight that one cluster must get, to be named by its words.
_MIN_TOGETHER = 0.75


def cluster_keywords(model: Model) -> list[list[str]]:
    """Those of each cluster, in the order of the ids."""
    assert model.terms
    return keywords(model.terms, model.clusters.prototypes.owners, model.n_clusters)


def keyword_columns(model: Model) -> dict[str, list[list[str]]]:
    """For each cluster, its own keywords and those of its parent at each level."""
    if not model.terms:
        return _marker_columns(model)
    columns, owners = {"keywords": cluster_keywords(model)}, model.clusters.prototypes.owners
    for name, parents in model.clusters.parent_columns.items():
        found = keywords(model.terms, parents[owners], parents.max() + 1)
        columns[f"{name}_keywords"] = [found[parent] for parent in parents.tolist()]
    return columns


def _marker_columns(model: Model) -> dict[str, list[list[str]]]:
    """With no text, the keywords of a projected model are the columns that mark each cluster."""
    if not (model.components and model.components.recipe.has_markers):
        return {}
    components, centers, sizes = model.components, model.centers, model.sizes
    names = components.column_names
    levels = {f"{name}_keywords": one for name, one in model.clusters.parent_columns.items()}
    columns, own = {}, np.arange(model.n_clusters, dtype=np.int32)
    for name, groups in ({"keywords": own} | levels).items():
        sums, weights = np.zeros((groups.max() + 1, centers.shape[1])), np.bincount(groups, sizes)
        np.add.at(sums, groups, centers * sizes[:, None])
        offsets = sums / np.where(weights > 0, weights, 1)[:, None] - sizes @ centers / sizes.sum()
        marks = (components.markers(one, N_KEYWORDS).tolist() for one in offsets)
        found = [[names[at] if names else f"x{at}" for at in best] for best in marks]
        columns[name] = [found[group] for group in groups.tolist()]
    return columns


def with_terms_of(model: Model, text: str | None) -> Model:
    """The model, without its counts if they are of another column than `text`."""
    return model if text in (None, model.settings.get("text")) else replace(model, terms=None)


def with_earlier_terms(model: Model, earlier: Model, is_update: bool, threads: ThreadPool) -> Model:
    """The model with the counts of each earlier prototype at its own nearest one.

    Counts that could name the wrong rows are dropped: in an update, those of a cluster that has
    gone; otherwise, those of a prototype that is now divided among clusters.
    """
    if not earlier.terms:
        return replace(model, terms=None)
    now, before = model.clusters.prototypes, earlier.clusters.prototypes
    points = in_space_of(model, earlier, before.points)
    successors = index_for(now.points).nearest(points, threads)[0]
    if is_update:
        is_kept = np.isin(earlier.ids[before.owners], model.ids)
    else:
        origins = index_for(points).nearest(now.points, threads)[0]
        is_together = now.owners == now.owners[successors[origins]]
        together = np.bincount(origins, now.sizes * is_together, len(points))
        is_kept = together >= _MIN_TOGETHER * np.bincount(origins, now.sizes, len(points))
    terms = earlier.terms.regrouped(np.where(is_kept, successors, -1), len(now.points))
    return replace(model, terms=terms)


def with_new_terms(model: Model, new: TermCounts) -> Model:
    """The model with the counts of its new rows. A cluster's earlier ones stand for the rest."""
    if not model.terms:
        return replace(model, terms=new)
    owners, k = model.clusters.prototypes.owners, model.n_clusters
    rest = np.maximum(model.sizes - np.bincount(owners, new.sizes, k), 0)
    earlier = np.bincount(owners, model.terms.sizes, k)
    factors = np.minimum(rest / np.where(earlier > 0, earlier, np.inf), 1)
    return replace(model, terms=new.plus(model.terms, factors[owners]))


def lacks_terms(model: Model) -> Flags:
    """For each prototype, whether its cluster has no counts."""
    owners = model.clusters.prototypes.owners
    sizes = model.terms.sizes if model.terms else np.zeros(len(owners))
    return (np.bincount(owners, sizes) == 0)[owners]


def with_missing_terms(model: Model, counted: TermCounts) -> Model:
    """The model, with these counts for the clusters that had none."""
    return replace(
        model, terms=model.terms.plus(counted, lacks_terms(model)) if model.terms else counted
    )
