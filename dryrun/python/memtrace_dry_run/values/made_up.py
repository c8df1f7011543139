"""Makes up the values that no kernel computed, and notes the lines that read them.

Whether such a value decides how much memory the job needs is found by experiment: `memtrace fit` runs the job again
with values of another range.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .. import lines, plan, result, tracer
from ..control import course
from ..lines import Line

Tensor = Any

# In elements. A larger tensor gets one value throughout.
MOST = 1 << 22
# The usual values can be divided by, and do not look like a loss that has converged. exp() of a huge one is finite.
_RANGES = {"usual": (0.05, 1.0), "low": (1e-7, 1e-6), "high": (20.0, 50.0), "huge": (200.0, 500.0)}
_INTEGERS = {"usual": 0, "low": 0, "high": 1, "huge": 64}
_MOST_LINES = 12
# A `while` loop that has read this often, with no module called in between, is waiting for another value.
_PATIENCE = 3
_OTHER_ANSWERS = (0.0, 1e9, -1e9)
# Parts of the paths of code that only prints or passes on what it reads.
deciding_nothing = ["/torch/_tensor_str.py", "/torch/serialization.py"]


class ExactReads:
    """How many known values the job has copied to the host, where they can decide what it allocates."""

    truths = 0
    numbers = 0


class _Thread(threading.local):
    expects_read = False
    only_output = False
    draws_weights = False


_thread = _Thread()
_read_at: dict[Line, None] = {}
_unanswered: collections.Counter[Line] = collections.Counter()
_progress_at_read = -1
_last_read: tuple[Line, int] | None = None  # with the peak at that time


@functools.cache
def _random_floats() -> Tensor:
    pool = torch.empty(MOST, dtype=torch.float32, device="cpu")
    return pool.uniform_(*_RANGES[plan.current.made_up], generator=torch.Generator().manual_seed(0))


def values_for(tensor: Tensor) -> Tensor:
    """The same shape gets the same values throughout a step, as a checkpointed block must route alike when rerun."""
    kind = plan.current.made_up
    if not (tensor.dtype.is_floating_point or tensor.dtype.is_complex):
        return torch.tensor(_INTEGERS[kind], device="cpu").to(tensor.dtype).expand(tensor.shape)
    if tensor.numel() == 1:
        # A loss falls as training goes on, so a job that stops when it no longer does runs to its end.
        trend = 1 + math.log1p(course.steps()) / 20
        return (_random_floats()[0] * (trend if kind == "high" else 1 / trend)).to(tensor.dtype).view(tensor.shape)
    # Low values are the same in every row, which sends all tokens to the same experts: the worst that a router can do.
    shape = () if tensor.numel() > MOST else tensor.shape[-1:] if kind == "low" else tensor.shape
    return _random_floats()[: math.prod(shape)].to(tensor.dtype, copy=True).view(shape).expand(tensor.shape)


def as_a_score(value: Tensor) -> Tensor:
    """For a sum or a mean of made-up values. With the high ones it rises from one evaluation to the next, as an
    accuracy does, so a job that stops when its accuracy no longer does runs to its end."""
    if plan.current.made_up != "high" or course.phase != "evaluation" or value.numel() != 1:
        return value
    return value + (math.log1p(course.steps()) if value.dtype.is_floating_point else course.steps())


@contextlib.contextmanager
def _setting(name: str) -> Iterator[None]:
    before = getattr(_thread, name)
    setattr(_thread, name, True)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def expecting_reads() -> contextlib.AbstractContextManager[None]:
    """Around an operator whose copies from the card are supplied with values afterwards."""
    return _setting("expects_read")


def only_output() -> contextlib.AbstractContextManager[None]:
    """Around code that writes what it reads to a file, and decides nothing by it."""
    return _setting("only_output")


def drawing_weights() -> contextlib.AbstractContextManager[None]:
    """Around code that tests the random weights it has drawn. Masks of made-up weights are not worth computing."""
    return _setting("draws_weights")


def is_worth_computing() -> bool:
    return not _thread.draws_weights


def reader() -> list[Line]:
    """The stack of the code that is reading from the card. Empty if it only prints or saves."""
    if _thread.expects_read or _thread.only_output:
        return []
    stack = lines.stack()
    return [] if any(part in line.file for line in stack for part in deciding_nothing) else stack


def note_blind_read() -> None:
    """C++ code has copied from the card past every operator, and got zeros. No other value can be tried."""
    if stack := reader():
        result.doubt("blind_read", line=lines.innermost_own(stack))


def blame_last_read() -> None:
    """If other values raise the peak, the line that read one last before that is named as the cause."""
    if _last_read is not None and (tracer.totals().peak > _last_read[1] or "ran_out_in_step" in result.found):
        result.found["read_before_peak"] = result.place(_last_read[0])


def note_read(stack: list[Line], doubt: str = "", detail: str = "") -> None:
    """`doubt` is the kind of doubt that the read is by its nature, as when it answers an `if`."""
    global _last_read
    line = lines.innermost_own(stack)
    blame_last_read()
    _last_read = line, tracer.totals().peak
    if doubt:
        result.doubt(doubt, detail, line)
    if line not in _read_at and len(_read_at) < _MOST_LINES:
        _read_at[line] = None
        result.found["reads"] = [result.place(each) for each in _read_at]
        result.save()


def end_waiting(stack: list[Line], value: Tensor) -> Tensor:
    """A loop such as `while error > 1e-6` would never end on a value that stays the same, so it gets others."""
    global _progress_at_read
    if _progress_at_read != course.progress:
        _progress_at_read = course.progress
        _unanswered.clear()
    _unanswered[stack[0]] += 1
    attempt = _unanswered[stack[0]] - _PATIENCE
    if attempt < 0:
        return value
    loops = [each.node for each in lines.statements_around(stack[0]) if isinstance(each.node, (ast.For, ast.While))]
    if not loops or not isinstance(loops[-1], ast.While):
        return value
    if value.dtype == torch.bool:
        return ~value if attempt % 2 == 0 else value
    return torch.full(value.shape, _OTHER_ANSWERS[attempt % len(_OTHER_ANSWERS)], device="cpu").to(value.dtype)


course.before_saving.append(blame_last_read)
