"""`birchdisk.sweep`: check every run, perform those not yet done, and sum them up."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from birchdisk.commands.request import Inputs, Location, as_list
from birchdisk.commands.sweep.comparison import Series, comparison, series_of
from birchdisk.commands.sweep.grid import Grid, described, grid_of
from birchdisk.commands.sweep.runs import DONE, FAILED, least_memory, perform, planned
from birchdisk.commands.sweep.saved_runs import SavedRuns
from birchdisk.errors import BirchdiskError, InputError, require
from birchdisk.filesystem import locations
from birchdisk.kernels.cache import ensure_compiled
from birchdisk.options.config import read_config
from birchdisk.options.keywords import SweepKeywords
from birchdisk.options.kinds import location
from birchdisk.options.settings import canonical_options, parse_options
from birchdisk.options.signature import shows_options
from birchdisk.read import find_files
from birchdisk.read.finding.earlier_results import PICTURE, TABLE
from birchdisk.system.progress import Progress
from birchdisk.text import printable
from birchdisk.write.workspace import Workspace


@dataclass(frozen=True, repr=False)
class Sweep:
    output: str
    rows: list[dict[str, Any]]  # those of sweep.csv
    # The smallest budget that is enough, in bytes, for each combination of the other options.
    # The key is the combination as flags, or "" if no option but the seed is crossed.
    enough: dict[str, int | None]
    # Likewise, the least `memory` that gives that run's clusters.
    least_memory: dict[str, int | None]
    summary: str  # what the command prints

    def __repr__(self) -> str:
        return f"<birchdisk sweep: {len(self.rows)} runs in {self.output}>"


@shows_options
def sweep(
    inputs: Inputs | None = None,
    output: Location | None = None,
    config: Location | None = None,
    progress: bool | Progress = False,
    **keywords: Unpack[SweepKeywords],
) -> Sweep:
    """Cluster `inputs` once for each budget, each time in a fresh process.

    The keywords are those of `cluster`, and `truth`, a column of true classes. A list of values
    is crossed with every other list. `tree_memory` or `memory` is needed.
    """
    progress = progress if isinstance(progress, Progress) else Progress(shown=progress)
    given = canonical_options({**keywords, "inputs": inputs, "output": output})
    configured = read_config(config)
    sources, target, truth, overwrite, _ = (
        given.pop(name, configured.pop(name, None))
        for name in ("inputs", "output", "truth", "overwrite", "resume")  # it always resumes
    )
    sources = [] if sources is None else as_list(sources)
    if not sources or not target:
        raise InputError("sweep needs INPUT and -o OUT. See birchdisk sweep --help.")
    if locations.is_url(target := location(target)):
        raise InputError("sweep writes to a local folder. Give -o a path in place of the URL.")
    if not isinstance(truth, str | None):
        raise InputError(f"--truth {truth!r} will not do: give the name of one column.")
    overwrite = parse_options({"overwrite": overwrite}).get("overwrite", False)
    grid, sources = grid_of(given, configured), [locations.locate(source) for source in sources]
    files, out = find_files(sources), Path(target)
    with tempfile.TemporaryDirectory() as folder:
        runs = [planned(combination, truth, files, Path(folder)) for combination in grid.runs()]

    with Workspace(target) as workspace:
        saved = SavedRuns(out, grid, runs, overwrite)
        if saved.outcomes:
            progress.say(f"{len(saved.outcomes):,} of {len(runs):,} runs are done already")
        # Now, so that the first run's time and memory do not include it.
        ensure_compiled(announce=lambda: progress.say("compiling, first run only"))
        for number, run in enumerate(runs, 1):
            if run.key not in saved.outcomes:
                name = printable(described(run.options, [grid.budget, *grid.crossed]))
                progress.say(f"run {number:,} of {len(runs):,}: {name}")
                outcome = perform(run, sources, workspace.staging)
                for file in files:
                    file.check_unchanged()
                saved.add(run, outcome)
                if outcome["status"] != DONE:
                    progress.say(printable(f"  {outcome['message']}"))
        saved.save()
        all_series = series_of(grid, runs, saved.outcomes)
        written = _draw(out, grid, all_series)

    rows = saved.rows()
    if failed := [row for row in rows if row["status"] == FAILED]:
        raise BirchdiskError(
            f"{len(failed):,} of {len(rows):,} runs failed; {out / TABLE} has the rest. "
            f"The first: {failed[0]['message']} Run the sweep again to retry them."
        )
    enough = {series.label: series.enough for series in all_series}
    with tempfile.TemporaryDirectory() as folder:
        memory = {
            one.label: one.enough and least_memory(one.runs[one.enough], files, Path(folder))
            for one in all_series
        }
    summary = f"{comparison(grid.budget, all_series, memory)}\n\n{written}"
    return Sweep(target, rows, enough, memory, summary)


def _draw(out: Path, grid: Grid, all_series: list[Series]) -> str:
    """Draw the picture if matplotlib is installed, and say which files were written."""
    try:
        require("matplotlib", "plot")
    except InputError as missing:
        return f"Wrote {out / TABLE}, but no {PICTURE}. {missing}"
    from birchdisk.commands.sweep.chart import draw

    draw(out / PICTURE, grid.budget, all_series)
    return f"Wrote {out / TABLE} and {out / PICTURE}"
