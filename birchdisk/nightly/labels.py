"""Reading the labels that lie beside a model, once they are found whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from birchdisk.data.arrays import Indices
from birchdisk.model.seen import SeenFile
from birchdisk.read.arrow import raw_values
from birchdisk.write.labels.dataset import LabelFiles, column_names, kept_names, read_spans
from birchdisk.write.labels.row_hashes import ROW_HASH, add_columns


@dataclass(frozen=True)
class EarlierLabels:
    """The parts of labels/ by their numbers. Callers name files by keys of their own."""

    parts: dict[int, LabelFiles] = field(default_factory=dict)

    def hashes(
        self, files: Mapping[int, SeenFile], names: Sequence[str], fills_nulls: bool = False
    ) -> Iterator[tuple[int, Indices]]:
        """Runs of the hashes of the named kept columns, or with none, of the stored hashes.

        With `fills_nulls`, a row that has only nulls in those columns gets its stored hash.
        """
        for part, spans in self._spans(files):
            stored = kept_names(part, names)
            columns = [*stored, ROW_HASH] if fills_nulls or not names else stored
            for key, batch in read_spans(part, spans, columns):
                hashes = np.zeros(len(batch), np.int64) if names else raw_values(batch[ROW_HASH])
                add_columns(hashes, {n: batch[own] for n, own in zip(names, stored, strict=True)})
                if fills_nulls:
                    hashes = np.where(hashes == 0, raw_values(batch[ROW_HASH]), hashes)
                yield key, hashes

    def has_columns(self, file: SeenFile, names: Sequence[str]) -> bool:
        """Whether the file's labels have values in these kept columns."""
        assert file.labeled_in is not None
        part, others = self.parts[file.labeled_in], sorted({*names} - {*file.hashed[1:]})
        if others and not {*kept_names(part, others)} <= {*column_names(part)}:
            return False
        if file.hashed:  # which leaves out only the columns of partitions
            return {*others} <= {*file.partition_keys}
        return all(any(run.any() for _, run in self.hashes({0: file}, [name])) for name in names)

    def cluster_counts(self, files: Mapping[int, SeenFile]) -> dict[int, Counter[int]]:
        """How many of each file's rows have each id."""
        counts = {key: Counter[int]() for key in files}
        for part, spans in self._spans(files):
            for key, batch in read_spans(part, spans, ["cluster"]):
                sizes = np.bincount(raw_values(batch["cluster"]) + 1)[1:]  # a skipped row has -1
                counts[key].update({one: int(sizes[one]) for one in sizes.nonzero()[0].tolist()})
        return counts

    def _spans(
        self, files: Mapping[int, SeenFile]
    ) -> Iterator[tuple[LabelFiles, dict[int, range]]]:
        spans: dict[int, dict[int, range]] = {}
        for key, file in files.items():
            assert file.labeled_in is not None
            spans.setdefault(file.labeled_in, {})[key] = file.label_rows
        return ((self.parts[number], own) for number, own in spans.items())
