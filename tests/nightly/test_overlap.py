"""The join of row hashes, and the hashes themselves, against plain Python."""

import datetime
from collections import Counter
from decimal import Decimal
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk.data.source import Block
from birchdisk.nightly.overlap import overlaps, repeating, sharing
from birchdisk.scratch import hash_join
from birchdisk.write.labels.row_hashes import add_columns, hash_features

HASHES = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 40)
FILES = st.lists(st.lists(st.integers(0, 39), min_size=1, max_size=12), min_size=1, max_size=4)


def reader(files):
    def read(chosen, most_rows=None):
        for at in chosen:
            yield from ((at, run) for run in np.array_split(HASHES[files[at][:most_rows]], 2))

    return read


@given(FILES, FILES, st.sampled_from([6, 1000]))
def test_a_join_in_memory_or_on_disk_agrees_with_counting(old, new, most_held):
    files, sides = old + new, (range(len(old)), range(len(old), len(old) + len(new)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hash_join, "MOST_HELD_RECORDS", most_held)
        patch.setattr(hash_join, "_BUCKET_BITS", 2)
        shared = sharing(*sides, 1, reader(files), None)
        found = overlaps(sides[0], (), sides[1], reader(files), None)
    assert shared == [at for at in sides[0] if set(old[at]) & set().union(*new)]
    for at, rows in enumerate(map(Counter, files)):
        there = sum(map(Counter, new if at in sides[0] else old), Counter())
        assert found[at].is_covered == (rows <= there)
        assert found[at].n_shared == (rows & there).total()
        assert found[at].has_repeats == (max(rows.values()) > 1)
        assert found[at].has_single_match == any(rows[row] == there[row] == 1 for row in rows)
        assert bool(found[at].others) == bool(rows & there)
        assert all(rows.keys() & files[other] for other in found[at].others)


@given(FILES, FILES)
def test_each_new_row_takes_one_equal_row_of_a_file(old, new):
    rows, others = list(chain(*old)), Counter(chain(*new))
    runs = ([HASHES[rows] for rows in files] for files in (old, new))
    mask = hash_join.unmatched_rows(next(runs), len(rows), next(runs), None)
    assert mask.to_pylist() == [rows[:at].count(row) >= others[row] for at, row in enumerate(rows)]


@given(FILES, st.data())
def test_copies_are_found_and_no_row_goes_with_them(files, data):
    original = data.draw(st.sampled_from(files))
    files = [*files, original[::-1]]
    copies = repeating(range(len(files)), reader(files), None)
    others = [rows for at, rows in enumerate(files) if at not in copies]
    assert set().union(*others) == set().union(*files)
    if all(set(original).isdisjoint(rows) for rows in files[:-1] if rows is not original):
        assert len(files) - 1 in copies


def hashes_of(array):
    add_columns(hashes := np.zeros(len(array), np.int64), {"id": array})
    return hashes.tolist()


DAYS = [datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 2), None]


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([7, -12, 0, None], [pa.int8(), pa.float32(), pa.string(), pa.large_string()]),
        (["007", "7", "-0", "", "é" * 9, None], [pa.string_view(), pa.binary()]),
        (DAYS, [pa.timestamp("s"), pa.timestamp("ns"), pa.date32(), pa.date64()]),
        ([Decimal("1.5"), Decimal("2.5"), None], [pa.decimal128(9, 1)]),
        ([[1], [1, 2], None], [pa.large_list(pa.int8())]),
    ],
)
def test_a_cells_hash_goes_by_its_value_and_not_by_its_type(values, types):
    array = pa.array(values)
    expected = hashes_of(array)
    assert len(set(expected)) == len(values) and expected[-1] == 0
    for kind in types:
        assert hashes_of(array.cast(kind)[1:]) == expected[1:]


def test_rows_of_small_numbers_have_distinct_hashes_which_never_change():
    rows = np.indices((20, 20, 20, 20)).reshape(4, -1).T.astype("f4", order="C")
    hashes = hash_features(Block(rows, None))
    assert len(set(hashes.tolist())) == len(rows)
    assert np.array_equal(hash_features(Block(rows.astype("f8"), None)), hashes)
    odd = np.array([[0.0, np.nan], [-0.0, -np.nan]])
    # Stored results hold such hashes.
    assert hash_features(Block(odd, None)).tolist() == [7497750762464829062] * 2
    assert hashes_of(pa.array(["7", "birchdisk"])) == [-1917133889303783628, -3101163589830329688]
