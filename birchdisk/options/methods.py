"""The table of methods. Each name is a module in methods/, which defines `METHOD`.

It is apart from them so that `--help` loads no library.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Listing(NamedTuple):
    options: tuple[str, ...]  # those that it takes and some other methods do not
    is_round: bool = True  # whether a cluster is the rows nearest one center, so that SSE judges it


METHODS = {
    "kmeans": Listing(("leaves", "refine", "init")),
    "ward": Listing(("leaves", "refine", "max_diameter")),
    "average": Listing(("leaves", "refine", "max_diameter")),
    "density": Listing(("min_cluster_size",), is_round=False),
    "graph": Listing((), is_round=False),
    "mixture": Listing((), is_round=False),
    "auto": Listing(()),
}
OPEN_METHOD = "auto"  # which chooses another, and records that
# Each implies the first method that has it.
IMPLYING_OPTIONS = ("min_cluster_size", "max_diameter", "init")


def methods_with(option: str) -> list[str]:
    return [name for name, listing in METHODS.items() if option in listing.options]


def method_of(options: Mapping[str, Any]) -> str:
    """The method that given or stored options name, or imply, or leave at its default."""
    if method := options.get("method"):
        return method
    if given := [name for name in IMPLYING_OPTIONS if options.get(name) is not None]:
        return methods_with(given[0])[0]
    is_open = options.get("n_clusters") in (None, "auto") and options.get("refine") in (None, 0, 1)
    return OPEN_METHOD if is_open else next(iter(METHODS))


def finds_round_clusters(options: Mapping[str, Any]) -> bool:
    return METHODS[method_of(options)].is_round
