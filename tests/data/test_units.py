import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.decomposition import PCA

from birchdisk.data.prepare.units import share_a_unit

RANDOM = np.random.default_rng(0)
NOISE, SHARES = RANDOM.normal(size=(2000, 8)), RANDOM.uniform(size=(2000, 5))
PIXELS, PATIENTS = load_digits().data, load_diabetes(scaled=False).data
ONE_UNIT = {
    "one column": NOISE[:, :1],
    "coordinates": NOISE[:, :2] * [1, 2] + [60, 25],
    "noise, and a constant": np.c_[NOISE / 20, np.ones(2000)],
    "an embedding": NOISE[:, :2] @ RANDOM.normal(size=(2, 64)),
    "groups in a row": NOISE[:, :2] + np.outer(np.arange(2000) % 8, [30, 0]),
    "pixels": PIXELS,
    "principal components": PCA(40).fit_transform(PIXELS),
}
SEVERAL_UNITS = {
    "patients": PATIENTS,
    "centered patients": PATIENTS - PATIENTS.mean(axis=0),
    "percentages and shares": SHARES * [100, 100, 100, 1, 1],
    "groups, and a code": np.c_[NOISE[:, :2], RANDOM.choice([11, 12, 507, 508, 990], 2000)],
    "many scores, and rates": np.c_[RANDOM.normal(50, 10, (2000, 17)), SHARES[:, :3]],
    "income and age": NOISE[:, :2] * [9000, 12] + [40_000, 45],
}


@pytest.mark.parametrize("name", ONE_UNIT | SEVERAL_UNITS)
@pytest.mark.parametrize("factor", [1, 1e-6])
def test_values_tell_whether_columns_share_a_unit(name, factor):
    assert share_a_unit(list((ONE_UNIT | SEVERAL_UNITS)[name].T * factor)) == (name in ONE_UNIT)
