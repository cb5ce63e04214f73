"""What a method must provide, so that the engine can plan for it and run it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Preparation
from birchdisk.data.summary import Summary
from birchdisk.model.model import Model
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.sample_file import Sample
from birchdisk.system.threads import ThreadPool


class Needs(NamedTuple):
    """What a method asks of the memory plan."""

    useful_entries: int  # more in the tree would not improve the clusters
    least_entries: int  # fewer could not give them
    most_clusters: int  # that it finds under `-k auto`


class Clustering(NamedTuple):
    model: Model
    k_choice: dict[str, Any] | None
    notes: list[str]
    far_groups: CFTable  # those that got no cluster, and so move no center


class KeptPolish(NamedTuple):
    summary: Summary  # for the global step: `earlier`, and the new rows' entries
    earlier: CFTable  # the model's clusters


@dataclass(frozen=True)
class Method(ABC):
    options: ClusteringOptions
    width: int  # of a prepared row

    labels_by_entries: ClassVar[bool] = False  # and not by one center for each cluster

    @abstractmethod
    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        """For a model of `n_rows`, whose tree takes in `n_to_summarize` rows and entries."""

    @abstractmethod
    def fit(
        self,
        summary: Summary,
        preparation: Preparation,
        threads: ThreadPool,
        start: Floats | None = None,
    ) -> Clustering:
        """Cluster the summary's features. A method may go on from the centers `start`."""

    @property
    def pages_entries(self) -> bool:
        """Whether the entries wait on disk while it works."""
        return False

    @property
    def polishes(self) -> bool:
        """Whether the first scan should keep a sample of the rows for `polish`."""
        return False

    def polish(
        self,
        found: Clustering,
        sample: Sample,
        threads: ThreadPool,
        temp_folder: Path | None = None,
        earlier: CFTable | None = None,
    ) -> Model:
        """Improve the clusters on the sample. `earlier` stands for rows that it does not cover."""
        return found.model

    def keep_polish(
        self, model: Model, summary: Summary, new: Summary | None, threads: ThreadPool
    ) -> KeptPolish | None:
        """What to cluster in place of `summary`, if a polished `model` is a sharper one."""
        return None

    def step(self, model: Model, new: Summary, fade: float, threads: ThreadPool) -> Model | None:
        """`model` with a few new rows added, or None if the whole summary must be clustered."""
        return None


def largest_first(clusters: CFTable) -> Indices:
    """In single precision, so that rounding does not decide between equal sizes."""
    return np.argsort(-clusters.weight.astype(np.float32), kind="stable")
