"""Every way to store a sparse matrix gives its rows, as sparse rows and as dense blocks."""

import gzip

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from birchdisk.errors import InputError
from birchdisk.read import PythonObject, Selection, find_files, open_files, open_object
from birchdisk.read.sparse import part, sorting
from birchdisk.read.sparse.scipy_matrix import HeldMatrix
from birchdisk.read.sparse.wide_rows import WideRows
from tests.support.counts import TEXT, spark_column, topic_counts, write_anndata

MATRIX, TRUTH = topic_counts(90)


def opened(path, **selection):
    files, folder = find_files([path]), path.parent
    return open_files(files, Selection(**selection), work_folder=folder, memory_bytes=2**28)


def dense(source):
    return np.concatenate([block.rows for block in source.blocks(source.plan_reading(32, 2**28))])


def write_npz(path, matrix, **options):
    with path.open("wb") as file:
        sparse.save_npz(file, matrix, **options)


def write_tenx(path, names="features/name", group="matrix"):
    with h5py.File(path, "w") as file:
        own = file.create_group(group)
        own.update(data=MATRIX.data, indices=MATRIX.indices, indptr=MATRIX.indptr)
        own["shape"], own["barcodes"] = MATRIX.shape[::-1], [b"AC"] * 90
        own[names] = [b"g%d" % at for at in range(600)]


WRITERS = {
    "npz": lambda path: write_npz(path, MATRIX),
    "npz, plain": lambda path: write_npz(path, MATRIX.astype("i8"), compressed=False),
    "npz by columns": lambda path: write_npz(path, MATRIX.tocsc()),
    "npz by coordinates": lambda path: write_npz(path, sparse.coo_matrix(MATRIX)),
    "h5ad": lambda path: write_anndata(path, MATRIX, compression="gzip"),
    "h5ad by columns": lambda path: write_anndata(path, MATRIX.tocsc()),
    "h5 of 10x": write_tenx,
    "h5 of Cell Ranger 2": lambda path: write_tenx(path, "gene_names", "GRCh38"),
    "Spark": lambda path: pq.write_table(pa.table({"v": spark_column(MATRIX)}), path, 40),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_gives_its_rows(tmp_path, form):
    WRITERS[form](path := tmp_path / "rows")
    wide = WideRows(source := opened(path))
    pieces = list(wide.of(wide.parts[0]))
    assert wide.is_sparse and sum(len(rows.values) for rows in pieces) == MATRIX.nnz
    np.testing.assert_array_equal(np.concatenate([one.dense() for one in pieces]), MATRIX.toarray())
    np.testing.assert_array_equal(dense(source), MATRIX.toarray())
    assert wide.column_names()[:2] == (["g0", "g1"] if form.startswith("h5") else [])


@given(st.integers(0, 2**32), st.sampled_from(["csr", "csc", "coo"]), st.floats(0, 0.4))
def test_any_rows_of_any_layout_come_in_small_pieces(tmp_path_factory, seed, layout, density):
    random = np.random.default_rng(seed)
    matrix = sparse.random_array((40, 30), density=density, format=layout, rng=random)
    start, stop = sorted(random.choice(41, 2, replace=False))
    held = HeldMatrix(find_files([__file__])[0], matrix)
    held.use_folder(tmp_path_factory.mktemp("sorted"))
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((part, "PIECE"), (sorting, "_RUN")):
            patch.setattr(module, f"{name}_CELLS", 9)
        patch.setattr(part, "PIECE_ROWS", 7)
        patch.setattr(sorting, "_BAND_ROWS", 5)
        pieces = list(held.rows(start, stop))
    assert all(len(rows) == 1 or len(rows.values) <= 9 for rows in pieces)
    found = np.concatenate([rows.dense() for rows in pieces])
    np.testing.assert_array_equal(found, matrix.toarray()[start:stop])


def test_anndata_has_its_cell_names_and_annotations(tmp_path):
    path = write_anndata(tmp_path / "a.h5ad", MATRIX, TRUTH)
    assert opened(path).kept == ("cell",)
    source = opened(path, keep=("cell", "kind", "age"), weight="age")
    cells, kinds, ages = next(source.kept_columns.pieces(0, 3))
    assert cells.to_pylist() == ["a-0", "a-1", "a-2"] and ages.to_pylist() == [0, None, 2]
    assert kinds.to_pylist() == [[None, "B", "T"][topic] for topic in TRUTH[:3]]
    (block,) = source.blocks(source.plan_reading(90, 2**28))
    np.testing.assert_array_equal(block.rows, MATRIX.toarray())
    np.testing.assert_array_equal(block.weights, [0, np.nan, *range(2, 90)])


def test_a_dense_matrix_of_anndata_has_its_names_too(tmp_path):
    with h5py.File(path := write_anndata(tmp_path / "a.h5ad", MATRIX), "r+") as file:
        del file["X"]
        file.create_dataset("X", data=MATRIX.toarray(), chunks=(7, 1), compression="gzip")
    source = opened(path, weight="age")
    assert source.kept == ("cell",) and WideRows(source).column_names()[0] == "g0"
    assert not WideRows(source).is_sparse and opened(path, dataset="obsm/X_umap").kept == ("cell",)
    np.testing.assert_array_equal(dense(source), MATRIX.toarray())
    np.testing.assert_array_equal(dense(opened(path, columns=("x3",))), MATRIX[:, [3]].toarray())


def test_a_kept_matrix_is_written_as_sparks_vectors(tmp_path):
    source = opened(write_anndata(tmp_path / "a.h5ad", MATRIX), keep=("age", "X", "cell"))
    ages, vectors, cells = next(source.kept_columns.pieces(5, 9))
    assert vectors.equals(spark_column(MATRIX[5:9]))
    assert (ages[0].as_py(), cells[3].as_py()) == (5, "a-8")


def test_a_layer_has_the_names_of_its_own_genes(tmp_path):
    with h5py.File(path := write_anndata(tmp_path / "a.h5ad", MATRIX), "r+") as file:
        file.copy("X", "layers/counts")
        file.copy("X", "raw/X")
        file["raw/var/_index"] = np.array([f"r{at}" for at in range(600)], TEXT)
        file["raw/var"].attrs["_index"] = "_index"
    for dataset, first in (("layers/counts", "g0"), ("raw/X", "r0")):
        source = opened(path, dataset=dataset)
        assert source.kept == ("cell",) and WideRows(source).column_names()[0] == first


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "value"), [("indices", -1), ("indices", 600), ("indptr", 10**6), ("indptr", -4)]
)
def test_damaged_indices_reach_no_kernel(tmp_path, layout, array, value):
    with h5py.File(path := write_anndata(tmp_path / "a", MATRIX.asformat(layout)), "r+") as file:
        file["X"][array][5] = value
    with pytest.raises(InputError, match=r"corrupt.*do not fit"):
        dense(opened(path))


