"""Check the links of the docs, and run their `birchdisk` commands and their Python examples.

Each page gets a fresh folder with the samples, and a stand-in for each file that it makes up.
Object storage becomes a local folder, and a scheduler's address that of one on loopback.
The benchmarks take too long, so they are only started. Name some pages to run only those.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "data_samples"
sys.path.insert(0, str(ROOT))

from benchmarks.support.servers import DaskCluster  # noqa: E402

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), SAMPLES / "README.md"]
COPIES = {"events": ["events", "lake/events"], "tickets.parquet": ["embeddings.parquet"]}
# What an example may take for granted.
PRELUDE = "import birchdisk, h5py, numpy as np, pandas as pd\nX = h5py.File('large.h5')['rows'][:]"


def write_inputs(folder: Path) -> None:
    for name in ("data_samples", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    for sample, names in COPIES.items():
        for name in names:
            copy = shutil.copytree if (SAMPLES / sample).is_dir() else shutil.copy
            copy(SAMPLES / sample, folder / name)
    places, random = pd.read_parquet(SAMPLES / "places.parquet"), np.random.default_rng(0)
    places.assign(Magnitude=random.normal(6, 0.4, len(places))).to_parquet(
        folder / "earthquakes.parquet"
    )
    visits = pd.read_parquet(SAMPLES / "events").drop(columns="day")
    visits["signup_date"] = pd.to_datetime(random.integers(18_000, 20_000, len(visits)), unit="D")
    visits["plan"], visits["churned"] = random.choice(["free", "paid"], len(visits)), False
    visits.to_parquet(folder / "customers.parquet")
    with h5py.File(folder / "large.h5", "w") as file:
        file["rows"] = pd.read_parquet(SAMPLES / "noisy_grid.parquet")[["x0", "x1"]][:5000]
    counts = sparse.load_npz(SAMPLES / "terms.npz")
    with h5py.File(folder / "cells.h5ad", "w") as file:
        file.attrs["encoding-type"] = "anndata"
        for name in ("data", "indices", "indptr"):
            file[f"X/{name}"] = getattr(counts, name)
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": counts.shape})
        file["obs/_index"] = np.arange(counts.shape[0]).astype("S")
        file["obs/donor"] = random.choice([b"a", b"b"], counts.shape[0])
        file["obs"].attrs.update({"encoding-type": "dataframe", "_index": "_index"})
        file["obs"].attrs["column-order"] = ["donor"]


def code_of(page: Path, languages: str) -> str:
    pattern = rf"^```(?:{languages})\n(.*?)^```"
    return "".join(re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE))


def steps_of(page: Path, folder: Path, scheduler: str) -> Iterator[list[str]]:
    """The arguments to Python for a page's commands, all its examples, and its benchmarks."""
    written = set()
    for command in re.findall(
        r"^(?:\$ )?(birchdisk .*)", code_of(page, "sh|console"), re.MULTILINE
    ):
        local = command.replace("s3://", f"file://{folder}/")
        words = shlex.split(re.sub(r"(tcp|tls)://\S+", scheduler, local), comments=True)
        if "-o" in words:  # a page's examples may each use the same OUT
            out = words[words.index("-o") + 1]
            words += ["--overwrite"] if out in written else []
            written.add(out)
        yield ["-m", *words]
    if examples := code_of(page, "python"):
        yield ["-c", f"{PRELUDE}\n{examples}"]
    for module in set(re.findall(r"python -m (benchmarks\.\w+)", page.read_text())):
        yield ["-m", module, "--help"]


def failures_of(page: Path, folder: Path, scheduler: str) -> Iterator[str]:
    write_inputs(folder)
    printed = ""
    for step in steps_of(page, folder, scheduler):
        place = ROOT if step[1].startswith("benchmarks.") else folder
        done = subprocess.run([sys.executable, *step], cwd=place, capture_output=True, text=True)
        printed += done.stdout
        if done.returncode:
            yield f"{page.name}: {' '.join(step[1:])}\n{done.stderr}"
    # A block of text right after a block of commands shows some of their output.
    for shown in re.findall(
        r"^```\n\n```text\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        for line in set(shown.splitlines()) - set(printed.splitlines()):
            yield f"{page.name}: no command printed {line!r}"


def exists(target: Path, anchor: str) -> bool:
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
    return anchor in (re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)


def broken_links() -> Iterator[str]:
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            if not exists(page.parent / path if path else page, anchor):
                yield f"{page.name}: no {path}#{anchor}"
    for files in ("birchdisk/**/*.py", "benchmarks/**/*.py", "configs/*"):
        for file in ROOT.glob(files):
            for path, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text()):
                if not exists(ROOT / path, anchor):
                    yield f"{file.relative_to(ROOT)}: no {path}#{anchor}"


def main() -> None:
    pages, failures = [Path(name) for name in sys.argv[1:]] or PAGES, list(broken_links())
    with tempfile.TemporaryDirectory() as scratch, DaskCluster(Path(scratch)) as cluster:
        cluster.add_worker()
        for number, page in enumerate(pages):
            failures += failures_of(page, Path(scratch, str(number)), cluster.address)
    print(*failures, f"{len(failures)} failures in the docs", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
