"""How the features vary among a model's leaf entries, for judging what sets a cluster apart."""

from collections.abc import Sequence

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.model.model import Model

_MAX_CELLS = 2**16  # of the entries that are looked at
# More features than this are taken for one vector, such as pixels, in which a feature that hardly
# varies would otherwise stand out most.
_MAX_NAMED = 40
_MAX_CORRELATED = 256  # columns


def feature_spreads(model: Model) -> dict[str, float]:
    """Each feature's deviation, in the input's units. The globe's axes are not its features."""
    if model.preparation.space.takes_coordinates:
        return {}
    mean, offsets = _weighted_offsets(model)
    variances = (offsets**2).sum(axis=0)
    if len(variances) > _MAX_NAMED:
        variances = np.maximum(variances, variances.mean())
    deviations = np.sqrt(variances) * model.preparation.without_unit_length().unit_sizes(mean)
    return dict(zip(model.features, deviations.tolist(), strict=True))


def separating_column(model: Model, cluster_id: int) -> str | None:
    """The column in which a round cluster differs most from the nearest other."""
    preparation, centers = model.preparation, model.clusters.centers
    if len(centers) < 2 or not (model.clusters.is_round and preparation.space.is_flat):
        return None
    own = centers[np.argmax(model.ids == cluster_id)]
    distances_sq = sum((column - at) ** 2 for column, at in zip(centers.T, own, strict=True))
    axis = np.ptp(centers[np.argpartition(distances_sq, 1)[:2]], axis=0).argmax()
    return preparation.columns[axis] if preparation.in_category[axis] else model.features[axis]


def correlations(model: Model, columns: Sequence[str]) -> Floats | None:
    """Between each pair of `columns`; 0 for one that is not a numeric feature."""
    if model.preparation.space.takes_coordinates or not 0 < len(columns) <= _MAX_CORRELATED:
        return None
    offsets, axes = _weighted_offsets(model)[1], {n: at for at, n in enumerate(model.features)}
    own = offsets[:, [axes.get(name, 0) for name in columns]] * [name in axes for name in columns]
    lengths = np.sqrt((own**2).sum(axis=0))
    own /= np.where(lengths > 0, lengths, 1)
    return np.einsum("ij,ik->jk", own, own)


def _weighted_offsets(model: Model) -> tuple[Floats, Floats]:
    """The entries' mean, and their offsets from it, whose squares sum to the variance."""
    entries = model.summary.entries
    step = max(entries.table.size // _MAX_CELLS, 1)
    means, weights = entries.mean[::step], entries.weight[::step]
    shares = weights / (weights.sum() or 1)
    mean = np.einsum("i,ij->j", shares, means)
    return mean, (means - mean) * np.sqrt(shares)[:, None]
