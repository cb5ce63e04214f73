"""The `report` command: one HTML page that shows a result, made from OUT alone.

`findings` reads OUT. `profiles` works out the tables, `projection` and `layout` the map, and
`browser` what the scripts `browser.js` and `map.js` need to show it. `icicles` and `charts` draw
the other pictures, and `document` fills in `template.html`, or `duplicates.html` after `dedup`.
"""

import os
from pathlib import Path

from birchdisk.data.report import Report
from birchdisk.errors import InputError, require
from birchdisk.filesystem import locations
from birchdisk.filesystem.durable import replacing
from birchdisk.filesystem.result_files import (
    JOURNAL,
    PAGE,
    REPORT,
    SAMPLE,
    has_our_page,
    read_report,
)
from birchdisk.options.kinds import location
from birchdisk.write.workspace import Workspace


def report(output: str | os.PathLike[str]) -> Path:
    """Write `report.html` in the OUT folder `output`, and return its path."""
    if locations.is_url(given := location(output)):
        raise InputError("report takes a local folder, not a URL. Copy OUT to this machine first.")
    out = Path(given)
    if (out / JOURNAL).exists():
        with Workspace(given):  # which finishes putting the result in place
            pass
    if (facts := read_report(out)) is None:
        raise InputError(
            f"{out} holds no birchdisk result: there is no readable {REPORT} in it. "
            "Name the OUT folder of a finished run. A sweep draws its own sweep.png."
        )
    path = out / PAGE
    if os.path.lexists(path) and not has_our_page(out):
        raise InputError(f"{path} was not written by birchdisk. Move it away, and try again.")
    page = _page(out, facts)
    if read_report(out) != facts:
        raise InputError(f"Another run replaced {out} meanwhile. Run birchdisk report again.")
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def _page(out: Path, facts: Report) -> str:
    if "sample" in facts:
        raise InputError(f"{out} holds a sample, which has no page. Its rows are in {SAMPLE}.")
    for module in ("matplotlib", "jinja2"):
        require(module, "plot")
    from birchdisk.commands.report.document import render, render_duplicates
    from birchdisk.commands.report.findings import Findings

    return render_duplicates(facts) if "dedup" in facts else render(Findings(out, facts))
