"""What is known of one test's memory, on its way from the process that ran it to the one that reports."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypedDict


class Figures(TypedDict):
    """Travels on a test's report as its attribute ``memtrace``, in types that pytest-xdist can send."""

    name: str
    trace_prefix: str | None
    peaks: dict[str, int]
    """Own peaks by device: the CPU, and the cards that the test itself used."""
    over_baseline: bool


def run_folders(tests: Iterable[Figures]) -> list[str]:
    return sorted({os.path.dirname(test["trace_prefix"]) for test in tests if test["trace_prefix"]})
