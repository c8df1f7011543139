"""Runs an operator of the CPU that fills weights or has hollow arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..control import course
from ..tracer import Unrecorded
from . import hollow, host_operators, made_up, repeating, shadows, transfers
from .overload import Overload, flat, map_pretend, pretend_tensors
from .shadows import Tensor


def run(op: Overload, for_real: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named = dict(zip(op.names, args), **kwargs)
    if op.fills and host_operators.fill(op.name, named):
        return named["self"]
    origins = [hollow.origin_of(tensor) for tensor in pretend_tensors(named.values())]
    if not origins:
        return for_real()
    course.operators += 1
    if op.name == "copy_":
        return transfers.copy(op, lambda: named["self"], named, for_real)
    if read := transfers.READS.get(op.name):
        return read(op, lambda: None, named)
    origin = max(origins)
    written = [each for each in flat([named.get(name) for name in op.written]) if each is not None]
    real = [tensor for tensor in written if not hollow.is_hollow(tensor)]
    stays_real = not all(host_operators.can_become_hollow(tensor, origin) for tensor in real)
    make_results = (
        None if stays_real else host_operators.plan_results(op.function, op.numbers_as_tensors(named), origin)
    )
    if make_results is None:
        return _with_made_up_values(op, named, written, "" if stays_real else "size")
    with Unrecorded():
        for tensor in real:
            host_operators.make_hollow(tensor, origin, keeps_values=not op.unread)
    return repeating.compute(op, make_results, named)


def _with_made_up_values(op: Overload, named: dict[str, Any], written: list[Tensor], doubt: str) -> Any:
    """Runs the operator for real, which is a read of its hollow arguments."""

    def value_of(tensor: Tensor) -> Tensor:
        if any(tensor is each for each in written):
            shadows.forget(tensor)
            return tensor.new_empty(tensor.shape)
        with Unrecorded():
            value = shadows.read_or_make_up(tensor)
        if not value.guessed:
            made_up.ExactReads.numbers += 1
        elif stack := made_up.reader():
            made_up.note_read(stack, doubt, op.name.strip("_2"))
        return value.tensor

    given = {name: map_pretend(thing, value_of) for name, thing in named.items()}
    return op.function(**op.numbers_as_tensors(given))
