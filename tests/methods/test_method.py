"""The recipe of docs/development.md: a method is one module, and one line in a table."""

import shutil
from pathlib import Path

import numpy as np

import birchdisk
from tests.support.tables import labels

MODULE = """
from birchdisk.algorithms.kmeans import pooled
from birchdisk.model.clusters import Clusters
from birchdisk.data.cf_table import largest_first
from birchdisk.methods.method import Clustering, Method, Needs


class Sides(Method):
    def needs(self, n_rows, n_to_summarize):
        return Needs(useful_entries=256, least_entries=2, most_clusters=2)

    def fit(self, problem, threads):
        entries = problem.summary.entries
        sides = pooled(entries, (entries.mean[:, 0] > 0).astype("i4"), 2)
        return Clustering(Clusters.of(sides[largest_first(sides)], problem.preparation.space))


METHOD = Sides
"""


def test_a_new_method_needs_nothing_but_its_module_and_its_line(tmp_path, command):
    package = shutil.copytree(Path(birchdisk.__file__).parent, tmp_path / "copy" / "birchdisk")
    (package / "methods" / "sides.py").write_text(MODULE)
    table = package / "options" / "methods.py"
    table.write_text(table.read_text().replace("\n}\n", '\n    "sides": Listing(()),\n}\n', 1))
    # k-means would part these rows along the second axis.
    random, lake = np.random.default_rng(0), tmp_path / "in"
    lake.mkdir()
    rows = np.resize([[-5, -50], [-5, 50], [5, -50], [5, 50]], (900, 2)) + random.normal(
        size=(900, 2)
    )
    out, where = tmp_path / "out", {"cwd": package.parent}
    np.save(lake / "1.npy", rows[:600])
    command("cluster", lake, "--method", "sides", "-o", out, **where)
    first = labels(out)
    np.save(lake / "2.npy", rows[600:])
    command("update", out, lake, "-o", out, "--overwrite", **where)
    found = np.concatenate([first, labels(out)])
    assert np.array_equal(found == found[0], (rows[:, 0] > 0) == (rows[0, 0] > 0))
