"""What changed from one model to the next: `drift` in the report."""

from dataclasses import replace
from typing import Any

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.model.coverage import FEW_ROWS, OUTLIER_RADII, Balls, floored_radii
from birchdisk.model.emerging import find_emerging
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import in_space_of
from birchdisk.system.threads import ThreadPool

_MOST_SHIFTS = 5
_STRAY_SHARE = 0.03  # of an emerging group's rows, which may fall outside its reach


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
    now_at = Balls(model.clusters.centers, floored_radii(model, model.radii))
    n_rows = model.sizes / model.summary.row_weight
    return {
        "clusters": clusters,
        "appeared": np.setdiff1d(model.ids, earlier.ids).tolist(),
        "vanished": np.setdiff1d(earlier.ids, model.ids).tolist(),
        "emerging": [],
        "idle": [],
        "shifts": _shifts(model, earlier, now_at, n_rows),
        "outlier_rate_before": old_rate,
        "outlier_rate": rate,
        "outlier_rate_change": None if rate is None or old_rate is None else rate - old_rate,
    }


def new_rows_drift(
    new: CFTable, model: Model, earlier: Model, threads: ThreadPool
) -> tuple[Model, dict[str, Any]]:
    """What `new`, the entries of an update's rows, tell; and `model`, remembering their groups.

    `model` has its final ids.
    """
    if not len(new):
        return model, {}
    cores, clusters, k = (
        Balls.of_cores(model, threads),
        Balls.of_clusters(model, threads),
        model.n_clusters,
    )
    groups, members, remembered = find_emerging(new, model, cores, earlier, threads)
    nearest, _ = clusters.assign(groups, threads)
    hosts = model.clusters.owners_of(nearest)
    centers = model.preparation.to_input_units(groups.mean)
    emerging = [
        {
            "size": round(weight) if new.row_weight == 1 else weight,
            "share": weight / float(new.weight.sum()),
            "center": center.tolist(),
            "cluster": int(model.ids[host]),
            "features": _changes(model, cores.centers[prototype], mean),
        }
        for weight, mean, center, host, prototype in zip(
            groups.weight.tolist(), groups.mean, centers, hosts, nearest, strict=True
        )
    ]
    # A cluster is not alive for being the nearest to an outlier, or to an emerging group.
    nearest, reach = clusters.assign(new, threads)
    labels = model.clusters.owners_of(nearest)
    labels[members | (reach > OUTLIER_RADII)] = k
    drawn = pooled(new, labels, k + 1)[:k]
    # After many nights a center hardly moves, so the new rows' own means are what is compared.
    radii = cores.radii if model.clusters.is_round else floored_radii(model, model.radii)
    shifts = _shifts(model, earlier, Balls(drawn.mean, radii), drawn.weight / new.row_weight)
    strays = _STRAY_SHARE * np.bincount(hosts, groups.weight, k)
    idle = np.setdiff1d(model.ids, model.ids[drawn.weight > strays]).tolist()
    found = {"emerging": emerging, "idle": idle, "shifts": shifts}
    return replace(model, emerging=remembered), found


def _shifts(model: Model, earlier: Model, now: Balls, n_rows: Floats) -> list[dict[str, Any]]:
    """The largest moves of a cluster along a feature, in its radii, less two standard errors."""
    _, new, old = np.intersect1d(model.ids, earlier.ids, return_indices=True)
    new, old = new[n_rows[new] >= FEW_ROWS], old[n_rows[new] >= FEW_ROWS]
    before, after = in_space_of(model, earlier, earlier.clusters.centers[old]), now.centers[new]
    moves = np.abs(model.preparation.space.offsets(after, before))
    moves /= np.maximum(now.radii[new], 1e-150)[:, None]
    ranks = moves - 2 / np.sqrt(n_rows[new] * moves.shape[1])[:, None]
    ranks[moves < 1e-9] = -np.inf
    largest = np.argsort(-ranks, axis=None, kind="stable")[:_MOST_SHIFTS]
    return [
        {"cluster": int(model.ids[new[row]])} | _change(model, before[row], after[row], axis)
        for row, axis in zip(*np.unravel_index(largest, ranks.shape), strict=True)
        if ranks[row, axis] > -np.inf
    ]


def _changes(model: Model, before: Floats, after: Floats) -> list[dict[str, Any]]:
    moves = np.abs(model.preparation.space.offsets(after, before))
    largest = np.argsort(-moves, kind="stable")[:_MOST_SHIFTS]
    return [_change(model, before, after, at) for at in largest if 4 * moves[at] >= moves.max()]


def _change(model: Model, before: Floats, after: Floats, axis: int) -> dict[str, Any]:
    old, new = model.preparation.to_input_units(np.array([before, after]))
    values = {"before": old, "after": new, "change": model.preparation.space.differences(new, old)}
    return {"feature": model.features[axis]} | {key: float(v[axis]) for key, v in values.items()}
