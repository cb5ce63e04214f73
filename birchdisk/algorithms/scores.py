"""Cheap measures of a clustering's quality, from clustering features alone."""

import math

import numpy as np

from birchdisk.algorithms.kmeans import distances_sq, pooled_all
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

STRONG_SILHOUETTE = 0.7  # above it, the clusters are well separated
# Both indexes take quadratic time, so with many clusters they are means over a sample.
_SILHOUETTE_EFFORT, _DAVIES_BOULDIN_EFFORT = 4e9, 6e7  # in multiplications
_MIN_SAMPLED_ENTRIES, _MIN_COMPARED, _MAX_COMPARED = 1000, 50, 1000


def silhouette_step(n_entries: int, k: int, n_features: int) -> int:
    """The stride at which to sample the entries, so that the silhouette stays quick."""
    return int(n_entries / max(_SILHOUETTE_EFFORT / (k * n_features), _MIN_SAMPLED_ENTRIES)) + 1


def silhouette(features: CFTable, centers: Floats, threads: ThreadPool) -> float:
    """The simplified silhouette. A feature's rows lie at their root mean square distance."""
    _, second, distance_sq = two_nearest(centers, features.table, threads)
    spread = features.scatter / features.weight
    own = np.sqrt(distance_sq + spread)
    other = np.sqrt(distances_sq(features, second, CFTable.of(centers)) + spread)
    widths = (other - own) / np.where(other > 0, other, np.inf)
    return float((features.weight * widths).sum() / features.weight.sum())


def separation(one: CFTable, other: CFTable) -> float:
    """The gap between two groups' means, over the sum of their deviations along that line.

    The halves of a normal cloud score 1.3 and those of a uniform one 1.7. Two normal groups score
    1.7 at three deviations apart, and 2 at four.
    """
    means = [np.average(group.mean, axis=0, weights=group.weight) for group in (one, other)]
    if not (gap := float(np.linalg.norm(line := means[1] - means[0]))):
        return 0.0
    deviations = 0.0
    for group, mean in zip((one, other), means, strict=True):
        along = (group.mean - mean) @ (line / gap)
        scatter = group.weight @ along**2 + group.scatter.sum() / group.n_features
        deviations += math.sqrt(scatter / group.weight.sum())
    return gap / deviations if deviations else math.inf


def calinski_harabasz(clusters: CFTable, n_rows: int) -> float | None:
    k, within = np.count_nonzero(clusters.weight), clusters.scatter.sum()
    between = pooled_all(clusters).scatter[0] - within
    return float(between / (k - 1) / (within / (n_rows - k))) if within > 0 and n_rows > k else None


def davies_bouldin(clusters: CFTable) -> float:
    """The Davies-Bouldin index, with root mean square radii. Lower is better."""
    k, radius, filled = len(clusters), clusters.radius, np.flatnonzero(clusters.weight)
    n_compared = np.clip(_DAVIES_BOULDIN_EFFORT / clusters.table.size, _MIN_COMPARED, _MAX_COMPARED)
    worst = []
    for cluster in filled[:: int((len(filled) - 1) / n_compared) + 1]:
        distance = np.sqrt(distances_sq(clusters, np.full(k, cluster, np.int32), clusters))
        ratios = (radius + radius[cluster]) / np.where(distance > 0, distance, np.inf)
        worst.append(ratios[filled].max())
    return float(np.mean(worst))


def quality(clusters: CFTable, n_rows: int, silhouette: float | None) -> dict[str, float | None]:
    """The scores that a report gives, over the clusters that are not empty.

    Clusters that are not round come without a `silhouette`, and get none of the indexes.
    """
    several = silhouette is not None and np.count_nonzero(clusters.weight) > 1
    sizes = clusters.weight / clusters.row_weight
    pairs = sizes * np.maximum(sizes - 1, 0)
    return {
        # The paper's D: the root mean square distance between two rows of one cluster.
        "weighted_diameter": float(np.sqrt(pairs @ clusters.diameter**2 / (pairs.sum() or 1))),
        "calinski_harabasz": calinski_harabasz(clusters, n_rows) if several else None,
        "davies_bouldin": davies_bouldin(clusters) if several else None,
        "simplified_silhouette": silhouette if several else None,
    }
