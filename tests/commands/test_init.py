"""`--init`: cluster i grows from row i of a file, in the input's units."""

import numpy as np
import pandas as pd
import pytest

import birchdisk
from birchdisk import InputError

MEANS = pd.DataFrame({"age": [20.0, 60, 40], "income": [9e4, 5e4, 1e4]})
TRUTH = np.arange(3).repeat([100, 300, 200])


@pytest.fixture(autouse=True)
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).normal(0, [2, 2000], (len(TRUTH), 2))
    (MEANS.iloc[TRUTH].reset_index(drop=True) + noise).to_parquet("in.parquet")


def found(**options):
    return birchdisk.cluster("in.parquet", **options).labels["cluster"].to_numpy()


@pytest.mark.parametrize("options", [{}, {"log": ["income"], "refine": 2}, {"k": 3}])
def test_the_file_may_be_a_matrix_a_table_or_an_earlier_result(options):
    np.save("start.npy", MEANS * 1.1)
    MEANS.assign(name=list("abc"))[["income", "name", "age"]].to_parquet("start.parquet")
    birchdisk.cluster("in.parquet", "earlier", init="start.npy")
    for init in ("start.npy", "start.parquet", "earlier/clusters.parquet"):
        assert np.array_equal(found(init=init, **options), TRUTH)


def test_the_command_reads_it_from_csv_and_later_runs_do_not_need_it(command, tmp_path):
    MEANS.to_csv("start.csv", index=False)
    command("cluster", "in.parquet", "--init", "start.csv", "-o", "out")
    (tmp_path / "start.csv").unlink()
    pd.read_parquet("in.parquet").add(1).to_parquet("more.parquet")
    assert np.array_equal(birchdisk.update("out", "more.parquet", "next").labels["cluster"], TRUTH)


def test_a_retry_with_other_centers_is_another_run():
    for order in ([0, 1, 2], [2, 0, 1]):
        np.save("start.npy", MEANS.iloc[order])
        labels = found(output="out", init="start.npy", resume=True, overwrite=True)
        assert np.array_equal(np.array(order)[labels], TRUTH)


@pytest.mark.parametrize(
    ("centers", "options", "words"),
    [
        (MEANS, {"k": 4}, "has 3 centers, but -k is 4"),
        (MEANS, {"method": "ward"}, "takes no --init"),
        (MEANS, {"match": "out"}, "--init takes the place of --match"),
        (MEANS[["age"]], {}, r"input's 2 features, from age, income. It has 1"),
        (MEANS.rename(columns={"age": "years"}), {}, "It has 2: years, income"),
        (MEANS.assign(age=[1, np.nan, 3]), {}, "Row 1 of --init has nan in 'age'"),
    ],
)
def test_centers_that_do_not_fit_are_refused(centers, options, words):
    centers.to_parquet("start.parquet")
    with pytest.raises(InputError, match=words):
        found(init="start.parquet", **options)


def test_a_center_off_the_globe_is_refused():
    pd.DataFrame({"lat": [120.0], "lon": [3.0]}).to_parquet("start.parquet")
    places = pd.DataFrame({"lat": [1.0, 2], "lon": [3.0, 4]})
    with pytest.raises(InputError, match=r"In --init.*120"):
        birchdisk.cluster(places, metric="haversine", init="start.parquet")


def test_an_earlier_result_must_be_named_by_its_centers_and_have_the_same_features():
    birchdisk.cluster("in.parquet", "earlier", k=3, columns="income,age")
    with pytest.raises(InputError, match="are of income, age, but the input gives age, income"):
        found(init="earlier/clusters.parquet")
    with pytest.raises(InputError, match=r"such as the clusters\.parquet of an OUT"):
        found(init="earlier")
