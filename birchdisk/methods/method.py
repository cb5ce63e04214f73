"""What a method must provide, so that the engine can plan for it and run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from birchdisk.algorithms.choose_k import Choice
from birchdisk.algorithms.new_groups import Groups
from birchdisk.data.arrays import Floats
from birchdisk.data.prepare.preparation import Preparation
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


class Update(NamedTuple):
    """How the rows to be clustered follow from those of an earlier model."""

    model: Model  # some or all of whose rows are in the summary
    new: Summary | None = None  # of the other rows
    # The share of its weight that the model keeps. None if it lost rows or the options changed, so
    # that only the summary knows which rows are left.
    fade: float | None = 1.0
    keeps_clusters: bool = False  # whether the model's clusters should stay, under their ids
    may_add: bool = False  # whether new clusters may join them
    reports_drift: bool = False  # whether to record emerging groups, and to keep levels and terms

    @property
    def sizes(self) -> Floats:
        """The earlier clusters' weights after decay. Rows that have left are not subtracted."""
        return self.model.sizes * (1 if self.fade is None else self.fade)


class Problem(NamedTuple):
    """What is to be clustered. A method needs only the first two, and may gain from the rest."""

    summary: Summary
    preparation: Preparation
    sample: Sample | None = None  # of the rows, or of the `new` ones if there is an `earlier` model
    start: Floats | None = None  # centers to go on from
    keeps_numbers: bool = False  # whether each cluster takes the number of its `start`
    # Multiplications for moving centers far, in place of `--effort`'s. With 0, none strays.
    search_effort: float | None = None
    update: Update | None = None
    matched_method: str = ""  # that of the model whose ids the clusters are to take
    folder: Path = Path()  # for temporary files

    @property
    def earlier(self) -> Model | None:
        return self.update.model if self.update else None

    @property
    def new(self) -> Summary | None:
        return self.update.new if self.update else None


class Clustering(NamedTuple):
    clusters: Clusters
    notes: Sequence[str] = ()
    k_choice: dict[str, Any] | None = None
    polish: Callable[[Path], Clusters] | None = None  # improves them, given a temporary folder
    waiting: Groups | None = None  # an update's groups that are still too small for an id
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

    @property
    def given_k(self) -> int:
        """The number of clusters that was asked for, or 0."""
        return self.options.n_clusters if isinstance(self.options.n_clusters, int) else 0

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

    def update(self, problem: Problem, update: Update, threads: ThreadPool) -> Clustering | None:
        """Keep the earlier clusters and their ids, with the new rows and any new clusters.

        With None, the summary is clustered anew by `fit`, and the ids are matched.
        """
        return None


def structure_notes(k_choice: dict[str, Any] | None) -> list[str]:
    """Say so if k was to be chosen, and none stood out."""
    if not k_choice or k_choice["structure"]:
        return []
    other = "" if "methods" in k_choice else ", or try --method auto"
    return [
        "The data shows no clear cluster structure: no k stands out, so clusters can only divide "
        f"it up. Give the -k that suits your purpose{other}."
    ]
