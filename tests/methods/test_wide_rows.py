"""k-means on rows of thousands of noisy columns, as they are."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import birchdisk


def test_no_center_stays_on_the_single_row_that_it_started_from():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=200)
    noise = random.normal(size=(200, 5000)) * random.uniform(0.5, 2, (200, 1))
    rows = (0.3 * random.normal(size=(5, 5000))[truth] + noise).astype("f4")
    result = birchdisk.cluster(rows, k=5, project="none")
    assert adjusted_rand_score(truth, result.labels["cluster"].to_numpy()) == 1
