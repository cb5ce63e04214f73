"""Which entries a model's clusters cover."""

import numpy as np

from birchdisk.data.arrays import Flags, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.model.calibration import rule_of
from birchdisk.model.model import Model
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool


def covered(model: Model, entries: CFTable, threads: ThreadPool) -> tuple[Ids, Flags]:
    """Each entry's nearest prototype, and whether the entry's rows are within its reach."""
    rule = model.outlier_rule or rule_of(model, None, threads)
    reaches = rule.reaches(model.clusters, model.summary.row_weight)
    nearest, _, gaps_sq = two_nearest(model.clusters.prototypes.points, entries.table, threads)
    return nearest, np.sqrt(gaps_sq + entries.radius**2) <= reaches[nearest]
