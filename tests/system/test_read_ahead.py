import time

import pytest

from birchdisk.system.threads import ThreadPool, read_ahead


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
