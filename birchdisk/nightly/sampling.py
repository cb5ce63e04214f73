"""Keeping a model's sample true to its rows, as files come and go."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from birchdisk.collectors.row_sample import RowSampleCollector
from birchdisk.data.row_sample import RowSample, sample_size
from birchdisk.model.calibration import sample_of
from birchdisk.model.model import Model
from birchdisk.nightly.schedule import Schedule

# The newest files keep this share of the sample each, to show how much files vary.
N_RECENT_FILES, _RECENT_SHARE = 16, 1 / 64
_AMPLE_ROWS, _MAX_CELLS = 256, 2**20  # of each of many files, and of all those together
_PARTITION_ROWS = 1024  # of each of many partitions, which show a fault in 3% of the rows


def file_sampler(
    file_rows: Sequence[int], n_features: int, n_partitions: int
) -> RowSampleCollector:
    """Draws as many rows from each file of a partition, so that each can be judged alone."""
    n_files, size = max(sum(map(bool, file_rows)), 1), sample_size(n_features)
    size = max(size // n_partitions, min(size, _PARTITION_ROWS))
    ample = min(_AMPLE_ROWS, _MAX_CELLS // (n_files * n_features))
    return RowSampleCollector(file_rows, max(size // n_files, ample, 1))


def staying_sample(model: Model, schedule: Schedule, fade: float) -> RowSample:
    """The model's sample, less the files that leave or are read again."""
    sample, read = sample_of(model), {path for one in schedule.readings for path in one.paths}
    stay = [f.number for f in schedule.seen if f.has_weight and (f.gone or f.path not in read)]
    return sample[(sample.files < 0) | np.isin(sample.files, stay)].faded(fade)


def in_proportion(sample: RowSample, n_rows: float) -> RowSample:
    """With the rows of no known file standing for what the others leave of `n_rows`."""
    unknown, counts = sample.files < 0, sample.counts.copy()
    if total := counts[unknown].sum():
        counts[unknown] *= np.clip((n_rows - counts[~unknown].sum()) / total, 0, 1)
    return replace(sample, counts=counts)[counts > 0]


def thinned(sample: RowSample) -> RowSample:
    """About as many rows as a model keeps, by systematic sampling."""
    if len(sample) <= (size := sample_size(sample.rows.shape[1])) or not sample.counts.any():
        return sample
    files, places, lengths = np.unique(sample.files, return_inverse=True, return_counts=True)
    is_recent = (places >= len(files) - N_RECENT_FILES) & (sample.files >= 0)
    least = is_recent * _RECENT_SHARE / lengths[places]
    shares = np.maximum(sample.counts / sample.counts.sum(), least)
    chances = np.minimum(size * shares / shares.sum(), 1)
    chosen = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return replace(sample[chosen], counts=sample.counts[chosen] / chances[chosen])
