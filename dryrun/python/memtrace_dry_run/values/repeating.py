"""Computes an operator's results on the CPU, from the shadows of its arguments."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import estimates, lines
from .. import result as findings
from ..control import course
from ..tracer import Unrecorded
from . import made_up, shadows
from .overload import Overload, is_pretend, map_pretend, pretend_tensors
from .shadows import Tensor, Value

_PICKING = ("argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median")


class _Thread(threading.local):
    runs_rnn = False


_thread = _Thread()
_first_rnn: lines.Line | None = None


def note_rnn() -> None:
    """The stand-in has estimated what cuDNN keeps for a recurrent layer."""
    _thread.runs_rnn = True


def _bound_rnn(things: Any) -> None:
    """The estimate is taken to be too low by at most the operator's inputs, weights and outputs together."""
    global _first_rnn
    _thread.runs_rnn = False
    _first_rnn = _first_rnn or lines.current_line()
    findings.doubt("cudnn_rnn", line=_first_rnn, most_bytes=sum(tensor.nbytes for tensor in pretend_tensors(things)))


def _on_cpu(
    op: Overload, named: dict[str, Any], value_of: Callable[[Tensor], Tensor], seed: int | None = None
) -> list[Any]:
    """Returns the results and then the written arguments, as `Overload.outputs` does."""

    def blank(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")

    given = {name: map_pretend(thing, blank if name in op.unread else value_of) for name, thing in named.items()}
    if seed is not None:
        given["generator"] = torch.Generator().manual_seed(seed)
    given = op.numbers_as_tensors(given)
    return op.outputs(op.function(**given), given)


def _seed(op: Overload, named: dict[str, Any]) -> int | None:
    """Follows the card's generator, so that restoring its state repeats the numbers, and the CPU's is not used."""
    if "generator" not in op.names:
        return None
    if not any(tensor.is_cuda for tensor in pretend_tensors(named.values())):
        return 0
    generator = named.get("generator") or torch.cuda.default_generators[torch._C._cuda_getDevice()]
    if generator.device.type != "cuda" or torch._C._cuda_isCurrentStreamCapturing():
        return 0
    return hash((generator.initial_seed(), generator.get_offset())) % (1 << 62)


def compute(op: Overload, run: Callable[[], Any], named: dict[str, Any]) -> Any:
    if not op.repeated:
        result = estimates.convolve(run) if "convolution" in op.name else run()
        for tensor in pretend_tensors([result, *(named.get(name) for name in op.written)]):
            shadows.forget(tensor)
        for place, status in op.statuses:
            shadows.keep(result[place], torch.tensor(status, device="cpu"), guessed=False)
        if op.by_architecture:
            findings.found["architecture_matters"] = True
        if _thread.runs_rnn:
            _bound_rnn([result, *named.values()])
        return result
    inputs = list(pretend_tensors(thing for name, thing in named.items() if name not in op.unread))
    known = all(map(shadows.is_known, inputs))
    # The kernel may call other operators on what it writes, so that is read first.
    values: dict[int, Value] = {}
    for tensor in pretend_tensors(named.get(name) for name in op.written if name not in op.unread):
        if known or not shadows.is_float(tensor):
            with Unrecorded():
                value = shadows.read_or_make_up(tensor)
                if shadows.has_room(tensor):
                    values[id(tensor)] = Value(value.tensor.clone(), value.guessed)
    seed = _seed(op, named)
    result = run()
    outputs = op.outputs(result, named)
    on_card = list(pretend_tensors(outputs))
    if seed is not None and not inputs and _defer(op, named, outputs[0], seed):
        return result
    computed: list[Any] = []
    guessed = True
    is_wanted = any((known and shadows.has_room(tensor)) or not shadows.is_float(tensor) for tensor in on_card)
    if is_wanted and (known or made_up.is_worth_computing()):
        with Unrecorded(quietly=True):
            for tensor in inputs:
                if id(tensor) not in values:
                    values[id(tensor)] = shadows.read_or_make_up(tensor)
            guessed = any(value.guessed for value in values.values()) and not _tests_for_overflow(op, named)
            computed = _repeat(op, named, inputs, outputs, values, seed)
            if guessed and op.name in ("sum", "mean"):
                computed = list(map(made_up.as_a_score, computed))
    for tensor, value in zip(outputs, computed or [None] * len(outputs)):
        if isinstance(tensor, torch.Tensor) and is_pretend(tensor) and tensor.layout is torch.strided:
            shadows.keep(tensor, value if known or not shadows.is_float(tensor) else None, guessed, is_spare=True)
    return result


def _defer(op: Overload, named: dict[str, Any], tensor: Tensor, seed: int) -> bool:
    """A random batch usually goes straight into a layer, and then nobody needs its values."""
    if list(map(id, pretend_tensors(named.values()))) != [id(tensor)] or not shadows.has_room(tensor):
        return False
    # The function must not keep the tensor alive.
    others = {name: thing for name, thing in named.items() if thing is not tensor and name != "generator"}
    place = next(name for name, thing in named.items() if thing is tensor)
    shape, dtype = tensor.shape, tensor.dtype

    def draw() -> Tensor:
        blank = torch.empty(shape, dtype=dtype, device="cpu")
        return op.function(**{place: blank}, **others, generator=torch.Generator().manual_seed(seed))

    return shadows.defer(tensor, draw)


def _repeat(
    op: Overload,
    named: dict[str, Any],
    inputs: list[Tensor],
    outputs: list[Any],
    values: dict[int, Value],
    seed: int | None,
) -> list[Any]:
    if op.name in ("fill_", "zero_"):
        fill = named.get("value", 0)
        fill = values[id(fill)].tensor if id(fill) in values else fill
        return [torch.empty((), dtype=outputs[0].dtype, device="cpu").fill_(fill)]
    if op.name == "isin" and any(value.guessed for value in values.values()):
        # A made-up token never ends a sequence, so generation runs to its full length.
        return [torch.tensor(named.get("invert", False), device="cpu")]
    too_large = any(tensor.numel() > made_up.MOST and not shadows.is_known(tensor) for tensor in inputs)
    if torch.Tag.pointwise in op.function.tags and not op.written and seed is None:
        uniform = all(shadows.is_uniform(value.tensor) for value in values.values())
        if uniform:
            return _on_cpu(op, named, lambda tensor: shadows.one_element(values[id(tensor)].tensor))
    if too_large and op.name in _PICKING:
        return [_any_indices(op, named, tensor) for tensor in outputs]
    if too_large or not all(
        shadows.has_room(tensor) for tensor in pretend_tensors(outputs) if not shadows.is_float(tensor)
    ):
        return []
    course.note_computing(sum(tensor.nbytes for tensor in pretend_tensors([*inputs, *outputs])))
    return _on_cpu(op, named, lambda tensor: values[id(tensor)].tensor, seed)


def _any_indices(op: Overload, named: dict[str, Any], tensor: Tensor) -> Tensor | None:
    """Indices that are spread evenly, and differ within a row."""
    if shadows.is_float(tensor) or not shadows.has_room(tensor):
        return None
    dim = named.get("dim", -1 if op.name in ("topk", "sort", "kthvalue") else None)
    choices = named["self"].numel() if dim is None else named["self"].shape[dim]
    return ((torch.arange(tensor.numel(), device="cpu") + choices // 2) % choices).view(tensor.shape)


def _tests_for_overflow(op: Overload, named: dict[str, Any]) -> bool:
    """A dry run stands for a run that does not diverge, so "is it finite?" has an exact answer."""
    other = named.get("other")
    infinite = isinstance(other, float) and math.isinf(other)
    return op.name in ("isnan", "isinf", "isposinf", "isneginf") or (
        op.name in ("eq", "ne", "lt", "gt") and (infinite or other is named["self"])
    )


def sized(op: Overload, run: Callable[[], Any], named: dict[str, Any]) -> Any:
    """The kernel reads a count of zero, so its results are given their size afterwards."""
    source = named["self"]
    computed: list[Any]
    with made_up.expecting_reads():
        result = run()
    with Unrecorded():
        value = shadows.read_or_make_up(source)
        # Where nothing is known, all elements count, which is the most that the operator can need.
        blind = value.guessed and source.numel() > 1 and shadows.is_uniform(value.tensor)
        if op.name == "nonzero" and (blind or not shadows.has_room(source) and value.guessed):
            computed, shapes = [None], [(source.numel(), source.dim())]
        else:
            distinct = torch.arange(source.numel(), device="cpu").view(source.shape) if blind else None
            computed = _on_cpu(op, named, lambda _: value.tensor if distinct is None else distinct)
            shapes = [each.shape for each in computed]
    for tensor, shape, each in zip(op.outputs(result, named), shapes, computed):
        shadows.keep(tensor.resize_(shape), each, value.guessed)
    if not value.guessed:
        made_up.ExactReads.numbers += 1
    elif stack := made_up.reader():
        made_up.note_read(stack, "size", op.name.strip("_2"))
    return result
