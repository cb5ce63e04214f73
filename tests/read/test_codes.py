import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
N = 300
SMALL, REALS = RANDOM.integers(1, 90, N), RANDOM.normal(size=N)
SECONDS = RANDOM.integers(1_600_000_000, 1_700_000_000, N)


def test_codes_are_known_by_whole_words(write_parquet, open_source):
    codes = ["store_number", "STORE_NBR", "Store", "zipCode", "postal code", "o_custkey", "sku"]
    codes += ["household_key", "InvoiceNo", "customerid", "zip5", "address_no"]
    codes += ["identifier", "Respondent", "participant_number", "individual"]
    quantities = ["age", "count", "video", "grid", "zip_size", "monkey", "lines_of_code", "humid"]
    quantities += ["key_presses", "n_store", "num_orders", "rooms_no", "atomic_number", "no_shows"]
    quantities += ["sales_per_store", "time", "row_count", "phone_calls", "casino", "participants"]
    source = open_source(write_parquet("a", dict.fromkeys(codes + quantities, SMALL)))
    assert source.features == tuple(quantities)
    assert source.left_out == dict.fromkeys(codes, "named like a code")


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(N), "row counter"),
        ("line", np.delete(np.arange(5000, 5010 + N), np.arange(0, 100, 10)), "row counter"),
        ("seen", SECONDS, "timestamp"),
        ("signup", np.where(SMALL < 5, 0, SECONDS * 10**9), "timestamp"),
        ("created_at", np.where(SMALL < 30, np.nan, SECONDS / 1.0), "timestamp"),
        ("day", 20260100 + SMALL % 28 + 1, "timestamp"),
        ("zip", np.where(SMALL < 30, np.nan, SMALL), "named like a code"),
        ("market_cap", SECONDS, None),
        ("visits", np.sort(SMALL), None),
        ("column", np.arange(N) % 100, None),
        ("key", REALS, None),
    ],
)
def test_values_tell_counters_and_timestamps(write_parquet, open_source, name, values, reason):
    path = write_parquet("a", {"spend": REALS, name: values})
    assert open_source(path).left_out.get(name) == reason
    assert open_source(path, columns=("spend", name)).features == ("spend", name)


def test_the_only_number_is_a_feature(write_parquet, open_source):
    assert open_source(write_parquet("a", {"seen": SECONDS})).features == ("seen",)


def test_numbered_features_stay_together(write_parquet, open_source):
    path = write_parquet("a", {"code_0": REALS, "code_1": np.zeros(N), "code_2": REALS})
    assert not open_source(path).left_out


def test_a_counter_is_known_across_small_files(write_parquet, open_source, tmp_path):
    for at in range(0, N, 10):
        write_parquet(f"{at:03}", {"spend": REALS[at : at + 10], "n": 500 + at + np.arange(10)})
    assert open_source(tmp_path).left_out == {"n": "row counter"}


def test_a_row_beside_a_column_is_a_coordinate(write_parquet, open_source):
    assert not open_source(write_parquet("a", {"row": SMALL, "col": SMALL})).left_out
