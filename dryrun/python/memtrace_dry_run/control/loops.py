"""Finds the loops that a long job is in, and gets to run at the start of each of their turns.

A `for` loop is given another iterator, which passes on the items of its own. A `while` loop has begun a new turn when
the job comes to the same call again.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Hashable
from types import CodeType, FrameType
from typing import Any

import torch

from .. import lines, plan
from ..adapters import dynamo
from ..lines import Line
from . import course, data, ending, slots
from .counters import Watch
from .leaps import Loop

# A `while` loop's turns are counted by another call if the first has not come again after this many others.
_MOST_CALLS_IN_A_TURN = 64


class _For(Loop):
    def __init__(self, frame: FrameType, line: Line, iterator: Any) -> None:
        super().__init__(frame, line)
        self.left = data.turns_left(iterator)
        self._iterator = iterator
        self._ahead: list[Any] = []  # an item that has been read, and must be run
        self._index, self._offset = Watch(), 0
        self._items = data.Batches()
        self._has_items = False  # apart from the index
        self._item_loaders: list[data.Loader] = []
        self._passed_unread = False

    def __iter__(self) -> _For:
        return self

    @dynamo.never_compiled
    def __next__(self) -> Any:
        compiler = dynamo.set_compiler(None)
        try:
            self.begin_turn(sys._getframe(1))
            if self.is_at_horizon or (self._passed_unread and self.left == 0):
                raise StopIteration
            item = self._ahead.pop() if self._ahead else next(self._iterator)
            self._item_loaders = list(self.note_loaders()) or self._item_loaders
            self.left = self.left and self.left - 1
            return self._with_counter(item)
        finally:
            dynamo.set_compiler(compiler)

    def _data_in(self, item: Any) -> Any:
        """The item without its index."""
        if self._index.trend(self.turn) is None and self._index.trend(self.turn - 1) is None:
            return item
        return item[1:] if type(item) is tuple else ()

    def _with_counter(self, item: Any) -> Any:
        index = item[0] if type(item) is tuple and item else item
        if type(index) is int:
            had_trend = self._index.trend(self.turn - 1)
            index = self.counters.follow(self._index, index + self._offset, self.turn)
            item = (index, *item[1:]) if type(item) is tuple else index
            if not had_trend and self._index.trend(self.turn):
                self._items = data.Batches()
        rest = self._data_in(item)
        self._has_items = type(rest) is not tuple or len(rest) > 0
        self._items.is_larger(rest)
        return item

    def sources(self) -> list[data.Batches]:
        own = [loader.batches for loader in self._item_loaders] or [self._items] * self._has_items
        return super().sources() + own

    def take_items(self, turns: int) -> int:
        is_known = self._item_loaders and all(loader.batches.is_whole for loader in self._item_loaders)
        # An iterator of unknown length is read even so, as that is the only way to find its end.
        reads = data.may_read() and (self.left is None or (self._has_items and not is_known))
        taken = self._read_items(turns) if reads and not self._ahead else turns * (not self._ahead)
        # The index was last seen in the turn before this one.
        change = self._index.leap(self.turn - 1, taken)
        if not reads:
            self._offset += change
            self._passed_unread = True
        return taken

    def _read_items(self, turns: int) -> int:
        """The last one that is read is kept for the coming turn."""
        for taken in range(turns + 1):
            try:
                self._ahead[:] = [data.read(self._iterator)]
            except StopIteration:
                return max(taken - 1, 0)
            if self._items.is_larger(self._data_in(self._ahead[0])) or not data.may_read():
                return taken
        return turns


class _While(Loop):
    def __init__(self, frame: FrameType, line: Line, outer_turn: Hashable) -> None:
        super().__init__(frame, line)
        self.outer_turn = outer_turn
        self._call: Hashable = None
        self._inner_began = -1
        self._other_calls = 0

    def note_capture(self, kind: Hashable) -> None:
        super().note_capture(kind)
        self._call = None  # That call may never come again.

    def note_position(self, frame: FrameType, call: Hashable, inner: Loop | None) -> None:
        """`call` tells the places apart at which the job can be, and `inner` is the next loop inside this one."""
        if inner is not None and inner.began == self._inner_began:
            return
        self._inner_began = -1 if inner is None else inner.began
        self._other_calls += 1
        if self._call is None or call == self._call or self._other_calls > _MOST_CALLS_IN_A_TURN:
            self._call, self._other_calls = call, 0
            self.begin_turn(frame)
            if self.is_at_horizon and sys.gettrace() is None:
                _leave_while(frame, self.line)


def _leave_while(frame: FrameType, line: Line) -> None:
    """Jumps out of the loop at the start of its next turn, as a debugger would."""
    *outer, (loop, following) = lines.statements_around(line)
    assert isinstance(loop, ast.While)
    exits = [node for node in ast.walk(loop) if isinstance(node, (ast.Break, ast.Return, ast.Raise))]
    targets = [*loop.orelse[:1], following]
    for node, after in reversed(outer):
        targets.append(node if isinstance(node, (ast.For, ast.While)) else after)
    target = next(filter(None, targets), None)
    if isinstance(loop.test, ast.Constant) and not exits and target is None:
        ending.stop("endless")
    if target is None:
        ending.stop("too_long" if ending.lines_to_come() else "endless")

    @dynamo.never_compiled
    def jump(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and frame.f_lineno != loop.lineno:
            return jump
        if event == "line":
            try:
                frame.f_lineno = target.lineno  # type: ignore[misc]
            except ValueError:
                ending.stop("too_long")
        sys.settrace(None)
        frame.f_trace = None
        return None

    frame.f_trace = jump
    sys.settrace(_WhileLoops())


class _WhileLoops(dict[Line, _While]):
    """Those of one frame. It is kept as the frame's trace function, the only place that ends with the frame."""

    @dynamo.never_compiled
    def __call__(self, *event: Any) -> None:
        return None


