"""Starts every test with Python's garbage collector in the same state.

A tensor in a reference cycle lives until the next collection, and counters that earlier tests left decide when that is.
"""

from __future__ import annotations

import gc
import time

# A full collection walks all of torch's objects, which takes longer than most tests. It gets this share of the time.
_SHARE = 0.1
_now = time.monotonic  # Bound now, as tests replace it.


class Collector:
    def __init__(self) -> None:
        self._full_collection_due = 0.0

    def free_old_cycles(self) -> None:
        """With its counters reset before each test, Python would never get to them by itself."""
        if not gc.isenabled():
            return
        start = _now()
        if start < self._full_collection_due:
            gc.collect(1)
        else:
            gc.collect()
            self._full_collection_due = start + (_now() - start) / _SHARE

    @staticmethod
    def reset_counters() -> None:
        """A full collection of nothing clears every counter, and the collector's memory of the heap's size too."""
        if gc.isenabled():
            gc.freeze()
            gc.collect()
            gc.unfreeze()
