import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.commands.generate import KINDS, generate, synthetic
from birchdisk.errors import BirchdiskError, InputError
from birchdisk.read.hdf5.candidates import find_candidates
from birchdisk.write.generated import write_generated


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(synthetic, "BLOCK_ROWS", 1000)


def read(path):
    """The rows and their true clusters, read without birchdisk."""
    if path.suffix == ".npy":
        return np.load(path), np.load(path.with_name(f"_{path.stem}.truth_id.npy"))
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            columns = {name: dataset[:] for name, dataset in file.items()}
    else:
        table = pq.ParquetFile(path).read()
        columns = {name: np.array(table[name].to_pylist()) for name in table.column_names}
    truth = columns.pop("truth_id")
    return np.column_stack(list(columns.values())), truth


@pytest.fixture
def generated(tmp_path):
    def make(kind, name="rows.npy", **options):
        generate(kind, tmp_path / name, overwrite=True, **options)
        return read(tmp_path / name)

    return make


@pytest.mark.parametrize(
    ("kind", "centers"),
    [
        ("ds1", [(x, y) for x in range(1, 38, 4) for y in range(1, 38, 4)]),
        ("ds2", [(2 * np.pi * i, 25 * np.sin(2 * np.pi * i / 25)) for i in range(100)]),
    ],
)
def test_ds1_and_ds2_have_the_papers_centers_sizes_and_radius(generated, kind, centers):
    rows, truth = generated(kind)
    gaps = rows - np.array(centers)[truth]
    assert np.bincount(truth).tolist() == [1000] * 100
    assert max(np.abs(gaps[truth == cluster].mean(axis=0)).max() for cluster in range(100)) < 0.15
    assert (gaps**2).sum(axis=1).mean() == pytest.approx(2, rel=0.02)


def test_ds3_has_sizes_up_to_about_2000_and_radii_up_to_4(generated):
    rows, truth = generated("ds3")
    sizes = np.bincount(truth)
    radii = [np.sqrt(rows[truth == one].var(axis=0).sum()) for one in np.flatnonzero(sizes > 100)]
    assert sizes.min() < 200 and 1700 < sizes.max() < 2300
    assert min(radii) < 0.4 and 3.6 < max(radii) < 4.3


def test_spread_is_the_deviation_of_the_centers_of_blobs(generated):
    rows, _ = generated("blobs", rows=2000, features=40, spread=50)
    assert rows.std() == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_ordered_and_shuffled_files_hold_the_very_same_rows(generated, kind):
    shuffled = np.column_stack(generated(kind, rows=5003, noise=0.1))
    ordered = np.column_stack(generated(kind, rows=5003, noise=0.1, ordered=True))
    assert np.array_equal(np.unique(shuffled, axis=0), np.unique(ordered, axis=0))
    assert len(np.unique(shuffled, axis=0)) == 5003
    assert (np.diff(ordered[:-500, -1]) >= 0).all() and (ordered[-500:, -1] == -1).all()


def test_a_shuffle_mixes_clusters_across_blocks_and_within_them(generated):
    _, truth = generated("ds1", rows=20_000, n_clusters=4)
    assert (truth[1:] == truth[:-1]).mean() == pytest.approx(0.25, abs=0.02)
    for part in np.split(truth, 10):
        assert np.bincount(part) == pytest.approx([500] * 4, rel=0.15)


def test_noise_is_the_given_share_and_fills_the_extent(generated):
    rows, truth = generated("ds1", rows=10_000, noise=0.3)
    noise = rows[truth == -1]
    assert len(noise) == 3000
    assert np.quantile(noise, [0, 0.25, 0.5, 1]) == pytest.approx([-2, 8.5, 19, 40], abs=0.8)


def test_the_seed_decides_the_rows(generated):
    first, again, other = (generated("ds1", rows=50, seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.h5"])
@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("n_rows", "features"), [(2500, 12), (1, 1)])
def test_every_format_holds_the_same_numbers(generated, name, vector, n_rows, features):
    rows, truth = generated("blobs", name, rows=n_rows, features=features, vector=vector)
    expected_rows, expected_truth = generated("blobs", rows=n_rows, features=features)
    assert rows.shape == (n_rows, features)
    assert np.array_equal(rows, expected_rows) and np.array_equal(truth, expected_truth)


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("truth", [False, True])
def test_an_hdf5_file_offers_exactly_one_thing_to_cluster(tmp_path, vector, truth):
    generate("ds1", tmp_path / "rows.h5", rows=10, vector=vector, truth=truth)
    with h5py.File(tmp_path / "rows.h5") as file:
        assert sum(not candidate.problem for candidate in find_candidates(file)) == 1


def test_a_vector_is_one_float32_list_with_snappy_and_no_dictionary(tmp_path):
    path = tmp_path / "new" / "rows.parquet"
    assert generate("blobs", path, rows=10, features=3, vector=True, truth=False) == 10
    chunk = pq.read_metadata(path).row_group(0).column(0)
    assert pq.read_schema(path).types == [pa.list_(pa.float32(), 3)]
    assert chunk.compression == "SNAPPY" and not chunk.has_dictionary_page


@pytest.mark.parametrize("name", ["rows.parquet", "rows.h5", "rows.npy"])
def test_memory_is_far_below_the_size_of_the_file(tmp_path, name):
    tracemalloc.start()
    try:
        generate("blobs", tmp_path / name, rows=60_000, features=32, n_clusters=3, vector=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < (tmp_path / name).stat().st_size / 4


@pytest.mark.parametrize(
    ("kind", "name", "options", "message"),
    [
        ("blob", "a.npy", {}, "Did you mean 'blobs'"),
        ("ds1", "a.csv", {}, r"\.parquet"),
        ("ds1", "a.npy", {"rows": 0}, "--rows"),
        ("ds1", "a.npy", {"rows": 2.5}, "--rows"),
        ("ds1", "a.npy", {"n_clusters": 0}, "-k"),
        ("ds1", "a.npy", {"seed": -1}, "--seed"),
        ("ds1", "a.npy", {"noise": 5}, "--noise"),
        ("ds1", "a.npy", {"features": 3}, "2 features"),
        ("ds2", "a.npy", {"spread": 3}, "--spread"),
        ("blobs", "a.npy", {"spread": float("nan")}, "--spread"),
        ("blobs", "a.npy", {"features": 0}, "--features"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(tmp_path, kind, name, options, message):
    with pytest.raises(InputError, match=message):
        generate(kind, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "rows.npy"
    generate("ds1", path, rows=5)
    with pytest.raises(InputError, match="--overwrite"):
        generate("ds1", path, rows=7)
    assert len(np.load(path)) == 5
    generate("ds1", path, rows=7, truth=False, overwrite=True)
    assert len(np.load(path)) == 7
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["rows.parquet", "rows.h5", "rows.npy"])
def test_a_failure_midway_leaves_the_old_file_and_nothing_else(tmp_path, name):
    def failing_blocks():
        yield from synthetic.stream(synthetic.grid(4), 10)
        raise OSError("No space left on device")

    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(BirchdiskError, match="No space left"):
        write_generated(path, failing_blocks(), 20, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
