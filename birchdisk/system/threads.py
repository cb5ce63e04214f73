"""Running kernels on several cores, and overlapping reading and writing with them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

Item = TypeVar("Item")
Found = TypeVar("Found")

# Handing a piece to another thread costs about as much as this many multiplications.
_MIN_WORK = 4_000_000
_MAX_WORK = 1000 * _MIN_WORK  # so that a piece ends soon after Ctrl-C
_MIN_PIECES_EACH, _MAX_PIECES_EACH = 2, 4  # for a thread, if the work allows
_ALIGNMENT = 32  # of pieces: the most rows that a kernel takes at once
# A reader that waits for its storage for more of the time than this would leave a core idle.
# On a cached file, waits for the GIL and for a core come to less.
_MAX_WAITING = 1 / 3
_reading = threading.local()  # has the `offers` of the reader that this thread works for


class ThreadPool:
    """Splits a loop among `n_threads` threads, of which the caller is one."""

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self._helpers = ThreadPoolExecutor(max(n_threads - 1, 1), "birchdisk")
        # One thread for all scans, so that each reuses the last one's malloc arena.
        self.reading_thread = ThreadPoolExecutor(1, "birchdisk-read")
        self.reader: Reader[Any] | None = None  # while `read_ahead` runs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._helpers.shutdown()
        self.reading_thread.shutdown()

    def for_slices(self, task: Callable[[slice], None], n_items: int, work_per_item: int) -> None:
        """Call `task` on pieces that cover the items. No result may depend on the pieces."""
        # To share a loop of only a few pieces saves less than it costs to wake a thread.
        if 0 < n_items * work_per_item <= _MAX_PIECES_EACH * _MIN_WORK and not self.reader:
            task(slice(0, n_items))
        else:
            self.for_each(task, self._slices(n_items, work_per_item))

    def for_each(self, task: Callable[[slice], None], slices: Sequence[slice]) -> None:
        """Call `task` on each of these pieces, in any order."""
        pieces, reader = iter(slices), self.reader

        def work() -> None:
            for piece in pieces:
                task(piece)

        n_helpers = min(self.n_threads, len(slices)) - 1
        helping = []
        if n_helpers > 0 and reader and reader.can_help:
            helping.append(self.reading_thread.submit(work))
            reader.request()  # so that it reads as soon as the pieces run out
        helping += [self._helpers.submit(work) for _ in range(n_helpers - len(helping))]
        try:
            work()
        finally:
            deque(pieces, maxlen=0)  # after a failure, leave the helpers nothing to start
            if started := [helper for helper in helping if not helper.cancel()]:
                wait(started)
        for helper in started:
            helper.result()
        if reader:
            reader.request()

    def map(self, task: Callable[[Item], Found], items: Sequence[Item]) -> list[Found]:
        """The result of `task` for each item. It must not use this pool itself."""
        found: dict[int, Found] = {}

        def work(one: slice) -> None:
            found[one.start] = task(items[one.start])

        self.for_each(work, [slice(at, at + 1) for at in range(len(items))])
        return [found[at] for at in range(len(items))]

    def _slices(self, n_items: int, work_per_item: int) -> list[slice]:
        """Cut a loop into pieces that shrink, so that threads end together (guided scheduling)."""
        n_threads = self.n_threads
        least = max(n_items // (_MAX_PIECES_EACH * n_threads), _MIN_WORK // work_per_item)
        even, most = n_items // (_MIN_PIECES_EACH * n_threads), _MAX_WORK // work_per_item
        slices, start = [], 0
        while start < n_items:
            size = min(max(min((n_items - start) // (2 * n_threads - 1), even), least), most)
            stop = min(start + (size // _ALIGNMENT + 1) * _ALIGNMENT, n_items)
            slices.append(slice(start, stop))
            start = stop
        return slices


ONE_THREAD = ThreadPool()


class _Offer(Generic[Found]):
    """A task that another thread may do. Unlike a Future, Ctrl-C cannot leave it locked."""

    def __init__(self, call: Callable[[], Found]) -> None:
        self._calls, self._lock, self.results = [call], threading.Lock(), list[Found]()

    def accept(self) -> None:
        with self._lock, suppress(Exception):  # its owner then tries, and meets the error itself
            self.results += [call() for call in self._calls]

    def withdraw(self) -> None:
        with self._lock:
            self._calls.clear()


class Reader(Generic[Item]):
    """Keeps `depth` of `items` coming on a thread, and counts how long it waits for them."""

    def __init__(self, items: Iterator[Item], depth: int, thread: ThreadPoolExecutor) -> None:
        self._items, self._depth, self._thread = items, depth, thread
        self._started, self._waiting_seconds = time.perf_counter(), 0.0
        self.coming: deque[Future[Item | None]] = deque()
        self._offers: SimpleQueue[_Offer[Any] | None] = SimpleQueue()

    @property
    def can_help(self) -> bool:
        return self._waiting_seconds <= _MAX_WAITING * (time.perf_counter() - self._started)

    def request(self) -> None:
        while len(self.coming) < self._depth:
            self.coming.append(self._thread.submit(self._read))

    def take(self) -> Item | None:
        """The next item. Until it is ready, the caller does any work that `shared_map` offers."""
        item, is_ready = self.coming.popleft(), False

        def end_waiting(_: object) -> None:
            nonlocal is_ready
            is_ready = True
            self._offers.put(None)

        item.add_done_callback(end_waiting)
        while offer := self._offers.get():
            if not is_ready:
                offer.accept()
        return item.result()

    def stop(self) -> None:
        for item in self.coming:
            item.cancel()
        self._thread.submit(lambda: None).result()  # after any read that is under way

    def _read(self) -> Item | None:
        started, worked = time.perf_counter(), time.thread_time()
        _reading.offers = self._offers
        item = next(self._items, None)
        self._waiting_seconds += time.perf_counter() - started - (time.thread_time() - worked)
        return item


def read_ahead(
    items: Iterator[Item], depth: int, threads: ThreadPool = ONE_THREAD
) -> Generator[Item, None, None]:
    """Yield `items`, while a thread prepares the next `depth` of them.

    A block's work is a parallel loop and then a serial step. The reading thread joins the loop, and
    reads during the serial step, when a core is free. With a thread for each, the system would
    often queue both on one core.
    """
    has_loops = threads.n_threads > 1
    # ONE_THREAD is shared among callers, so a reader needs a pool of its own in its place.
    with nullcontext(threads) if has_loops else ThreadPool() as pool:
        pool.reader = reader = Reader(items, depth, pool.reading_thread)
        try:
            reader.request()
            while (item := reader.take()) is not None:
                if not (has_loops and reader.coming and reader.coming[0].done()):
                    reader.request()
                yield item
                reader.request()
        finally:
            pool.reader = None
            reader.stop()


def shared_map(
    task: Callable[[Item], Found], items: Iterator[Item]
) -> Generator[Found, None, None]:
    """As `map`. Under `read_ahead`, a caller that would only wait does every other task.

    A task that fails may be tried twice.
    """
    for first in items:
        if (second := next(items, None)) is None:
            yield task(first)
            return
        offer = _Offer(partial(task, second))
        if offers := getattr(_reading, "offers", None):
            offers.put(offer)
        try:
            yield task(first)
        finally:
            offer.withdraw()
        yield offer.results.pop() if offer.results else task(second)


class BackgroundWriter:
    """Runs calls in order on a thread, at most `depth` behind the caller."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._writer = ThreadPoolExecutor(1, "birchdisk-write")
        self._pending: deque[Future[Any]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.wait()
        finally:
            self._writer.shutdown(cancel_futures=True)

    def add(self, call: Callable[..., object], *arguments: object) -> None:
        while len(self._pending) >= self._depth:
            self._pending.popleft().result()
        self._pending.append(self._writer.submit(call, *arguments))

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()
