"""Learning the principal components of a sparse or very wide input, and projecting its rows.

The input is read twice: for a sample, from which the components are learned, and to project every
row. The projected rows wait in the work folder, as converted CSV does, and all scans read those.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.components import are_usable, cleaned, learn, learning_bytes, project
from birchdisk.data.arrays import Rows
from birchdisk.data.components import MAX_COLUMNS, Components, Recipe
from birchdisk.data.source import Transform
from birchdisk.data.sparse_rows import SparseRows
from birchdisk.read.part import Part
from birchdisk.read.sparse.wide_rows import WideRows
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ONE_THREAD, ThreadPool, read_ahead

_SAMPLED_ROWS, _SAMPLED_CELLS = 2**17, 2**25  # at most
_NOTABLE_LOSS = 0.1  # of the cells
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and follow no cycle of the rows


class Projector(Transform):
    """Learns and projects when first asked, so that a run is planned before any row is read."""

    def __init__(
        self, rows: WideRows, recipe: Recipe, known: Components | None, seed: int, folder: Path
    ) -> None:
        self.rows, self.recipe, self.components, self.learns = rows, recipe, known, not known
        self._seed, self._folder, self.paths = seed, folder, dict[str, str]()
        self.changes_rows, self.standardizes = True, recipe.standardizes
        self.record = np.dtype([("hash", "i8"), ("row", "f4", (recipe.n_features,))])
        self._have_counts: set[bool] = set()  # for each file, by its first rows
        self._n_cells = np.zeros(2, np.int64)  # that were projected, and that had no axis

    def settled_options(self, scale: str) -> dict[str, Any]:
        recipe = self.recipe
        options: dict[str, Any] = {"project": recipe.n_components or "none"}
        options["scale"] = "standard" if recipe.standardizes or scale == "standard" else "none"
        options |= {"counts": recipe.counts} if recipe.counts else {}
        return options | ({"metric": "cosine"} if recipe.by_direction else {})

    def held_bytes(self) -> int:
        """Known axes are counted with their model."""
        return self.recipe.n_bytes // (1 if self.learns else 2)

    def preparing_bytes(self, available_bytes: int) -> int:
        reading_bytes = self.rows.reading_bytes(available_bytes)
        return max(reading_bytes, learning_bytes(self.recipe) if self.learns else 0)

    def centers(self, rows: Rows) -> Rows:
        assert self.components
        found = project(SparseRows.of_dense(rows), self.components, "--init", ONE_THREAD)
        return np.concatenate([one.points for one in found])

    def prepare(self, parts: Sequence[Part], threads: ThreadPool, progress: Progress) -> None:
        if not (parts := [part for part in parts if part.file.path not in self.paths]):
            return
        self.learned(progress)
        with progress.phase("project", sum(part.n_rows for part in parts)):
            for part in parts:
                self.paths[part.file.path] = self._projected(part, threads, progress.advance)
        for note in () if self.learns else self.warnings():  # now, since a gate may stop the run
            progress.say(note)

    def warnings(self) -> list[str]:
        return [note for note in (self._loss_note(), self._counts_note()) if note]

    def _counts_note(self) -> str | None:
        if not self.components:
            return None
        had_counts, counts = bool(self.components.had_counts[0]), self.recipe.counts
        if not self.learns and (not had_counts) in self._have_counts:
            return (
                f"The model was made from {'raw counts' if had_counts else 'weighted values'}, and "
                "these rows seem not to be. Prepare them as its own rows were."
            )
        if self.learns and counts and not had_counts:
            return (
                f"These values have fractions, so --counts {counts} may have weighted them twice. "
                "If so, leave it out, or name the raw counts, as with --dataset layers/counts."
            )
        if self.learns and had_counts and self.rows.is_sparse and not counts:
            return (
                "These look like raw counts, which cluster better when weighted: add --counts "
                "tfidf for terms, or --counts lognorm for genes."
            )
        return None

    def _loss_note(self) -> str | None:
        n_cells, n_unknown = self._n_cells.tolist()
        if n_unknown <= _NOTABLE_LOSS * n_cells:
            return None
        remedy = "If they are a new topic, birchdisk cluster --match learns its columns."
        if self.learns:
            remedy = f"They use at most {MAX_COLUMNS:,}, and only those that a sample has."
        return (
            f"{n_unknown / n_cells:.0%} of the cells that are not zero lie in columns that the "
            f"components do not use, and so were ignored. {remedy}"
        )

    def learned(self, progress: Progress) -> Components:
        kernels.load()
        if self.components is None:
            with progress.phase("components", self.rows.n_rows):
                self.components = self._learn(progress.advance)
        return self.components

    def _learn(self, advance: Callable[[int], None]) -> Components:
        with tempfile.TemporaryFile(dir=self._folder) as file:
            lengths = []
            for rows in self._sample(advance):
                file.writelines(array.data for array in rows.arrays)
                lengths.append([len(array) for array in rows.arrays])

            def sample() -> Iterator[SparseRows]:
                file.seek(0)
                for own in lengths:
                    arrays = list(map(np.empty, own, ("i8", "i4", "f8")))
                    for array in arrays:
                        file.readinto(array.data)
                    yield SparseRows(arrays[0], arrays[1], arrays[2], self.recipe.width)

            return learn(sample, self.recipe, self.rows.column_names(), self._seed)

    def _sample(self, advance: Callable[[int], None]) -> Iterator[SparseRows]:
        """Complete rows, spread evenly. The cells of those before it set a row's chance."""
        n_before = n_cells = 0
        for part in self.rows.parts:
            for rows in self.rows.of(part):
                numbers = n_before + 1 + np.arange(len(rows))
                mean_cells = (n_cells + rows.starts[1:] + 1) / numbers
                chances = np.minimum(_SAMPLED_ROWS, _SAMPLED_CELLS / mean_cells) / self.rows.n_rows
                n_before, n_cells = n_before + len(rows), n_cells + int(rows.starts[-1])
                advance(len(rows))
                rows = rows.take(np.flatnonzero(numbers * _GOLDEN_RATIO % 1 < chances))
                rows = cleaned(rows, self.recipe, part.file.path)
                if not (usable := are_usable(rows, self.recipe)).all():
                    rows = rows.take(np.flatnonzero(usable))
                if len(rows):
                    yield rows

    def _projected(self, part: Part, threads: ThreadPool, advance: Callable[[int], None]) -> str:
        assert self.components
        with (
            tempfile.NamedTemporaryFile(
                prefix="projected-", dir=self._folder, delete=False
            ) as file,
            closing(self.rows.of(part)) as pieces,
            closing(read_ahead(pieces, 1, threads)) as ahead,
        ):
            for at, rows in enumerate(ahead):
                if not at:
                    self._have_counts.add(rows.has_counts)
                for points, hashes, n_cells in project(
                    rows, self.components, part.file.path, threads
                ):
                    records = np.empty(len(hashes), self.record)
                    records["row"], records["hash"] = points, hashes
                    self._n_cells += n_cells.sum(axis=0)
                    file.write(records.view(np.uint8).data)
                advance(len(rows))
        return file.name
