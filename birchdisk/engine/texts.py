"""Reading the text column once, after labeling: for the keywords, and for the examples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from birchdisk.algorithms.keywords import count_terms
from birchdisk.collectors.text_sample import TextSample, TextSampleCollector
from birchdisk.data.examples import Example
from birchdisk.engine.job import Job
from birchdisk.model.keywords import lacks_terms, with_missing_terms, with_new_terms, with_terms_of
from birchdisk.model.model import Model
from birchdisk.text import shortened

_SHOWN_CHARACTERS = 300  # of an example
# Twice an average text is counted, within these numbers of words.
_MIN_WORDS, _MAX_WORDS = 16, 128
_WORDS_PER_CLUSTER, _USUAL_WORDS, _AMPLE_WORDS = 2400, 2**19, 2**21  # that a sample has room for
_MIN_SAMPLED_WORDS = 2**16  # fit in what the blocks of a scan leave free
_WORD_BYTES = 300  # while they are counted, if all are distinct
_MAX_TEXTS = 512  # of one prototype


def text_sampler(job: Job, model: Model) -> TextSampleCollector | None:
    """What chooses the texts to count: as many as the memory that the plan leaves can take."""
    if not job.source.text:
        return None
    if job.only_labels and not lacks_terms(with_terms_of(model, job.settings.input.text)).any():
        return None
    spare_bytes = job.settings.run.memory - sum(job.plan.parts.values())
    n_words = int(np.clip(_WORDS_PER_CLUSTER * model.n_clusters, _USUAL_WORDS, _AMPLE_WORDS))
    n_words = min(n_words, _MIN_SAMPLED_WORDS + spare_bytes // _WORD_BYTES)
    n_texts = n_words // _words_of_each(job)
    n_prototypes = len(model.clusters.prototypes.points)
    return TextSampleCollector(n_prototypes, int(np.clip(n_texts // n_prototypes, 1, _MAX_TEXTS)))


def _words_of_each(job: Job) -> int:
    assert job.source.text
    return int(np.clip(2 * job.source.text.n_words, _MIN_WORDS, _MAX_WORDS))


def with_texts(
    job: Job, model: Model, sample: TextSample | None, examples: Sequence[Example]
) -> tuple[Model, list[Example]]:
    """The model with the terms of the sampled rows, and the examples with their texts."""
    model = with_terms_of(model, job.settings.input.text)
    if not job.source.text:
        return model, list(examples)
    shown = {example.row: "" for example in examples}
    groups, places = np.nonzero(sample.rows >= 0) if sample else np.empty((2, 0), int)
    sampled = sample.rows[groups, places] if sample else places
    rows = np.union1d(sampled, np.array(list(shown), int))

    def sampled_texts() -> Iterator[str]:
        found = zip(rows.tolist(), np.isin(rows, sampled), job.source.texts_at(rows), strict=True)
        for row, is_sampled, text in found:
            if row in shown:
                shown[row] = shortened(text, _SHOWN_CHARACTERS)
            if is_sampled:
                yield text

    sizes = sample.sizes if sample else np.zeros(0)
    groups = groups[np.argsort(sampled)].astype(np.int32)
    terms = count_terms(sampled_texts(), groups, sizes, _words_of_each(job))
    examples = [example._replace(text=shown[example.row]) for example in examples]
    if not sample:
        return model, examples
    model = replace(model, settings=model.settings | {"text": job.source.text.name})
    return (with_missing_terms if job.only_labels else with_new_terms)(model, terms), examples
