import shutil
from pathlib import Path

import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.text import parse_size
from tests.support.tables import blobs, write

ROOT = Path(__file__).parents[2]
CONFIG = 'inputs = ["data/in.parquet"]\noutput = "out"\nk = 3\nmemory = "512MiB"\n'


@pytest.fixture
def run(tmp_path):
    write(tmp_path / "data/in.parquet", blobs(300, 2, 3)[0])

    def with_config(text, encoding="utf-8", **options):
        (tmp_path / "job.toml").write_bytes(text.encode(encoding))
        return birchdisk.cluster(config=tmp_path / "job.toml", **options)

    return with_config


@pytest.mark.parametrize("size", ["512MiB", "512mb", "0.5 GB", ".5g", "512M", "524288 kib", 2**29])
def test_sizes_read_alike(size):
    assert parse_size(size) == 2**29


def test_paths_are_relative_to_the_file_and_keywords_win(run, tmp_path):
    result = run(CONFIG + "no-delay-split = false\nMerge_Refinement = true", max_diameter=1e6)
    settings = result.report["settings"]
    assert result.output == str(tmp_path / "out") and result.n_clusters == 1
    assert settings["delay_split"] and settings["merge_refinement"] and settings["memory"] == 2**29


def test_a_config_saved_on_windows_works(run):
    text = CONFIG.replace('"data/in.parquet"', "'data\\in.parquet'").replace("MiB", " mb")
    assert run(text.replace("\n", "\r\n"), "utf-8-sig").report["memory"]["budget_bytes"] == 2**29


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (CONFIG, "utf-16", "Save it as UTF-8"),
        (CONFIG + "tree_memroy = 1", "utf-8", "Did you mean 'tree_memory'"),
        (CONFIG + "n_clusters = 4", "utf-8", "given twice"),
        (CONFIG + "spill_limit = 5MiB", "utf-8", r"line 5.*need quotes"),
        (CONFIG + "refine = 1.5", "utf-8", "--refine 1.5 will not do"),
        (CONFIG + "resume = 3", "utf-8", "--resume 3 will not do"),
    ],
)
def test_a_wrong_config_names_the_cause(run, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        run(text, encoding)


def test_one_config_serves_every_command(run, tmp_path):
    run(CONFIG + 'refine = 3\nmethod = "kmeans"\nscale = "standard"\ndecay = 0.1\nmodel = "out"')
    config = {"config": tmp_path / "job.toml", "overwrite": True}
    write(tmp_path / "more.parquet", blobs(200, 2, 3)[0])
    updated = birchdisk.update(inputs=tmp_path / "more.parquet", max_drift=1, **config)
    assert updated.report["settings"]["refine"] == 1
    with pytest.raises(InputError, match="--refine 0 or 1"):
        birchdisk.update(refine=3, **config)
    with (tmp_path / "job.toml").open("a") as file:
        file.write('\nworkers = 2\nlabels_format = "hdf5"')
    assert birchdisk.recluster(max_diameter=1e3, **config).n_clusters == 1


def test_a_given_global_step_replaces_the_inherited_one(run, tmp_path):
    out = run(CONFIG, method="kmeans").output
    assert birchdisk.recluster(out, out, max_diameter=1e3, overwrite=True).n_clusters == 1
    assert birchdisk.recluster(out, out, method="kmeans", overwrite=True).report["k_choice"]


@pytest.mark.parametrize("name", ["default", "embeddings", "paper"])
def test_the_example_configs_run(name, tmp_path):
    for folder in ("configs", "data_samples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    inputs = tmp_path / "data_samples/noisy_grid.parquet" if name == "paper" else None
    result = birchdisk.cluster(inputs, tmp_path / "out", config=tmp_path / f"configs/{name}.toml")
    assert result.n_clusters == (10 if name == "embeddings" else 100)


def test_a_piped_config_is_obeyed(command, tmp_path):
    job = "cluster", write(tmp_path / "in.parquet", blobs(300, 2, 3)[0]), "--config", "/dev/stdin"
    assert "needs -o OUT" in command(*job, input="k = 5", code=2).stderr
    command(*job, input=f"k = 5\noutput = '{tmp_path / 'out'}'")
    assert birchdisk.load(tmp_path / "out").n_clusters == 5
