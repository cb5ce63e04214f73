import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk.system.threads import Reader, ThreadPool, read_ahead, shared_map


def counted(made, n):
    for item in range(n):
        made.append(item)
        yield item


def settled(made, n):
    """Whether the reader makes `n` items, and then no more."""
    deadline = time.monotonic() + 20
    while len(made) < n and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(0.05)
    return len(made) == n


def test_a_reader_that_is_ahead_waits_for_the_end_of_a_loop():
    made = []
    with ThreadPool(2) as threads:
        items = read_ahead(counted(made, 9), 3, threads)
        next(items)
        threads.for_slices(lambda piece: None, 1, 1)
        assert settled(made, 4)
        assert next(items) == 1 and settled(made, 4)
        threads.for_slices(lambda piece: None, 1, 1)
        assert settled(made, 5)
        items.close()
        threads.for_slices(lambda piece: None, 1, 1)
        assert settled(made, 5)


@pytest.mark.parametrize("depth", [1, 3])
def test_items_come_in_order_with_no_loop_at_all(depth):
    made = []
    with ThreadPool(2) as threads:
        for expected, item in zip(
            range(20), read_ahead(counted(made, 20), depth, threads), strict=True
        ):
            assert item == expected and len(made) <= item + 1 + depth


def helpers_of_a_loop(threads):
    """The threads besides this one that work on a loop, which waits until two have come."""
    workers, met = set(), threading.Event()

    def task(piece):
        workers.add(threading.current_thread())
        if len(workers) > 1:
            met.set()
        assert met.wait(20)

    threads.for_slices(task, 1000, 10**7)
    return workers - {threading.current_thread()}


@pytest.mark.parametrize("waits", [False, True])
def test_a_reader_helps_with_a_loop_unless_it_waits_for_its_storage(monkeypatch, waits):
    clock = SimpleNamespace(now=0.0, worked=0.0)
    times = SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: clock.worked)
    monkeypatch.setattr("birchdisk.system.threads.time", times)

    def read():
        while True:
            clock.now, clock.worked = clock.now + 1, clock.worked + (not waits)
            yield threading.current_thread()

    with ThreadPool(2) as threads, closing(read_ahead(read(), 1, threads)) as items:
        reader = next(items)
        (helper,) = helpers_of_a_loop(threads)
    assert (helper is reader) == (not waits)


@given(st.integers(1, 9), st.integers(0, 5000), st.sampled_from([1, 10**4, 10**7, 10**12]))
def test_the_pieces_of_a_loop_cover_each_item_once(n_threads, n_items, work_per_item):
    pieces = []
    with ThreadPool(n_threads) as threads:
        threads.for_slices(pieces.append, n_items, work_per_item)
    covered = [item for piece in pieces for item in range(piece.start, piece.stop)]
    assert sorted(covered) == list(range(n_items))


def test_an_error_in_a_piece_on_the_reading_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(Reader, "can_help", True)
    caller, failed = threading.current_thread(), threading.Event()

    def task(piece):
        if threading.current_thread() is not caller:
            failed.set()
            raise ArithmeticError
        assert failed.wait(20)

    with ThreadPool(2) as threads, closing(read_ahead(iter(range(9)), 1, threads)) as items:
        next(items)
        with pytest.raises(ArithmeticError):
            threads.for_slices(task, 1000, 10**7)
        assert list(items) == list(range(1, 9))


def test_every_scan_of_a_pool_reads_on_the_same_thread_and_ends_with_its_last_read():
    readers = []

    def read():
        while True:
            time.sleep(0.01)
            readers.append(threading.current_thread())
            yield True

    with ThreadPool(2) as threads:
        for _ in range(2):
            with closing(source := read()), closing(read_ahead(source, 3, threads)) as items:
                next(items)  # closing a generator that is still running would raise
    assert len(set(readers)) == 1


@given(st.integers(0, 9), st.integers(1, 3))
def test_a_shared_map_gives_what_map_does(n_items, depth):
    expected = [str(item) for item in range(n_items)]
    assert list(shared_map(str, iter(range(n_items)))) == expected
    assert list(read_ahead(shared_map(str, iter(range(n_items))), depth)) == expected


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_waiting_caller_takes_a_task_and_its_failure_ends_the_reading(error):
    caller, has_helped = threading.current_thread(), threading.Event()

    def task(item):
        if threading.current_thread() is caller:
            has_helped.set()
        if item:
            raise error
        assert has_helped.wait(20)
        return item

    with pytest.raises(error):
        list(read_ahead(shared_map(task, iter(range(2))), 1))
