"""Counting the terms of sampled texts, and choosing each cluster's by class-based TF-IDF."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count, pairwise

import numpy as np

from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.term_counts import TermCounts

N_KEYWORDS = 10
_N_CANDIDATES = 4 * N_KEYWORDS  # since a word that a better phrase has is not listed again
_LONGEST_WORD = 40  # characters; more make an address, or a sentence in a script without spaces
_TAG = re.compile(r"</?[a-z][^<>]*>")  # of HTML
_PHRASE_BONUS = 1.5  # so that a phrase takes the place of words that mostly come together


def count_terms(texts: Iterable[str], groups: Ids, sizes: Floats, most_words: int) -> TermCounts:
    """Estimate the counts in groups of these `sizes`, from the start of a sample of their texts.

    A term that only one of the texts has is dropped.
    """
    numbers: dict[str, int] = defaultdict(count().__next__)
    tokens, lengths = array("i"), []
    for text in texts:
        split = _TAG.sub(" ", text).split(maxsplit=most_words)[:most_words]
        tokens.extend(map(numbers.__getitem__, split))
        lengths.append(len(split))
    # Each distinct token is cleaned once. Word 0 stands for one with no letter.
    words: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
    cleaned = ((words[word], *ends) for word, *ends in map(_word_of, numbers))
    table = np.fromiter(cleaned, np.dtype((np.int32, 3)), len(numbers))[np.asarray(tokens)]
    del numbers, tokens
    word, opens, closes = table.T
    row, n_words = np.arange(len(lengths), dtype=np.int32).repeat(lengths), len(words)
    joins = (
        (row[:-1] == row[1:]) & (word[:-1] > 0) & (word[1:] > 0) & (closes[:-1] + opens[1:] == 0)
    )
    # A term's key has its words as digits.
    keys = np.r_[word[word > 0], word[:-1][joins].astype(np.int64) * n_words + word[1:][joins]]
    keys, terms = np.unique(keys, return_inverse=True)
    pairs = np.sort(np.r_[row[word > 0], row[1:][joins]].astype(np.int64) * len(keys) + terms)
    rows, terms = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(len(keys), 1))
    repeats = np.bincount(terms, minlength=len(keys)) > 1
    rows, terms = rows[repeats[terms]], (np.cumsum(repeats) - 1)[terms[repeats[terms]]]
    spelled, digits = list(words), np.column_stack(np.divmod(keys[repeats], n_words)).tolist()
    names = [f"{spelled[first]} {spelled[last]}".lstrip() for first, last in digits]
    stands_for = sizes / np.maximum(np.bincount(groups, minlength=len(sizes)), 1)
    return TermCounts.summed(names, groups[rows], terms, stands_for[groups[rows]], sizes)


def _word_of(token: str) -> tuple[str, bool, bool]:
    """The word in a token, and whether punctuation comes before and after it."""
    start, stop = 0, len(token)
    while start < stop and not _is_spelling(token[start]):
        start += 1
    while start < stop and not (_is_spelling(token[stop - 1]) or token[stop - 1] in "+#"):  # C++
        stop -= 1
    word = unicodedata.normalize("NFKC", token[start:stop]).lower().replace("\u2019", "'")
    is_word = len(word) <= _LONGEST_WORD and " " not in word and any(map(str.isalpha, word))
    return word if is_word else "", start > 0, stop < len(token)


def _is_spelling(character: str) -> bool:
    """Whether it is a letter, a digit or a mark, as many scripts write their vowels."""
    return character.isalnum() or unicodedata.category(character)[0] == "M"


def keywords(counts: TermCounts, owners: Ids, k: int) -> list[list[str]]:
    """The terms that set apart each of k classes, the best first. Each group has an owner.

    A term's frequency is the share of a class's rows that have it. Its inverse document frequency
    is the logarithm of that over the mean share of all classes. So a word that every class uses
    scores nothing, and no stop list is needed. That factor counts twice, as in Lucene's TF-IDF, and
    a phrase has that of its commoner word, so "the card" ranks with "the".
    """
    counts = counts.regrouped(owners, k)
    names, classes, terms = counts.names, counts.groups, counts.terms
    shares = counts.shares.astype(np.float64)
    means = np.bincount(terms, shares) / max(int((counts.sizes > 0).sum()), 1)
    rarity = np.maximum(np.log(shares / means[terms]), 0)
    is_phrase = np.array([" " in name for name in names], bool)[terms]
    rarity[is_phrase] = np.minimum(rarity, _least_of_words(counts, names, rarity))[is_phrase]
    scores = shares * rarity**2 * np.where(is_phrase, _PHRASE_BONUS, 1)
    alphabetical = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    order = np.lexsort((alphabetical[terms], -scores.astype(np.float32), classes))
    order = order[scores[order] > 1e-6]
    bounds = np.searchsorted(classes[order], np.arange(k + 1)).tolist()
    return [
        _without_repeats(names[term] for term in terms[order[start:stop][:_N_CANDIDATES]].tolist())
        for start, stop in pairwise(bounds)
    ]


def _least_of_words(counts: TermCounts, names: list[str], values: Floats) -> Floats:
    """For each count, the lesser value of its term's first and last word in the same group."""
    numbers = {name: number for number, name in enumerate(names)}
    offsets, found = counts.groups.astype(np.int64) * len(names), []
    keys = offsets + counts.terms
    for end in (0, -1):
        words = np.array([numbers.get(name.split(" ")[end], -1) for name in names], int)[
            counts.terms
        ]
        at = np.minimum(np.searchsorted(keys, offsets + words), len(keys) - 1)
        found.append(values[at] * ((keys[at] == offsets + words) & (words >= 0)))
    return np.minimum(*found)


def _without_repeats(ranked: Iterable[str]) -> list[str]:
    """The first terms that each bring a new word."""
    chosen, shown = [], set[str]()
    for term in ranked:
        if not shown.issuperset(words := term.split(" ")):
            chosen.append(term)
            shown.update(words)
    return chosen[:N_KEYWORDS]
