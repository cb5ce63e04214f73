"""The graph of `--method graph`: how often two entries are among the same row's nearest."""

from typing import NamedTuple

from birchdisk.data.arrays import Floats, Ids

MAX_LINKS = 32  # of an entry. Its weaker ones change no community, and would slow the search.


class Links(NamedTuple):
    """Each entry's strongest links. Those of separate rows add up."""

    ends: Ids  # (n_entries, MAX_LINKS)
    strengths: Floats  # in units of weight; 0 where there is no link