def test_a_damaged_archive_is_named(tmp_path):
    write_npz(path := tmp_path / "a.npz", MATRIX, compressed=False)
    content = bytearray(path.read_bytes())
    content[-2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.npz is corrupt"):
        dense(opened(path))


@pytest.mark.parametrize(
    ("matrix", "cause"), [(MATRIX.tobsr(), "layout 'bsr'"), (MATRIX * 1j, "complex")]
)
def test_other_archives_are_refused_by_cause(tmp_path, matrix, cause):
    write_npz(path := tmp_path / "a.npz", matrix)
    with pytest.raises(InputError, match=f"{cause}.*tocsr"):
        opened(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        (b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
        (b"# made by\n-1 3:0.5 10:2e-3\n1 2:1\n", "svmlight"),
        (b"1 3:1\n0 2:1 4:1\n", "svmlight"),
    ],
)
def test_sparse_text_is_refused_by_name(tmp_path, pack, text, name):
    (path := tmp_path / "rows").write_bytes(pack(text))
    with pytest.raises(InputError, match=f"{name} format.*save_npz"):
        opened(path)


@pytest.mark.parametrize("spools", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "lil"])
def test_a_wide_scipy_matrix_stays_sparse(tmp_path, layout, spools):
    matrix = PythonObject(MATRIX.asformat(layout), "<matrix>")
    source = open_object(
        matrix, Selection(), spool_dir=tmp_path, memory_bytes=2**28, always_spool=spools
    )
    assert WideRows(source).is_sparse
    np.testing.assert_array_equal(dense(source), MATRIX.toarray())
