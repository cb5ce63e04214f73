"""The features of any source as sparse rows. Those that are stored so are never made dense."""

from collections.abc import Generator, Iterator

from birchdisk.data.components import Components
from birchdisk.data.source import ReadingPlan
from birchdisk.data.sparse_rows import CELL_BYTES, PIECE_CELLS, PIECE_ROWS, SparseRows, runs_of
from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import is_spark_vector
from birchdisk.read.arrow.to_numpy import RaggedError, spark_rows
from birchdisk.read.part import VECTOR, Part, decoding
from birchdisk.read.sparse.part import ARRAYS, MATRIX, SparsePart
from birchdisk.read.table_source import TableSource
from birchdisk.text import GIB


class WideRows:
    def __init__(self, source: TableSource) -> None:
        self.source, self.n_rows, self.width = source, source.n_rows, source.n_features
        self.parts = source.parts
        self._vector = source.columns[0] if len(source.columns) == 1 else None
        self._available_bytes = GIB

    @property
    def is_matrix(self) -> bool:
        """Whether it is a sparse matrix. Spark's vectors are sparse or dense, row by row."""
        return self._matrix_of(self.parts[0]) is not None

    @property
    def is_sparse(self) -> bool:
        return self.is_matrix or self._has_spark_vectors(self.parts[0])

    def _matrix_of(self, part: Part) -> SparsePart | None:
        """The part, if the features are its sparse matrix."""
        if isinstance(part, SparsePart) and self._vector == MATRIX and part.matrix.layout in ARRAYS:
            return part
        return None

    def _has_spark_vectors(self, part: Part) -> bool:
        if isinstance(part, SparsePart):  # whose type is only that in which it would be kept
            return False
        own = (c.type for c in part.columns if c.name == self._vector and c.kind == VECTOR)
        return any(kind is not None and is_spark_vector(kind) for kind in own)

    def column_names(self) -> list[str]:
        """Those of the features. Positions in a vector or in a bare matrix are not names."""
        return self._names_in(self.parts[0])

    def _names_in(self, part: Part) -> list[str]:
        if isinstance(part, SparsePart) and self._vector == MATRIX:
            return part.column_names()
        is_unnamed = part.is_matrix and self.width == len(part.columns)
        return [] if is_unnamed or self._vector else list(self.source.features)

    def require_same_columns(self, known: Components | None) -> None:
        """Check the files against each other, and against a model's components."""
        if known and known.recipe.width != self.width:
            raise InputError(
                f"The model was made from rows of {known.recipe.width:,} columns, but "
                f"{self.parts[0].file.path} gives {self.width:,}. Use an input with the same ones."
            )
        first, owner = known.column_names if known else [], "the model"
        for part in self.parts:
            names = self._names_in(part)
            for at, (name, other) in enumerate(zip(names, first, strict=False)):
                if name != other:
                    raise InputError(
                        f"Column {at:,} is {name!r} in {part.file.path}, but {other!r} in {owner}. "
                        "Write it again with the same columns, in the same order. A model has "
                        "its own in model.components.column_names."
                    )
            first, owner = (first, owner) if first else (names, part.file.path)

    def reading_bytes(self, available_bytes: int) -> int:
        """Plan to read within `available_bytes` if that is possible, and say what it takes."""
        piece_bytes, needs = CELL_BYTES * max(PIECE_CELLS, self.width), [0]
        self._available_bytes = available_bytes - piece_bytes
        for part in self.parts:
            if matrix := self._matrix_of(part):
                needs.append(matrix.rows_bytes())
            elif self._has_spark_vectors(part):
                cost = part.kept_cost(self.source.columns)
                needs.append(cost.resident_bytes + 8 * cost.excess_bytes + piece_bytes)
            else:
                needs.append(self._dense(part)[1].n_bytes + piece_bytes)
        return max(needs)

    def _dense(self, part: Part) -> tuple[TableSource, ReadingPlan]:
        source = self.source.subset({part.file.path}, ReadingPlan(1))[0]
        n_rows = min(max(PIECE_CELLS // self.width, 1), PIECE_ROWS)
        return source, source.plan_reading(n_rows, self._available_bytes)

    def of(self, part: Part) -> Generator[SparseRows, None, None]:
        part.check_unchanged()
        if matrix := self._matrix_of(part):
            yield from matrix.rows(0, part.n_rows)
        elif self._has_spark_vectors(part):
            yield from self._spark_rows(part)
        else:
            source, plan = self._dense(part)
            yield from (SparseRows.of_dense(block.rows) for block in source.blocks(plan))
        part.check_unchanged()

    def _spark_rows(self, part: Part) -> Iterator[SparseRows]:
        for (array,) in part.read_kept(self.source.columns, 0, part.n_rows):
            with decoding(part.file):
                try:
                    rows = spark_rows(arrow.storage(array), self.width)
                except RaggedError as error:
                    raise error.explained(str(self._vector), part.file.path, self.width) from None
            yield from (rows[run] for run in runs_of(rows.starts, PIECE_CELLS, PIECE_ROWS))
