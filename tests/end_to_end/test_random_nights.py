"""Random histories of a watched folder, against a plain ledger of each day's rows."""

import copy
import itertools
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import birchdisk
from birchdisk.engine.updating.schedule import RowsGoneError
from birchdisk.storage.outputs.names import JOURNAL
from birchdisk.storage.outputs.workspace import Workspace
from tests.support import nights, publishing

N_STEPS = 28
MODEL = Path("out/model.h5")
FILE_OPERATIONS = [(os, name) for name in ("rename", "replace", "link", "symlink", "unlink")]


class Lake:
    """Each method changes the folder as a data engineer would, and the ledger to match."""

    def __init__(self, is_hive, seed):
        self.is_hive, self.random = is_hive, random.Random(seed)
        self.ids = {}  # the ledger: of each day's rows
        self.files = {}  # the days whose rows are in each file
        self.n_written = 0

    def new_day(self):
        self.ids[day := len(self.ids) + 1] = []
        self._add_file(day)

    def late_file(self):
        if self.is_hive:
            self._add_file(self._some_day())

    def backfill(self):
        names = self._files_of(day := self._some_day())
        if len(self.files[names[0]]) == 1:
            self.ids[day] = []
            for name in names:
                self._delete(name)
            self._add_file(day, names[0] if not self.is_hive or self.random.random() < 0.5 else "")

    def compaction(self):
        names = self._files_of(self._some_day()) if self.is_hive else list(self.files)[-3:]
        days = set().union(*map(self.files.pop, names))
        nights.compact(names, name := self._new_name(min(days)))
        self.files[name] = days

    def rename(self):
        days = self.files.pop(old := self.random.choice(list(self.files)))
        Path("in", old).rename(Path("in", name := self._new_name(min(days))))
        self.files[name] = days

    def touch(self):
        Path("in", self.random.choice(list(self.files))).touch()

    def retention(self):
        names = self._files_of(min(map(min, self.files.values())))
        for name in names if len(names) < len(self.files) else ():
            self._delete(name)

    def retry(self):
        """Nothing changes."""

    def _some_day(self):
        return self.random.choice(sorted(set().union(*self.files.values())))

    def _files_of(self, day):
        return [name for name, days in self.files.items() if day in days]

    def _new_name(self, day):
        self.n_written += 1
        return f"day={day}/" * self.is_hive + f"part-{self.n_written}.parquet"

    def _add_file(self, day, name=""):
        fresh_name = self._new_name(day)  # which also makes the ids new
        name = name or fresh_name
        ids = [1000 * self.n_written + row for row in range(self.random.choice([30, 30, 45]))]
        nights.put(name, ids)
        self.ids[day] += ids
        self.files[name] = {day}

    def _delete(self, name):
        Path("in", name).unlink()
        del self.files[name]


def killed(command, step):
    """Run the command, and stop it dead at a file operation of publishing."""
    publish = Workspace.publish

    def dying(*arguments):
        publishing.inject(patch, FILE_OPERATIONS, "kill", step)
        publish(*arguments)

    with pytest.MonkeyPatch.context() as patch, suppress(publishing.Killed):
        patch.setattr(Workspace, "publish", dying)
        command()


def check(lake, window):
    days = sorted(lake.ids)
    assert nights.weight() == sum(len(lake.ids[day]) for day in days[-window:])
    assert nights.labeled() == sorted(itertools.chain(*lake.ids.values()))


@pytest.mark.parametrize(
    ("is_hive", "window", "seed"),
    [(True, 0, 0), (True, 3, 2), (False, 0, 3)],
)
def test_the_weight_and_the_labels_follow_the_ledger(is_hive, window, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("birchdisk.engine.updating.night.RECENT_PARTITIONS", 4)
    lake, choices = Lake(is_hive, seed), random.Random(seed)
    lake.new_day(), lake.new_day()
    nights.cluster()
    lake.new_day()
    nights.update(window=window)
    events = ["new_day", "backfill", "compaction"] * 2
    events += ["late_file", "rename", "touch", "retention", "retry", "new_day"]
    has_lost_files, n_changes = False, 0
    for step in range(N_STEPS):
        before, out_before = copy.deepcopy(lake), nights.contents()
        shutil.copytree("in", f"in-{step}")
        getattr(lake, event := choices.choice(events))()
        has_lost_files |= event == "retention"
        try:
            if choices.random() < 0.3:
                killed(nights.update, choices.randrange(40))
            nights.update()
        except RowsGoneError:
            assert has_lost_files and nights.contents() == out_before
            lake = before
            shutil.rmtree("in")
            Path(f"in-{step}").rename("in")
        check(lake, window)

        if nights.contents().keys() != out_before.keys():  # the history has grown
            assert event not in ("rename", "touch", "retention", "retry")
            n_changes += 1
            if choices.random() < 0.3:
                killed(lambda: birchdisk.rollback("out"), choices.randrange(40))
                if Path("out", JOURNAL).exists() or MODEL.read_bytes() != out_before[MODEL]:
                    birchdisk.rollback("out")
                check(before, window)
                assert MODEL.read_bytes() == out_before[MODEL]
                nights.update()
                check(lake, window)
    assert n_changes > N_STEPS // 4
