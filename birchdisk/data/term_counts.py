"""How many rows of each group have each word or two-word phrase."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Floats, Ids, Singles

_MAX_COUNTS = 2**19  # 6 MiB of a model


@dataclass(frozen=True)
class TermCounts:
    """A sparse matrix, ordered by group and then by term. The counts are estimates."""

    vocabulary: NDArray[np.uint8]  # the terms in UTF-8, a line each
    groups: Ids
    terms: Ids
    shares: Singles  # of the group's weight
    sizes: Floats  # the weight of each group

    @classmethod
    def summed(
        cls,
        names: list[str],
        groups: np.ndarray,
        terms: np.ndarray,
        counts: np.ndarray,
        sizes: np.ndarray,
    ) -> Self:
        """From counts in any order, which may repeat. Of too many, the least shares are dropped."""
        keys, places = np.unique(groups.astype(np.int64) * len(names) + terms, return_inverse=True)
        (groups, terms), counts = np.divmod(keys, max(len(names), 1)), np.bincount(places, counts)
        kept = np.flatnonzero(counts)
        if len(kept) > _MAX_COUNTS:
            shares = counts[kept] / sizes[groups[kept]]
            totals = np.bincount(terms, counts)[terms[kept]]
            kept = np.sort(kept[np.lexsort((-totals, -shares))[:_MAX_COUNTS]])
        used, terms = np.unique(terms[kept], return_inverse=True)
        vocabulary = "\n".join(names[term] for term in used.tolist()).encode()
        return cls(
            np.frombuffer(vocabulary, np.uint8),
            groups[kept].astype(np.int32),
            terms.astype(np.int32),
            (counts[kept] / sizes[groups[kept]]).astype(np.float32),
            sizes,
        )

    @property
    def names(self) -> list[str]:
        return self.vocabulary.tobytes().decode().splitlines()

    @property
    def counts(self) -> Floats:
        return self.shares * self.sizes[self.groups]

    def regrouped(self, groups: Ids, n_groups: int) -> Self:
        """Each group's counts go to the one that `groups` names, or with -1 are dropped."""
        kept = groups[self.groups] >= 0
        sizes = np.bincount(groups + 1, self.sizes, n_groups + 1)[1:]
        counts = groups[self.groups][kept], self.terms[kept], self.counts[kept]
        return self.summed(self.names, *counts, sizes)

    def plus(self, other: Self, factors: np.ndarray) -> Self:
        """These counts, and those of other rows, times a factor for each group."""
        numbers = {name: number for number, name in enumerate(self.names)}
        renumbered = np.array([numbers.setdefault(name, len(numbers)) for name in other.names], int)
        return self.summed(
            list(numbers),
            np.r_[self.groups, other.groups],
            np.r_[self.terms, renumbered[other.terms]],
            np.r_[self.counts, factors[other.groups] * other.counts],
            self.sizes + factors * other.sizes,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"text_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        own = {k.removeprefix("text_"): v for k, v in arrays.items() if k.startswith("text_")}
        return cls(**own) if own else None
