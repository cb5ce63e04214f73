"""Random histories of a watched folder or table, against a plain ledger of its rows."""

import copy
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import birchdisk
from birchdisk.filesystem.result_files import JOURNAL, ROLLED_BACK
from birchdisk.write.workspace import Workspace
from tests.support import nights, publishing
from tests.support.tables import write

MODEL = Path("out/model.h5")
FILE_OPERATIONS = [(os, name) for name in ("rename", "replace", "link", "symlink", "unlink")]
KILLS = st.none() | st.integers(0, 60)  # the file operation at which a command is stopped dead


def columns_of(rows):
    """`rows` has each id's version, which decides its values and its group."""
    points = np.array([nights.value(one, version) for one, version in rows.items()])
    return {"x0": points[:, 0], "x1": points[:, 1], "row_id": np.array(list(rows))}


class Folder:
    """Each event changes the folder as a data engineer would, and the ledger to match."""

    def __init__(self, is_hive, is_keyed, keeps_deleted, random):
        self.is_hive, self.is_keyed, self.random = is_hive, is_keyed, random
        self.keeps_deleted, self.sampled = keeps_deleted, set()
        self.free_names, self.long_expired = [], []  # as the last update has seen
        self.retained_names = []
        self.files = {}  # the rows of each, as versions by id; a row's day is its id // 10**4
        self.expired, self.serial, self.day, self.busy = {}, 0, 0, set()

    def events(self):
        usual = ["late_file", "correction", "erasure", "rename", "touch", "compaction", "copy"]
        usual += ["retention", "retention", "empty_file", "sample"]
        if self.is_keyed:
            usual.append("renamed_correction")
        return [*usual, "redelivery"] if self.is_keyed or self.keeps_deleted else usual

    def start_night(self, random):
        self.busy, self.random, self.in_doubt = set(), random, {}
        self.long_expired = sorted(self.expired.keys() - self.sampled)
        self.free_names += self.retained_names
        self.retained_names = []

    @property
    def rows(self):
        return {one: version for rows in self.files.values() for one, version in rows.items()}

    def new_day(self):
        self.day += 1
        is_inbox = self.free_names and not self.is_hive
        self._put(self._fresh(self.day), self.free_names.pop() if is_inbox else None)

    def late_file(self):
        self._put(self._fresh(self._day_of(self._some_file())))

    def correction(self):
        name = self._some_file()
        self._put({one: version + 1 for one, version in self._take(name).items()}, name)

    def renamed_correction(self):
        self._put({one: version + 1 for one, version in self._take(self._some_file()).items()})

    def erasure(self):
        rows = self._take(old := self._some_file())
        name = self.random.choice([old, self._name(min(rows) // 10**4)])
        if len(rows) > 12:
            erased = dict([rows.popitem()])
            if name != old and self.keeps_deleted:
                self.expired |= erased
            elif name != old:
                self.in_doubt[name] = old
        self._put(rows, name)

    def settle_doubts(self):
        """An erasure under the file's own name leaves none."""
        for name, old in self.in_doubt.items():
            Path("in", name).rename(Path("in", old))
            self.files[old] = self.files.pop(name)

    def redelivery(self):
        """Of a few rows that retention took on an earlier night."""
        day = self.random.choice(self.long_expired or [0]) // 10**4
        ids = [one for one in self.long_expired if one // 10**4 == day][-4:]
        if len(ids) == 4 and day not in self.busy:
            self._put({one: self.expired.pop(one) + self.is_keyed for one in ids})

    def rename(self):
        self._put(self._take(self._some_file()))

    def touch(self):
        Path("in", self._some_file()).touch()

    def copy(self):
        """It lasts until its original changes."""
        shutil.copy(Path("in", name := self._some_file()), Path("in", f"{name}.copy.parquet"))

    def sample(self):
        """A copy of a few rows, which outlasts retention."""
        if len(rows := self.files[name := self._some_file()]) > 12:
            rows = dict(list(rows.items())[:5])
            write(Path("in", f"{name}.sample.parquet"), np.empty((5, 0)), **columns_of(rows))
            self.sampled.update(rows)

    def empty_file(self):
        day = self._day_of(self._some_file())
        nights.put(self._name(day), [])

    def compaction(self):
        day, rows = self._day_of(self._some_file()), {}
        days = [day] if self.is_hive or day + 1 in self.busy else [day, day + 1]
        for name in [name for name in self.files if self._day_of(name) in days]:
            rows |= self._take(name)
        items, n_files = (
            self.random.sample(list(rows.items()), len(rows)),
            self.random.randint(1, 2),
        )
        for part in range(n_files):
            self._put(dict(items[part::n_files]))

    def retention(self):
        oldest = min(map(self._day_of, self.files))
        if oldest not in self.busy and oldest < self.day - 1:
            for name in [name for name in self.files if self._day_of(name) == oldest]:
                self.expired |= self._take(name, copies=["copy"])
                if not Path("in", f"{name}.sample.parquet").exists():
                    self.retained_names.append(name)

    def is_busy(self):
        return self.busy >= set(map(self._day_of, self.files))

    def _fresh(self, day):
        self.serial += 1
        first = day * 10**4 + 60 * self.serial
        return dict.fromkeys(range(first, first + self.random.choice([30, 30, 45])), 0)

    def _day_of(self, name):
        return min(self.files[name]) // 10**4

    def _some_file(self):
        name = self.random.choice([f for f in self.files if self._day_of(f) not in self.busy])
        self.busy.add(self._day_of(name))
        return name

    def _name(self, day):
        self.serial += 1
        return f"day={day}/" * self.is_hive + f"part-{self.serial}.parquet"

    def _put(self, rows, name=None):
        name = name or self._name(min(rows) // 10**4)
        write(Path("in", name), np.empty((len(rows), 0)), **columns_of(rows))
        self.files[name] = rows
        self.busy.add(self._day_of(name))

    def _take(self, name, copies=("copy", "sample")):
        self.busy.add(self._day_of(name))
        Path("in", name).unlink()
        for kind in copies:
            Path("in", f"{name}.{kind}.parquet").unlink(missing_ok=True)
        return self.files.pop(name)


class Table(Folder):
    """A Delta table with a partition for each day. Its log takes the place of the files."""

    def events(self):
        return ["late_file", "correction", "erasure", "compaction"]

    def correction(self):
        rows = self._take(self._some_file())
        self._put({one: version + 1 for one, version in rows.items()})

    def erasure(self):
        if len(rows := self.files[self._some_file()]) > 12:
            DeltaTable("in").delete(f"row_id = {rows.popitem()[0]}")

    def compaction(self):
        DeltaTable("in").optimize.compact()

    def _put(self, rows, name=None):
        day = {"day": [min(rows) // 10**4] * len(rows)}
        write_deltalake("in", pa.table(columns_of(rows) | day), partition_by="day", mode="append")
        self.files[self._name(0)] = rows

    def _take(self, name):
        rows = self.files.pop(name)
        DeltaTable("in").delete(f"row_id >= {min(rows)} and row_id <= {max(rows)}")
        return rows


def killed(command, step):
    """Run the command, and stop it dead at a file operation of publishing."""
    publish = Workspace.publish

    def dying(*arguments):
        publishing.inject(patch, FILE_OPERATIONS, "kill", step)
        publish(*arguments)

    with pytest.MonkeyPatch.context() as patch, suppress(publishing.Killed):
        patch.setattr(Workspace, "publish", dying)
        command()


class Nights(RuleBasedStateMachine):
    def __init__(self, layout):
        super().__init__()
        self.layout = layout
        os.chdir(tempfile.mkdtemp(dir="."))

    def teardown(self):
        os.chdir("..")

    @initialize(
        is_keyed=st.booleans(), keeps=st.booleans(), random=st.randoms(use_true_random=True)
    )
    def first_run(self, is_keyed, keeps, random):
        kind = Table if self.layout == "delta" else Folder
        self.lake = kind(self.layout != "flat", is_keyed, keeps, random)
        for _ in range(3):
            self.lake.new_day()
        self.window, self.forgotten = 0, set()  # the expired rows that have no weight
        nights.cluster(key="row_id" if is_keyed else None, deleted="keep" if keeps else None)
        self.night(random, 0, False, None, None)

    @rule(
        random=st.randoms(use_true_random=True),
        n_events=st.integers(0, 3),
        has_new_day=st.booleans(),
        window=st.sampled_from([None, None, 0, 2, 3]),
        kill=KILLS,
    )
    def night(self, random, n_events, has_new_day, window, kill):
        lake = self.lake
        lake.start_night(random)
        if not (n_events or lake.expired) and (parts := sorted(Path("out/labels").glob("*"))):
            nights.scramble(random.choice(parts))
        for event in random.choices(lake.events(), k=n_events):
            if not lake.is_busy():
                getattr(lake, event)()
        if has_new_day:
            lake.new_day()
        window = window if lake.is_hive else None
        try:
            self.update(window, kill)
        except birchdisk.InputError as error:
            assert lake.in_doubt and "--deleted" in str(error)
            lake.settle_doubts()
            self.update(window, kill)

    @rule(random=st.randoms(use_true_random=True), kill=KILLS, is_undone=st.booleans())
    def busy_night(self, random, kill, is_undone):
        before = self.state()
        self.night(random, 3, True, None, kill)
        if is_undone:
            self.undo(before, kill)

    @precondition(lambda self: self.lake.day > 3)
    @rule(
        way=st.sampled_from(["afresh", "match", "recluster"]), kill=KILLS, is_undone=st.booleans()
    )
    def refit(self, way, kill, is_undone):
        before = self.state()
        if way == "recluster":
            birchdisk.recluster("out", "out", n_clusters=3, seed=self.lake.serial, overwrite=True)
        else:
            nights.cluster(match="out" if way == "match" else None, seed=self.lake.serial)
            self.window, self.forgotten = 0, set(self.lake.expired)
        self.check()
        if is_undone:
            self.undo(before, kill)

    def update(self, window, kill):
        if kill is not None:
            killed(lambda: nights.update(window=window), kill)
        nights.update(window=window)
        self.window = self.window if window is None else window
        self.check()

    def state(self):
        return MODEL.read_bytes(), self.labels(), self.window, copy.copy(self.forgotten)

    def undo(self, state, kill):
        model, labels, self.window, self.forgotten = state
        if kill is not None:
            killed(lambda: birchdisk.rollback("out"), kill)
        is_unfinished = Path("out", JOURNAL).exists() or Path("out", ROLLED_BACK).exists()
        if is_unfinished or MODEL.read_bytes() != model:
            birchdisk.rollback("out")
        assert MODEL.read_bytes() == model and self.labels() == labels
        self.update(None, None)

    def labels(self):
        return pq.read_table("out/labels", columns=["row_id", "cluster"]).sort_by("row_id")

    def check(self):
        model, labels, rows = birchdisk.load("out"), self.labels(), self.lake.rows
        everything = dict(sorted((self.lake.expired | rows).items()))
        assert labels["row_id"].to_pylist() == list(everything)
        expected = model.predict(pa.table(columns_of(everything)))
        assert labels["cluster"].to_pylist() == expected.tolist() and model.n_clusters == 3
        days = sorted({one // 10**4 for one in everything})[-self.window :]
        inside = {one for one in everything if one // 10**4 in days}
        self.forgotten = (self.forgotten | everything.keys() - inside) - (inside & rows.keys())
        assert nights.weight() == len(inside - self.forgotten)


@pytest.mark.parametrize(("layout", "n_examples"), [("flat", 2), ("hive", 2), ("delta", 1)])
def test_the_weight_and_the_labels_follow_the_ledger(layout, n_examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    n_examples *= int(os.environ.get("BIRCHDISK_TEST_EFFORT", 1))
    options = settings(
        max_examples=n_examples + 1,  # the first is the simplest
        stateful_step_count=6,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Nights(layout), settings=options)
