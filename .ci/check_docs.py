"""Run every `birchdisk` command in the `sh` blocks of the README and the docs, a page at a time.

Each page gets a fresh folder with the samples, and a stand-in for each file that it makes up.
Object storage becomes a local folder, and a scheduler's address that of one on loopback.
The tests run the `console` blocks, and compare what those print.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "data_samples"
sys.path.insert(0, str(ROOT))

from benchmarks.support.servers import DaskCluster  # noqa: E402

COPIES = {
    "events": ["events", "lake/events", "bucket/events"],
    "tickets.parquet": ["vectors.parquet", "embeddings.parquet"],
}


def write_inputs(folder: Path) -> None:
    for name in ("data_samples", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    for sample, names in COPIES.items():
        for name in names:
            copy = shutil.copytree if (SAMPLES / sample).is_dir() else shutil.copy
            copy(SAMPLES / sample, folder / name)
    places, random = pd.read_parquet(SAMPLES / "places.parquet"), np.random.default_rng(0)
    (places[:500] + 1e-4).to_parquet(folder / "tonight.parquet")
    places.assign(Magnitude=random.normal(6, 0.4, len(places))).to_parquet(
        folder / "earthquakes.parquet"
    )
    visits = pd.read_parquet(SAMPLES / "events").drop(columns="day")
    visits["signup_date"] = pd.to_datetime(random.integers(18_000, 20_000, len(visits)), unit="D")
    visits["plan"], visits["churned"] = random.choice(["free", "paid"], len(visits)), False
    visits.to_parquet(folder / "customers.parquet")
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


def commands_of(page: Path) -> list[str]:
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return re.findall(r"^birchdisk .*", "".join(blocks), re.MULTILINE)


def run(command: str, folder: Path, scheduler: str, written: set[str]) -> bool:
    command = re.sub(r"(tcp|tls)://\S+", scheduler, command.replace("s3://", f"file://{folder}/"))
    words = shlex.split(command, comments=True)
    if "-o" in words:  # a page's examples may each use the same OUT
        out = words[words.index("-o") + 1]
        words += ["--overwrite"] if out in written else []
        written.add(out)
    done = subprocess.run(
        [sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        print(f"{command}\n{done.stderr}", file=sys.stderr)
    return not done.returncode


def main() -> None:
    pages, results = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], []
    with tempfile.TemporaryDirectory() as scratch, DaskCluster(Path(scratch)) as cluster:
        cluster.add_worker()
        for page in filter(commands_of, pages):
            write_inputs(folder := Path(scratch, page.stem))
            written: set[str] = set()
            results += [run(one, folder, cluster.address, written) for one in commands_of(page)]
    print(f"{sum(results)} of {len(results)} commands in the docs work")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
