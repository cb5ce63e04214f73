"""Reading the labels that lie beside a model, once they are found whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from birchdisk.data.arrays import Indices
from birchdisk.model.seen import SeenFile
from birchdisk.write.labels import dataset
from birchdisk.write.labels.dataset import LabelFiles


@dataclass(frozen=True)
class EarlierLabels:
    """The parts of labels/ by their numbers. Callers name files by keys of their own."""

    parts: dict[int, LabelFiles] = field(default_factory=dict)

    def hashes(
        self, files: Mapping[int, SeenFile], names: Sequence[str] | None
    ) -> Iterator[tuple[int, Indices]]:
        """Runs of the rows' stored hashes, or of the hashes of the named kept columns."""
        for part, spans in self._spans(files):
            yield from dataset.read_hashes(part, spans, names)

    def has_columns(self, file: SeenFile, names: Sequence[str]) -> bool:
        """Whether the file's labels have values in these kept columns."""
        assert file.labeled_in is not None
        if not dataset.has_kept(self.parts[file.labeled_in], names):
            return False
        if file.hashed:
            return set(names) <= {*file.hashed[1:], *file.partition_keys}
        columns = (self.hashes({0: file}, [name]) for name in names)
        return all(any(hashes.any() for _, hashes in runs) for runs in columns)

    def cluster_counts(self, files: Mapping[int, SeenFile]) -> dict[int, Counter[int]]:
        """How many of each file's rows have each id."""
        counts = {key: Counter[int]() for key in files}
        for part, spans in self._spans(files):
            for key, ids in dataset.read_clusters(part, spans):
                sizes = np.bincount(ids + 1)[1:]  # a skipped row has -1
                present = np.flatnonzero(sizes)
                counts[key].update(
                    dict(zip(present.tolist(), sizes[present].tolist(), strict=True))
                )
        return counts

    def _spans(
        self, files: Mapping[int, SeenFile]
    ) -> Iterator[tuple[LabelFiles, dict[int, range]]]:
        spans: dict[int, dict[int, range]] = {}
        for key, file in files.items():
            assert file.labeled_in is not None
            spans.setdefault(file.labeled_in, {})[key] = file.label_rows
        return ((self.parts[number], own) for number, own in spans.items())
