import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import birchdisk
from birchdisk import BirchdiskError, InputError
from birchdisk.cli.arguments import parse_arguments
from birchdisk.commands.cluster import plan_cluster
from birchdisk.commands.sweep.comparison import Series
from birchdisk.commands.sweep.grid import grid_of
from birchdisk.commands.sweep.rand_index import adjusted_rand_index
from birchdisk.commands.sweep.runs import least_memory, planned
from birchdisk.options.config import read_config
from birchdisk.options.settings import Settings, parse_options
from birchdisk.read import find_files
from birchdisk.text import MIB
from birchdisk.write.labels.reader import class_counts
from tests.support.tables import write_vectors

CONFIGS = Path(__file__).parents[2] / "configs"
FORMULA = "=1+$x^$"


@pytest.fixture(autouse=True)
def without_picture(request, monkeypatch):
    """Drawing takes longer than a run, so only the tests that look at the picture get one."""
    if "picture" not in request.node.name:
        monkeypatch.setattr("birchdisk.commands.sweep.chart.draw", lambda *_: None)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    random = np.random.default_rng(0)
    kind = random.integers(4, size=3000)
    columns = {FORMULA: random.normal(4 * kind), "y": random.normal(size=3000), "kind": kind}
    columns["y"][:10] += 12  # outliers, which count in D
    path = tmp_path_factory.mktemp("sweep") / "rows.parquet"
    pq.write_table(pa.table(columns | {"pair": [["a", "b"]] * 3000}), path)
    return path


@pytest.fixture(scope="module")
def swept(source, command):
    out = source.with_name("out")
    options = ["-k", 4, "--tree-memory", "1KiB,16KiB,64KiB", "--truth", "kind"]
    return out, command("sweep", source, "-o", out, *options).stdout


