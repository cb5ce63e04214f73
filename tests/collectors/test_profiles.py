import datetime
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.collectors.collector import Batch, ScanContext
from birchdisk.collectors.profiles import ProfileCollector
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.source import Block
from birchdisk.model.clusters import Clusters
from birchdisk.model.labels import Labels
from birchdisk.read import empty_source
from birchdisk.system.threads import ThreadPool
from birchdisk.write.profiles_file import read_profiles
from tests.support.interrupting import interrupted

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PLANS = np.array(["free", "team", "firm"])


def customers(n_rows=3000, seed=0):
    """Three groups. Spending is skewed, so its top is flagged, and some cells are missing."""
    random = np.random.default_rng(seed)
    group = random.integers(3, size=n_rows)
    gaps = random.random((3, n_rows)) < [[0.02], [0.2], [0.1]]
    plan = PLANS[np.where(random.random(n_rows) < 0.8, group, 0)]
    return {
        "customer_id": np.arange(n_rows) + 10**6,
        "spend": random.lognormal(3, 0.6, n_rows) + 200 * group,
        "visits": np.where(gaps[0], np.nan, random.normal(30 * (group == 1), 1)),
        "age": pa.array(random.integers(18, 80, n_rows), mask=gaps[1]),
        "plan": pa.array(plan, mask=gaps[2]),
        "seats": random.integers(4, size=n_rows),
    }


def run(data, out=None, **options):
    options = {"k": 3, "columns": ["spend", "visits"], "describe": ["plan", "age"]} | options
    return birchdisk.cluster(data if out else pa.table(data), out, **options)


def rows_of(result):
    return {(row["cluster"], row["column"]): row for row in result.profiles.to_pylist()}


@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "seats"}, {"log": ["spend"], "missing": "mean"}, {"metric": "cosine"}],
    ids=str,
)
def test_profiles_are_those_of_every_row_that_is_not_flagged(options):
    table = pa.table(customers())
    result = run(table, outlier_share=0.02, **options)
    labels, found = result.labels["cluster"].to_numpy(), rows_of(result)
    assert len(found) == 3 * 4 and result.report["rows"]["outliers"]
    # A whole weight counts as that many copies of its row.
    copies = table["seats"].to_numpy() if "weight" in options else 1
    labels = np.where(result.labels["outlier"], -1, labels)
    for (cluster, name), row in found.items():
        cells = table[name].to_numpy().repeat(copies * (labels == cluster))
        assert row["rows"] == len(cells)
        if name == "plan":
            present = [cell for cell in cells if cell]
            shares = {value: present.count(value) / len(present) for value in set(present)}
            assert dict(zip(row["values"], row["shares"], strict=True)) == pytest.approx(shares)
            assert row["shares"] == sorted(row["shares"], reverse=True) and row["mean"] is None
        else:
            present = cells[~np.isnan(cells)]
            assert row["mean"] == pytest.approx(present.mean(), rel=1e-9)
            assert row["median"] == pytest.approx(np.median(present))
        assert row["missing"] == pytest.approx(1 - len(present) / len(cells))


@pytest.mark.parametrize(("weighted", "thinned"), [(False, False), (True, False), (False, True)])
def test_a_sample_is_fair_and_does_not_depend_on_how_rows_are_divided(weighted, thinned):
    n_rows, preparation = 200_000, Preparation(("x",))
    rows, labels = np.arange(n_rows, dtype=float)[:, None], np.arange(n_rows, dtype=np.int32) % 4
    weights = rows[:, 0].copy() if weighted else None
    rows[2000:40_000:17] = np.nan
    source = empty_source(["x"], ["x"])
    source.n_rows = 10**9 if thinned else n_rows
    clusters = Clusters.of(CFTable.of(np.zeros((4, 1))), preparation.space)

    def sample(start, stop):
        here, collector = slice(start, stop), ProfileCollector(source, preparation, 4, False)
        batch = Batch(start, Block(rows[here], weights[here] if weighted else None))
        batch.prepared = preparation.apply(batch.block)
        found = labels[here][~np.isnan(rows[here, 0]), None]
        batch.labels = Labels(clusters, found, np.zeros(found.shape))
        batch.labels.outlier = batch.prepared.rows[:, 0] % 4 == 3
        with ExitStack() as resources:
            collector.start(ScanContext(range(start, stop), ThreadPool(), None, resources))
            collector.add(batch)
        return collector.result()[1]

    merged = sample(0, 1234)
    merged.absorb(sample(1234, 150_001))
    merged.absorb(sample(150_001, n_rows))
    *medians, of_outliers = sample(0, n_rows).quantiles(0, [0.5])
    assert np.array_equal(merged.quantiles(0, [0.5])[:3], medians) and np.isnan(of_outliers)
    assert np.divide(medians, n_rows) == pytest.approx(0.5**0.5 if weighted else 0.5, abs=0.03)


