"""Dividing `--memory` between the process, the reader, the tree, the global step and the writer."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace

from birchdisk.algorithms.tree_shape import MIN_ENTRIES, Limit, TreeShape, max_unabsorbed
from birchdisk.collectors.labels import WRITE_BEHIND_BLOCKS
from birchdisk.collectors.profiles import ProfileCost
from birchdisk.data.examples import MAX_CLUSTERS_WITH_EXAMPLES
from birchdisk.data.row_sample import sample_size
from birchdisk.data.source import ReadingPlan, Source, block_rows
from birchdisk.errors import BudgetError, InputError
from birchdisk.methods import method_for
from birchdisk.methods.method import Footprint, Needs, prototype_bytes
from birchdisk.options.declaration import MAX_SLOTS, TreeOptions
from birchdisk.options.settings import Settings
from birchdisk.search.flat import RANKING_BYTES
from birchdisk.search.quantized import scratch_bytes
from birchdisk.system.memory import COMPILER_BYTES, WAITING_BYTES
from birchdisk.text import KIB, MIB, format_size

MAX_FEATURES = 65_536
# Measured; see docs/memory.md. They are constants so that a plan, and so a result, repeats.
PROCESS_BYTES = 165 * MIB  # Python, the libraries and the loaded kernels
MIN_BYTES = WAITING_BYTES + COMPILER_BYTES
DASK_BYTES = 45 * MIB  # what a worker or a client holds when idle
OBJECT_STORAGE_BYTES = 40 * MIB  # its client, and the part of an upload that is under way
MERGE_FAN_IN = 4  # totals that one Dask task merges
MAX_READ_AHEAD = 3  # blocks
_SURE_THREADS = 2  # that every plan has room for
_LISTED_BYTES = 56  # of each of a row's nearest clusters, from ranking to encoding
_MAX_LISTED = 2**18  # in one block
_GROWTH_MARGIN = 1.25  # over the entries that a scan cut short suggests


@dataclass
class Workload:
    """What a plan needs to know of a run, besides its source and its settings."""

    n_to_summarize: int = 0  # rows and a model's entries, if a tree is built
    n_rows: int = 0  # that the new model will stand for
    n_to_cluster: int = 0  # entries of a finished summary, if none is
    n_centers: int = 0  # of a given model, when only labeling
    n_prototypes: int = 0  # of that model, if its clusters are sets of entries
    limit: Limit | None = None  # which the tree may grow to keep
    remote: bool = False  # whether the input, a model or OUT is a URL
    process_bytes: int = PROCESS_BYTES  # 0 if the budget covers only what the run adds
    model_bytes: int = 0
    preparing_bytes: int = 0  # for projecting the input, before anything else is held
    thread_bytes: int = 0  # for each thread, beyond what labeling takes
    writer_bytes: int = 0
    text_bytes: int = 0  # for reading the text column, once the writer is done
    profile_cost: ProfileCost = field(default_factory=ProfileCost)


@dataclass(frozen=True)
class Plan:
    needs: Needs
    shape: TreeShape
    reading: ReadingPlan
    read_ahead: int  # blocks
    compilers: int  # children that may compile at once
    parts: dict[str, int]  # bytes, by what they are for
    entry_bytes: int = 0  # what each further entry of a growing tree would add
    forgone_bytes: int = 0  # what reading would take of a larger budget, before the tree got any
    full_bytes: int = 0  # if the tree was shrunk to fit: the budget that would spare it that
    most_threads: int | None = None  # if the budget has no room for all

    def threads(self, n_wanted: int) -> int:
        return min(n_wanted, self.most_threads or n_wanted)


def limit_of(settings: Settings) -> Limit | None:
    """What the user wants no cluster to exceed."""
    if settings.clustering.max_diameter is not None:
        return Limit("diameter", settings.clustering.max_diameter)
    if settings.clustering.n_clusters == "leaves" and settings.tree.threshold:
        return Limit(settings.tree.criterion, settings.tree.threshold)
    return None


def top_of(settings: Settings, work: Workload) -> int:
    """The most nearest clusters that a row will list."""
    k, top = work.n_centers or settings.clustering.n_clusters, settings.clustering.top or 0
    return min(top, k) if isinstance(k, int) else top


def labeled_rows(width: int, top: int) -> int:
    """Rows in a block of the last scan. Long lists of nearest clusters call for fewer."""
    return min(block_rows(width), _MAX_LISTED // max(top, 1))


def too_small(settings: Settings, needed_bytes: int, task: str, advice: str = "") -> BudgetError:
    size = format_size(settings.run.memory)
    subject = f"--memory {size}" if "memory" in settings.given else f"The default budget, {size},"
    needed = f"--memory {math.ceil(needed_bytes / MIB)}MiB"
    error = BudgetError(f"{subject} is too small: {task} needs {needed} or more.{advice}")
    error.needed_bytes = needed_bytes
    return error


def outgrown(plan: Plan, settings: Settings, n_entries: int, growth: float) -> BudgetError:
    """For a run whose largest tree was full at `n_entries`, with `growth` times the rows in all."""
    more_entries = (_GROWTH_MARGIN * max(growth, 1) - 1) * plan.shape.max_capacity
    needed = settings.run.memory + plan.forgone_bytes + math.ceil(more_entries * plan.entry_bytes)
    option = "--threshold" if settings.clustering.max_diameter is None else "--max-diameter"
    task = f"keeping about {round(n_entries * growth):,} groups within {option}"
    return too_small(settings, needed, task, f" A larger {option} needs less.")


def make_plan(source: Source, work: Workload, settings: Settings) -> Plan:
    """The largest useful tree that fits, or BudgetError with the budget that would do."""
    if (width := settings.space.width(len(source.features))) > MAX_FEATURES:
        raise InputError(
            f"There are {width:,} features, and the limit is {MAX_FEATURES:,}. "
            "Cluster them with --project auto, choose some with --columns, or transpose the "
            "matrix if its rows are the features."
        )
    budget, rows, most_read_ahead = settings.run.memory, block_rows(width), MAX_READ_AHEAD
    if not work.process_bytes:  # such a budget may be only a few blocks, and the tree comes first
        rows, most_read_ahead = min(rows, source.n_rows or 1), 1
    held_bytes, working_bytes = _block_bytes(rows, width, source.itemsize, settings)
    if work.process_bytes and work.n_to_summarize:  # the sample of rows that a model keeps
        working_bytes += min(sample_size(width), source.n_rows) * (width * source.itemsize + 24)
    top = top_of(settings, work)
    working_bytes += labeled_rows(width, top) * top * _LISTED_BYTES
    fixed = {
        "process": work.process_bytes + work.model_bytes,
        "blocks": 2 * held_bytes + working_bytes,  # one in hand, and one being read
        "writer": max(work.writer_bytes, work.text_bytes),
    } | ({"object_storage": OBJECT_STORAGE_BYTES} if work.remote else {})
    # The first run needs room for a compiler, before it holds any of the rest.
    least_bytes = MIN_BYTES + work.model_bytes if work.process_bytes else 0
    least_bytes = max(least_bytes, fixed["process"] + work.preparing_bytes)
    least_bytes += OBJECT_STORAGE_BYTES * work.remote
    least_bytes += DASK_BYTES * (settings.run.scheduler is not None)
    shapes, full_bytes = _shapes(width, work, settings), 0
    for shape in shapes:
        parts = fixed | _summary_bytes(work, settings, shape, fixed["blocks"] + work.writer_bytes)
        parts["threads"] = _SURE_THREADS * _thread_bytes(work, settings, shape)
        reading = source.plan_reading(block_rows(width), budget - sum(parts.values()))
        parts["reader"] = reading.n_bytes
        needed = max(sum(parts.values()), least_bytes)
        full_bytes = full_bytes or needed
        if needed <= budget:
            break
    else:
        has_size = settings.tree.tree_memory is not None
        task = "this run, with its --tree-memory," if has_size else "this run"
        raise too_small(settings, needed, task)
    full_bytes = 0 if shape == shapes[0] else full_bytes
    thread_bytes = _thread_bytes(work, settings, shape)
    n_wanted = max(settings.run.threads - _SURE_THREADS, 0)
    room_bytes = budget - sum(parts.values()) + reading.n_bytes
    reading, n_more = _fit_more_threads(source, reading, room_bytes, n_wanted, thread_bytes)
    parts |= {"threads": (_SURE_THREADS + n_more) * thread_bytes, "reader": reading.n_bytes}
    most_threads = _SURE_THREADS + n_more if n_more < n_wanted else None
    spare_bytes = budget - max(sum(parts.values()), least_bytes)
    more_blocks = min(spare_bytes // held_bytes, most_read_ahead - 1)
    parts["blocks"] += more_blocks * held_bytes
    if (beyond_bytes := fixed["process"] + work.preparing_bytes - sum(parts.values())) > 0:
        parts["projecting"] = beyond_bytes  # it comes first, and has the others' room too
    # What opening the input took may still be held while the kernels compile.
    more_compilers = max(budget - least_bytes - reading.n_bytes, 0) // COMPILER_BYTES
    compilers = min(1 + more_compilers, settings.run.threads)
    plan = Plan(
        _needs(work, settings, width),
        shape,
        reading,
        1 + more_blocks,
        compilers,
        parts,
        full_bytes=full_bytes,
        most_threads=most_threads,
    )
    if work.limit is None or settings.tree.tree_memory is not None:
        return plan
    forgone = source.plan_reading(block_rows(width), 2**60).n_bytes - reading.n_bytes
    forgone += (most_read_ahead - plan.read_ahead) * held_bytes
    return _with_room_to_grow(replace(plan, forgone_bytes=forgone), work, settings)


def _fit_more_threads(
    source: Source, reading: ReadingPlan, room_bytes: int, n_wanted: int, each_bytes: int
) -> tuple[ReadingPlan, int]:
    """A way of reading, and how many threads beyond the sure ones fit beside it.

    They share only what the tree leaves, so that their number changes no result.
    """
    if reading.n_bytes + n_wanted * each_bytes > room_bytes:
        leaner = source.plan_reading(reading.block_rows, room_bytes - n_wanted * each_bytes)
        reading = min(reading, leaner, key=lambda one: one.n_bytes)
    return reading, min((room_bytes - reading.n_bytes) // each_bytes, n_wanted)


def _with_room_to_grow(plan: Plan, work: Workload, settings: Settings) -> Plan:
    """The plan with the rest of the budget set aside for its tree."""
    n_threads = max(plan.threads(settings.run.threads), _SURE_THREADS)

    def parts_at(capacity: int) -> dict[str, int]:
        shape = replace(plan.shape, capacity=capacity)
        threads = {"threads": n_threads * _thread_bytes(work, settings, shape)}
        return plan.parts | _summary_bytes(work, settings, shape) | threads

    def total_bytes(capacity: int) -> int:
        return sum(parts_at(capacity).values())

    # Sorted rows and many features leave nodes under a third full, so they run out first.
    first = plan.shape.capacity
    capacities = range(first, max(min(4 * work.n_to_summarize, 2**30), first) + 1)
    most = capacities[bisect_right(capacities, settings.run.memory, key=total_bytes) - 1]
    entry_bytes = (total_bytes(2 * most) - total_bytes(most)) // most + 1
    shape = replace(plan.shape, max_capacity=most, limit=work.limit)
    return replace(plan, shape=shape, parts=parts_at(most), entry_bytes=entry_bytes)


def _shapes(n_features: int, work: Workload, settings: Settings) -> list[TreeShape]:
    """The trees that would do, from the best to the least."""
    k = settings.clustering.n_clusters if isinstance(settings.clustering.n_clusters, int) else 0
    shape = TreeShape(n_features, MIN_ENTRIES, *_node_sizes(n_features, settings.tree))
    if not work.n_to_summarize:
        return [replace(shape, capacity=work.n_to_cluster or MIN_ENTRIES)]
    # Twice the rows, so that nodes do not run out either. A rebuild keeps over half the entries.
    ample = max(2 * work.n_to_summarize, MIN_ENTRIES)
    least = min(max(2 * k, MIN_ENTRIES), ample)
    if (tree_bytes := settings.tree.tree_memory) is not None:
        if (capacity := shape.within(tree_bytes).capacity) < least:
            needed = math.ceil(replace(shape, capacity=least).peak_bytes / KIB)
            raise BudgetError(
                f"--tree-memory {format_size(tree_bytes)} is too small: a tree of "
                f"{least:,} entries{f', for -k {k},' if k else ''} with {n_features:,} "
                f"features needs --tree-memory {needed}KiB or more."
            )
        return [replace(shape, capacity=min(capacity, ample))]
    useful, least, *_ = _needs(work, settings, n_features)
    # Few, fixed steps: the reader's needs, which vary with the file, then rarely change the tree.
    capacities = [min(useful, ample)]
    least = min(max(least, 256), capacities[0])
    while capacities[-1] > least:
        capacities.append(max(capacities[-1] * 3 // 4, least))
    return [replace(shape, capacity=capacity) for capacity in capacities]


def _node_sizes(n_features: int, options: TreeOptions) -> tuple[int, int]:
    if (page_bytes := options.page_size) is None:
        return options.branching_factor, options.leaf_size
    # A page holds float64 features; in an inner node each also has a child's id.
    entry_bytes = 8 * (n_features + 2)
    if page_bytes < 2 * (entry_bytes + 4):
        raise InputError(
            f"--page-size {format_size(page_bytes)} holds fewer than two entries of "
            f"{n_features:,} features. Give at least {2 * (entry_bytes + 4)}."
        )
    branching_factor, leaf_size = page_bytes // (entry_bytes + 4), page_bytes // entry_bytes
    return min(branching_factor, MAX_SLOTS), min(leaf_size, MAX_SLOTS)


def _block_bytes(rows: int, width: int, itemsize: int, settings: Settings) -> tuple[int, int]:
    """What each block that is read ahead holds, and the scratch for working on one."""
    options = settings.input
    n_steps = (options.scale == "standard") + settings.space.n_temporaries
    n_steps += (options.missing == "mean") + bool(options.log)
    # A transformed block is float64. Any other may need a copy without its missing rows.
    copy_bytes = 8 if n_steps else itemsize * (options.missing != "error")
    if settings.space.holds_singles(width):  # its steps take a few rows at a time
        copy_bytes, n_steps = 4, 1 if options.missing == "mean" else 0
    preparing = rows * width * (8 * n_steps + itemsize + 3)
    routing = 8 * (width + 2) * 2 * max_unabsorbed(width)
    labeling = rows * (44 + 21 * WRITE_BEHIND_BLOCKS)
    return rows * (width * (itemsize + copy_bytes) + 25), preparing + routing + labeling


def _needs(work: Workload, settings: Settings, width: int) -> Needs:
    return method_for(settings.clustering, width).needs(work.n_rows, work.n_to_summarize)


def _most_centers(work: Workload, settings: Settings, shape: TreeShape) -> int:
    asked = settings.clustering.n_clusters
    if work.n_centers or limit_of(settings) or asked == "leaves":
        return work.n_centers or shape.capacity
    if not isinstance(asked, int):
        asked = _needs(work, settings, shape.n_features).most_clusters
    return min(asked, shape.capacity)


def _thread_bytes(work: Workload, settings: Settings, shape: TreeShape) -> int:
    """The scratch of one thread."""
    options, k = settings.clustering, _most_centers(work, settings, shape)
    by_entries = _needs(work, settings, shape.n_features).labels_by_entries
    n_compared = max(work.n_prototypes, shape.capacity if by_entries else k)
    ranking = 2 * RANKING_BYTES * bool(top_of(settings, work) or options.approximate)
    own_bytes = 132 * shape.n_features + MIB // 2 + work.thread_bytes
    return own_bytes + ranking + scratch_bytes(n_compared, shape.n_features)


def _summary_bytes(
    work: Workload, settings: Settings, shape: TreeShape, idle_bytes: int = 0
) -> dict[str, int]:
    """The most that any phase holds of entries and centers, and what Dask holds of them."""
    capacity, k = shape.capacity, _most_centers(work, settings, shape)
    centers, entries = k * shape.feature_bytes, capacity * shape.feature_bytes
    # A cluster also has its examples: in arrays, and as Python objects in the report.
    examples = k * 256 + min(k, MAX_CLUSTERS_WITH_EXAMPLES) * 2 * KIB
    groups = min(capacity, block_rows(shape.n_features)) * (shape.feature_bytes + 12)
    scanning = shape.peak_bytes + groups if work.n_to_summarize else 0
    # Labeling holds the centers, a float32 copy, and two tables of sums. Then the copy and the
    # blocks (`idle_bytes`) give way to the clusters as labeled.
    labeling = 3 * centers + max(3 * centers // 5, centers - idle_bytes) + examples
    if work.n_centers:  # the model's bytes include its centers
        n_bytes = labeling - centers + work.n_prototypes * prototype_bytes(shape.feature_bytes)
    else:
        spilled = min(entries, settings.tree.spill_limit) * (settings.clustering.outliers != "off")
        # The tree's features, without its keys, are held beside their copy; then the outliers.
        pool = (capacity + shape.n_nodes) * shape.feature_bytes
        finishing = groups + max(pool + entries, 3 * entries // 2 + 2 * spilled)
        merges = work.model_bytes or not work.process_bytes or settings.run.scheduler or work.limit
        held = Footprint(
            capacity,
            entries,
            spilled,
            centers,
            examples,
            scanning,
            finishing,
            labeling,
            bool(merges),
        )
        n_bytes = method_for(settings.clustering, shape.n_features).peak_bytes(held)
        if settings.clustering.levels:  # k-means on a copy of the centers, beside the summary
            n_bytes = max(n_bytes, entries + spilled + 6 * centers)
    # Merging takes two more copies of what the profiles gather.
    profile_bytes = work.profile_cost.n_bytes(k, 1 if settings.run.scheduler is None else 3)
    parts = {"tree_and_global_step": n_bytes, "profiles": profile_bytes}
    if settings.run.scheduler is None:
        return parts
    # A worker may send one merge's summaries or tallies while it receives another's.
    in_transit = 2 * MERGE_FAN_IN * max(capacity, 2 * k) * shape.feature_bytes
    return parts | {"dask": DASK_BYTES + in_transit}
