"""What changed from one model to the next: `drift` in the report."""

from typing import Any

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.new_groups import FEW_ROWS, Earlier, GroupFinder, Groups
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary
from birchdisk.model.calibration import covered, sample_of
from birchdisk.model.clusters import Clusters, MixtureClusters
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import normal_reach, spreads
from birchdisk.model.stable_ids import in_space_of
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_MAX_SHIFTS, _MAX_GROUPS = 5, 20


def drift(model: Model, earlier: Model) -> dict[str, Any]:
    """What the two models tell alone. For an update, `new_rows_drift` adds to it."""
    old_centers = in_space_of(model, earlier, earlier.clusters.centers)
    kept, now, before = np.intersect1d(model.ids, earlier.ids, return_indices=True)
    distances = model.preparation.space.lengths
    clusters = [
        {
            "cluster": int(cluster),
            "shift": float(
                distances(np.linalg.norm(model.clusters.centers[new] - old_centers[old]))
            ),
            "size_before": float(earlier.sizes[old]),
            "size": float(model.sizes[new]),
            "size_change": float(model.sizes[new] - earlier.sizes[old]),
        }
        for cluster, new, old in zip(kept, now, before, strict=True)
    ]
    old_rate, rate = earlier.outlier_rate, model.outlier_rate
    n_rows = model.sizes / model.summary.row_weight
    return {
        "clusters": clusters,
        "appeared": np.setdiff1d(model.ids, earlier.ids).tolist(),
        "vanished": np.setdiff1d(earlier.ids, model.ids).tolist(),
        "emerging": [],
        "idle": [],
        "shifts": _shifts(model, earlier, model.clusters.centers, n_rows),
        "outlier_rate_before": old_rate,
        "outlier_rate": rate,
        "outlier_rate_change": None if rate is None or old_rate is None else rate - old_rate,
    }


def emerging_groups(
    new: Summary | None,
    clusters: Clusters,
    earlier: Model,
    fade: float | None,
    unit: float,
    threads: ThreadPool,
) -> Groups:
    """The groups among an update's rows, and those of `earlier`, that have no cluster.

    `unit` is the weight of a row. `fade` is what is left of the earlier ones, or None if some left.
    """

    def in_rows(features: CFTable) -> CFTable:
        return CFTable(features.table, unit).in_rows()

    known, reach = in_rows(clusters.cells), normal_reach(clusters.centers.shape[1])
    # A mixture's pieces are narrower than its clusters, and closer together.
    whole = clusters.as_features() if isinstance(clusters, MixtureClusters) else None
    least_radius = known.radius.max() if whole else spreads(clusters).min()
    finder = GroupFinder(known, least_radius, reach, threads, clusters=whole)
    waiting = CFTable((earlier.emerging or known[:0]).table.copy())
    waiting.reweight(1 if fade is None else fade)
    sample, block = sample_of(earlier).prepared(earlier.preparation)
    sampled = CFTable.of(block.rows, sample.counts * sample.weights)
    past = Earlier(in_rows(earlier.summary.features), in_rows(sampled))
    if fade is None:
        waiting = finder.with_rows_among(past, waiting)
    return finder.find(in_rows(new.features) if new else known[:0], past, waiting)


def new_rows_drift(
    new: CFTable, groups: Groups, model: Model, earlier: Model, threads: ThreadPool
) -> dict[str, Any]:
    """What `new`, the entries of an update's rows, tell. `model` has its final ids."""
    clusters, unit, k = model.clusters, model.summary.row_weight, model.n_clusters
    shown = groups.new[groups.is_sure & (groups.new.weight > 0)]
    shown = shown[np.argsort(-shown.weight, kind="stable")[:_MAX_GROUPS]]
    nearest = two_nearest(clusters.prototypes.points, shown.table).best
    emerging = [
        {
            "size": round(weight) if new.row_weight == 1 else weight,
            "share": weight / float(new.weight.sum()),
            "center": model.preparation.to_input_units(mean[None])[0].tolist(),
            "cluster": int(model.ids[owner]),
            "features": _changes(model, clusters.centers[owner], mean),
        }
        for weight, mean, owner in zip(
            (shown.weight * unit).tolist(),
            shown.mean,
            clusters.prototypes.owners[nearest],
            strict=True,
        )
    ]
    # A cluster is not alive for being the nearest to an outlier, or to an emerging group.
    is_covered = covered(model, new, threads)[1]
    labels = clusters.labeler(len(new), threads).assign(new.table).position.copy()
    labels[np.append(groups.is_sure, False)[groups.labels] | ~is_covered] = k
    drawn = pooled(new, labels, k + 1)[:k]
    # After many nights a center hardly moves, so the new rows' own means are what is compared.
    shifts = _shifts(model, earlier, drawn.mean, drawn.weight / new.row_weight)
    return {"emerging": emerging, "idle": model.ids[drawn.weight == 0].tolist(), "shifts": shifts}


def _shifts(model: Model, earlier: Model, means: Floats, n_rows: Floats) -> list[dict[str, Any]]:
    """The largest moves of a cluster along a feature, in its radii, less two standard errors."""
    _, new, old = np.intersect1d(model.ids, earlier.ids, return_indices=True)
    new, old = new[n_rows[new] >= FEW_ROWS], old[n_rows[new] >= FEW_ROWS]
    before, after = in_space_of(model, earlier, earlier.clusters.centers[old]), means[new]
    moves = np.abs(model.preparation.space.offsets(after, before))
    moves /= np.maximum(model.radii[new], spreads(model.clusters).min())[:, None]
    ranks = moves - 2 / np.sqrt(n_rows[new] * moves.shape[1])[:, None]
    ranks[moves < 1e-9] = -np.inf
    largest = np.argsort(-ranks, axis=None, kind="stable")[:_MAX_SHIFTS]
    return [
        {"cluster": int(model.ids[new[row]])} | _change(model, before[row], after[row], axis)
        for row, axis in zip(*np.unravel_index(largest, ranks.shape), strict=True)
        if ranks[row, axis] > -np.inf
    ]


def _changes(model: Model, before: Floats, after: Floats) -> list[dict[str, Any]]:
    moves = np.abs(model.preparation.space.offsets(after, before))
    largest = np.argsort(-moves, kind="stable")[:_MAX_SHIFTS]
    return [_change(model, before, after, at) for at in largest if 4 * moves[at] >= moves.max()]


def _change(model: Model, before: Floats, after: Floats, axis: int) -> dict[str, Any]:
    old, new = model.preparation.to_input_units(np.array([before, after]))
    values = {"before": old, "after": new, "change": model.preparation.space.differences(new, old)}
    return {"feature": model.features[axis]} | {key: float(v[axis]) for key, v in values.items()}
