"""Counts the optimizer's steps, and ends the job once further steps would need no more memory."""

from __future__ import annotations

import ast
import atexit
import functools
import os
import weakref
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import libraries, notes, own_code, values

# The first step makes the optimizer's state, and the second is the first to run beside it.
_LEAST_STEPS = 2
# Steps without a new high. If all steps allocate alike, a repeat proves it. If not, a larger batch may yet come.
_QUIET_IF_ALIKE = 2
_QUIET_IF_VARYING = 20
# Memory that has grown in this many steps in a row will go on growing.
_GROWING_STEPS = 20
_MOST_STEPS = 100
# Per step: a few kept scalars, such as a list of losses.
_NEGLIGIBLE_BYTES = 4096
# A job that updates its weights by hand has no steps to count. This many backward calls outlast any accumulation.
_MOST_BACKWARD_CALLS = 128


class _Memory(NamedTuple):
    """Summed over the cards."""

    live: int
    peak: int
    reserved: int
    ever_allocated: int


def _memory() -> _Memory:
    cards = [torch._C._cuda_memoryStats(card) for card in range(torch._C._cuda_getDeviceCount())]
    allocated = [card["allocated_bytes"]["all"] for card in cards]
    return _Memory(
        sum(each["current"] for each in allocated),
        sum(each["peak"] for each in allocated),
        sum(card["reserved_bytes"]["all"]["peak"] for card in cards),
        sum(card["requested_bytes"]["all"]["allocated"] for card in cards),
    )


class _Steps:
    def __init__(self, wanted: str) -> None:
        self.wanted = wanted  # a number, "all", or empty to stop once memory has settled
        self.counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.made_at: weakref.WeakKeyDictionary[Any, own_code.Line] = weakref.WeakKeyDictionary()
        self.history: list[_Memory] = []
        self.quiet = 0
        self.backward_calls = 0
        self.evaluated: set[tuple[str, int]] = set()

    def after_step(self, optimizer: Any) -> None:
        if not torch.cuda.is_initialized():
            return
        self.counts[optimizer] = self.counts.get(optimizer, 0) + 1
        if self.counts[optimizer] <= len(self.history):
            return
        now = _memory()
        if self.history:
            rose = now.peak > max(each.peak for each in self.history) + _NEGLIGIBLE_BYTES
            rose |= now.reserved > max(each.reserved for each in self.history)
            rose |= now.live > max(each.live for each in self.history) + _NEGLIGIBLE_BYTES
            self.quiet = 0 if rose else self.quiet + 1
        self.history.append(now)
        if self.wanted == "all":
            self.history = self.history[-1:]
        elif self.wanted:
            if len(self.history) >= int(self.wanted):
                self._stop("asked")
        elif self._has_settled():
            self._stop("settled")
        elif len(self.history) >= _MOST_STEPS or self._growth(_GROWING_STEPS):
            self._stop("unsettled")

    def after_backward(self) -> None:
        if self.history or self.made_at or self.wanted == "all" or not torch.cuda.is_initialized():
            return
        self.backward_calls += 1
        if self.backward_calls >= int(self.wanted or _MOST_BACKWARD_CALLS):
            notes.doubt("no_optimizer")
            self._stop("backward")

    def _work(self) -> list[int]:
        """The bytes that each step but the first allocated."""
        return [new.ever_allocated - old.ever_allocated for old, new in zip(self.history, self.history[1:])]

    def _varies(self) -> bool:
        # The second step may still compile or warm up.
        work = self._work()[1:]
        return bool(work) and max(work[-_QUIET_IF_VARYING:]) - min(work[-_QUIET_IF_VARYING:]) > _NEGLIGIBLE_BYTES

    def _idle_optimizers(self) -> list[own_code.Line]:
        return [line for optimizer, line in self.made_at.items() if self.counts.get(optimizer, 0) < _LEAST_STEPS]

    def _has_settled(self) -> bool:
        if len(self.history) < _LEAST_STEPS + _QUIET_IF_ALIKE or self._idle_optimizers():
            return False
        return self.quiet >= (_QUIET_IF_VARYING if self._varies() else _QUIET_IF_ALIKE)

    def _growth(self, steps: int) -> int:
        """Bytes a step, if each of the last `steps` steps left more alive than the one before."""
        live = [each.live for each in self.history[-steps - 1 :]]
        grew = len(live) > steps and all(new > old + _NEGLIGIBLE_BYTES for old, new in zip(live, live[1:]))
        return (live[-1] - live[0]) // steps if grew else 0

    def _stop(self, reason: str) -> None:
        if growth := self._growth(_QUIET_IF_ALIKE + 1):
            notes.doubt("growing", str(growth))
        elif self._varies():
            notes.doubt("varying")
        elif reason == "unsettled" and self.quiet < _QUIET_IF_ALIKE or len(self.history) == 1:
            notes.doubt("unsettled")
        for line in self._idle_optimizers() if len(self.history) >= _LEAST_STEPS else ():
            notes.doubt("idle_optimizer", line=line)
        for line, node in own_code.nodes():
            is_eval = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "eval"
            if is_eval and line[:2] not in self.evaluated:
                notes.not_reached("evaluation", line)
                break
        notes.fact("dry_run.stop", f"{reason} {len(self.history) or self.backward_calls}")
        notes.finish()
        notes.leave(0)


def start() -> None:
    steps = _Steps(os.environ.get("MEMTRACE_DRY_RUN_STEPS", ""))
    make_optimizer, evaluate = torch.optim.Optimizer.__init__, torch.nn.Module.eval

    @functools.wraps(make_optimizer)
    def note_optimizer(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        make_optimizer(optimizer, *args, **kwargs)
        steps.made_at[optimizer] = own_code.current_line()

    @functools.wraps(evaluate)
    def note_evaluation(module: Any) -> Any:
        if not libraries.is_compiling():
            steps.evaluated.add(own_code.current_line()[:2])
        return evaluate(module)

    def note_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not libraries.is_compiling():
            libraries.uncompiled(steps.after_step, optimizer)

    torch.optim.Optimizer.__init__ = note_optimizer
    torch.nn.Module.eval = note_evaluation
    libraries.never_compile(note_step)
    register_optimizer_step_post_hook(note_step)

    if run_backward := getattr(torch.autograd, "_engine_run_backward", None):

        def note_backward(*args: Any, **kwargs: Any) -> Any:
            result = run_backward(*args, **kwargs)
            if kwargs.get("accumulate_grad"):
                libraries.uncompiled(steps.after_backward)
            return result

        libraries.never_compile(note_backward)
        torch.autograd._engine_run_backward = note_backward

    atexit.register(values.stop)
    atexit.register(notes.finish)
