"""k-means on rows of thousands of noisy columns, as they are."""

import numpy as np
import pytest

import birchdisk


@pytest.mark.parametrize(("width", "k", "gap"), [(600, 5, 0.5), (4000, 5, 0.3), (2100, 40, 0.9)])
def test_no_center_stays_on_the_single_row_that_it_started_from(width, k, gap):
    random, truth = np.random.default_rng(0), np.arange(240) % k
    noise = random.normal(size=(240, width)) * random.uniform(0.5, 2, (240, 1))
    rows = (gap * random.normal(size=(k, width))[truth] + noise).astype("f4")
    result = birchdisk.cluster(rows, k=k, project="none", scale="none", outliers="include")
    means = np.array([rows[truth == group].mean(axis=0) for group in range(k)])
    assert result.report["sse"] <= 1.01 * ((rows - means[truth]) ** 2).sum(dtype="f8")
