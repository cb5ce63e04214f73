"""Searching a scan's rows for the matches of some queries that are held in memory."""

from typing import NamedTuple

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.curation.buckets import Router
from birchdisk.curation.matching import NO_MATCH, InvertedLists, Queries, Radius
from birchdisk.data.arrays import Floats, Ids, Indices, Rows
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.data.source import Block
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.write.labels.row_hashes import hash_features

_COMPARED_ROWS = 256


class Searched(NamedTuple):
    matches: Indices
    distances_sq: Floats
    n_wanted: Ids
    partners: Rows  # if the search `finds_beyond`: each one's first match, or else its nearest row


class SearchCollector(Collector[Searched]):
    """The queries visit their `buckets`, and the scanned rows go to their homes by `router`."""

    def __init__(
        self,
        queries: NumberedRows,
        buckets: Buckets,
        router: Router,
        radius: Radius,
        piece_rows: int,
        *,
        only_earlier: bool,
        n_wanted: int,
        finds_beyond: bool = False,
    ) -> None:
        self._rows, self._buckets, self._router, self._radius = queries, buckets, router, radius
        self._piece_rows, self._n_wanted = piece_rows, n_wanted
        self._only_earlier, self._finds_beyond = only_earlier, finds_beyond

    def start(self, context: ScanContext) -> None:
        self._threads, self._waiting = context.threads, list[NumberedRows]()
        self._queries = Queries(
            self._rows,
            self._buckets,
            self._radius,
            context.threads,
            only_earlier=self._only_earlier,
            n_wanted=self._n_wanted,
            finds_beyond=self._finds_beyond,
        )
        self._visits = self._queries.visits()
        partners = np.zeros_like(self._rows.rows[: len(self._rows) * self._finds_beyond])
        self._state = Searched(*self._queries.found, partners)

    def add(self, batch: Batch) -> None:
        self._waiting.append(
            NumberedRows.of(batch.prepared, batch.first_row, self._rows.rows.dtype)
        )
        if sum(map(len, self._waiting)) >= self._piece_rows:
            self._search_waiting()

    def _search_waiting(self) -> None:
        if not sum(map(len, self._waiting)):
            return
        rows, self._waiting, router = NumberedRows.joined(self._waiting), [], self._router
        rows = _without_copies(rows)
        homes = router.nearest(rows.rows, router.n_homes, self._threads)
        lists = InvertedLists(rows, homes, router.n_buckets, self._radius)
        had_none = self._state.n_wanted == self._n_wanted
        self._queries.search(lists.with_all_rows(self._threads), *self._visits)
        if self._finds_beyond:
            matches = self._state.matches
            are_new = had_none & (matches >= rows.numbers[0]) & (matches != NO_MATCH)
            places = np.searchsorted(rows.numbers, matches[are_new])
            self._state.partners[are_new] = rows.rows[places]

    def merge(self, result: Searched) -> None:
        own = self._state
        is_nearer = (result.distances_sq < own.distances_sq) | (own.matches == NO_MATCH)
        taken = is_nearer & (own.n_wanted > 0)
        own.matches[taken] = result.matches[taken]
        own.distances_sq[taken] = result.distances_sq[taken]
        if self._finds_beyond:
            taken &= own.n_wanted == self._n_wanted
            own.partners[taken] = result.partners[taken]
        own.n_wanted[:] -= self._n_wanted - result.n_wanted

    def result(self) -> Searched:
        self._search_waiting()
        return self._state

    def snapshot(self) -> Snapshot:
        """Rows that wait are saved too: to search them now could end a search elsewhere."""
        arrays = {name: [array] for name, array in self._state._asdict().items()}
        arrays |= {
            name: [getattr(one, name) for one in self._waiting] for name in ("rows", "numbers")
        }
        return {}, dict(arrays)

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._waiting = list(map(NumberedRows, arrays["rows"], arrays["numbers"]))
        for name, array in self._state._asdict().items():
            array[:] = next(arrays[name])


def _without_copies(rows: NumberedRows) -> NumberedRows:
    """Leave out each exact copy of an earlier row. It could never be the match that is named."""
    hashes = hash_features(Block(rows.rows, None))
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[groups] != np.arange(len(rows)))
    are_new = np.ones(len(rows), np.bool_)
    for piece in np.array_split(later, len(later) // _COMPARED_ROWS + 1):
        are_new[piece] = (rows.rows[piece] != rows.rows[firsts[groups[piece]]]).any(axis=1)
    return rows if are_new.all() else rows[are_new]
