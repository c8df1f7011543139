"""Counts how far the job has come, and how much work that took.

Every limit of a dry run is a count of work and never a time, so a busy machine gives the same answer.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Callable, Hashable

from .. import plan, result, tracer
from ..values import hollow


class Stage(enum.IntEnum):
    RUNNING = 0  # every turn of every loop runs
    LEAPING = 1  # turns that are known to be like earlier ones are leapt over
    HURRYING = 2  # others are too, with a doubt or a forecast
    OVER = 3  # the job is stopped


# The unit of work is one allocation or one operator on a card, and takes about 25 microseconds.
WORK_BEFORE_LEAPS = 400_000
_STAGES_BEGIN = {
    "whole": (WORK_BEFORE_LEAPS, 1_400_000, 2_400_000),
    "brief": (0, 400_000, 1_000_000),
    "hasty": (0, 0, 1_000_000),
}
WORK_PER_TICK = 20
BYTES_PER_WORK = 16 << 10  # of tensors that the host fills
_SECONDS_BETWEEN_REPORTS = 0.5
# The requests of this many ticks after anything new are kept for the replay.
_TICKS_KEPT = 8

# The events so far, those that were skipped or leapt over included. The first that has happened counts as the step.
done = {"updates": 0, "backwards": 0, "calls": 0}
in_full = dict.fromkeys(done, 0)
progress = 0  # goes up with each call of any module
operators = 0  # that have run on a card
phase = "start"
# Goes up when a model is called in a way that is new, such as for evaluation or with more layers unfrozen.
novelty = 0
# What the turns that were leapt over would have left on the cards.
forecast = 0
leapt_turns = 0
# The work after which leaps begin, if that is sooner than the effort says.
first_leap: int | None = None
# The bytes on the cards at each tick.
levels: list[int] = []
# The ranges of allocations, by their count, that were made while nothing new happened.
quiet_spans: list[list[int]] = []

# Each is given what was called, and the size of its input.
while_leaping: list[Callable[[Hashable, int], None]] = []
at_tick: list[Callable[[], None]] = []
before_saving: list[Callable[[], None]] = []

_kinds: set[Hashable] = set()
_computed_bytes = _host_bytes_at_start = _quiet_ticks = 0
_highs = (0, 0)
_report_at = 0.0
stage = Stage.RUNNING


def _unit() -> str:
    return next((unit for unit, count in done.items() if count), "calls")


def steps() -> int:
    return done[_unit()]


def slack() -> int:
    """A difference in bytes that is too small to be worth running a step for."""
    return max(64 << 10, _highs[0] // 500)


def note_computing(size: int) -> None:
    global _computed_bytes
    _computed_bytes += size


def host_bytes() -> int:
    """How many bytes of tensors the host has filled, for the job or for the values of the card's."""
    return int(tracer.totals(tracer.CPU, tracer.CPU).allocated) - hollow.bytes_made + _computed_bytes


def _work(totals: tracer.Totals) -> int:
    host = max(host_bytes() - _host_bytes_at_start, 0) if levels else 0
    return int(totals.allocations) + operators + WORK_PER_TICK * len(levels) + host // BYTES_PER_WORK


def work() -> int:
    return _work(tracer.totals())


def save() -> None:
    global _report_at
    for function in before_saving:
        function()
    result.found.update(steps=steps(), skipped_steps=steps() - in_full[_unit()], phase=phase, work=work())
    result.save()
    _report_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS


def note_running_out() -> None:
    result.found.setdefault("ran_out_in_step", steps() + 1)
    save()


def _note_quiet(totals: tracer.Totals, is_new: bool) -> None:
    global _highs, _quiet_ticks
    highs = totals.peak, totals.reserved
    _quiet_ticks = 0 if is_new or highs != _highs else _quiet_ticks + 1
    _highs = highs
    if _quiet_ticks == _TICKS_KEPT:
        quiet_spans.append([totals.allocations, totals.allocations])
    elif _quiet_ticks > _TICKS_KEPT:
        quiet_spans[-1][1] = totals.allocations


def tick(kind: Hashable, size: int, is_new: bool = False) -> None:
    """After each call of an outermost module, and after each backward pass that no such call came before."""
    global novelty, stage, _host_bytes_at_start
    totals = tracer.totals()
    if not levels:
        _host_bytes_at_start = host_bytes()
    levels.append(totals.live)
    _kinds.add(kind)
    novelty = len(_kinds)
    _note_quiet(totals, is_new)
    if time.monotonic() > _report_at or len(levels) & (len(levels) - 1) == 0:
        save()
    if plan.current.effort != "all":
        so_far = _work(totals)
        stage = max(stage, Stage(sum(so_far >= begin for begin in _STAGES_BEGIN[plan.current.effort])))
        if first_leap is not None and so_far >= first_leap:
            stage = max(stage, Stage.LEAPING)
    for hook in at_tick:
        hook()
    for function in while_leaping if stage > Stage.RUNNING else ():
        function(kind, size)


def count_call(kind: Hashable, size: int, was_skipped: bool = False, is_new: bool = False) -> None:
    done["calls"] += 1
    in_full["calls"] += not was_skipped
    tick(kind, size, is_new)
