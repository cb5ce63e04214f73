"""The global step for an update with fewer rows than clusters: MacQueen's online k-means."""

from dataclasses import replace

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.clusters import Clusters
from birchdisk.methods.method import Problem
from birchdisk.model.coverage import covered
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.system.threads import ThreadPool


def online_step(
    problem: Problem, options: ClusteringOptions, threads: ThreadPool
) -> Clusters | None:
    """The earlier clusters, with each new row added to its nearest and no other one touched.

    None if the rows could call for other clusters, so that the whole summary must be clustered.
    """
    model, new, fade = problem.earlier, problem.new, problem.fade
    if not (model and new) or fade is None:
        return None
    if options.n_clusters != model.n_clusters or new.n_rows >= model.n_clusters or model.emerging:
        return None
    sizes, entries = model.sizes * fade, new.entries.joined(new.outliers)
    nearest, is_covered = covered(model, entries, threads)
    is_far = ~is_covered
    if entries.weight[is_far].sum() >= np.median(sizes):  # enough for a cluster of their own
        return None
    if options.outliers == "exclude":
        entries, nearest = entries[~is_far], nearest[~is_far]
    touched, places = np.unique(nearest.astype(np.int64), return_inverse=True)
    (before := model.clusters.as_features(touched)).reweight(fade)
    labels = np.append(np.arange(len(touched)), places).astype(np.int32)
    after = pooled(before.joined(entries), labels, len(touched))
    centers, radii = model.clusters.centers.copy(), model.radii.copy()
    centers[touched], radii[touched] = model.preparation.space.centers_and_radii(after)
    sizes[touched] = after.weight
    return replace(model.clusters, centers=centers, radii=radii, sizes=sizes)
