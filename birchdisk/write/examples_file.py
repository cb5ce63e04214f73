"""examples.parquet: each cluster's most typical rows and the most unusual outliers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from birchdisk.data.examples import Example
from birchdisk.data.gathering import gathered
from birchdisk.data.profiles import profiled_features, values_of
from birchdisk.read import InputSource, arrow
from birchdisk.read.columns.kept import output_names
from birchdisk.text import MIB
from birchdisk.write.kept_cache import KeptCache, held_bytes
from birchdisk.write.tables import write_table

_OWN = [
    pa.field("cluster", pa.int32()),
    pa.field("outlier", pa.bool_()),
    pa.field("distance", pa.float64()),
    pa.field("score", pa.float64()),
    pa.field("file", pa.string()),
    pa.field("row", pa.int64()),
]
_GROUP_BYTES = 4 * MIB  # held at a time, however long the kept values are
Held = list[tuple[Example, list[pa.Array]]]


def write_examples(
    path: Path, examples: Sequence[Example], ids: np.ndarray, source: InputSource, cache: KeptCache
) -> None:
    features = profiled_features(source.features, source.categories)
    features = {name: span for name, span in features.items() if name not in source.kept}
    inputs = source.kept_columns.fields() + [
        pa.field(name, pa.string() if name in source.categories else pa.float64())
        for name in features
    ]
    has_text = source.text and source.text.name not in (*source.kept, *features)
    if source.text and has_text:
        inputs.append(pa.field(source.text.name, pa.string()))
    names = output_names([field.name for field in inputs], [field.name for field in _OWN])
    schema = pa.schema(_OWN + [f.with_name(name) for f, name in zip(inputs, names, strict=True)])

    def batch(held: Held) -> pa.RecordBatch:
        rows, kept = zip(*sorted(held, key=lambda pair: _rank(pair[0])), strict=True)
        arrays = [*_own_columns(rows, ids, source), *map(pa.concat_arrays, zip(*kept))]  # noqa: B905
        arrays += _feature_columns(rows, features, source)
        if has_text:
            arrays.append(arrow.from_texts([example.text for example in rows]))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    batches = map(batch, _with_kept(examples, source, cache))
    write_table(path, batches, schema, write_statistics=False)


def _rank(example: Example) -> tuple[int, int, float]:
    return (1, 0, -example.score) if example.is_outlier else (0, example.center, example.distance)


def _with_kept(
    examples: Sequence[Example], source: InputSource, cache: KeptCache
) -> Iterator[Held]:
    in_order = sorted(examples, key=lambda example: example.row)
    all_kept = cache.values([example.row for example in in_order], source)
    pairs = zip(in_order, all_kept, strict=True)
    return gathered(pairs, lambda pair: held_bytes(pair[1]), _GROUP_BYTES)


def _own_columns(rows: Sequence[Example], ids: np.ndarray, source: InputSource) -> list[pa.Array]:
    origins = [next(source.origins(example.row, example.row + 1)) for example in rows]
    return [
        arrow.from_numpy(ids[[example.center for example in rows]].astype(np.int32)),
        arrow.from_numpy(np.array([example.is_outlier for example in rows])),
        arrow.from_numpy(np.array([example.distance for example in rows])),
        arrow.from_numpy(np.array([example.score for example in rows])),
        arrow.from_texts([path for path, _, _ in origins]),
        arrow.from_numpy(np.array([row for _, row, _ in origins], np.int64)),
    ]


def _feature_columns(
    rows: Sequence[Example], features: dict[str, slice], source: InputSource
) -> Iterator[pa.Array]:
    recorded = [at for at, example in enumerate(rows) if len(example.cells)]
    for name, span in features.items():
        cells = np.full((len(rows), span.stop - span.start), np.nan)
        for at in recorded:
            cells[at] = rows[at].cells[span]
        valid = ~np.isnan(cells[:, 0])
        if values := values_of(name, source.categories):
            yield arrow.from_texts([values[place] for place in cells.argmax(axis=1)], valid)
        else:
            yield arrow.from_numpy(cells[:, 0], valid)
