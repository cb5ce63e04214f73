"""A few thousand rows are their own summary: a tree over them would cost more than it saves."""

import numpy as np

from birchdisk.algorithms.weight_scale import WeightScale
from birchdisk.data.cf_table import CFTable
from birchdisk.data.summary import Summary
from birchdisk.estimator.validated import ValidatedRows


def summary_of_rows(source: ValidatedRows) -> Summary:
    """An entry for each distinct row, in an order that does not depend on the rows' own."""
    blocks = (CFTable.of(b.rows, 1.0 if b.weights is None else b.weights) for b in source)
    rows = CFTable(np.concatenate([block.table for block in blocks]))
    rows.mean[:] += 0.0  # or -0.0 would sort apart from 0.0
    # By their bytes, which takes one sort where `lexsort` takes one for each feature.
    order = np.argsort(rows.mean.view(f"V{8 * rows.n_features}").ravel(), kind="stable")
    rows = rows[order[rows.weight[order] > 0]]
    starts = np.flatnonzero(np.r_[True, (rows.mean[1:] != rows.mean[:-1]).any(axis=1)])
    scale = WeightScale()
    scale.add_rows(rows.weight, len(rows))
    entries = rows[starts]
    entries.weight[:] = np.add.reduceat(scale.in_units(rows.weight, len(rows)), starts) * scale.unit
    return Summary(entries, entries[:0], 0.0, len(rows), design_effect=scale.design_effect)
