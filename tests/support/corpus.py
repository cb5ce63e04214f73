"""Texts with embeddings, of topics that each have a word."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WORDS = ["otter", "violin", "glacier", "किताब", "чайник", "c++", "saffron", "lantern"]
_PLACES = np.random.default_rng(1).normal(size=(len(WORDS), 64))


def corpus(n_rows, topics=range(6), seed=0):
    """A table of `text` and `embedding`, and each row's topic."""
    random = np.random.default_rng(seed)
    truth = random.choice(list(topics), n_rows)
    rows = (_PLACES[truth] + 0.3 * random.normal(size=(n_rows, 64))).astype(np.float32)
    texts = [f"Please tell me about the {WORDS[one].title()}, case {seed}" for one in truth]
    return pa.table({"text": texts, "embedding": vectors(rows)}), truth


def vectors(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def write_corpus(path, n_rows, topics=range(6), seed=0):
    table, truth = corpus(n_rows, topics, seed)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=200)
    return truth


def first_keywords(result):
    """By cluster."""
    table = result.clusters.to_pydict()
    return {one: words[0] for one, words in zip(table["cluster"], table["keywords"], strict=True)}
