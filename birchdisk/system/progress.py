"""Showing how a run is going, and keeping its time and memory by phase."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from birchdisk.system.memory import peak_resident_bytes, resident_bytes
from birchdisk.system.streams import print_message, reserve_standard_descriptors

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_SAMPLES = 0.1  # of the memory, each of which holds up a scan for 0.3 ms


class Progress:
    """Bars on a terminal's stderr, plain lines on any other, and nothing unless `shown`.

    With `whole_process` false, memory is what the process has gained since this was made.
    """

    def __init__(self, shown: bool = False, whole_process: bool = False) -> None:
        reserve_standard_descriptors()  # before the run opens any file
        self._shown, self.whole_process = shown, whole_process
        self._started = self._last_line = self._last_sample = time.perf_counter()
        self._host_bytes = 0 if whole_process else resident_bytes()
        self._known_peak = 0 if whole_process else peak_resident_bytes()
        self._phase, self._total, self._done = "start", 0, 0
        self._facts: dict[str, str] = {}
        self._bar: Any = None
        self.seconds: dict[str, float] = {}
        self.peak_bytes: dict[str, int] = {}

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def say(self, line: str) -> None:
        if self._shown:
            print_message(line)
            self._last_line = time.perf_counter()

    @contextmanager
    def phase(self, name: str, n_rows: int = 0, done: int = 0) -> Iterator[None]:
        """Time a phase. With `n_rows`, it is a scan, and `advance` counts its rows."""
        self._sample_memory()
        started = self._last_line = time.perf_counter()
        self._phase, self._total, self._done, self._facts = name, n_rows, done, {}
        if n_rows and self._shown and _has_terminal():
            from tqdm import tqdm

            self._bar = tqdm(desc=name, total=n_rows, initial=done, unit="row", unit_scale=True)
        try:
            yield
            if n_rows and self._bar is None:
                self._log()
        finally:
            if self._bar is not None:
                self._bar.close()
            self._bar = None
            self._sample_memory()
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def advance(self, n_rows: int, **facts: float) -> None:
        self._done += n_rows
        self._facts = {
            name: f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
            for name, value in facts.items()
        }
        now = time.perf_counter()
        if now - self._last_sample > _SECONDS_BETWEEN_SAMPLES:
            self._sample_memory()
        if self._bar is not None:
            self._bar.set_postfix(self._facts, refresh=False)
            self._bar.update(n_rows)
        elif now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._log()

    def end_start(self, peak_bytes: int) -> None:
        """Count all that has happened so far, and this peak, toward the phase "start"."""
        self.seconds["start"] = self.elapsed
        self.count_memory(peak_bytes)

    def count_memory(self, n_bytes: int) -> None:
        """Count a peak of this process, together with any children, toward the current phase."""
        held = max(n_bytes - self._host_bytes, 0)
        self.peak_bytes[self._phase] = max(self.peak_bytes.get(self._phase, 0), held)

    def _sample_memory(self) -> None:
        # The kernel's high-water mark is exact, but says nothing until it rises.
        peak = peak_resident_bytes()
        self.count_memory(peak if peak > self._known_peak else resident_bytes())
        self._known_peak, self._last_sample = peak, time.perf_counter()

    def _log(self) -> None:
        facts = "".join(f", {name} {value}" for name, value in self._facts.items())
        self.say(f"{self._phase}: {self._done:,} of {self._total:,} rows{facts}")


def _has_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False
