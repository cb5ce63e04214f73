"""The adjusted Rand index of Hubert and Arabie, from a table of counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import comb


def adjusted_rand_index(counts: Mapping[tuple[object, int], int]) -> float | None:
    """Score `counts`, the rows by class and cluster, in integers that cannot overflow."""
    if not counts:
        return None
    classes: Counter[object] = Counter()
    clusters: Counter[int] = Counter()
    for (name, cluster), size in counts.items():
        classes[name] += size
        clusters[cluster] += size
    in_class, in_cluster = _pairs(classes.values()), _pairs(clusters.values())
    in_both, in_all = _pairs(counts.values()), comb(classes.total(), 2)
    by_chance = 2 * in_class * in_cluster
    at_most = in_all * (in_class + in_cluster) - by_chance
    return (2 * in_all * in_both - by_chance) / at_most if at_most else 1.0


def _pairs(sizes: Iterable[int]) -> int:
    return sum(comb(size, 2) for size in sizes)