def test_a_resumed_run_explains_its_clusters_as_an_unbroken_one(tmp_path):
    pq.write_table(pa.table(customers(70_000)), source := tmp_path / "in.parquet", 9000)
    with interrupted(ProfileCollector):
        run(source, tmp_path / "out", checkpoint_seconds=0)
    resumed, whole = run(source, tmp_path / "out", resume=True), run(source, tmp_path / "whole")
    assert resumed.report["checkpoints"]["resumed"]["label"] == 65_536
    assert resumed.profiles == whole.profiles and resumed.examples == whole.examples


def test_examples_are_the_inputs_own_rows(tmp_path):
    table = pa.table(customers()).append_column("cluster", pa.array(PLANS.repeat(1000)))
    (tmp_path / "in").mkdir()
    for part in range(2):
        pq.write_table(table.slice(1500 * part, 1500), tmp_path / "in" / f"{part}.parquet", 400)
    options = {"columns": ["spend", "visits", "plan"], "keep": ["customer_id", "cluster"]}
    options["outlier_share"] = 0.02
    result = run(tmp_path / "in", tmp_path / "out", **options)
    examples, labels = result.examples.to_pylist(), result.labels.to_pylist()
    for example in examples:
        (row,) = pq.read_table(example["file"]).slice(example["row"], 1).to_pylist()
        assert all(example[name] == row[name] for name in ("customer_id", "spend", "plan"))
        assert example["input_cluster"] == row["cluster"]
        assert example["cluster"] == labels[row["customer_id"] - 10**6]["cluster"]
        assert example["score"] == labels[row["customer_id"] - 10**6]["score"]
    assert [example["cluster"] for example in examples[:9]] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    highest = sorted((label["score"] for label in labels if label["outlier"]), reverse=True)[:20]
    assert [example["score"] for example in examples if example["outlier"]] == highest


def test_later_runs_describe_the_same_columns_where_they_can(tmp_path):
    (folder := tmp_path / "in").mkdir()
    pq.write_table(pa.table(customers()), folder / "1.parquet")
    first = run(folder, out := tmp_path / "out")
    lacking = pa.table(customers(500, 1)).drop_columns(["age"])
    columns = birchdisk.predict(out, lacking).profiles["column"].to_pylist()
    assert columns == ["spend", "visits", "plan"] * 3
    recut = rows_of(birchdisk.recluster(out, k=3))
    assert recut[0, "spend"]["mean"] == pytest.approx(rows_of(first)[0, "spend"]["mean"], rel=0.01)
    assert recut[0, "spend"]["median"] is None and (0, "plan") not in recut

    before = first.profiles, first.examples
    pq.write_table(pa.table(customers(900, 2)), folder / "2.parquet")
    updated = birchdisk.update(out, folder, out, overwrite=True)
    ages = [row["rows"] for (_, name), row in rows_of(updated).items() if name == "age"]
    counts = updated.report["rows"]
    assert sum(ages) == counts["clustered"] - counts["outliers"] <= 900
    birchdisk.rollback(out)
    assert before == tuple(pq.read_table(out / f"{n}.parquet") for n in ("profiles", "examples"))


def test_odd_columns_are_described_or_refused():
    columns = customers(600) | {
        "note": [f"note {row}" for row in range(600)],
        "day": [datetime.date(2026, 1, 1)] * 600,
        "paid": [True] * 600,
        "unset": pa.nulls(600),
        "huge": [1.7e308, 0.0] * 300,
        "tags": [["a"]] * 600,
    }
    result = run(columns, describe=["note", "day", "paid", "unset", "huge", "spend"])
    found = rows_of(result)
    assert (found[0, "note"]["values"], found[0, "day"]["mean"]) == (["(other)"], 20_454)
    assert (found[0, "paid"]["mean"], found[0, "unset"]["mean"]) == (1, None)
    assert found[0, "unset"]["missing"] == 1 and len(read_profiles(result.output).columns) == 7
    traits = [trait for segment in result.report["segments"] for trait in segment["traits"]]
    assert {trait["column"] for trait in traits} == {"spend", "visits"}
    for name, phrase in (("tags", "numbers, text and dates"), ("plam", "no column 'plam'")):
        with pytest.raises(InputError, match=phrase):
            run(columns, describe=[name])


def test_a_vector_has_no_profile_but_its_described_columns_do():
    vectors = np.random.default_rng(0).normal(size=(90, 100)) + 9 * np.eye(3, 100).repeat(30, 0)
    result = run(
        {"vector": list(vectors), "plan": PLANS.repeat(30)}, columns=None, describe=["plan"]
    )
    assert result.profiles["shares"].to_pylist() == [[1.0]] * 3
    assert {one["traits"][0]["value"] for one in result.report["segments"]} == set(PLANS)


def test_a_logged_columns_mean_is_arithmetic_without_labels_too():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": random.lognormal(4, 1.2, 4000), "age": random.normal(size=4000)})
    labeled = birchdisk.cluster(frame, k=1, log="spend", outliers="include")
    for result in labeled, birchdisk.recluster(labeled):
        means = result.profiles.to_pandas().groupby("column")["mean"].first()
        assert means["spend"] == pytest.approx(frame["spend"].mean(), rel=0.02)
