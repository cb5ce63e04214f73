"""What a search for duplicates says of its result: its recall, its groups and other thresholds."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import numpy as np

from birchdisk.curation.comparison import Search
from birchdisk.curation.duplicates import Duplicates
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.curation_facts import DedupFacts, Pair, ShownRow, Threshold
from birchdisk.data.prepare.space import Space
from birchdisk.options.declaration import CurationOptions
from birchdisk.read import InputSource
from birchdisk.read.columns.kept import as_texts
from birchdisk.scratch.matches_file import MatchesFile
from birchdisk.text import shortened

_SIMILARITIES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.999, 1.0)
_DISTANCE_FACTORS = (0, 0.5, 0.75, 1.25, 1.5)
_N_LOOSER, _N_STRICTER, _N_PAIRS, _N_GROUPS = 2, 3, 8, 10
_SHOWN_CHARACTERS = 400
# Scaling a copy of a row to length 1 in float32 can move it by about 1e-7.
_ROUNDING_SQ = 1e-12


class Measure(NamedTuple):
    """Converts between a user's threshold and squared distances in the prepared space."""

    name: Literal["similarity", "distance"]
    threshold: float
    space: Space

    @classmethod
    def of(cls, options: CurationOptions, space: Space) -> Self:
        if options.within is None:
            return cls("similarity", options.similarity, space)
        return cls("distance", options.within, space)

    def radius_sq(self, value: float) -> float:
        if self.name == "similarity":
            return 2 - 2 * value + _ROUNDING_SQ
        slack_sq = 0 if self.space.keeps_magnitudes else _ROUNDING_SQ
        return self.space.bound(value, "diameter") ** 2 + slack_sq

    def values(self, distances_sq: Floats) -> Floats:
        if self.name == "similarity":
            return np.maximum(1 - distances_sq / 2, -1)
        return self.space.lengths(np.sqrt(distances_sq))

    def thresholds(self) -> list[float]:
        """Its own and a few others around it, from loose to strict."""
        if self.name == "distance":
            others = {float(f"{self.threshold * factor:.3g}") for factor in _DISTANCE_FACTORS}
            return sorted({self.threshold, *others}, reverse=True)
        looser = [one for one in _SIMILARITIES if one < self.threshold]
        stricter = [one for one in _SIMILARITIES if one > self.threshold]
        return [*looser[-_N_LOOSER:], self.threshold, *stricter[:_N_STRICTER]]


class _Pairs(NamedTuple):
    rows: Indices
    matches: Indices
    distances_sq: Floats

    def farthest_within(self, limit_sq: float, *others: "_Pairs") -> "_Pairs":
        joined = _Pairs(*map(np.concatenate, zip(self, *others, strict=True)))
        within = np.flatnonzero(joined.distances_sq <= limit_sq)
        if len(within) > _N_PAIRS:
            least = np.partition(joined.distances_sq[within], -_N_PAIRS)[-_N_PAIRS]
            within = within[joined.distances_sq[within] >= least]
        kept = within[np.lexsort((joined.rows[within], -joined.distances_sq[within]))[:_N_PAIRS]]
        return _Pairs._make(array[kept] for array in joined)


