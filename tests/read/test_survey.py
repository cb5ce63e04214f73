"""Roles from the values of a sample, under any name and in any layout."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
N = 300
SMALL, REALS = RANDOM.integers(1, 90, N), RANDOM.normal(size=N)
SECONDS = RANDOM.integers(1_600_000_000, 1_700_000_000, N)


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (np.arange(N), "row counter"),
        (np.arange(N) * 10.0 + 70, "row counter"),
        (np.delete(np.arange(5000, 5010 + N), np.arange(0, 100, 10)), "row counter"),
        (RANDOM.permutation(N), "unique key"),
        (RANDOM.choice(4 * N, N, replace=False), "unique key"),
        (RANDOM.integers(-(2**63), 2**63 - 1, N), "unique key"),
        (SECONDS, "quantity"),  # as likely an amount, unless its name says otherwise
        (20260100 + SMALL % 28 + 1, "date"),
        (202600 + SMALL % 12 + 1, "date"),
        (SMALL > 40, "flag"),
        (SMALL % 2 * 1.0, "flag"),
        (np.full(N, 7), "constant"),
        (RANDOM.choice(10**6, N, replace=False), "quantity"),  # too sparse to have had ties
        (np.sort(SMALL), "quantity"),
        (np.arange(N) % 100, "quantity"),
        (REALS + 1e9, "quantity"),
    ],
)
def test_values_tell_the_role(write_parquet, open_source, values, role):
    path = write_parquet("a", {"x0": REALS, "x1": values})
    source = open_source(path)
    assert (source.roles | source.left_out)["x1"] == role
    assert ("x1" in source.features) == (role in ("flag", "constant", "quantity"))
    assert open_source(path, columns=("x0", "x1")).features == ("x0", "x1")


@pytest.mark.parametrize(
    "values",
    [SECONDS, np.where(SMALL < 5, 0, SECONDS * 10**9), np.where(SMALL < 30, np.nan, SECONDS)],
)
def test_times_since_1970_are_dates_under_a_times_name(write_parquet, open_source, values):
    assert open_source(write_parquet("a", {"x0": REALS, "ts": values})).left_out == {"ts": "date"}


def test_a_name_is_a_last_hint_for_whole_numbers(write_parquet, open_source):
    codes = ["store_number", "zipCode", "postal code", "sku", "InvoiceNo", "zip5", "ID#"]
    quantities = ["Cd", "video", "zip_size", "monkey", "lines_of_code", "rooms_no", "no_shows"]
    columns = dict.fromkeys(codes + quantities, SMALL) | {"key": REALS, "end_time": SECONDS + 0.5}
    source = open_source(write_parquet("a", columns))
    assert source.features == (*quantities, "key")
    assert source.left_out == dict.fromkeys(codes, "named like a code") | {"end_time": "date"}


@pytest.mark.parametrize("width", [2, 600])
def test_among_declared_counts_a_name_is_a_term(write_parquet, open_source, width):
    names = [f"x{at}" for at in range(width)]
    names[width // 2 : width // 2] = "id", "index", "zip"
    path = write_parquet("a", dict.fromkeys(names, SMALL // 30) | {"doc_id": SECONDS})
    assert open_source(path, counts=True).features == tuple(names)
    assert "id" in open_source(path).left_out


def test_a_short_run_of_years_is_a_quantity(write_parquet, open_source):
    assert not open_source(write_parquet("a", {"a": REALS[:70], "b": range(1950, 2020)})).left_out


def test_the_only_number_is_a_feature(write_parquet, open_source):
    assert open_source(write_parquet("a", {"seen": SECONDS})).features == ("seen",)


def test_a_matrix_of_ramps_keeps_them_all(write_parquet, open_source):
    assert not open_source(write_parquet("a", {"a": range(N), "b": np.arange(N) / 7})).left_out


def test_a_counter_is_known_across_small_files(write_parquet, open_source, tmp_path):
    for at in range(0, N, 10):
        write_parquet(f"{at:03}", {"spend": REALS[at : at + 10], "n": np.arange(10)})
    assert open_source(tmp_path).left_out == {"n": "row counter"}


@pytest.mark.parametrize("row_group_size", [999, 10**6])
def test_a_sorted_table_is_judged_by_all_its_length(write_parquet, open_source, row_group_size):
    x0, x1 = RANDOM.uniform(size=(2, 100_000))
    columns = {"x0": np.sort(x0), "x1": x1, "x2": RANDOM.permutation(100_000)}
    source = open_source(write_parquet("a", columns, row_group_size=row_group_size))
    assert source.survey.shares_unit and source.left_out == {"x2": "unique key"}


def test_a_counter_is_found_before_very_many_columns(write_parquet, open_source):
    columns = {"n": np.arange(N)} | {f"x{at}": REALS for at in range(600)}
    source = open_source(write_parquet("a", columns))
    assert len(source.features) == 600 and source.survey.shares_unit


@pytest.mark.parametrize(("values", "n_notes"), [(SMALL % 3, 1), (SMALL > 9, 1), (REALS, 0)])
def test_a_known_class_is_remarked_on(write_parquet, open_source, values, n_notes):
    notes = open_source(write_parquet("a", {"spend": REALS, "label": values})).notes()
    assert len(notes) == n_notes and all("'label'" in note for note in notes)
