"""Setting a model's limits for outliers, from the sample of its rows."""

import numpy as np

from birchdisk.algorithms.fence import REACH_FENCE, SCORE_FENCE, Fence
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.gross_errors import gross_errors
from birchdisk.data.preparation import Prepared
from birchdisk.data.quantiles import quantile
from birchdisk.data.row_sample import MADE_UP, RowSample, sample_size
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import MOST_WIDENING, OutlierRule, normal_reach, spreads
from birchdisk.system.threads import ThreadPool

SURELY_USUAL, SURELY_REACHED = 0.95, 0.75  # the shares of the rows at which the searches start
_MOST_COLUMNS = 64  # more features are taken for a vector, whose items share a unit
_LEAST_UNIT = 1e-14  # a column that varies less is constant, but for rounding


def new_rule(
    model: Model, share: float | None, threads: ThreadPool, earlier: OutlierRule | None = None
) -> OutlierRule:
    """A rule for the model's present clusters. With a `share`, it flags that many rows.

    Otherwise, rows far beyond the reach of an `earlier` rule do not count as usual.
    """
    sample, block = sample_of(model).prepared(model.preparation)
    if not len(sample):
        sample, block = _made_up(model).prepared(model.preparation)
    neighborhoods = _neighborhoods(model, block, sample.counts)
    scores, counts = neighborhoods.scores(block.rows, threads).astype(np.float64), sample.counts
    labels = model.clusters.assign(block.rows, threads)
    ratios = np.sqrt(labels.distance_sq) / spreads(model.clusters)[labels.prototype]
    normal, usual = normal_reach(model.preparation.width), np.ones(len(ratios), np.bool_)
    if earlier and (ratios <= MOST_WIDENING * earlier.reach).any():
        usual = ratios <= MOST_WIDENING * earlier.reach
    fence = REACH_FENCE._replace(least=normal)
    reach = fence.limit_of_distinct(ratios[usual], counts[usual], SURELY_REACHED)
    if share is None:
        distances = np.sqrt(labels.distance_sq)
        if (neighborhoods.units != 1).any():
            offsets = block.rows - model.clusters.prototypes.points[labels.prototype]
            distances = np.linalg.norm(offsets / neighborhoods.units, axis=1)
        scores, counts, distances = scores[usual], counts[usual], distances[usual]
        # Scores differ by this much within a cluster, and the outermost one should not be cut.
        margin = (normal - 1) * quantile(distances, counts, 0.5)
        limit = _score_limit(SCORE_FENCE._replace(margin=margin), scores, counts, distances)
    elif 0 < share < 1:
        limit = quantile(scores, counts, 1 - share)
    else:
        limit = -np.inf if share else np.inf
    return OutlierRule(neighborhoods, limit, reach, share)


def rule_of(model: Model, share: float | None, threads: ThreadPool) -> OutlierRule:
    """The model's own rule, unless it has none or another `share` is asked for."""
    rule = model.outlier_rule
    return rule if rule and rule.share == share else new_rule(model, share, threads)


def _neighborhoods(model: Model, sample: Prepared, counts: Floats) -> Neighborhoods:
    """Those of the summary, unless it is of a table whose columns were left unscaled.

    There a column of small values can make a row unusual too. The summary blurs such a column, so
    the sample takes its place.
    """
    preparation = model.preparation
    is_table = preparation.space.is_flat and preparation.width <= _MOST_COLUMNS
    if not is_table or preparation.is_standardized or preparation.categories:
        return Neighborhoods.of(model.summary.entries)
    columns = sample.rows.T.astype(np.float64, order="C")
    deviations = np.array([values[~gross_errors(values)].std() for values in columns])
    # As parts of the largest, so that a score is a length like any other.
    units = deviations / (deviations.max() or 1)
    units[units < _LEAST_UNIT] = 1
    return Neighborhoods.of(CFTable.of(sample.rows / units, counts * sample.weights), units)


def _score_limit(fence: Fence, scores: Floats, counts: Floats, distances: Floats) -> float:
    """A limit that under 1% of the rows pass, or more if those are scattered beyond a gap.

    Rows that are much nearer to their cluster than to any neighborhood are a small segment.
    """
    limit = fence.limit_of_distinct(scores, counts, SURELY_USUAL)
    is_beyond = scores > limit
    in_segments = counts[is_beyond & (2 * distances < scores)].sum()
    if 2 * in_segments < counts[is_beyond].sum():
        return limit
    return fence.limit(scores, counts)


def sample_of(model: Model) -> RowSample:
    return model.sample or _made_up(model)


def _made_up(model: Model) -> RowSample:
    """Rows scattered around the entries, for a model of format 1 or 2, which has no sample."""
    features = model.summary.features
    n_rows = sample_size(features.n_features)
    drawn = features[systematic_sample(features.weight, n_rows)]
    noise = np.random.default_rng(0).normal(size=drawn.mean.shape) / drawn.n_features**0.5
    rows = model.preparation.to_input_units(drawn.mean + drawn.radius[:, None] * noise)
    counts = np.full(n_rows, max(model.summary.n_rows, 1) / n_rows)
    return RowSample(np.ascontiguousarray(rows), np.ones(n_rows), counts, np.full(n_rows, MADE_UP))
