"""What the command asks of this run of the job. reporting/fit/plan.h explains each field."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple


class Plan(NamedTuple):
    cards: int
    results: str
    kept_variables: dict[str, str]
    steps: int | None
    effort: str
    skip_calls: bool
    leap: bool
    full_steps: list[int]
    made_up: str
    expandable_segments: bool
    settings: list[tuple[str, str, Any]]
    proposes: bool
    record: bool
    real_weights: bool
    host: int
    fold: bool
    keeps_files: bool
    ranks: list[int]


def _read() -> Plan:
    return Plan(**json.loads(os.environ["MEMTRACE_DRY_RUN_PLAN"]))


current = _read()


def read_again() -> None:
    global current
    current = _read()