def rows_of(out):
    with (out / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_row_has_the_figures_of_a_run_that_never_saw_the_truth(source, swept, tmp_path):
    result = birchdisk.cluster(source, tmp_path, k=4, tree_memory="16KiB", exclude="kind")
    table = pq.read_table(source).to_pydict()
    points = np.column_stack([table[FORMULA], table["y"]])
    points /= result.model.preparation.steps[0].deviation  # D is in the units of the SSE
    labels = pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()
    gaps = np.concatenate([pdist(points[labels == label]) for label in range(4)])
    tree, spill = result.report["tree"], result.report["spill"]
    expected = {
        "tree_memory": 16384,
        **{name: tree[name] for name in ("entries", "threshold", "rebuilds")},
        "spilled": spill["written"],
        "reabsorbed": spill["reabsorbed"],
        "sse": result.report["sse"],
        "D": np.sqrt(np.mean(gaps**2)),
        "ari": adjusted_rand_score(table["kind"], labels),
    }
    row = rows_of(swept[0])[1]
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
    assert min(float(row[name]) for name in ("peak_bytes", "seconds_summarize", "rebuilds")) > 0


def test_a_budget_that_is_too_small_is_a_row_and_the_sweep_goes_on(swept):
    out, printed = swept
    rows = rows_of(out)
    assert [row["status"] for row in rows] == ["too small", "ok", "ok"]
    assert "needs --tree-memory" in rows[0]["message"]
    assert "within 1% of the best SSE is --tree-memory 16KiB" in printed
    assert "For those clusters, set --tree-memory 16KiB --memory 285MiB." in printed


def test_the_memory_to_set_is_the_least_that_gives_the_same_tree(tmp_path):
    path = write_vectors(tmp_path / "in", np.eye(6000, 400, dtype=np.float32))
    files, options = find_files([str(path)]), {"n_clusters": 3000}

    def shape(memory):
        settings = Settings(parse_options(options | {"memory": memory}))
        return plan_cluster(files, settings, tmp_path).plan.shape

    run = planned(parse_options(options | {"memory": "512MiB"}), None, files, tmp_path)
    least = least_memory(run, files, tmp_path)
    assert shape(512 * MIB) == shape(least) != shape(least - MIB)


def test_nothing_of_the_runs_is_left_but_the_table_and_the_picture(swept):
    out, _ = swept
    assert {path.name for path in out.iterdir()} == {"sweep.csv", "sweep.json", "sweep.png"}
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert not list(out.parent.glob(".*"))


def test_rows_of_other_settings_or_inputs_are_never_reused(source, swept, tmp_path):
    out = shutil.copytree(swept[0], tmp_path / "out")
    same = {"k": 4, "tree_memory": ["1KiB", "16KiB", "64KiB"], "truth": "kind"}
    birchdisk.sweep(source, out, **same)
    assert rows_of(out) == rows_of(swept[0])
    changed = tmp_path / "rows.parquet"
    pq.write_table(pq.read_table(source).slice(1), changed)
    for inputs, options in ((source, {"seed": 1}), (source, {"truth": "y"}), (changed, {})):
        with pytest.raises(InputError, match="other inputs or settings"):
            birchdisk.sweep(inputs, out, **same | options)
    replaced = birchdisk.sweep(source, out, k=3, tree_memory="16KiB", overwrite=True)
    assert [row["clusters"] for row in replaced.rows] == [3]
    assert replaced.enough == {"": 16384}


def test_a_terminated_sweep_ends_its_child_and_goes_on_when_rerun(source, tmp_path):
    out = tmp_path / "out"
    arguments = ["sweep", source, "-o", out, "-k", "4", "--memory", "400MiB,500MiB", "-q"]
    with subprocess.Popen([sys.executable, "-m", "birchdisk", *arguments]) as process:
        children = []
        while not children and process.poll() is None:
            time.sleep(0.01)
            children = (out / "sweep.csv").exists() and psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert not children[0].is_running()
    (first,) = rows_of(out)
    birchdisk.sweep(source, out, k=4, memory="400MiB,500MiB")
    assert rows_of(out)[0] == first
    assert [row["memory"] for row in rows_of(out)] == [str(400 * 2**20), str(500 * 2**20)]


def test_a_killed_run_is_a_row_that_a_rerun_tries_again(source, tmp_path):
    def kill_child(child, _):
        child.kill()
        return b"", b""

    out = tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(BirchdiskError, match="exit code -9"):
        patch.setattr(subprocess.Popen, "communicate", kill_child)
        birchdisk.sweep(source, out, k=4, tree_memory="16KiB")
    assert [row["status"] for row in rows_of(out)] == ["failed"]
    assert birchdisk.sweep(source, out, k=4, tree_memory="16KiB").rows[0]["status"] == "ok"


def test_column_names_stay_text_in_the_table_and_the_picture(source, tmp_path):
    columns = [[FORMULA], ["y"]]
    birchdisk.sweep(source, tmp_path, k=4, tree_memory="1KiB", columns=columns)
    assert [row["columns"] for row in rows_of(tmp_path)] == [f"'{FORMULA}", "y"]
    assert (tmp_path / "sweep.png").exists()


def test_the_table_is_written_without_the_plot_extra(source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = birchdisk.sweep(source, tmp_path, k=4, memory="1MiB")
    assert "'plot' extra" in result.summary
    assert [row["status"] for row in rows_of(tmp_path)] == ["too small"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tree_memory": None}, "needs budgets"),
        ({"tree_memory": "16KiB,lots"}, "'lots' is not a size"),
        ({"tree_memory": []}, "has no value"),
        ({"truth": "kinds"}, "Did you mean 'kind'"),
        ({"truth": "pair"}, "several values"),
        ({"truth": "kind", "columns": "kind,y"}, "cannot also be a feature"),
        ({"distance": "d0,d9"}, "give one of"),
        ({"page_size": "1024,8"}, "fewer than two entries"),
        ({"seeds": [0, 1]}, "Did you mean 'seed'"),
        ({"decay": 0.5}, "does not take"),
        ({"seed": range(20_000)}, "the limit"),
        ({"output": "s3://bucket/out"}, "local folder"),
    ],
)
def test_a_wrong_option_stops_the_sweep_before_any_run(source, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        birchdisk.sweep(source, **{"output": tmp_path / "out", "tree_memory": "16KiB"} | options)
    assert not list(tmp_path.iterdir())


def test_a_fault_that_only_a_run_can_find_is_an_error_and_not_a_row(source, tmp_path):
    with pytest.raises(InputError, match="has the weight -"):
        birchdisk.sweep(source, tmp_path / "out", tree_memory="16KiB", weight="y")
    assert not list(tmp_path.iterdir())


def test_a_table_that_is_not_ours_is_never_replaced(source, tmp_path):
    (tmp_path / "sweep.csv").write_text("mine")
    with pytest.raises(InputError, match="Move it away"):
        birchdisk.sweep(source, tmp_path, tree_memory="16KiB", overwrite=True)
    assert (tmp_path / "sweep.csv").read_text() == "mine"


def test_flags_cross_by_commas_and_lists_of_names_by_repeating():
    flags = "--tree-memory 1KiB,2KiB,1024 --seed 0 --seed 1,2 --columns a,b --columns c"
    flags += " --exclude d,e --delay-split on,off --merge-refinement --no-merge-refinement"
    _, options = parse_arguments(["sweep", *flags.split(), "--dataset", "/a,b"])
    del options["quiet"]
    grid = grid_of(options)
    assert grid.values == {
        "tree_memory": [1024, 2048],
        "seed": [0, 1, 2],
        "columns": [("a", "b"), ("c",)],
        "exclude": [("d", "e")],
        "delay_split": [True, False],
        "merge_refinement": [True, False],
        "dataset": ["/a,b"],
    }
    assert len({json.dumps(run) for run in grid.runs()}) == 2 * 3 * 2 * 2 * 2


@pytest.mark.parametrize(
    ("given", "configured", "kept"),
    [
        ({"method": "kmeans,ward"}, {"min_cluster_size": 5}, set()),
        ({"method": ["ward", "average"]}, {"max_diameter": 5}, {"max_diameter"}),
        ({"method": ["density"]}, {"min_cluster_size": 5, "refine": 2}, {"min_cluster_size"}),
        ({"max_diameter": [1, 2]}, {"method": ["kmeans"]}, set()),
    ],
)
def test_crossed_methods_drop_only_what_they_cannot_take_of_a_config(given, configured, kept):
    values = grid_of(given | {"memory": "1GiB"}, configured).values
    assert values.keys() & configured.keys() == kept


@pytest.mark.parametrize(
    ("name", "n_runs"), [("paper", 1), ("memory_sweep", 21), ("procedures_sweep", 12)]
)
def test_each_shipped_config_is_a_valid_grid(name, n_runs):
    options = read_config(CONFIGS / f"{name}.toml")
    for own in ("inputs", "output", "truth"):
        options.pop(own, None)
    assert len(grid_of(options).runs()) == n_runs


def test_the_budget_that_is_enough_is_judged_by_the_mean_over_seeds():
    errors = {1: [None], 2: [99.0, 104.0], 3: [100.0, 101.8], 4: [103.0], 5: [100.0, 100.0]}
    outcomes = {budget: [{"sse": sse} for sse in found] for budget, found in errors.items()}
    assert Series("", outcomes).enough == 3


def test_by_density_a_budget_is_enough_once_the_clusters_stop_changing():
    found = [(3, 100.0), (5, 40.0), (3, 100.5), (3, 100.0)]
    outcomes = {size: [{"clusters": k, "sse": sse}] for size, (k, sse) in enumerate(found)}
    assert Series("", outcomes, is_round=False).enough == 2


def test_the_rand_index_leaves_out_skipped_rows_and_unknown_truth(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=70_000)
    truth = np.where(x + random.normal(size=len(x)) > 0, "high", "low")
    x[::7], unknown = np.nan, np.arange(len(x)) % 5 == 0
    pq.write_table(pa.table({"x": x, "cluster": pa.array(truth, mask=unknown)}), tmp_path / "in")
    result = birchdisk.cluster(tmp_path / "in", tmp_path / "out", k=3, keep="cluster")
    used = ~unknown & ~np.isnan(x)
    expected = adjusted_rand_score(truth[used], result.model.predict(x[used, None]))
    counts = class_counts(next((tmp_path / "out").glob("labels.*")))
    assert adjusted_rand_index(counts) == pytest.approx(expected)


def test_the_rand_index_does_not_overflow_on_a_trillion_rows():
    counts = Counter({("a", 0): 3 * 10**11, ("a", 1): 10**11, ("b", 0): 10**11})
    counts["b", 1] = 3 * 10**11
    assert adjusted_rand_index(counts) == pytest.approx(0.25)
