"""The columns of a table that make an outlier unusual."""

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.examples import Example
from birchdisk.data.profiles import profiled_features, strongest, values_of
from birchdisk.data.report import Reason
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.search import index_for
from birchdisk.text import cell_text


def reasons(model: Model, rule: OutlierRule, outlier: Example) -> list[Reason]:
    """The strongest first. The items of a long vector give none."""
    preparation = model.preparation
    columns = profiled_features(preparation.features, preparation.categories)
    if not columns:
        return []
    cells, found = preparation.without_sentinels(outlier.cells[None])[0], list[Reason]()
    center = preparation.to_input_units(model.clusters.centers[[outlier.center]])
    point = preparation.to_space(np.where(np.isfinite(cells), cells, center)).astype(np.float64)
    usual = _compared_with(model, rule, point, outlier.score)
    offsets = np.abs(preparation.space.offsets(point, usual)[0])
    if preparation.space.is_flat:
        offsets /= rule.neighborhoods.units
    strengths = np.array([offsets[span].max() for span in columns.values()])
    if not preparation.space.keeps_magnitudes:  # both are then given as directions
        cells = preparation.to_input_units(point)[0]
    usual_cells, listed = preparation.to_input_units(usual)[0], list(columns.items())
    for name, span in (listed[at] for at in strongest(strengths, least=0)):
        own, other = cells[span], usual_cells[span]
        if values := values_of(name, preparation.categories):
            value, usual_value = values[own.argmax()], values[other.argmax()]
            if value != usual_value:
                found.append(Reason(column=name, value=value, usual=usual_value))
        elif np.isfinite(own[0]) and name in preparation.dates:
            gap = abs(own[0] - other[0])
            value, usual_value = (cell_text(one[0], True, gap) for one in (own, other))
            found.append(Reason(column=name, value=value, usual=usual_value))
        elif np.isfinite(own[0]):
            found.append(Reason(column=name, value=float(own[0]), usual=float(other[0])))
    return found


def _compared_with(model: Model, rule: OutlierRule, point: Floats, score: float) -> Floats:
    """The mean of the neighborhood that gave it a high score, or else its nearest prototype."""
    if score > rule.score_limit:
        return rule.neighborhoods.best_means(point)
    points = model.clusters.prototypes.points
    return points[index_for(points, 1).assign(point).best]
