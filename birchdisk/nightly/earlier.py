"""The result that a model belongs to: its labels and summaries, checked for damage."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from birchdisk.data.report import Report
from birchdisk.data.summary import Summary
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import (
    ALL_LABELS,
    DATASET_PART,
    LABELS,
    MODEL,
    SUMMARIES,
    SUMMARIES_PART,
    dataset_part,
    is_users_own,
    numbered_files,
)
from birchdisk.model.model import Model, load
from birchdisk.model.seen import SeenFile
from birchdisk.model.stable_ids import successors_of
from birchdisk.nightly.labels import EarlierLabels
from birchdisk.read.arrow import utf8
from birchdisk.text import MIB, name_list
from birchdisk.write import history
from birchdisk.write.labels import dataset
from birchdisk.write.labels.dataset import LabelFiles
from birchdisk.write.summaries_file import read_summary

# Damage need not change a file's time, so updates check the parts in turn, about this much each.
_SCRUBBED_BYTES = 32 * MIB


@dataclass
class EarlierResult:
    model: Model
    folder: str = ""  # empty if the model lies alone
    report: Report | None = None
    seen: list[SeenFile] = field(init=False)  # the model's, with only the labels that are there
    labels: EarlierLabels = field(default_factory=EarlierLabels)
    summaries: dict[int, str] = field(default_factory=dict)  # the files of summaries/
    damaged: dict[int, str] = field(default_factory=dict)  # parts of the labels, by their numbers
    may_have_other_rows: bool = False  # in its parts, than those of the files that the model lists
    orphans: set[int] = field(default_factory=set)  # ids in the labels that the model lacks
    _lost: dict[int, int] = field(default_factory=dict)  # the part that a file's labels were in
    _notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        model, self.seen = self.model, list(self.model.seen)
        numbers = [number for f in self.seen for number in (f.arrival[0], f.labeled_in or 0)]
        numbers += [int(n[1:].partition(".")[0]) for n in self._holders() if n.startswith("#")]
        numbers += [stored.part for stored in model.stored_summaries.values()]
        self.next_number = 1 + max(numbers, default=0)  # of an update, and of the parts it writes
        if self.report:
            self._find_labels(self.report)
            entries = numbered_files(self.folder, SUMMARIES, SUMMARIES_PART)
            self.summaries = {number: entry.location for number, entry in entries.items()}
        for at, file in enumerate(self.seen):
            if file.labeled_in is not None and file.labeled_in not in self.labels.parts:
                self._lost[file.number], self.seen[at] = file.labeled_in, file.unlabeled()
        if self.report and self.is_nightly and "label_checksums" not in self.report:
            self._find_orphans(self.report)
        # A model of a Python object lists no file for its rows, which cannot be read again.
        if not self._holders() and not any(file.has_weight for file in self.seen):
            number = 1 + max((file.number for file in self.seen), default=0)
            self.seen.append(SeenFile("the first run's input", 0, 0, number=number, gone=True))

    def files_labeled_as(self, ids: Collection[int]) -> set[int]:
        """The numbers of the files that have a row with one of these ids."""
        files = {file.number: file for file in self.seen if file.labeled_in is not None}
        counts = self.labels.cluster_counts(files)
        return {number for number, own in counts.items() if not own.keys().isdisjoint(ids)}

    @property
    def is_nightly(self) -> bool:
        return bool(self.report and ALL_LABELS in self.report["files"])

    @property
    def needs_mending(self) -> bool:
        """Whether a part of labels/ is lost, damaged, restored from a spare, or has orphans."""
        is_restored = any(not part.is_part for part in self.labels.parts.values())
        return self.is_nightly and bool(self._lost or self.damaged or self.orphans or is_restored)

    def without_input(self) -> list[SeenFile]:
        """The seen files that are no longer there, for a command that names no input."""
        return [file for file in self.seen if file.gone or not locations.look_up(file.path)]

    def summary(self, name: str) -> Summary | None:
        """One of the model's partial summaries, or None if it is lost or damaged."""
        model = self.model
        if stored := model.stored_summaries.get(name):
            return read_summary(self.summaries.get(stored.part), stored, model.preparation.width)
        return model.partial_summaries.get(name) if self._holders() else model.summary

    def summary_files(self, model: Model) -> dict[int, str]:
        """Those of the files of summaries/ that `model` needs."""
        numbers = {stored.part for stored in model.stored_summaries.values()}
        return {number: at for number, at in self.summaries.items() if number in numbers}

    def name_losses(self, unreadable: Iterable[SeenFile]) -> list[str]:
        """Notes on lost labels, given the files that cannot be labeled again, or an InputError."""
        lost = {
            file.path: self._lost[file.number] for file in unreadable if file.number in self._lost
        }
        for number, location in self.damaged.items():
            if paths := [path for path, part in lost.items() if part == number]:
                raise InputError(
                    f"{location} is damaged, and the rows of {name_list(paths, 3)} cannot be "
                    "labeled again. Restore either from a copy, or remove the damaged file to go "
                    "on without those labels."
                )
        notes = self._notes + [
            f"{at} was damaged, so its rows are labeled again." for at in self.damaged.values()
        ]
        if lost:
            parts = name_list(sorted(set(map(dataset_part, lost.values()))), 3)
            notes.append(
                f"The labels of {name_list([*lost], 3)} are lost: {parts} is not beside the model, "
                "and the rows cannot be read again."
            )
        return notes

    def successors(self, model: Model, id_reference: Model | None) -> dict[int, int]:
        """The ids that change when `model`, which has kept those of `id_reference`, takes over."""
        keeps_ids = id_reference is not None and id_reference.fingerprint == self.model.fingerprint
        return successors_of(self.model, model, keeps_ids)

    def past_models(self) -> Iterable[Model]:
        """Those in history/ that can be loaded, the newest first."""
        for location in history.copies_of(self.folder, MODEL) if self.folder else ():
            with suppress(InputError):
                yield load(location)

    def _find_orphans(self, report: Report) -> None:
        """Until format 3, the labels did not follow a recluster, or a cluster that was retired."""
        labeled = {at: file for at, file in enumerate(self.seen) if file.labeled_in is not None}
        known = set(self.model.ids.tolist())
        for at, counts in self.labels.cluster_counts(labeled).items():
            self.orphans |= (unknown := counts.keys() - known)
            if unknown or report["command"] == "recluster":
                self.seen[at] = labeled[at]._replace(is_stale=True)

    def _holders(self) -> list[str]:
        return [*self.model.partial_summaries, *self.model.stored_summaries]

    def _find_labels(self, report: Report) -> None:
        parts = self.labels.parts
        entries = numbered_files(self.folder, ALL_LABELS, DATASET_PART) if self.is_nightly else {}
        # A power of two, so that the turns go round though the labels grow.
        n_turns = 1 << (sum(e.n_bytes for e in entries.values()) // _SCRUBBED_BYTES).bit_length()
        for number, entry in sorted(entries.items()):
            crc32, *stamp = report.get("label_checksums", {}).get(dataset_part(number), [None])
            is_scrubbed = (self.next_number - number) % n_turns == 0
            part = LabelFiles([entry.location], is_part=True, crc32=crc32)
            is_trusted = stamp == [entry.n_bytes, entry.modified_ns] and not is_scrubbed
            if is_trusted or dataset.is_intact(entry.location, crc32):
                parts[number] = part
            elif spare := self._spare(crc32):
                parts[number] = LabelFiles([spare])
                self._notes.append(f"{entry.location} was damaged, and is restored from {spare}.")
            else:
                self.damaged[number] = entry.location
        if entries and (strays := _strays(self.folder)):
            self._notes.append(
                f"{name_list(strays, 3)} in labels/ is no part of it, and a reader of the folder "
                "would count its rows. Move it away."
            )
        first_files = self._find_first_labels(report)
        # The model of an earlier format, or one put here by hand, does not say where labels lie.
        crc32, location = report.get("crc32", {}).get(MODEL), locations.join(self.folder, (MODEL,))
        is_foreign = not locations.look_up(location) or locations.crc32_of(location) != crc32
        self.may_have_other_rows = is_foreign
        spans: dict[int, dict[bytes, range]] = {}
        for at, file in enumerate(self.seen):
            if file.labeled_in is None and file.path in first_files and file.has_rows:
                self.seen[at] = file = file._replace(labeled_in=0, labeled_as=None)
            own = file.labeled_in
            if own is not None and own in parts and (is_foreign or file.label_row is None):
                if own not in spans:
                    spans[own] = dataset.spans_by_file(parts[own])
                span = spans[own].get(utf8(file.labeled_as or file.path))
                if span and file.n_rows in (None, len(span)):
                    self.seen[at] = file._replace(label_row=span.start, n_rows=len(span))
                else:
                    self.seen[at] = file.unlabeled()

    def _find_first_labels(self, report: Report) -> Sequence[str]:
        """Take the first run's labels.parquet as part 0. Returns the files that it is of."""
        name, command = LABELS["parquet"], report["command"]
        is_first = not self.is_nightly or (command == "cluster" and "undo" not in report)
        if not is_first or name not in report["files"] or command == "predict":
            return []
        inputs = [file["path"] for file in report["inputs"]]
        if 0 not in self.labels.parts and (paths := dataset.files_at(self.folder, name)):
            checksums = report.get("crc32", {})
            if all(dataset.is_intact(at, checksums.get(path)) for path, at in paths.items()):
                only_input = inputs[0] if command == "cluster" and len(inputs) == 1 else None
                self.labels.parts[0] = LabelFiles(list(paths.values()), only_input)
                self.damaged.pop(0, None)
            else:
                self.damaged.setdefault(0, locations.join(self.folder, (name,)))
        return inputs

    def _spare(self, crc32: int | None) -> str | None:
        """A part starts as a copy of its update's labels.parquet, which may still be there."""
        name = LABELS["parquet"]
        spares = [locations.join(self.folder, (name,)), *history.copies_of(self.folder, name)]
        entries = filter(None, map(locations.look_up, spares))
        files = (entry.location for entry in entries if not entry.is_folder)
        return next((at for at in files if locations.crc32_of(at) == crc32), None)


def _strays(folder: str) -> list[str]:
    names = locations.list_folder(locations.join(folder, (ALL_LABELS,)))
    return sorted(n for n in names if n.endswith(".parquet") and is_users_own(f"{ALL_LABELS}/{n}"))
