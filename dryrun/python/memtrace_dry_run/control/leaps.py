"""Decides how many turns of one loop can be leapt over, and moves the job's counters and data on by that many."""

from __future__ import annotations

from collections.abc import Hashable
from types import FrameType

from .. import plan, result, tracer
from ..lines import Line
from . import course, data, growth, updates
from .counters import Counters, Watch
from .course import Stage

# A loop runs this many turns before its first leap, or the second number if it is known to be a long one.
_FIRST_TURNS = 16
_FIRST_TURNS_IF_LONG = 6
_QUIET_TURNS = 3
_SHORTEST_LEAP = 4
# A leap is at most this many times the turns so far, so that a size which follows a schedule is seen on its way.
_REACH = 8
# A loop whose end cannot be foreseen, or whose items cannot be measured, first runs this many turns.
_PATIENCE = 1000
# A loop with no end in sight is left here, if no condition changes later.
_HORIZON = 1 << 24
_FOREVER = 1 << 40

_long_loops: set[Line] = set()
_leaps = 0


class Loop:
    """One run of a loop, from the turn at which it was first looked at."""

    def __init__(self, frame: FrameType, line: Line) -> None:
        self.line = line
        self.began = len(course.levels)  # the tick, which tells one run of a loop from the next
        self.turn = 0  # those that were leapt over included
        self.counters = Counters(frame)
        self.left: int | None = None  # how many turns are to come, if that is known
        self.is_at_horizon = False
        self._done = {unit: Watch() for unit in course.done}
        self._sizes: dict[Hashable, data.Largest] = {}
        self._growth = growth.Growth(line)
        self._levels = self._growth.levels
        self._host_levels: list[int] = []
        self._level_at_leap: int | None = None
        self._largest_at_leap = self._turn_after_leap = 0
        self._given: dict[data.Loader, int] = {}
        self._loaders: dict[data.Loader, int] = {}  # how many batches the last turn took from each
        self._novelty, self._leaps_before = course.novelty, _leaps
        self._wait_until = 0

    def __del__(self) -> None:
        self.counters.conditions.is_running = False

    def note_call(self, kind: Hashable, size: int) -> None:
        (self._sizes.get(kind) or self._sizes.setdefault(kind, data.Largest())).add(size)

    def note_capture(self, kind: Hashable) -> None:
        """The call is going into a CUDA graph. Its replays all have one size, whatever the calls before them had."""
        self._sizes.pop(kind, None)

    def note_loaders(self) -> dict[data.Loader, int]:
        """How many batches each loader has given since the last call."""
        before, self._given = self._given, {loader: loader.given for loader in data.loaders.values()}
        return {each: given - before[each] for each, given in self._given.items() if given > before.get(each, given)}

    def begin_turn(self, frame: FrameType) -> None:
        self.turn += 1
        self._loaders = self.note_loaders()
        self.counters.see(frame, self.turn)
        for unit, watch in self._done.items():
            watch.see(course.done[unit], self.turn)
        if self.turn == self._turn_after_leap:
            self._check_leap()
        self._growth.see()
        self._host_levels.append(tracer.totals(tracer.CPU, tracer.CPU).live)
        if course.novelty != self._novelty:
            self._novelty, self._wait_until = course.novelty, max(self._wait_until, self.turn + _QUIET_TURNS)
        if self._is_steady():
            self._consider_leap(frame)

    def _largest(self) -> int:
        return sum(each.size for each in self._sizes.values())

    def _varies_by_data(self) -> bool:
        return any(each.total.has_varied for each in self.sources())

    def _check_leap(self) -> None:
        """After its first turn. If a size and a counter's pace both changed on the way, the counter is now too low."""
        if self._largest() > self._largest_at_leap and self.counters.any_has_new_pace() and not self._varies_by_data():
            result.doubt("varying", line=self.line)

    @property
    def _margin(self) -> int:
        """The turns that are run before and after a leap, in which every counter changes twice."""
        trend = self._done["updates"].trend(self.turn)
        return 2 * max(self.counters.longest_interval, trend.interval if trend else 1) + 1

    def _is_steady(self) -> bool:
        is_long = self.line in _long_loops or _leaps > self._leaps_before
        if len(self._levels) < (_FIRST_TURNS_IF_LONG if is_long else _FIRST_TURNS) or not self._sizes:
            return False
        if self.turn < max(self._wait_until, self.counters.last_found_at + self._margin - 1):
            return False
        trains = self._done["backwards"].has_changed
        unit = (
            "updates"
            if trains and updates.has_optimizer() and course.done["updates"]
            else "backwards"
            if trains
            else "calls"
        )
        return self._done[unit].trend(self.turn) is not None

    def _is_patient(self) -> bool:
        return len(self._levels) < _PATIENCE and course.stage < Stage.HURRYING

    def sources(self) -> list[data.Batches]:
        """Where the turns get their data from."""
        return [loader.batches for loader in self._loaders]

    def take_items(self, turns: int) -> int:
        """Passes over the items of up to `turns` turns, and returns how many."""
        return turns

    def _grows_too_much(self, turns: int) -> bool:
        """Nobody knows what the job will do with all that it gathers, so it runs on for as long as that is cheap."""
        ticks_per_turn = (len(course.levels) - self.began) / len(self._levels)
        in_the_long_run = growth.per_turn(course.levels[len(course.levels) // 2 :]) * ticks_per_turn
        fastest = max(self._growth.lasting(self.turn + turns), growth.per_turn(self._host_levels), in_the_long_run)
        return fastest * turns > course.slack()

    def _may_miss_a_larger_batch(self) -> bool:
        sources = self.sources()
        if any(not (each.is_whole or each.total.is_limit or data.may_read()) for each in sources):
            return True
        return not self._varies_by_data() and not all(each.is_limit for each in self._sizes.values())

    def _consider_leap(self, frame: FrameType) -> None:
        margin = self._margin
        # Asking again at every turn would cost more than the turns do.
        self._wait_until = self.turn + max(margin, len(self._levels) // 16)
        end = _FOREVER if self.left is None else self.turn + self.left
        if plan.current.steps and (
            trend := self._done["updates"].trend(self.turn) or self._done["backwards"].trend(self.turn)
        ):
            end = min(end, self.turn + (plan.current.steps - course.steps()) // trend.amount * trend.interval)
        hurries = course.stage >= Stage.HURRYING
        is_unsure = self._may_miss_a_larger_batch() or (
            self._is_patient() and not all(each.has_tensors for each in self.sources())
        )
        if not hurries and (is_unsure or self._grows_too_much(min(end - self.turn, _HORIZON))):
            return
        # Something that comes now and then has left memory behind, enlarged the input, or changed the job's pace.
        rose = self._level_at_leap is not None and min(self._levels[-margin:]) > self._level_at_leap + course.slack()
        enlarged = self._largest() > self._largest_at_leap > 0 and not self._varies_by_data()
        if ((rose or enlarged) and not hurries) or self.counters.any_has_new_pace():
            self.counters.conditions.visit_again()
        self._level_at_leap = max(self._levels[-margin:])

        change = self.counters.conditions.next_change(self.turn - 1, end)
        if change is None and end == _FOREVER:
            if self._is_patient():
                return
            self.is_at_horizon = self.turn >= _HORIZON
        free = (change[0] if change else end) - self.turn - margin
        turns = min(free, _REACH * self.turn) if not hurries or free > _HORIZON else free
        if self.is_at_horizon:
            self._leave()
        elif turns >= _SHORTEST_LEAP and (taken := self._take_data(turns)):
            if change and taken == free:
                self.counters.conditions.note_stop(*change)
            self._leap(frame, taken)
            self._wait_until = self.turn + margin
        elif change and free < _SHORTEST_LEAP:
            self.counters.conditions.note_stop(*change)

    def _take_data(self, turns: int) -> int:
        if self._may_miss_a_larger_batch():
            result.doubt("varying", line=self.line)
        for loader, per_turn in self._loaders.items():
            if not loader.batches.is_whole and data.may_read():
                turns = loader.read_ahead(turns, per_turn)
        return self.take_items(turns)

    def _leap(self, frame: FrameType, turns: int) -> None:
        global _leaps
        _leaps += 1
        _long_loops.add(self.line)
        added = {unit: watch.leap(self.turn, turns) for unit, watch in self._done.items()}
        steps = next((count for count in added.values() if count), 0)
        self._growth.leap(turns, _FOREVER if self.left is None else self.turn + self.left, steps)
        for unit, count in added.items():
            course.done[unit] += count
        self.counters.leap(frame, self.turn, turns)
        self.counters.forget_constants()
        self.turn += turns
        course.leapt_turns += turns
        self._largest_at_leap, self._turn_after_leap = self._largest(), self.turn + 1
        self.left = None if self.left is None else self.left - turns
        self.note_loaders()
        if not result.found.get("leapt"):
            result.found["leapt"] = True
            result.save()

    def _leave(self) -> None:
        result.found["left_loop"] = result.place(self.line)
        self._growth.leave_open()
