"""Setting a model's limits for outliers, from the sample of its rows."""

import numpy as np

from birchdisk.algorithms.fence import REACH_FENCE, SCORE_FENCE, Fence
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.gross_errors import gross_errors
from birchdisk.data.labels import Labels
from birchdisk.data.preparation import Prepared
from birchdisk.data.quantiles import quantile
from birchdisk.data.row_sample import MADE_UP, RowSample, sample_size
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule, normal_reach, spreads
from birchdisk.system.threads import ThreadPool

SURELY_USUAL, SURELY_REACHED = 0.95, 0.75  # the shares of the rows at which the searches start
_MOST_COLUMNS = 64  # more features are taken for a vector, whose items share a unit
_LONG_TAIL = 3  # times the median score; a normal cloud's ends nearer, as does any of unit vectors
_LEAST_UNIT = 1e-14  # a column that varies less is constant, but for rounding


def new_rule(
    model: Model, share: float | None, threads: ThreadPool, earlier: OutlierRule | None = None
) -> OutlierRule:
    """A rule for the model's present clusters. With a `share`, it flags that many rows.

    The searches for the limits start from the rows that an `earlier` rule accepts. Broken rows,
    however many were taken in, then lie beyond a gap and widen no limit.
    """
    counts, block = _prepared_sample(model)
    neighborhoods = _neighborhoods(model, block, counts)
    scores = neighborhoods.scores(block.rows, threads).astype(np.float64)
    labels = model.clusters.assign(block.rows, threads)
    ratios, normal = _ratios(labels), normal_reach(model.preparation.width)
    reach = _reach(ratios, counts, normal, earlier.reach if earlier else np.inf)
    is_reached = ratios <= reach
    distances = np.sqrt(labels.distance_sq)
    if (neighborhoods.units != 1).any():
        offsets = block.rows - model.clusters.prototypes.points[labels.prototype]
        distances = np.linalg.norm(offsets / neighborhoods.units, axis=1)
    # Scores differ by this much within a cluster, and the outermost one should not be cut.
    fence = SCORE_FENCE._replace(margin=(normal - 1) * quantile(distances, counts, 0.5))
    if (in_tail := _in_long_tail(fence, scores, counts, is_reached)).any():
        reach = float(ratios[in_tail].max())
    if share is None:
        if labels.voted:  # a stray is near an entry of its own, but only a segment is near a center
            distances = np.maximum(distances, np.sqrt(labels.shown_sq))
        accepted = np.average(ratios <= reach, weights=counts) if earlier else 1.0
        limit = _score_limit(fence, scores, counts, distances, float(accepted))
    elif 0 < share < 1:
        limit = quantile(scores, counts, 1 - share)
    else:
        limit = -np.inf if share else np.inf
    return OutlierRule(neighborhoods, limit, reach, share)


def widened_reach(model: Model, ratios: Floats, counts: Floats, threads: ThreadPool) -> float:
    """The model's reach, or more if new rows at these `ratios` to the spreads continue its tail."""
    own_counts, block = _prepared_sample(model)
    own = _ratios(model.clusters.assign(block.rows, threads))
    reach = rule_of(model, None, threads).reach
    return _reach(np.r_[own, ratios], np.r_[own_counts, counts], reach, reach)


def rule_of(model: Model, share: float | None, threads: ThreadPool) -> OutlierRule:
    """The model's own rule, unless it has none or another `share` is asked for."""
    rule = model.outlier_rule
    return rule if rule and rule.share == share else new_rule(model, share, threads)


def _prepared_sample(model: Model) -> tuple[Floats, Prepared]:
    sample, block = sample_of(model).prepared(model.preparation)
    if not len(sample):
        sample, block = _made_up(model).prepared(model.preparation)
    return sample.counts, block


def _ratios(labels: Labels) -> Floats:
    return np.sqrt(labels.distance_sq) / spreads(labels.clusters)[labels.prototype]


def _reach(ratios: Floats, counts: Floats, least: float, accepted: float) -> float:
    """Where the tail of those ratios ends that are at most `accepted`."""
    return REACH_FENCE._replace(least=least).limit_of_distinct(
        ratios, counts, SURELY_REACHED, accepted
    )


def _in_long_tail(fence: Fence, scores: Floats, counts: Floats, is_reached: Flags) -> Flags:
    """The rows out of reach, if they are only the end of a tail that is too thin for centers.

    They then score above the other rows, as noise between clusters does not, and with no gap.
    """
    if not fence.tail / 4 < np.average(~is_reached, weights=counts) < 1:  # a few are strays
        return np.zeros(len(scores), np.bool_)
    top = quantile(scores[is_reached], counts[is_reached], 1 - fence.tail)
    limit = fence.limit_of_distinct(scores, counts, 1.0, top)
    middle = quantile(scores[~is_reached], counts[~is_reached], 0.5)
    is_tail = _LONG_TAIL * quantile(scores, counts, 0.5) < top < middle <= limit
    return ~is_reached & (scores <= limit) & is_tail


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


def _score_limit(
    fence: Fence, scores: Floats, counts: Floats, distances: Floats, accepted: float
) -> float:
    """A limit that under 1% of the rows pass, or more if those are scattered beyond a gap.

    Rows that are much nearer to their cluster than to any neighborhood are a small segment.
    """
    limit = fence.limit_of_distinct(scores, counts, SURELY_USUAL * accepted)
    is_beyond = scores > limit
    in_segments = counts[is_beyond & (2 * distances < scores)].sum()
    if 2 * in_segments < counts[is_beyond].sum():
        return limit
    return fence.limit(scores, counts, accepted)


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
