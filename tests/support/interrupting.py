"""Stopping a run partway through a scan, as Ctrl-C would."""

from contextlib import contextmanager

import pytest


@contextmanager
def interrupted(collector, after_row=0):
    """Expect the run inside to stop at its first block that starts beyond `after_row`."""
    add = collector.add

    def add_until_interrupted(self, batch):
        if batch.first_row > after_row:
            raise KeyboardInterrupt
        add(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(collector, "add", add_until_interrupted)
        yield
