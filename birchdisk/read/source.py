"""All that the code above the readers knows of an opened input."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

from birchdisk.data.arrays import Indices
from birchdisk.data.csv_format import CsvFacts
from birchdisk.data.prepare.categories import Categories
from birchdisk.data.source import ReadingPlan, Source, Transform
from birchdisk.read.columns.described import DescribedColumns
from birchdisk.read.columns.kept import KeptColumns
from birchdisk.read.columns.survey import Survey
from birchdisk.read.columns.text import TextColumn
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parts import Parts
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ThreadPool
from birchdisk.text import name_list


class InputFile(NamedTuple):
    path: str  # absolute, or a URL without credentials
    n_rows: int
    n_bytes: int
    modified_ns: int


class InputSource(Source, Protocol):
    """A command's `Source`, which also has files, and columns besides the features."""

    files: tuple[InputFile, ...]
    parts: Parts  # the files that have rows
    companions: tuple[FoundFile, ...]  # other files that hold their values
    unread: Mapping[str, str]  # the files among the input that are not read, and why
    is_object: bool  # a Python object, which no later run can recognize
    csv: list[CsvFacts]  # each way in which its CSV files are written
    conversion_bytes: int  # the peak of this process and its child, if CSV was converted

    columns: tuple[str, ...]  # as `--columns`, these choose the same features again
    n_features: int  # before the transform
    matrix_width: int | None  # if its columns have positions, not names
    transform: Transform = Transform()
    roles: dict[str, str]  # of the columns that are features, as far as they are known
    categories: Categories
    dates: tuple[str, ...]
    survey: Survey

    left_out: dict[str, str]  # each column that is no feature, and why
    kept: tuple[str, ...]
    found_keys: tuple[str, ...]  # those of `kept` that only their values showed to be keys
    described: DescribedColumns
    text: TextColumn | None

    @property
    def kept_columns(self) -> KeptColumns: ...

    def keeping(self, names: Sequence[str] | None = None) -> Self:
        """The same source with other kept columns: those of `names` that it has, or else all."""

    def subset(self, paths: Container[str], plan: ReadingPlan) -> tuple[Self, ReadingPlan]:
        """A source of only these files, with the same columns, and `plan` adapted to it."""

    def without_rows(self) -> Self:
        return self.subset((), ReadingPlan(1))[0]

    def prepare(self, threads: ThreadPool, progress: Progress) -> None:
        """Do now, and once, any long work that the scans need."""
        for part in self.parts:
            part.prepare()

    def check_unchanged(self) -> None:
        for part in self.parts:
            part.check_unchanged()

    def notes(self) -> list[str]:
        """What the summary must say of how the files were read."""
        notes = list(self.survey.notes)
        if paths := [p.file.path for p in self.parts if p.csv and p.csv["assumed_encoding"]]:
            notes.append(
                f"The text of {name_list(paths)} is not UTF-8, so it was read as cp1252 (Western "
                "European). Give --encoding to confirm that, or to name another, such as cp1250."
            )
        return notes

    def origins(self, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
        """Each file that holds some of these rows, and which rows of its own they are."""
        return ((part.file.path, first, end) for part, first, end in self.parts.spans(start, stop))

    def text_bytes(self) -> int:
        return max(map(self.text.reading_bytes, self.parts), default=0) if self.text else 0

    def texts_at(self, rows: Indices) -> Iterator[str]:
        """The start of the text of each of these rows, which ascend."""
        assert self.text
        for part, own in self.parts.holding(rows):
            yield from self.text.at(part, own)
