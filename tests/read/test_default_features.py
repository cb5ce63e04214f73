import base64
import json
import uuid

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

from birchdisk.errors import InputError

N = 40
RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(N, 8))
LISTS = ROWS.tolist()
COUNTS = {"n_tokens": np.arange(N) % 7, "year": np.arange(N) + 1980}
MEASURES = {f"m{i}": ROWS[:, i] for i in range(4)}

HIDDEN_DATA = {
    "two vectors": {"title": LISTS, "body": LISTS},
    "two quantized vectors": {name: list((ROWS * 20).astype("i1")) for name in "ab"},
    "ragged": {"series": [row[: 5 + i % 3] for i, row in enumerate(LISTS)]},
    "list of lists": {"patches": ROWS.reshape(N, 2, 4).tolist()},
    "list of structs": {"points": [[{"x": x} for x in row] for row in LISTS]},
    "struct": {"stats": [dict(zip("abcdefgh", row, strict=True)) for row in LISTS]},
    "vector in a struct": {"output": [{"model": "m", "values": row} for row in LISTS]},
    "map": {
        "terms": pa.array([list(enumerate(r)) for r in LISTS], pa.map_(pa.int8(), pa.float64()))
    },
    "sparse": {"values": [row[: 4 + i % 4] for i, row in enumerate(LISTS)]},
    "named like an identifier": {"face_id": LISTS},
    "lists as text": {"e": ["", "failed", *map(str, LISTS[2:])]},
    "arrays as text": {"e": [str(row / 1e6) for row in ROWS]},
    "NumPy's numbers as text": {"e": [str(list(row)) for row in ROWS]},
    "integers as text": {"e": [str(row) for row in np.tile(ROWS * 20, 2).astype("i1").tolist()]},
    "spaced text": {"e": [" ".join(map(str, row)) for row in LISTS]},
    "JSON": {"e": [json.dumps({"model": "v1.5", "values": row}) for row in LISTS]},
    "one text again and again": {"e": [str(LISTS[0])] * N},
    "shortened arrays": {"e": [str(np.tile(row, 200)) for row in ROWS]},
    "libsvm": {"e": [" ".join(f"{i}:{x:.3f}" for i, x in enumerate(row)) for row in LISTS]},
    "lists of text": {"e": ROWS.astype(str).tolist()},
    "bytes": {"e": [row.tobytes() for row in RANDOM.normal(size=(N, 64)).astype("f2")]},
    "base64": {
        "e": [base64.b64encode(row).decode() for row in RANDOM.normal(size=(N, 32)).astype("f4")]
    },
    "columns of text": {name: ROWS[:, 0].astype(str) for name in "abc"},
}
SIDE_COLUMNS = {
    "text": [f"Order {i} of 3.5 kg, für 2" for i in range(N)],
    "items": [list(range(1 + 9 * i)) for i in range(N)],
    "key": pa.array([uuid.UUID(int=i).bytes for i in range(N)], pa.uuid()),
    "category": pa.array(["a", "b"] * (N // 2)).dictionary_encode(),
    "words": [["a", "b", "c"]] * N,
    "groups": [list(range(i % 6)) for i in range(N)],
    "place": [{"lat": 1.5, "lon": 2.5, "city": "a"}] * N,
    "addresses": ["10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4 on 01.02.2026"] * N,
    "friends": [str(list(range(20 + i))) for i in range(N)],
    **{f"version{i}": ["1.2", "10.15"] * (N // 2) for i in range(5)},
    "digest": [RANDOM.bytes(64) for _ in range(N)],
    "scan": [RANDOM.bytes(9) + bytes(70_000 + i) for i in range(N)],
    "friend_keys": [[str(uuid.UUID(int=i + j)) for j in range(10)] for i in range(N)],
    "read": ["".join(RANDOM.choice(list("ACGT"), 300)) for _ in range(N)],
    "never": pa.nulls(N, pa.struct({"a": pa.float64(), "at": pa.timestamp("ns")})),
    "geometry": ["POLYGON((0.5 0.5, 1.5 0.5, 1.5 1.5, 0.5 0.5))"] * N,
    **{f"flag{i}": [True] * N for i in range(6)},
}


@pytest.mark.parametrize("form", HIDDEN_DATA)
def test_data_in_any_form_is_not_passed_over_for_side_columns(write, open_source, form):
    data = HIDDEN_DATA[form]
    path = write(COUNTS | data)
    with pytest.raises(InputError, match=f"only n_tokens, year .* the data: {next(iter(data))} "):
        open_source(path)
    assert open_source(path, exclude=tuple(data)).features == tuple(COUNTS)
    assert open_source(path, columns=("year",)).features == ("year",)


@pytest.mark.parametrize("width", [4, 16])
def test_a_side_vector_does_not_win_over_a_hidden_embedding(write_parquet, open_source, width):
    table = {"side": np.ones((N, width)).tolist(), "e": [[row * 48] for row in LISTS]}
    with pytest.raises(InputError, match="looks like the data: e "):
        open_source(write_parquet("a", table))


def test_a_list_that_is_often_empty_is_not_passed_over(write_parquet, open_source):
    lists = [row if i % 3 else [] for i, row in enumerate(LISTS)]
    with pytest.raises(InputError, match="looks like the data: e "):
        open_source(write_parquet("a", COUNTS | {"e": lists}))


@pytest.mark.usefixtures("csv_in_process")
def test_a_vector_in_csv_that_cannot_be_read_is_not_passed_over(tmp_path, open_source):
    pd.DataFrame(COUNTS | {"e": list(map(tuple, LISTS))}).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"looks like the data: e .* such as \[0.1, 0.2\]"):
        open_source(tmp_path / "a.csv")


def test_a_part_of_empty_lists_is_missing_rows(write_parquet, read_rows):
    empty = write_parquet("a", COUNTS | {"e": [[]] * N})
    full = write_parquet("b", COUNTS | {"e": LISTS})
    np.testing.assert_array_equal(read_rows(empty, full), [*ROWS * np.nan, *ROWS])
    np.testing.assert_array_equal(read_rows(full, empty), [*ROWS, *ROWS * np.nan])


def test_data_that_only_a_later_part_has_is_noticed(write_parquet, open_source):
    parts = write_parquet("a", COUNTS), write_parquet("b", COUNTS | HIDDEN_DATA["list of lists"])
    with pytest.raises(InputError, match="looks like the data: patches "):
        open_source(*parts)


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_a_last_part_without_vectors_does_not_change_the_choice(write_parquet, open_source, dtype):
    vectors = pa.array(list(np.ones((N, 32), dtype)))
    first = write_parquet("a", MEASURES | {"e": vectors})
    last = write_parquet("b", MEASURES | {"e": pa.nulls(N, vectors.type)})
    assert open_source(first, last).columns == ("e",)


@pytest.fixture(params=["Parquet", "Arrow"])
def write(request, tmp_path, write_parquet):
    def write_table(columns):
        if request.param == "Parquet":
            return write_parquet("a", columns, row_group_size=100)
        feather.write_feather(pa.table(columns), tmp_path / "a", chunksize=100)
        return tmp_path / "a"

    return write_table


@pytest.mark.parametrize("blank", [None, [], "[]"])
def test_leading_blanks_do_not_hide_the_data(write, open_source, blank):
    values = [[row] if blank == [] else str(row) for row in LISTS]
    table = {"n": np.arange(300 + N), "e": [blank] * 300 + values}
    with pytest.raises(InputError, match="looks like the data: e "):
        open_source(write(table))


def test_an_array_field_of_several_dimensions_is_noticed(tmp_path, open_source):
    fields = [*((name, "i4") for name in "abcde"), ("image", "f4", (4, 4))]
    np.save(tmp_path / "a.npy", np.ones(N, fields))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["table"] = np.ones(N, fields)
    for name in ("a.npy", "a.h5"):
        with pytest.raises(InputError, match="looks like the data: image "):
            open_source(tmp_path / name)


@pytest.mark.parametrize(
    "incidental",
    [{"corner": ROWS[:, :2].tolist()}, {"bbox": LISTS}, {"input_ids": [list(range(64))] * N}],
)
def test_an_incidental_list_does_not_win_over_many_numbers(write_parquet, open_source, incidental):
    path = write_parquet("a", MEASURES | incidental)
    with pytest.raises(InputError, match=r"could be the list .* or the 4 numeric columns m0, m1"):
        open_source(path)
    assert open_source(path, exclude=tuple(incidental)).features == tuple(MEASURES)


def test_an_incidental_list_does_not_win_over_a_nested_embedding(write_parquet, open_source):
    with pytest.raises(InputError, match=r"only bbox would .* patches \(list of lists\)"):
        open_source(
            write_parquet("a", {"bbox": ROWS[:, :4].tolist()} | HIDDEN_DATA["list of lists"])
        )


@pytest.mark.parametrize(
    ("data", "others"),
    [
        (MEASURES, {}),
        ({"x": ROWS[:, 0]}, {"tips": [[], [0.5]] * (N // 2)}),
        ({"x": ROWS[:, 0], "y": ROWS[:, 1]}, {"pair": [[], *ROWS[1:, :2].tolist()]}),
        (MEASURES, {"extra": [[], LISTS[0]] * (N // 2)}),
        (MEASURES, {"errors": pa.array([[]] * N, pa.list_(pa.float64()))}),
        ({"emb": LISTS}, COUNTS | {"pair": [[], *ROWS[1:, :2].tolist()]}),
        ({"emb": [[], *LISTS[1:]]}, MEASURES),
        ({"emb": [None, LISTS[0]] * (N // 2)}, MEASURES),
        ({"emb": LISTS}, {"raw": [bytes(2000)] * N}),
        ({"pixels": np.ones((N, 784), int).tolist()}, MEASURES),
        (MEASURES, {"few": [[], [7]] * (N // 2)}),
        (MEASURES, {"bbox": ROWS[:, :4].tolist(), "crop_box": ROWS[:, :4].tolist()}),
        ({"emb": LISTS}, COUNTS),
        ({"emb": np.tile(ROWS, 4).tolist()}, MEASURES | HIDDEN_DATA["ragged"]),
        ({"emb": np.tile(ROWS, 2).tolist()}, COUNTS | {"few": [[], [7]] * (N // 2)}),
        ({"emb": np.tile(ROWS, 2).tolist()}, {"none": pa.nulls(N, pa.list_(pa.float32()))}),
        ({"pixels": list(np.ones((N, 64), "u1"))}, MEASURES),
    ],
)
def test_an_ordinary_table_runs(write_parquet, open_source, data, others):
    columns = open_source(write_parquet("a", SIDE_COLUMNS | others | data)).columns
    assert [name for name in columns if "flag" not in name] == list(data)
    assert ("flag0" in columns) != bool(data.keys() & {"emb", "pixels"})
