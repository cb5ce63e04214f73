"""Setting a model's limits for outliers, from the sample of its rows."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.fence import REACH_FENCE, SCORE_FENCE
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Flags, Floats, Ids, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.gross_errors import gross_errors
from birchdisk.data.prepare.preparation import Prepared
from birchdisk.data.quantiles import quantile, quantiles_by_label
from birchdisk.data.row_sample import MADE_UP, RowSample, sample_size
from birchdisk.model.clusters import Clusters
from birchdisk.model.labels import Labels
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule, normal_reach, spreads
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_SURELY_USUAL, _SURELY_REACHED = 0.95, 0.75  # the shares of the rows at which the searches start
_FLAGGED_SHARE = 0.006  # of clean rows; the error of a sample leaves that under 1%
_TIGHT = 4  # a far row is in a true cluster if its score is this many times its distance
_MAX_COLUMNS = 64  # more features are taken for a vector, whose items share a unit
_MIN_UNIT = 1e-14  # a column that varies less is constant, but for rounding


def new_rule(
    model: Model, share: float | None, threads: ThreadPool, earlier: OutlierRule | None = None
) -> OutlierRule:
    """A rule for the model's present clusters. With a `share`, it flags that many rows.

    Otherwise it flags the rows beyond a gap, or else the top 0.6%, but not a cluster's usual rows.
    The searches for the gaps start from the rows that an `earlier` rule accepts, so broken rows
    beyond a gap widen no limit, however many were taken in.
    """
    counts, block = _prepared_sample(model)
    neighborhoods = _neighborhoods(model, block, counts)
    scores = neighborhoods.scores(block.rows, threads).astype(np.float64)
    labels = model.clusters.assign(block.rows, threads)
    ratios = _ratios(labels)
    reach = _new_reach(labels, ratios, counts, earlier.reach if earlier else np.inf)
    accepted = float(np.average(ratios <= reach, weights=counts))
    fence = SCORE_FENCE.limit_of_distinct(scores, counts, _SURELY_USUAL * accepted)
    if _is_tail(ratios > reach, scores, counts, fence):
        reach = max(reach, quantile(ratios, counts, 1 - _FLAGGED_SHARE))
    if share is None:
        top = _conformal_limit(np.where(ratios <= reach, scores, np.inf), counts)
        if earlier and earlier.share is None:
            others = counts * (labels.cluster < model.next_id)  # a new cluster's rows are no junk
            top = min(top, _carried_limit(earlier, block.rows, scores, others, threads))
        edges = _edges(model.clusters, neighborhoods, block.rows, labels, counts)
        in_cluster = (scores <= fence) | (_TIGHT * edges.distances < scores)
        least = quantile(edges.scores[in_cluster], counts[in_cluster], 1 - _FLAGGED_SHARE)
        limit = max(min(fence, top), least)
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


def flagged(model: Model, rule: OutlierRule, rows: Rows, labels: Labels) -> Labels:
    """The labels of these rows with their scores and flags, as a labeling scan would set them."""
    limits = rule.distance_limits(model.clusters, model.summary.row_weight)
    labels.score = rule.neighborhoods.scores(rows)
    labels.outlier = rule.is_high(labels.score) | (
        labels.distance_sq > limits[labels.prototype] ** 2
    )
    return labels


def rule_of(model: Model, share: float | None, threads: ThreadPool) -> OutlierRule:
    """The model's own rule, unless it has none or another `share` is asked for."""
    rule = model.outlier_rule
    return rule if rule and rule.share == share else new_rule(model, share, threads)


def covered(model: Model, entries: CFTable, threads: ThreadPool) -> tuple[Ids, Flags]:
    """Each entry's nearest prototype, and whether the entry's rows are within its reach."""
    rule = model.outlier_rule or rule_of(model, None, threads)
    reaches = rule.reaches(model.clusters, model.summary.row_weight)
    nearest, _, gaps_sq = two_nearest(model.clusters.prototypes.points, entries.table, threads)
    return nearest, np.sqrt(gaps_sq + entries.radius**2) <= reaches[nearest]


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
        ratios, counts, _SURELY_REACHED, accepted
    )