def dedup_facts(search: Search, found: Duplicates, measure: Measure, room_bytes: int) -> DedupFacts:
    source, audit, matches = search.job.source, found.audit, found.matches
    other = search.job.reference.source if search.job.reference else source
    own = np.concatenate([matches.read(0, 0), *(matches.read(row, row + 1) for row in audit.rows)])
    went, n_usable = own["row"] >= 0, source.n_rows - found.n_skipped
    rows_each, values = n_usable / max(len(audit.rows), 1), measure.thresholds()
    limits_sq = [measure.radius_sq(value) for value in values]
    counts, pairs = _dropped_within(matches, limits_sq)
    n_duplicates, n_missed = counts[values.index(measure.threshold)], audit.should_go & ~went
    for at, limit_sq in enumerate(limits_sq):
        if limit_sq != search.radius_sq:
            # Any other row with an earlier one so near would go, if that one were kept.
            more = (audit.distances_sq <= limit_sq) & ~(went & (own["distance_sq"] <= limit_sq))
            most = n_duplicates if limit_sq < search.radius_sq else n_usable
            counts[at] = min(counts[at] + round(rows_each * more.sum()), most)
            others = _Pairs(audit.rows[more], audit.partners[more], audit.distances_sq[more])
            pairs[at] = others.farthest_within(limit_sq, pairs[at])
    n_groups, largest, sizes = _largest_groups(matches, other.n_rows, room_bytes)
    shown_rows = _shown(source, (row for one in pairs for row in one.rows))
    shown_matches = _shown(other, [*largest, *(row for one in pairs for row in one.matches)])

    def listed(own: _Pairs) -> list[Pair]:
        measured = zip(measure.values(own.distances_sq).tolist(), *own[:2], strict=True)
        return [
            Pair(value=value, row=shown_rows[row], match=shown_matches[match])
            for value, row, match in measured
        ]

    n_due = n_duplicates + rows_each * n_missed.sum()
    return {
        "measure": measure.name,
        "threshold": measure.threshold,
        "duplicates": n_duplicates,
        "recall": float(n_duplicates / n_due) if n_due else 1.0,
        "rows_checked": len(audit.rows),
        "duplicates_checked": int(audit.should_go.sum()),
        "missed": int(n_missed.sum()),
        "buckets": found.router.n_buckets,
        "visits": found.router.n_visits,
        "against": [file._asdict() for file in other.files] if search.job.reference else None,
        "groups": n_groups,
        "largest_groups": [
            {"match": shown_matches[row], "duplicates": size}
            for row, size in zip(largest, sizes.tolist(), strict=True)
        ],
        "thresholds": [
            Threshold(value=value, duplicates=count, pairs=listed(shown))
            for value, count, shown in zip(values, counts, pairs, strict=True)
        ],
    }


def _dropped_within(matches: MatchesFile, limits_sq: list[float]) -> tuple[list[int], list[_Pairs]]:
    """For each limit, the number of duplicates within it of their match, and the farthest ones."""
    counts, none = [0] * len(limits_sq), np.empty(0, np.int64)
    pairs = [_Pairs(none, none, np.empty(0))] * len(limits_sq)
    for rows, records in matches.duplicates():
        piece = _Pairs(rows, records["row"], records["distance_sq"])
        for at, limit_sq in enumerate(limits_sq):
            counts[at] += int(np.count_nonzero(piece.distances_sq <= limit_sq))
            pairs[at] = pairs[at].farthest_within(limit_sq, piece)
    return counts, pairs


def _largest_groups(
    matches: MatchesFile, n_rows: int, room_bytes: int
) -> tuple[int, Indices, Indices]:
    """The number of rows that are some row's match, those that most often are, and how often."""
    n_groups, largest, sizes = 0, np.empty(0, np.int64), np.empty(0, np.int64)
    step = math.ceil(room_bytes / 64)
    for start in range(0, n_rows, step):
        counts = np.zeros(min(step, n_rows - start), np.int64)
        for _, records in matches.duplicates():
            places = records["row"] - start
            np.add.at(counts, places[(places >= 0) & (places < len(counts))], 1)
        n_groups += len(named := np.flatnonzero(counts))
        largest, sizes = np.r_[largest, start + named], np.r_[sizes, counts[named]]
        kept = np.argsort(-sizes, kind="stable")[:_N_GROUPS]
        largest, sizes = largest[kept], sizes[kept]
    return n_groups, largest, sizes


def _shown(source: InputSource, rows: Iterable[int]) -> dict[int, ShownRow]:
    """The start of the kept values and of the text of a few rows."""
    wanted = sorted(set(map(int, rows)))
    texts = source.texts_at(np.array(wanted, np.int64)) if source.text else [None] * len(wanted)
    return {
        row: {
            "row": row,
            "kept": {
                name: shortened(as_texts(value)[0], _SHOWN_CHARACTERS)
                for name, value in zip(source.kept, kept, strict=True)
            },
            "text": text and shortened(text, _SHOWN_CHARACTERS),
        }
        for row, kept, text in zip(wanted, source.kept_columns.each_of(wanted), texts, strict=True)
    }
