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
from birchdisk.write.labels.row_hashes import SKETCH_HASHES, Checksums, add_columns, hash_features

HASHES = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 40)
FILES = st.lists(st.lists(st.integers(0, 39), min_size=1, max_size=30), min_size=1, max_size=4)


def reader(files):
    def read(chosen):
        for at in chosen:
            yield from ((at, run) for run in np.array_split(HASHES[files[at]], 2))

    return read


@given(FILES, FILES, st.sampled_from([6, 1000]))
def test_a_join_in_memory_or_on_disk_agrees_with_counting(old, new, most_held):
    files, sides = old + new, (range(len(old)), range(len(old), len(old) + len(new)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hash_join, "MAX_HELD_RECORDS", most_held)
        patch.setattr(hash_join, "_BUCKET_BITS", 2)
        shared = sharing(sides[1], 1, reader(files), None)
        found = overlaps(len(old), sides[1], reader(files), None)
    for at, rows in enumerate(map(Counter, files)):
        assert (at in shared) == any(rows.keys() & files[i] for i in sides[1] if i != at)
        here = sum(map(Counter, old if at in sides[0] else new), Counter())
        there = sum(map(Counter, new if at in sides[0] else old), Counter())
        assert found[at].is_covered == (rows <= there)
        assert found[at].n_shared == (rows & there).total()
        assert found[at].has_repeats == any(here[row] > 1 for row in rows)
        assert found[at].has_single_match == any(here[row] == there[row] == 1 for row in rows)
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
    copies = repeating(
        [Checksums.of(HASHES[rows], 0).sketch for rows in files], 0, reader(files), None
    )
    others = [rows for at, rows in enumerate(files) if at not in copies]
    assert set().union(*others) == set().union(*files)
    if all(set(original).isdisjoint(rows) for rows in files[:-1] if rows is not original):
        assert len(files) - 1 in copies


@given(FILES)
def test_the_checksums_of_runs_add_up_to_those_of_the_file(runs):
    hashes, starts = HASHES[list(chain(*runs))], np.cumsum([0, *map(len, runs)]).tolist()
    total = Checksums.total(map(Checksums.of, (HASHES[run] for run in runs), starts))
    assert total == Checksums.total([Checksums.of(hashes, 0)])
    assert list(total.sketch) == sorted(set(hashes.tolist()))[:SKETCH_HASHES]


def test_sketches_rule_out_copies_without_reading_but_miss_no_small_one():
    files = list(np.random.default_rng(1).integers(-(2**63), 2**63 - 1, (8, 1000)))
    were_read = []

    def read(chosen):
        were_read.extend(chosen)
        return ((at, files[at]) for at in chosen)

    def copies():
        return repeating([Checksums.of(hashes, 0).sketch for hashes in files], 4, read, None)

    assert not copies() and not were_read
    files.append(np.array([files[1].max(), files[6].max()]))
    assert copies() == {8}


def hashes_of(array):
    add_columns(hashes := np.zeros(len(array), np.int64), {"id": array})
    return hashes.tolist()


DAYS = [datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 2), None]


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([7, -12, 0, None], [pa.int8(), pa.float32(), pa.string(), pa.large_string()]),
        (["007", "7", "-0", "", "é" * 9, None], [pa.string_view(), pa.binary()]),
        (DAYS, [pa.timestamp("s"), pa.timestamp("ns"), pa.date32(), pa.date64(), pa.string()]),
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


@given(st.datetimes(), st.integers(-1439, 1439), st.sampled_from(" T"))
def test_a_time_has_the_same_hash_as_text(time, offset, separator):
    zoned = time.replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=offset)))
    for one in (time, zoned):
        assert hashes_of(pa.array([one.isoformat(separator)])) == hashes_of(pa.array([one]))
    for array in (pa.array([time.date()]), pa.array([time], pa.timestamp("us", "UTC"))):
        assert hashes_of(array.cast(pa.string())) == hashes_of(array)


def test_texts_that_only_resemble_a_time_keep_hashes_of_their_own():
    ends = ["", "a", " 00:00:00+", " 00:00:00+00:", " 00-00-00", " 00:00:00.0000000001"]
    texts = ["2026-02-29", "2025-15-01", "2026-02-28 24:00:00", *(f"2026-03-01{e}" for e in ends)]
    assert len(set(hashes_of(pa.array(texts)))) == len(texts)


def test_rows_of_small_numbers_have_distinct_hashes_which_never_change():
    rows = np.indices((20, 20, 20, 20)).reshape(4, -1).T.astype("f4", order="C")
    hashes = hash_features(Block(rows, None))
    assert len(set(hashes.tolist())) == len(rows)
    assert np.array_equal(hash_features(Block(rows.astype("f8"), None)), hashes)
    odd = np.array([[0.0, np.nan], [-0.0, -np.nan]])
    # Stored results hold such hashes.
    assert hash_features(Block(odd, None)).tolist() == [956430687296827952] * 2
    assert hashes_of(pa.array(["7", "birchdisk"])) == [-1917133889303783628, -3101163589830329688]
