"""What each `--effort` lets k-means spend. docs/vector-index.md has what they cost and gain."""

from typing import NamedTuple


class Effort(NamedTuple):
    search: float  # multiplications for the local search over the entries; 2e10 take about 0.2 s
    # Polishing makes up for a coarse tree in less time than a fine one takes. Such a tree gets
    # this many values, within a least number of entries in all and for each cluster.
    # At a small k, the tree may have half of `least_entries`.
    tree_values: int
    least_entries: int
    entries_per_cluster: int
    # The mean of m sampled rows adds 1/m to their cluster's SSE.
    rows_per_cluster: int
    least_rows: int  # in the sample, which few clusters can afford; fewer if they are very wide
    n_candidates: int  # the nearest centers that a sampled row may move among
    recall: float  # the share of the rows whose candidates should include the very nearest
    spares_from: int  # sampled rows a cluster: early rounds then have spare centers too
    # Threshold accepting (Dueck and Scheuer): early sweeps allow slightly bad moves, which gains
    # 0.1 to 0.2%. In units of 1 / sqrt(features), as a row's distances to its candidates differ.
    slacks: tuple[float, ...]
    last_slacks: tuple[float, ...]  # after earlier rounds, more sweeps would gain under 0.1%


EFFORTS = {
    "best": Effort(
        search=2e10,
        tree_values=2**20,
        least_entries=2048,
        entries_per_cluster=3,
        rows_per_cluster=256,
        least_rows=2**16,
        n_candidates=8,
        recall=0.98,
        spares_from=24,
        slacks=(0.4, 0.3, 0.2, 0.1, 0, 0),
        last_slacks=(0.4, 0.25, 0.1, 0),
    ),
    "fast": Effort(
        search=2e9,
        tree_values=2**15,
        least_entries=512,
        entries_per_cluster=2,
        rows_per_cluster=46,  # from 48, polishing would take a second round
        least_rows=2**15,
        n_candidates=4,
        recall=0.95,
        spares_from=48,
        slacks=(0.3, 0),
        last_slacks=(0.3, 0),
    ),
}