@functools.cache
def _loops_at(code: CodeType, offset: int, number: int) -> list[tuple[Line, int | None]]:
    """From the outermost, each with its iterator's slot. A `while` directly inside another is left out."""
    here = Line(code.co_filename, number, code.co_name)
    found: list[tuple[int, int | None]] = [
        (loop.line, loop.slot) for loop in slots.for_loops(code) if loop.begin < offset < loop.end
    ]
    found += [(each.node.lineno, None) for each in lines.statements_around(here) if isinstance(each.node, ast.While)]
    found.sort(key=lambda loop: loop[0])
    return [
        (here._replace(number=line), slot)
        for at, (line, slot) in enumerate(found)
        if slot is not None or at == 0 or found[at - 1][1] is not None
    ]


def _loops_in(frame: FrameType) -> list[Loop]:
    """From the outermost."""
    found: list[Loop] = []
    for line, slot in _loops_at(frame.f_code, frame.f_lasti, frame.f_lineno):
        if slot is not None:
            iterator = slots.read(frame, slot)
            if type(iterator) is not _For:
                iterator = _For(frame, line, iterator)
                slots.replace_iterator(frame, slot, iterator)
            found.append(iterator)
        elif frame.f_trace is None or type(frame.f_trace) is _WhileLoops:
            known = frame.f_trace = frame.f_trace or _WhileLoops()
            assert isinstance(known, _WhileLoops)
            outer_turn = (found[-1].began, found[-1].turn) if found else None
            if line not in known or known[line].outer_turn != outer_turn:
                known[line] = _While(frame, line, outer_turn)
            found.append(known[line])
    return found


def _visit_loops(kind: Hashable, size: int) -> None:
    if course.stage == course.Stage.OVER:
        ending.stop("too_long")
    inner: Loop | None = None
    call = 0
    is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    for frame in lines.frames(sys._getframe(1)) if plan.current.leap and slots.SUPPORTED else ():
        call = hash((call, id(frame.f_code), frame.f_lineno))
        for loop in reversed(_loops_in(frame)):
            if is_captured:
                loop.note_capture(kind)
                continue
            loop.note_call(kind, size)
            if isinstance(loop, _While):
                loop.note_position(frame, call, inner)
            inner = loop


def start() -> None:
    course.while_leaping.append(_visit_loops)