def _new_reach(labels: Labels, ratios: Floats, counts: Floats, accepted: float) -> float:
    """A step from tight clusters to wide ones would pass for a heavy tail, so try own radii too."""
    radii = labels.clusters.prototypes.radii[labels.prototype]
    own = np.divide(np.sqrt(labels.distance_sq), radii, out=ratios.copy(), where=radii > 0)
    normal = normal_reach(labels.clusters.centers.shape[1])
    return min(_reach(ratios, counts, normal, accepted), _reach(own, counts, normal, np.inf))


def _is_tail(is_out: Flags, scores: Floats, counts: Floats, fence: float) -> bool:
    """Whether the rows out of reach are only the end of a tail that is too thin for centers.

    They then score above the other rows, as noise between clusters does not, and with no gap.
    """
    if is_out.all() or not is_out.any():
        return False
    top = quantile(scores[~is_out], counts[~is_out], 1 - _FLAGGED_SHARE)
    return top < quantile(scores[is_out], counts[is_out], 0.5) <= fence


def _conformal_limit(scores: Floats, counts: Floats) -> float:
    """The score that the flagged share of further rows exceeds, however they are distributed."""
    level = (1 - _FLAGGED_SHARE) * (1 + 1 / len(scores))
    return quantile(scores, counts, level) if level < 1 else np.inf


def _carried_limit(
    earlier: OutlierRule, rows: Rows, scores: Floats, counts: Floats, threads: ThreadPool
) -> float:
    """The earlier limit on today's scale, if many rows exceed it, as after a file of junk.

    The top share would then lie among the junk. A smaller excess may be drift or chance, and
    carrying the limit over that too would flag more than 1% of clean rows.
    """
    before = earlier.neighborhoods.scores(rows, threads).astype(np.float64)
    is_usual = before <= earlier.score_limit
    if 2 * counts @ is_usual <= counts.sum():  # then the data has moved
        return np.inf
    now, then = (
        quantile(one[is_usual], counts[is_usual], _SURELY_USUAL) for one in (scores, before)
    )
    limit = earlier.score_limit * now / then if then else np.inf
    return limit if np.average(scores > limit, weights=counts) > 2 * _FLAGGED_SHARE else np.inf


class _Edges(NamedTuple):
    distances: Floats  # of each row from its cluster's center, in the units of the score
    scores: Floats  # that center's score plus about three of the cluster's deviations


def _edges(
    clusters: Clusters, scorer: Neighborhoods, rows: Rows, labels: Labels, counts: Floats
) -> _Edges:
    centers, own = clusters.centers, labels.position
    distances = np.linalg.norm((rows - centers[own]) / scorer.units, axis=1)
    radii = quantiles_by_label(distances, counts, own, len(centers), 0.75)
    scores = scorer.scores(centers) + (normal_reach(centers.shape[1]) - 1) * radii
    return _Edges(distances, scores[own])


def _neighborhoods(model: Model, sample: Prepared, counts: Floats) -> Neighborhoods:
    """Those of the summary, unless it is of a table whose columns were left unscaled.

    There a column of small values can make a row unusual too. The summary blurs such a column, so
    the sample takes its place.
    """
    preparation = model.preparation
    is_table = preparation.space.is_flat and preparation.width <= _MAX_COLUMNS
    if not is_table or preparation.is_standardized or preparation.categories:
        return Neighborhoods.of(model.summary.entries)
    columns = sample.rows.T.astype(np.float64, order="C")
    deviations = np.array([values[~gross_errors(values)].std() for values in columns])
    # As parts of the largest, so that a score is a length like any other.
    units = deviations / (deviations.max() or 1)
    units[units < _MIN_UNIT] = 1
    return Neighborhoods.of(CFTable.of(sample.rows / units, counts * sample.weights), units)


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
