"""What a method must provide, so that the engine can plan for it and run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from birchdisk.algorithms.choose_k import Choice
from birchdisk.data.arrays import Floats
from birchdisk.data.preparation import Preparation
from birchdisk.data.summary import Summary
from birchdisk.model.clusters import Clusters
from birchdisk.model.model import Model
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.sample_file import Sample
from birchdisk.system.threads import ThreadPool

WIDE_FEATURES = 64  # from here on, rows are taken for embeddings or images
FIT_BYTES_PER_ENTRY = 400  # of labels, distances and orders, besides the entry itself


class Needs(NamedTuple):
    """What a method asks of the memory plan and of the first scan."""

    useful_entries: int  # more in the tree would not improve the clusters
    least_entries: int  # fewer could not give them
    most_clusters: int  # that it finds under `-k auto`
    sampled_rows: int = 0  # that it wants besides their summary
    labels_by_entries: bool = False  # and not by one center for each cluster
    can_approximate: bool = True  # whether `--approximate` can quicken its labels


class Footprint(NamedTuple):
    """The bytes that the engine holds for a tree of some size, whatever the method."""

    n_entries: int
    entries: int
    spilled: int  # the outliers beside the entries
    centers: int
    examples: int
    scanning: int  # during the first scan; 0 if the summary is given
    finishing: int  # while the tree becomes a summary
    labeling: int  # during the last scan
    merges: bool  # whether summaries are merged, or an earlier one is held beside the new


def prototype_bytes(feature_bytes: int) -> int:
    """What an entry takes if rows are labeled by it: eight copies, and its part of a hierarchy."""
    return 8 * feature_bytes + 600


class Problem(NamedTuple):
    """What is to be clustered. A method needs only the first two, and may gain from the rest."""

    summary: Summary
    preparation: Preparation
    sample: Sample | None = None  # of the rows, or of the `new` ones if there is an `earlier` model
    start: Floats | None = None  # centers to go on from
    keeps_numbers: bool = False  # whether each cluster takes the number of its `start`
    # Multiplications for moving centers far, in place of `--effort`'s. With 0, none strays.
    search_effort: float | None = None
    earlier: Model | None = None  # some or all of whose rows are in the summary
    new: Summary | None = None  # of the other rows
    # The share of its weight that `earlier` keeps. None if it lost rows or the options changed, so
    # that its clusters cannot simply take in the new rows.
    fade: float | None = None
    may_grow: bool = False  # whether the earlier clusters should stay, and new ones may join them
    keeps_k: bool = False  # whether none may join, as an update was given its own -k
    folder: Path = Path()  # for temporary files


class Clustering(NamedTuple):
    clusters: Clusters
    notes: Sequence[str] = ()
    k_choice: dict[str, Any] | None = None
    polish: Callable[[Path], Clusters] | None = None  # improves them, given a temporary folder
    keeps_ids: bool = False  # they are the earlier model's, and need no matching
    numbered_like: Floats | None = None  # each is to take the number of its match among these
    method: str = ""  # that was used, if the options left the choice open


class Proposal(NamedTuple):
    """What a method offers when k is open. Only the one that is taken has to be finished."""

    choice: Choice
    finish: Callable[[], Clustering]


@dataclass(frozen=True)
class Method(ABC):
    options: ClusteringOptions
    width: int  # of a prepared row

    @abstractmethod
    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        """For a model of `n_rows`, whose tree takes in `n_to_summarize` rows and entries."""

    def peak_bytes(self, held: Footprint) -> int:
        """The most that any phase holds. This allows `fit` ten tables of centers."""
        fitting = FIT_BYTES_PER_ENTRY * held.n_entries + 10 * held.centers + held.examples
        if held.merges:
            return 4 * held.entries + max(held.scanning, fitting)
        return max(held.scanning, held.finishing, fitting + 2 * (held.entries + held.spilled))

    @abstractmethod
    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        """Find the clusters, the largest first."""
