"""How many rows of each group have each word or two-word phrase."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Floats, Ids, Indices, Singles

_MOST_COUNTS = 2**19  # 6 MiB of a model


@dataclass(frozen=True)
class TermCounts:
    """A sparse matrix, ordered by group and then by term. The counts are estimates."""

    vocabulary: NDArray[np.uint8]  # the terms in UTF-8, a line each
    groups: Ids
    terms: Ids
    counts: Singles
    n_rows: Floats  # of each group

    @classmethod
    def summed(
        cls,
        names: list[str],
        groups: np.ndarray,
        terms: np.ndarray,
        counts: np.ndarray,
        n_rows: np.ndarray,
    ) -> Self:
        """From counts in any order, which may repeat. Of too many, the least shares are dropped."""
        keys, places = np.unique(groups.astype(np.int64) * len(names) + terms, return_inverse=True)
        (groups, terms), counts = np.divmod(keys, max(len(names), 1)), np.bincount(places, counts)
        kept = np.flatnonzero(counts)
        if len(kept) > _MOST_COUNTS:
            shares = counts[kept] / n_rows[groups[kept]]
            totals = np.bincount(terms, counts)[terms[kept]]
            kept = np.sort(kept[np.lexsort((-totals, -shares))[:_MOST_COUNTS]])
        used, terms = np.unique(terms[kept], return_inverse=True)
        vocabulary = "\n".join(names[term] for term in used.tolist()).encode()
        return cls(
            np.frombuffer(vocabulary, np.uint8),
            groups[kept].astype(np.int32),
            terms.astype(np.int32),
            counts[kept].astype(np.float32),
            n_rows,
        )

    @property
    def names(self) -> list[str]:
        return self.vocabulary.tobytes().decode().splitlines()

    def regrouped(self, old: np.ndarray, new: np.ndarray, shares: Floats, n_groups: int) -> Self:
        """Each group in `new` gets a share of the rows of the group beside it in `old`."""
        bounds = np.searchsorted(self.groups, np.arange(len(self.n_rows) + 1))
        lengths = np.diff(bounds)[old]
        at = _runs(bounds[old], lengths)
        counts = self.counts[at] * shares.repeat(lengths)
        n_rows = np.bincount(new, self.n_rows[old] * shares, n_groups)
        return self.summed(self.names, new.repeat(lengths), self.terms[at], counts, n_rows)

    def plus(self, other: Self, factor: float) -> Self:
        """These counts, and `factor` times those of other rows in the same groups."""
        numbers = {name: number for number, name in enumerate(self.names)}
        renumbered = np.array([numbers.setdefault(name, len(numbers)) for name in other.names], int)
        return self.summed(
            list(numbers),
            np.r_[self.groups, other.groups],
            np.r_[self.terms, renumbered[other.terms]],
            np.r_[self.counts, factor * other.counts],
            self.n_rows + factor * other.n_rows,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"text_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        own = {k.removeprefix("text_"): v for k, v in arrays.items() if k.startswith("text_")}
        return cls(**own) if own else None


def _runs(starts: Indices, lengths: Indices) -> Indices:
    """The ranges with these starts and lengths, one after another."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
