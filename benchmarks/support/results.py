"""The comparison's measurements, kept as JSON so that separate runs add up to one report."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.support.running import BIRCHDISK

CONTENDERS = {
    BIRCHDISK: "birchdisk",
    "betula": "betula-cluster",
    "faiss": "faiss",
    "minibatch": "MiniBatchKMeans",
    "io": "I/O alone",
}
RIVALS = ("betula", "faiss", "minibatch")  # the peers that learn from the whole file


@dataclass(frozen=True)
class Result:
    suite: str
    workload: str
    contender: str
    rows: int
    seconds: float  # the median of the repeats
    cpu_seconds: float
    peak_bytes: int  # the largest of the repeats
    sse: float | None
    reference_sse: float | None = None  # of in-RAM k-means, for the public sets
    recall: float | None = None  # of an inverted index on the centers, for the real vectors


def median_of(runs: Sequence[Result]) -> Result:
    """Repeats of one case as one result, with the scores of the first."""
    return replace(
        runs[0],
        seconds=statistics.median(one.seconds for one in runs),
        cpu_seconds=statistics.median(one.cpu_seconds for one in runs),
        peak_bytes=max(one.peak_bytes for one in runs),
    )


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_key = self._load()

    def add(self, result: Result) -> None:
        """Save `result` at once, in place of any earlier one for the same case."""
        self._by_key = self._load() | {_key(result): result}
        self._save()

    def discard(self, suite: str, workload: str, contender: str) -> None:
        """Forget a case that has now failed, so that an old success does not stand in for it."""
        self._by_key = self._load()
        self._by_key.pop((suite, workload, contender), None)
        self._save()

    def _save(self) -> None:
        draft = self.path.with_suffix(".partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(list(map(asdict, self._by_key.values())), indent=1) + "\n")
        draft.replace(self.path)

    def suite(self, name: str) -> dict[str, dict[str, Result]]:
        """One suite's results by workload, then by contender."""
        workloads: dict[str, dict[str, Result]] = {}
        for (suite, workload, contender), result in self._by_key.items():
            if suite == name:
                workloads.setdefault(workload, {})[contender] = result
        return workloads

    def _load(self) -> dict[tuple[str, str, str], Result]:
        saved: list[Any] = json.loads(self.path.read_text()) if self.path.exists() else []
        return {_key(result): result for result in (Result(**fields) for fields in saved)}


def _key(result: Result) -> tuple[str, str, str]:
    return result.suite, result.workload, result.contender
