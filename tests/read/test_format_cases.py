"""Files from the test suites of the tools that wrote them."""

import json
import re

import numpy as np
import pytest

from birchdisk.errors import InputError
from birchdisk.read import Selection, describe, find_files, open_files

CAUSES = {
    "int96_from_spark": "no numeric column",
    "list_columns": "ragged",
    "old_list_structure": "list of lists",
    "repeated_primitive_no_list": "ragged",
    "nulls.snappy": "no numeric column",
    "delta_length_byte_array": "no numeric column",
    "pytables_float": "type",
    "pytables_Tables_lzo1": "lzo",
    "pytables_array_mdatom": "not a matrix",
    "matlab73_sparse": "sparse",
    "matlab73_complex": "complex",
    "netcdf_ubyte": "netCDF-3",
}
SPARSE_SHAPES = {"anndata_v0.7.8": (30, 20), "tenx_v3_filtered_feature_bc_matrix": (1107, 507)}


def load_cases(shared_data):
    folder = shared_data / "formats"
    return [(folder / c["file"], c) for c in json.loads((folder / "cases.json").read_text())]


def read_case(path, case, tmp_path):
    columns = tuple(case["columns"]) if "columns" in case else None
    selection = Selection(columns=columns, dataset=case.get("dataset"))
    source = open_files(find_files([path]), selection, work_folder=tmp_path, memory_bytes=2**28)
    plan = source.plan_reading(1000, 2**28)
    return np.concatenate([block.rows for block in source.blocks(plan)]).astype(np.float64)


def test_every_readable_case_gives_its_contents(shared_data, tmp_path, subtests):
    for path, case in load_cases(shared_data):
        if case.get("refuse"):
            continue
        with subtests.test(case["file"]):
            rows = read_case(path, case, tmp_path)
            assert list(rows.shape) == case["shape"]
            assert np.isfinite(rows).all(axis=1).sum() == case["complete_rows"]
            first = np.array(case["first_row"], np.float64)
            found = np.where(np.isfinite(rows[0]), rows[0], np.nan)[: len(first)]
            np.testing.assert_allclose(found, first, rtol=1e-12)
            if "sum" in case:
                np.testing.assert_allclose(rows.sum(), case["sum"], rtol=1e-9)
            assert describe(find_files([path]), case.get("dataset")).columns


def test_every_other_case_is_refused_by_cause_or_has_no_complete_row(
    shared_data, tmp_path, subtests
):
    for path, case in load_cases(shared_data):
        if not case.get("refuse"):
            continue
        with subtests.test(case["file"]):
            if path.stem in SPARSE_SHAPES:
                assert read_case(path, case, tmp_path).shape == SPARSE_SHAPES[path.stem]
            elif "no complete row" in case["note"]:
                assert not np.isfinite(read_case(path, case, tmp_path)).all(axis=1).any()
            else:
                with pytest.raises(InputError) as caught:
                    read_case(path, case, tmp_path)
                assert re.search(CAUSES[path.stem], str(caught.value).replace(str(path), ""))
