"""Finding each row's match: an earlier row that is kept, or a row of a reference.

A first scan draws a sample, and a second searches all rows for its matches. Those pairs decide how
many buckets a row visits. The last scan takes as many rows at a time as the memory holds.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birchdisk.collectors.scan import Scan
from birchdisk.curation.buckets import Router, calibrated, trained_centers
from birchdisk.curation.comparison import (
    ENOUGH_MATCHES,
    AgainstReference,
    AmongKept,
    Comparison,
    Search,
    Setup,
)
from birchdisk.curation.drawing import draw, numbered
from birchdisk.curation.matching import NO_MATCH, Radius
from birchdisk.curation.partial_distances import quickest_width
from birchdisk.curation.search_collector import SearchCollector, Searched
from birchdisk.data.arrays import Flags, Floats, Indices, Rows
from birchdisk.data.numbered_rows import NumberedRows
from birchdisk.engine.job import PRODUCTS_PER_MINUTE
from birchdisk.engine.runtime import Runtime
from birchdisk.scratch.matches_file import MatchesFile
from birchdisk.scratch.sample_file import Sample

_NOTABLE_MINUTES = 5


class Audit(NamedTuple):
    """What an exact search has found for a sample of the rows."""

    rows: Indices
    partners: Indices  # each one's nearest earlier row, kept or not; NO_MATCH for the first
    distances_sq: Floats
    should_go: Flags  # whether it matches an earlier row that is kept, or one of the reference


class Duplicates(NamedTuple):
    matches: MatchesFile
    audit: Audit
    router: Router
    n_skipped: int
    n_scans: int  # of the input and the reference together


def find_duplicates(
    search: Search, runtime: Runtime, folder: Path, resources: ExitStack
) -> Duplicates:
    plan, preparation, threads = search.plan, search.preparation, runtime.threads
    sample, n_skipped = draw(
        search.job, runtime, preparation, plan.kind, plan.n_drawn / plan.n_rows, folder
    )
    step = -(-max(sample.n_rows, 1) // plan.n_audited)
    empty = NumberedRows(np.empty((0, preparation.width), plan.kind.dtype), np.empty(0, np.int64))
    audited = NumberedRows.joined([empty, *_every(sample, step, held_out=True)])
    radius = Radius.for_rows_like(audited.rows, search.radius_sq)
    exact = _exact_search(search, runtime, audited, radius)

    def training_rows() -> Iterator[Rows]:
        return (piece.rows for piece in _every(sample, step, held_out=False))

    with runtime.progress.phase("cluster"):
        router, space = Router(np.zeros((1, preparation.width))), preparation.space
        if plan.n_buckets > 1 and step > 1:
            centers = trained_centers(training_rows, plan.n_buckets, radius, space, threads)
            # An exact copy is found in any case, and so says nothing of the visits needed.
            has_partner = (exact.matches != NO_MATCH) & (exact.partners != audited.rows).any(axis=1)
            pairs = audited.rows[has_partner], exact.partners[has_partner]
            router = calibrated(centers, pairs, radius, space, threads)
            radius = radius.on_leading(quickest_width(audited.rows, router, radius, threads))
    if (minutes := plan.n_products(router) / PRODUCTS_PER_MINUTE) > _NOTABLE_MINUTES:
        runtime.progress.say(
            f"each row visits {router.n_visits:,} of {router.n_buckets:,} buckets, which takes up "
            f"to {minutes:,.0f} minutes of processor time; a stricter threshold needs fewer"
        )
    should_go = exact.distances_sq <= radius.squared
    setup = Setup(search, runtime, router, radius)
    comparison: Comparison
    if search.job.reference:
        comparison = AgainstReference(setup, folder, resources)
        comparison.run()
    else:  # a match counts only if it is kept, which the comparison has yet to show
        suspects = audited[should_go]
        comparison = AmongKept(setup, folder, resources, suspects)
        comparison.run()
        should_go = np.isin(audited.numbers, comparison.confirmed_suspects())
    audit = Audit(audited.numbers, exact.matches, exact.distances_sq, should_go)
    return Duplicates(comparison.matches, audit, router, n_skipped, comparison.n_scans)


def _every(sample: Sample, step: int, held_out: bool) -> Iterator[NumberedRows]:
    """Every so many of the sampled rows, or all the others."""
    position = 0
    for piece in numbered(sample):
        yield piece[(np.arange(position, position + len(piece)) % step == 0) == held_out]
        position += len(piece)


def _exact_search(
    search: Search, runtime: Runtime, audited: NumberedRows, radius: Radius
) -> Searched:
    searching = SearchCollector(
        audited,
        audited.in_one_bucket(),
        Router(np.zeros((1, 0))),
        radius,
        piece_rows=0,
        only_earlier=search.job.reference is None,
        n_wanted=ENOUGH_MATCHES,
        finds_beyond=True,
    )
    scan = Scan("audit", [searching], search.preparation, saves_its_end=True)
    return runtime.scan(scan, search.job.reference or search.job).of(searching)
