"""Staging OUT/labels/, with one label for each row that the model lists, under the model's ids."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from birchdisk.data.arrays import Ids
from birchdisk.engine.job import Job
from birchdisk.engine.label import Labeling, label_aside
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import dataset_part, summaries_part
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.model.stable_ids import successors_of
from birchdisk.nightly.earlier import EarlierResult
from birchdisk.nightly.recognition import grouped
from birchdisk.scratch.hash_join import RowMask
from birchdisk.write.history import Ledger
from birchdisk.write.labels import dataset
from birchdisk.write.labels.dataset import LabelFiles
from birchdisk.write.labels.row_hashes import Checksums
from birchdisk.write.labels.writer import Hashing
from birchdisk.write.workspace import Workspace


def for_dataset(
    job: Job,
    runtime: Runtime,
    workspace: Workspace,
    model: Model,
    own: list[Labeling],
    relabeled: Collection[str],
    facts: RunFacts,
) -> tuple[list[Labeling], RunFacts]:
    """The result's `own` labels, and any more that labels/ needs, as for `relabeled` files."""
    # labels/ is Parquet, whatever the format of the result's own labels.
    paths = {file.path for one in own if not one.is_parquet for file in one.inputs}
    aside = job.over({*paths, *relabeled})
    if not aside.source.n_rows:
        return own, facts
    more = label_aside(aside, runtime, model, workspace.folder / "more-labels")
    return [*own, more], facts.plus(scans=1)


def with_labels(model: Model, labelings: Sequence[Labeling], part: int) -> tuple[Model, LabelFiles]:
    """The model, listing what these scans found of each file, and the part that they make."""
    found: dict[str, dict[str, object]] = {}
    position, files = 0, []
    for labeling in labelings:
        sums: dict[str, list[Sequence[object]]] = {}
        for written in labeling.files:
            for path, checksums in written.checksums.items():
                sums.setdefault(path, []).append(checksums)
        for path, n_rows, _, _ in (file for file in labeling.inputs if file.path in sums):
            facts = {"checksums": tuple(Checksums.total(sums[path])), "hashed": labeling.hashed}
            found[path] = {**facts, "n_rows": n_rows, "byte_checksum": "", "has_row_hashes": False}
            if labeling.is_parquet:
                found[path] |= {"labeled_in": part, "label_row": position, "labeled_as": None}
                found[path] |= {"has_row_hashes": labeling.hashing is Hashing.STORED}
                found[path] |= {"is_stale": False}
                position += n_rows
        files += [written.location for written in labeling.files if labeling.is_parquet]
    seen = (f if f.gone else f._replace(**found.get(f.path, {})) for f in model.seen)  # type: ignore[arg-type]
    return replace(model, seen=tuple(seen)), LabelFiles(files)


