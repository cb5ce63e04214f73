"""A sweep's files: sweep.json, which a rerun goes on from, and sweep.csv, which people read."""

import csv
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from birchdisk.commands.sweep.grid import BUDGETS, Grid
from birchdisk.commands.sweep.runs import FAILED, Outcome, Run
from birchdisk.errors import InputError
from birchdisk.filesystem.durable import replacing
from birchdisk.options.declaration import OPTIONS
from birchdisk.read.finding.earlier_results import PICTURE, STATE, SWEEP_FILES, SWEEP_FORMAT, TABLE

_COUNTS = ("clusters", "entries", "threshold", "rebuilds", "spilled", "reabsorbed", "outlier_rows")
_PHASES = ("start", "summarize", "cluster", "label", "write")
# The option needs another heading, since the column `threshold` is the final threshold.
_HEADINGS = {"threshold": "start_threshold"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class SavedRuns:
    """The outcomes of the runs so far, which are written to OUT as each one ends."""

    def __init__(self, out: Path, grid: Grid, runs: Sequence[Run], overwrite: bool) -> None:
        self._out, self._grid, self._runs = out, grid, runs
        saved = _read(out)
        keys = {run.key for run in runs}
        if saved["outcomes"].keys() - keys and not overwrite:
            raise InputError(
                f"{out} holds a sweep of other inputs or settings. Use --overwrite to replace it, "
                "or another -o."
            )
        # An interrupted `sweep --overwrite` goes on too, when it is typed again.
        reusable = {} if overwrite and saved["finished"] else saved["outcomes"]
        self.outcomes: dict[str, Outcome] = {
            key: outcome
            for key, outcome in reusable.items()
            if key in keys and outcome["status"] != FAILED
        }

    def add(self, run: Run, outcome: Outcome) -> None:
        self.outcomes[run.key] = outcome
        (self._out / PICTURE).unlink(missing_ok=True)
        self.save()

    def save(self) -> None:
        self._out.mkdir(parents=True, exist_ok=True)
        finished = all(run.key in self.outcomes for run in self._runs)
        with replacing(self._out / STATE) as draft:
            saved = {"format": SWEEP_FORMAT, "finished": finished, "outcomes": self.outcomes}
            draft.write_text(json.dumps(saved, indent=1))
        rows = self.rows()
        with (
            replacing(self._out / TABLE) as draft,
            draft.open("w", -1, "utf-8", newline="") as file,
        ):
            table = csv.writer(file, lineterminator="\n")
            table.writerow(rows[0])
            table.writerows(map(_escape_formula, row.values()) for row in rows)

    def rows(self) -> list[dict[str, Any]]:
        """One for each finished run, in the order of the grid. All have the same keys."""
        timed = [
            *(f"seconds_{phase}" for phase in _PHASES),
            *(name for row in self.outcomes.values() for name in row if name.startswith("seconds")),
        ]
        seconds = sorted(dict.fromkeys([*timed, "seconds_total"]), key="seconds_total".__eq__)
        sizes, quality = ("tree_peak_bytes", "peak_bytes"), ("sse", "D", "ari")
        results = ["status", *_COUNTS, *sizes, *seconds, *quality, "message"]
        return [
            self._options_of(run) | {name: self.outcomes[run.key].get(name) for name in results}
            for run in self._runs
            if run.key in self.outcomes
        ]

    def _options_of(self, run: Run) -> dict[str, Any]:
        cells = {name: run.options.get(name) for name in BUDGETS}
        for name in self._grid.crossed:
            value = run.options[name]
            plain = OPTIONS[name].kind.show(value) if isinstance(value, bool | tuple) else value
            cells[_HEADINGS.get(name, name)] = plain
        return cells


def _read(out: Path) -> dict[str, Any]:
    present = [name for name in SWEEP_FILES if os.path.lexists(out / name)]
    if not present:
        return {"finished": False, "outcomes": {}}
    try:
        saved = json.loads((out / STATE).read_bytes())
    except (FileNotFoundError, ValueError):
        saved = None
    if not isinstance(saved, dict) or saved.get("format") != SWEEP_FORMAT:
        raise InputError(
            f"{out} holds a {present[0]} that is not part of a birchdisk sweep. "
            "Move it away, or use another -o."
        )
    return saved


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
