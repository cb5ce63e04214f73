"""Judging a model by its summary: the features that it was fitted to, and how well they fit."""

import numpy as np

from birchdisk.algorithms import scores
from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import pieces
from birchdisk.data.summary import Summary
from birchdisk.model.calibration import covered
from birchdisk.model.clusters import MixtureClusters
from birchdisk.model.model import Model
from birchdisk.model.tally import Tally
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import two_nearest
from birchdisk.search.likeliest import likeliest
from birchdisk.system.threads import ThreadPool

Scores = tuple[float, dict[str, float | None]]  # the SSE, and the report's `quality`


def score(model: Model, tally: Tally, options: ClusteringOptions, threads: ThreadPool) -> Scores:
    centers = model.clusters.centers
    silhouette = None
    if model.clusters.is_round:
        step = scores.silhouette_step(model.summary.n_entries, *centers.shape)
        features = clustered_features(model.summary, options, step)
        silhouette = scores.silhouette(features, centers, threads)
    clusters = tally.clusters(centers, with_outliers=True)
    quality = scores.quality(clusters, tally.n_clustered, silhouette)
    space = model.preparation.space
    if diameter := quality["weighted_diameter"]:
        quality["weighted_diameter"] = float(space.lengths(diameter))
    if isinstance(model.clusters, MixtureClusters) and model.sample:
        sample, block = model.sample.prepared(model.preparation)
        mixture, weights = model.clusters.gaussians, sample.counts * sample.weights
        logs = likeliest(mixture, mixture.coefficients(), block.rows, 1, threads).log_density
        quality["log_likelihood"] = float(weights @ logs / weights.sum()) if len(logs) else None
    return space.sse(clusters), quality


def estimated_tally(
    model: Model, n_rows: int, n_skipped: int, options: ClusteringOptions, threads: ThreadPool
) -> Tally:
    """Estimate the tally that labeling `n_rows` would give, from the summary's entries."""
    clusters, summary = model.clusters, model.summary
    centers, parts = clusters.prototypes.points, (summary.entries, summary.outliers)
    with_outliers = options.outliers != "exclude"
    if clusters.leaves_noise:  # its outliers are whatever lies in no cluster
        is_covered = covered(model, features := summary.features, threads)[1]
        parts = features[is_covered], features[~is_covered]
    tally = Tally.none(len(centers), model.preparation)
    for kind, features in enumerate(parts):
        if clusters.polished and not kind:  # entries are a blurred picture of such clusters
            sums = clusters.as_features()
            weight = summary.weight if with_outliers else features.weight.sum()
            sums.reweight(weight / sums.weight.sum())
        else:
            nearest = two_nearest(centers, features.table, threads).best
            sums = pooled(features, nearest, len(centers))
        offset, weights = sums.mean - centers, sums.weight
        scatter = sums.scatter + weights * np.einsum("ij,ij->i", offset, offset)
        tally.sums[kind::2] = CFTable.of(offset * weights[:, None], weights, scatter).table
    if clusters.polished and with_outliers:  # which the model's clusters already hold
        tally.sums[::2] -= tally.sums[1::2]
    tally = tally.of_clusters(clusters)
    # A summary knows only the totals of rows, so they all go under the first cluster.
    n_outliers = round(parts[1].weight.sum() / summary.row_weight)
    tally.counts[:2] = n_rows - n_skipped - n_outliers, n_outliers
    tally.n_weighted[0] = summary.n_rows
    return tally


def clustered_features(summary: Summary, options: ClusteringOptions, step: int = 1) -> CFTable:
    """The features that the global step takes, or one in every `step` of them."""
    entries, outliers = clustered_tables(summary, options)
    if step == 1:
        return entries.joined(outliers)
    samples = [
        piece[-run.start % step :: step].copy()
        for features in (entries, outliers)
        for run, piece in pieces(features.table)
    ]
    return CFTable(np.concatenate(samples), entries.row_weight)


def clustered_tables(summary: Summary, options: ClusteringOptions) -> tuple[CFTable, CFTable]:
    """The entries, and also the outliers if they are included or the entries are too few."""
    too_few = isinstance(options.n_clusters, int) and len(summary.entries) < options.n_clusters
    excluded = options.outliers == "exclude" and not too_few
    return summary.entries, summary.outliers[:0] if excluded else summary.outliers
