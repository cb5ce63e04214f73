"""A side table is never clustered in place of the data."""

import h5py
import numpy as np
import pandas as pd
import pytest

from birchdisk.errors import InputError
from birchdisk.read import describe, find_files

N = 60
VECTORS = np.random.default_rng(0).random((N, 12))
RAGGED = h5py.vlen_dtype("f8")

pytestmark = pytest.mark.filterwarnings(
    "ignore::pandas.errors.PerformanceWarning", "ignore:serializing objects"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def add_sparse(file, names=("data", "indices", "indptr"), **attributes):
    group = file.create_group("it")
    group.update(dict.fromkeys(names, np.ones(N + 1)))
    group.attrs.update(attributes)


def add_cell(file, value, matlab_class):
    file["#refs#/a"] = value
    file["#refs#/a"].attrs["MATLAB_class"] = matlab_class
    cell = file.create_dataset("it", data=[[file["#refs#/a"].ref] * N], dtype=h5py.ref_dtype)
    cell.attrs["MATLAB_class"] = "cell"


UNUSABLE_DATA = {
    "CSR": lambda f: add_sparse(f, shape=(N, 500)),
    "CSR of no shape": add_sparse,
    "COO": lambda f: add_sparse(f, ("data", "row", "col")),
    "MATLAB sparse": lambda f: add_sparse(f, ("data", "ir", "jc"), MATLAB_sparse=900),
    "MATLAB cell": lambda f: add_cell(f, np.ones((9, 1)), "double"),
    "images": lambda f: f.create_dataset("it", data=np.ones((N, 2, 2))),
    "ragged": lambda f: f.create_dataset("it", (N,), RAGGED),
    "complex": lambda f: f.create_dataset("it", data=VECTORS * 1j),
    "unwritten": lambda f: f.create_dataset("it", (500, 9), "f4", chunks=(9, 9)),
    "filter": lambda f: f.create_dataset(
        "it", (N, 9), "f4", compression=305, allow_unknown_filter=1
    ),
    "lost link": lambda f: f.update(it=h5py.ExternalLink("gone.h5", "X")),
    "an image each": lambda f: f.update({f"it/{i}": np.ones((2, 2, 2)) for i in range(N)}),
    "a vector each": lambda f: f.update({f"it/p{i}": v for i, v in enumerate(VECTORS)}),
}


@pytest.mark.parametrize("form", UNUSABLE_DATA)
def test_data_that_cannot_be_read_is_not_passed_over(path, open_source, form):
    with h5py.File(path, "w") as file:
        file["side/a"] = file["side/b"] = np.ones(N)
        UNUSABLE_DATA[form](file)
    with pytest.raises(InputError, match=r"clustered: it.*--dataset.*side \(60, 2\)"):
        open_source(path)
    assert describe(find_files([path]), None).columns == ()
    assert open_source(path, dataset="side").features == ("a", "b")


def test_small_things_and_text_beside_the_data_stop_nothing(path, open_source):
    with h5py.File(path, "w") as file:
        file.update(X=VECTORS, cube=np.ones((2, 2, 2)), names=[b"name"] * 5000)
        file.update({f"settings/s{i}": i for i in range(150)})
        file.create_dataset("predictions", (N,), "f4")
        add_cell(file, np.ones((90, 1), "u2"), "char")
    assert open_source(path).parts[0].dataset == "X"


def test_a_wide_matrix_is_the_data_beside_images_and_sequences(path, open_source):
    with h5py.File(path, "w") as file:
        file.update(features=np.ones((N, 32)), images=np.ones((N, 16, 16)))
        file.create_dataset("sound", (N,), RAGGED)
    assert open_source(path).parts[0].dataset == "features"


@pytest.mark.parametrize("data", [{"X": VECTORS}, {"a": np.ones(N), "b": np.ones(N)}])
def test_ragged_tags_stop_nothing(path, open_source, data):
    with h5py.File(path, "w") as file:
        file.update(data)
        tags = file.create_dataset("things", (N,), h5py.vlen_dtype("i4"))
        for i in range(N):
            tags[i] = np.arange(20 + i)
    assert len(open_source(path).features) * N == sum(values.size for values in data.values())


def test_a_dense_anndata_matrix_is_the_data_beside_its_sparse_graph(path, open_source):
    with h5py.File(path, "w") as file:
        file.update({"X": VECTORS, "obs/_index": [b"c"] * N, "var/_index": [b"g"] * 12})
        add_sparse(file.create_group("obsp"), shape=(N, N))
        file["obsm/X_umap"] = np.ones((N, 2))
    assert open_source(path).parts[0].dataset == "X"


@pytest.mark.parametrize(
    ("name", "count", "length"),
    [("{}", 40, 8), ("img_{}.jpg", 20, 1024), ("P{}", 9, 768), ("x{}", 70, 50)],
)
def test_one_dataset_for_each_item_is_not_read_as_columns(path, open_source, name, count, length):
    names = tuple(name.format(i) for i in range(count))
    with h5py.File(path, "w") as file:
        file.create_group("g").update(dict.fromkeys(names, np.ones(length)))
    with pytest.raises(InputError, match=f"each item.*Stack the {count} vectors"):
        open_source(path)
    if count > length:
        with pytest.raises(InputError, match="each item"):
            open_source(path, dataset="g")
    assert open_source(path, dataset="g", columns=names).n_rows == length


@pytest.mark.parametrize(
    ("name", "count", "length"),
    [("f{}", 40, 8), ("gene_{}", 40, 3000), ("{}", 5, 3), ("s{}", 12, 100)],
)
def test_a_wide_group_of_columns_is_still_a_table(path, read_rows, name, count, length):
    with h5py.File(path, "w") as file:
        file.update({name.format(i): np.ones(length) for i in range(count)})
    assert read_rows(path).shape == (length, count)


@pytest.mark.parametrize(
    ("name", "shape"), [("{}", (4,)), ("{}/vector", (4,)), ("{}", (2, 2, 2)), ("{}", (1, 4))]
)
def test_a_file_of_many_items_is_refused_after_a_few(path, open_source, monkeypatch, name, shape):
    with h5py.File(path, "w") as file:
        file.update({name.format(i): np.ones(shape) for i in range(700)})
    opened, get = set(), h5py.Group.get

    def counted(group, member, *arguments, **options):
        opened.add(member)
        return get(group, member, *arguments, **options)

    monkeypatch.setattr(h5py.Group, "get", counted)
    with pytest.raises(InputError, match=r"each item|several datasets|no dataset that"):
        open_source(path)
    assert len(opened) < 350


@pytest.mark.parametrize("as_records", [False, True])
def test_a_ragged_column_is_not_passed_over(path, open_source, as_records):
    records = np.zeros(N, [("t", h5py.string_dtype()), ("v", RAGGED), *((c, "f4") for c in "abcd")])
    records["t"], records["v"] = "text", [row[: 10 + i % 3] for i, row in enumerate(VECTORS)]
    with h5py.File(path, "w") as file:
        file.update({"it": records} if as_records else {n: records[n] for n in records.dtype.names})
    with pytest.raises(InputError, match=r"v \(ragged list\)"):
        open_source(path)
    assert open_source(path, exclude=("v",)).features == tuple("abcd")


def test_pickled_objects_are_left_out(path, open_source):
    when = pd.Timestamp("2020-01-01", tz="UTC")
    objects = [when, when.date(), when.to_pydatetime(), "a" * 500, ["tag", "s"], None] * 10
    pd.DataFrame({"n": range(N), "o": objects}).to_hdf(path, key="df")
    assert open_source(path).left_out["o"] == "pickled objects"


def test_many_items_named_like_columns_are_not_read_transposed(path, open_source):
    with h5py.File(path, "w") as file:
        file.update({f"feature_{i}": np.ones(128) for i in range(130)})
    with pytest.raises(InputError, match="Stack the 130 vectors"):
        open_source(path)


@pytest.mark.parametrize("form", [list, np.ndarray.tolist, np.float32])
def test_pickled_vectors_are_not_passed_over(path, open_source, form):
    pd.DataFrame({"n": range(N), "emb": list(map(form, np.tile(VECTORS, 3)))}).to_hdf(
        path, key="df"
    )
    with pytest.raises(InputError, match=r"emb \(large pickled objects\)"):
        open_source(path)
    assert open_source(path, exclude=("emb",)).features == ("n",)