def stage_ledger(
    staging: Path,
    model: Model,
    earlier: EarlierResult,
    successors: Mapping[int, int],
    new_part: LabelFiles | None = None,
    thinned: Mapping[int, RowMask] | None = None,
) -> tuple[Model, Ledger]:
    """Write the parts of labels/ that change, and give earlier labels their `successors`.

    Returns the model, which lists where each file's labels lie, and the files of the two folders.
    """
    seen = {file.number: file for file in model.seen}
    # A thinned file's labels still lie where they did, with all its earlier rows.
    thinned = thinned or {}
    listed = seen | {file.number: file for file in earlier.seen if file.number in thinned}
    labeled = sorted((f for f in listed.values() if f.labeled_in is not None), key=_place)
    old = {file.number: file for file in labeled if file.labeled_in != earlier.next_number}
    successors, outdated = _outdated(old, earlier, model, successors)
    seen |= {number: seen[number]._replace(is_stale=True) for number in outdated}

    members = grouped(labeled, lambda file: file.labeled_in or 0)
    known = earlier.labels.parts | ({earlier.next_number: new_part} if new_part else {})
    parts = {number: known[number] for number in members}
    # The parts of the dataset agree already, so one speaks for them all.
    placed = [part for part in parts.values() if part.is_part][:1]
    schema = dataset.common_schema([*placed, *(p for p in parts.values() if not p.is_part)])
    levels, parents = earlier.model.clusters.parent_columns, _parents_by_id(model)
    schema = dataset.with_levels(schema, list(levels), list(parents))
    all_change = bool(placed) and dataset.common_schema(placed) != schema
    all_change |= _parents_change(earlier.model, model)
    _refuse_to_replace_kept(earlier, model)
    before = grouped(earlier.seen, lambda file: file.labeled_in)
    files, checksums = {}, {}
    for number, part in parts.items():
        path, own = dataset_part(number), members[number]
        is_outdated = not outdated.isdisjoint(file.number for file in own)
        is_whole = len(own) == len(before.get(number, own)) and not earlier.may_have_other_rows
        location, crc32 = part.locations[0], part.crc32
        masks = {at: thinned[f.number] for at, f in enumerate(own) if f.number in thinned}
        if all_change or is_outdated or masks or not (part.is_part and is_whole):
            spans, location, crc32 = [file.label_rows for file in own], str(staging / path), None
            renumbered = successors if is_outdated else {}
            remade = {} if part is new_part else parents
            dataset.write_part(staging / path, part, schema, spans, renumbered, masks, remade)
            position = 0
            for file in own:
                seen[file.number] = seen[file.number]._replace(label_row=position)
                position += seen[file.number].n_rows or 0
        entry = locations.look_up(location)
        assert entry
        crc32 = locations.crc32_of(location) if crc32 is None else crc32
        files[path], checksums[path] = location, [crc32, entry.n_bytes, entry.modified_ns]
    files |= {summaries_part(n): at for n, at in earlier.summary_files(model).items()}
    return replace(model, seen=tuple(seen.values())), Ledger(files, checksums)


def _parents_by_id(model: Model) -> dict[str, Ids]:
    """For each level, the parents of the ids from -1 on. The last stands for any higher id."""
    by_id = np.full((model.parents.shape[1], model.ids[-1] + 3), -1, np.int32)
    by_id[:, model.ids + 1] = model.parents.T
    return dict(zip(model.clusters.parent_columns, by_id, strict=True))


def _refuse_to_replace_kept(earlier: EarlierResult, model: Model) -> None:
    before = earlier.model
    added = model.clusters.parent_columns.keys() - before.clusters.parent_columns.keys()
    for part in earlier.labels.parts.values() if added else ():
        for name in added.intersection(dataset.column_names(part)):
            raise InputError(
                f"The earlier labels keep a column of the input named {name!r}, which --levels "
                "would replace. Leave out --levels, or cluster into a new OUT."
            )


def _parents_change(before: Model, model: Model) -> bool:
    """Whether the earlier labels have other parents under this model."""
    _, old, new = np.intersect1d(before.ids, model.ids, return_indices=True)
    return not np.array_equal(before.parents[old], model.parents[new])


def _place(file: SeenFile) -> tuple[int, int]:
    return file.labeled_in or 0, file.label_row or 0


def _outdated(
    files: dict[int, SeenFile], earlier: EarlierResult, model: Model, successors: Mapping[int, int]
) -> tuple[dict[int, int], set[int]]:
    """Every id that must change, with its successor, and the files that have any of them."""
    if not (successors or earlier.orphans):
        return {}, set()
    counts = earlier.labels.cluster_counts(files)
    found, orphans = dict(successors), earlier.orphans
    for past in earlier.past_models() if orphans else ():
        known = successors_of(past, model, keeps_ids=False)
        known = {old: known.get(old, old) for old in past.ids.tolist()}
        found |= {old: known[old] for old in orphans & known.keys() - found.keys()}
    found |= dict.fromkeys(orphans - found.keys(), -1)
    return found, {number for number, own in counts.items() if not found.keys().isdisjoint(own)}
