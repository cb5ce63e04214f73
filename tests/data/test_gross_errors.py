import numpy as np
import pytest

from birchdisk.data.prepare.gross_errors import gross_errors

N = 20_000
RANDOM = np.random.default_rng(0)
COLUMNS = {
    "normal": RANDOM.normal(50, 10, N),
    "flag": (RANDOM.random(N) < 0.005) * 1.0,
    "mostly zeros": RANDOM.exponential(30, N) * (RANDOM.random(N) < 0.03),
    "counts": RANDOM.poisson(0.3, N) * 1.0,
    "a far tenth": RANDOM.normal(size=N) + 500 * (RANDOM.random(N) < 0.1),
    "constant": np.full(N, 7.0),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_an_ordinary_column_has_no_gross_error(name):
    assert not gross_errors(COLUMNS[name]).any()


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "constant"])
@pytest.mark.parametrize("sentinel", [-9999, 1e30])
def test_sentinels_and_only_they_are_gross_errors(name, sentinel):
    values = COLUMNS[name].copy()
    values[::1000] = sentinel
    assert (gross_errors(values) == (values == sentinel)).all()


@pytest.mark.parametrize("sigma", [1, 2, 3])
def test_a_heavy_tail_loses_only_its_tip(sigma):
    assert gross_errors(np.random.default_rng(sigma).lognormal(0, sigma, N)).mean() < 0.005
