"""What an update reads, and which partial summaries it keeps, makes again or subtracts from.

The rows that one update takes from one partition have a summary of their own, and those of the
first run share one. When rows leave, the model's summary is merged anew from these.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from birchdisk.data.summary import Summary
from birchdisk.model.seen import BASE, SeenFile
from birchdisk.nightly.changes import Changes
from birchdisk.nightly.order import newest
from birchdisk.nightly.recognition import grouped


class PartitionScan(NamedTuple):
    """Files that are summarized together."""

    name: str  # of their partition
    paths: tuple[str, ...]
    is_new: bool  # and not only read again
    held_in: str
    fade: float


@dataclass(frozen=True)
class Schedule:
    seen: list[SeenFile]  # as the updated model will list them
    readings: list[PartitionScan]
    kept: set[str]  # the partial summaries that stay
    subtracted: dict[str, list[SeenFile]]  # the files whose rows leave some of those
    merges_anew: bool
    lost: list[SeenFile]  # whose summaries cannot be made again, so the whole one is the only base


def make_schedule(
    changes: Changes,
    window: int,
    order: str | None,
    update: int,
    is_readable: Callable[[SeenFile], bool],
    may_return: Callable[[SeenFile], bool],
    load: Callable[[str], Summary | None],
) -> Schedule:
    """`may_return` judges an expired file, and `load` gives a partial summary, if intact."""
    files = {file.number: file for file in (*changes.staying, *changes.taken)}
    new = {file.number for file in changes.taken}
    with_rows = [file for file in files.values() if file.has_rows]
    inside = newest(with_rows, window, order)

    leaving, unread, held = [file for file in changes.removed if file.has_weight], [], []
    for file in with_rows:
        if file.unit not in inside:
            files[file.number] = file._replace(state="expired", held_in=BASE)
            leaving += [file] if file.has_weight and file.number not in new else []
        elif file.number in new or (file.state == "expired" and may_return(file)):
            unread.append(file)
        elif file.has_weight:
            held.append(file)

    holders, losses = _by_holder(held), _by_holder(leaving)

    def is_read_again(name: str) -> bool:
        units = {file.unit for file in holders[name]}
        if window:  # now, since the files may be gone by the time that one leaves the window
            is_due = name in losses or len(units) > 1
        else:  # a correction reads only its own partition
            is_due = units <= {file.unit for file in losses.get(name, ())}
        return is_due and all(map(is_readable, holders[name]))

    again = set(filter(is_read_again, holders))
    merges_anew = bool(leaving or again)
    damaged = {name for name in holders.keys() - again if merges_anew and not load(name)}
    if lost := [file for name in damaged for file in holders[name] if not is_readable(file)]:
        files |= {file.number: file._replace(held_in=BASE) for file in held}
        holders, losses, again, damaged = {BASE: held}, {BASE: leaving}, set(), set()
    kept = holders.keys() - again - damaged
    unread += [file for name in holders.keys() - kept for file in holders[name]]

    readings: list[PartitionScan] = []
    in_order = sorted(unread, key=lambda file: file.number)
    for (_, is_new, fade), members in grouped(
        in_order, lambda file: (file.unit, file.number in new, file.fade)
    ).items():
        name, paths = f"#{update}.{len(readings)}", tuple(file.path for file in members)
        readings.append(PartitionScan(members[0].partition or paths[0], paths, is_new, name, fade))
        files |= {file.number: file._replace(state="counted", held_in=name) for file in members}
    subtracted = {name: losses[name] for name in kept if losses.get(name)}
    return Schedule(list(files.values()), readings, kept, subtracted, merges_anew, lost)


def _by_holder(files: Iterable[SeenFile]) -> dict[str, list[SeenFile]]:
    return grouped(files, lambda file: file.held_in)
