"""Gathering small items into runs that are worth handling at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def gathered(
    items: Iterable[Item], size_of: Callable[[Item], int], n_bytes: int
) -> Iterator[list[Item]]:
    """Runs of the items, each of which ends as soon as it has `n_bytes`."""
    run, held_bytes = [], 0
    for item in items:
        run.append(item)
        if (held_bytes := held_bytes + size_of(item)) >= n_bytes:
            yield run
            run, held_bytes = [], 0
    if run:
        yield run
