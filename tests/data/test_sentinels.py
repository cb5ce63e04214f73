import numpy as np
import pytest

from birchdisk.data.prepare.sentinels import sentinels_and_tiers

N = 3000
RANDOM = np.random.default_rng(0)
SEGMENT, NOISE = RANDOM.integers(3, size=N), RANDOM.normal(size=(N, 3))
OTHERS = np.c_[NOISE, NOISE[:, 0] + 10 * SEGMENT, SEGMENT == 0, np.ones(N)]
SCALES = {
    "ages": RANDOM.integers(18, 90, N),
    "decades": 10 * RANDOM.integers(2, 8, N),
    "months": RANDOM.choice([12, 24, 36, 60], N),
    "flag": RANDOM.random(N) < 0.3,
    "mostly zeros": RANDOM.exponential(3, N) * (RANDOM.random(N) < 0.03),
    "ratings": RANDOM.integers(1, 6, N),
}


def found(column, value, where, others=OTHERS):
    columns = np.c_[np.where(where, value, column), others].T
    return [one for own, _ in sentinels_and_tiers(columns) for one in own.tolist()]


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("value", [999, -9999, np.float32(-9999.9), 9_999_999, -32768, 9.96921e36])
def test_a_mark_far_from_a_scale_in_usual_rows_is_a_sentinel(name, value):
    for n_rows in (2, 10, 300, 1400):
        assert found(SCALES[name], value, np.arange(N) < n_rows) == [value]
    assert found(SCALES[name], value, (SEGMENT == 1) & (np.arange(N) % 4 == 0))
    assert not found(SCALES[name], value, np.arange(N) < 1)


@pytest.mark.parametrize("price", [99, 999, 9999, 99.99])
def test_a_price_in_rows_that_differ_is_a_number(price):
    amounts, by_chance = RANDOM.uniform(5, 20, N), np.arange(N) % 10 == 0
    assert not found(amounts, price, SEGMENT == 1)
    assert not found(amounts, price, by_chance, NOISE + 2 * np.outer(by_chance, [0, 1, 0]))
    assert not found(amounts, price, by_chance, np.where(by_chance, 50, SCALES["ratings"]))
    assert found(amounts, price, by_chance, 1.0 + by_chance) == [price]  # a flag, as 1 and 2
    assert found(amounts, -999, SEGMENT == 1) == [-999]


@pytest.mark.parametrize("marks", [[98, 99], [-9, -8], [-1, 888, 998, 999]])
def test_several_marks_do_not_hide_one_another(marks):
    assert found(SCALES["ratings"], RANDOM.choice(marks, N), np.arange(N) < 300) == marks


def test_a_flag_a_zero_or_the_day_may_say_why_a_cell_is_unknown():
    where = np.arange(N) < 300
    reasons = np.c_[where, np.where(where, 0, np.exp(NOISE[:, 0])), np.arange(N) // 30]
    assert found(SCALES["ages"], 999, where, reasons) == [999]


def test_sentinels_in_the_same_rows_do_not_excuse_each_other():
    where = np.arange(N) < 300
    assert found(SCALES["ages"], 999, where, np.where(where, 99, SCALES["ratings"])) == [999, 99]


def test_a_far_value_that_is_written_as_no_mark_is_a_number():
    assert not found(SCALES["ages"], 500, np.arange(N) < 300)


@pytest.mark.parametrize(("least", "is_sentinel"), [(18, True), (0, False), (-5, False)])
def test_minus_one_is_a_sentinel_unless_it_may_be_the_next_step(least, is_sentinel):
    assert bool(found(RANDOM.integers(least, 90, N), -1, np.arange(N) < 2)) == is_sentinel


def test_minus_eight_is_a_code_only_beside_minus_nine():
    hours = RANDOM.choice([0, 1, 8], N)
    assert not found(hours, RANDOM.choice([-8, -7], N), np.arange(N) < 300)


def test_a_groups_own_values_are_no_sentinels_though_written_as_marks():
    own, others = [96, 97, 98, 99], range(20)
    random, is_own = np.random.default_rng(0), np.arange(3000) % 3 == 0
    cells = np.where(is_own, random.choice(own, 3000), random.choice(others, 3000))
    rows = np.c_[cells, 9 * is_own + random.normal(size=3000)]
    assert sentinels_and_tiers(rows.T)[0][1].tolist() == own
