"""Searching a scan's rows for the matches of some queries that are held in memory."""

from typing import NamedTuple

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.curation.buckets import Router
from birchdisk.curation.matching import NO_MATCH, InvertedLists, Queries, Radius
from birchdisk.data.arrays import Floats, Ids, Indices, Rows
from birchdisk.data.numbered_rows import Buckets, NumberedRows
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot


class Searched(NamedTuple):
    matches: Indices
    distances_sq: Floats
    n_wanted: Ids
    partners: Rows  # the matches themselves, if the search `finds_beyond`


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
        homes = router.nearest(rows.rows, router.n_homes, self._threads)
        lists = InvertedLists(rows, homes, router.n_buckets, self._radius)
        self._queries.search(lists.with_all_rows(self._threads), *self._visits)
        if self._finds_beyond:
            matches = self._state.matches
            are_new = (matches >= rows.numbers[0]) & (matches != NO_MATCH)
            places = np.searchsorted(rows.numbers, matches[are_new])
            self._state.partners[are_new] = rows.rows[places]

    def merge(self, result: Searched) -> None:
        own = self._state
        is_nearer = (result.distances_sq < own.distances_sq) | (own.matches == NO_MATCH)
        taken = is_nearer & (own.n_wanted > 0)
        own.matches[taken] = result.matches[taken]
        own.distances_sq[taken] = result.distances_sq[taken]
        own.n_wanted[:] -= self._n_wanted - result.n_wanted
        if self._finds_beyond:
            own.partners[taken] = result.partners[taken]

    def result(self) -> Searched:
        self._search_waiting()
        return self._state

    def snapshot(self) -> Snapshot:
        return {}, {name: [array] for name, array in self.result()._asdict().items()}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        for name, array in self._state._asdict().items():
            array[:] = next(arrays[name])
