"""A model's keywords, from the terms that it has counted for each prototype."""

from dataclasses import replace

import numpy as np

from birchdisk.algorithms.keywords import keywords
from birchdisk.data.term_counts import TermCounts
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

_BORROWED_SHARE = 1e-6  # so small that a prototype's first rows of its own outweigh it


def cluster_keywords(model: Model) -> list[list[str]]:
    """Those of each cluster, in the order of the ids."""
    assert model.terms
    return keywords(model.terms, model.clusters.prototypes.owners, model.n_clusters)


def keyword_columns(model: Model) -> dict[str, list[list[str]]]:
    """For each cluster, its own keywords and those of its parent at each level."""
    if not model.terms:
        return {}
    columns, owners = {"keywords": cluster_keywords(model)}, model.clusters.prototypes.owners
    for name, parents in model.clusters.parent_columns.items():
        found = keywords(model.terms, parents[owners], parents.max() + 1)
        columns[f"{name}_keywords"] = [found[parent] for parent in parents.tolist()]
    return columns


def with_earlier_terms(model: Model, earlier: Model, threads: ThreadPool) -> Model:
    """The model with the counts of each earlier prototype at its own nearest one.

    A prototype that this leaves with none borrows from the nearest earlier one.
    """
    if not earlier.terms:
        return model
    points = model.clusters.prototypes.points
    before = in_space_of(model, earlier, earlier.clusters.prototypes.points)
    heirs = index_for(points).nearest(before, threads)[0]
    bare = np.setdiff1d(np.arange(len(points)), heirs)
    lenders = index_for(before).nearest(points[bare], threads)[0]
    shares = np.r_[np.ones(len(heirs)), np.full(len(bare), _BORROWED_SHARE)]
    old, new = np.r_[np.arange(len(heirs)), lenders], np.r_[heirs, bare]
    return replace(model, terms=earlier.terms.regrouped(old, new, shares, len(points)))


def with_new_terms(model: Model, new: TermCounts) -> Model:
    """The model with the counts of new rows. Its earlier ones stand for the rest of its rows."""
    if not model.terms:
        return replace(model, terms=new)
    n_earlier = max(model.summary.n_rows - new.n_rows.sum(), 0)
    factor = min(n_earlier / max(model.terms.n_rows.sum(), 1), 1)
    return replace(model, terms=new.plus(model.terms, factor))
