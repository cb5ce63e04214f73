"""Running kernels on several cores, and overlapping reading and writing with them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

Item = TypeVar("Item")

# Handing a piece to another thread costs about as much as this many multiplications.
_LEAST_WORK = 4_000_000


class ThreadPool:
    """Splits a loop among `n_threads` threads, of which the caller is one."""

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self._helpers = ThreadPoolExecutor(max(n_threads - 1, 1), "birchdisk")
        self.after_loop: Callable[[], None] | None = None  # for `read_ahead`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._helpers.shutdown()

    def for_slices(self, task: Callable[[slice], None], n_items: int, work_per_item: int) -> None:
        """Call `task` on pieces that cover the items. No result may depend on the pieces."""
        # Pieces end often enough for Ctrl-C, and are small enough to even out a busy core.
        even = max(n_items // (2 * self.n_threads), _LEAST_WORK // work_per_item)
        size = (min(even, 1000 * _LEAST_WORK // work_per_item) // 32 + 1) * 32
        starts = range(0, n_items, size)
        pieces = iter([slice(start, min(start + size, n_items)) for start in starts])

        def work() -> None:
            for piece in pieces:
                task(piece)

        helping = [self._helpers.submit(work) for _ in range(min(self.n_threads, len(starts)) - 1)]
        try:
            work()
        finally:
            deque(pieces, maxlen=0)  # after a failure, leave the helpers nothing to start
            started = [helper for helper in helping if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()
        if self.after_loop:
            self.after_loop()


ONE_THREAD = ThreadPool()


def read_ahead(
    items: Iterator[Item], depth: int, threads: ThreadPool = ONE_THREAD
) -> Generator[Item, None, None]:
    """Yield `items`, while a thread prepares the next `depth` of them.

    Work on an item tends to be a loop on all of `threads`, and then a step on one. So a reader that
    is ahead waits for the loop to end, and then has a core that would be idle.
    """
    reader, coming = ThreadPoolExecutor(1, "birchdisk-read"), deque[Future[Item | None]]()

    def request() -> None:
        while len(coming) < depth:
            coming.append(reader.submit(next, items, None))

    if can_wait := threads.n_threads > 1:
        threads.after_loop = request
    try:
        request()
        while (item := coming.popleft().result()) is not None:
            if not (can_wait and coming and coming[0].done()):
                request()
            yield item
            request()
    finally:
        if can_wait:
            threads.after_loop = None
        reader.shutdown(cancel_futures=True)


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
