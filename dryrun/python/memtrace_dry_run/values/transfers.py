"""Carries values between real tensors and pretend ones, when the job copies or reads them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from .. import tracer
from ..tracer import Unrecorded
from . import hollow, host_operators, made_up, shadows
from .overload import Overload, is_pretend
from .repeating import compute
from .shadows import Tensor, Value

# Once the host holds this much, unknown values that are copied to it stay hollow, as a model's weights must.
_MOST_COPIED_BYTES = 256 << 20


def hand_over(value: Value) -> Tensor:
    """What the job gets when it copies `value` to the host."""
    is_single = value.tensor.numel() == 1
    is_truth = is_single and value.tensor.dtype == torch.bool
    if not value.guessed:
        made_up.ExactReads.truths += is_truth
        made_up.ExactReads.numbers += not is_truth
    elif stack := made_up.reader():
        made_up.note_read(stack, "value" if is_truth else "")
        if is_single:
            return made_up.end_waiting(stack, value.tensor)
    return value.tensor


def _copy_to_host(target: Tensor, source: Tensor) -> None:
    """Gives a real tensor the values of a pretend one, or makes it hollow if they are unknown and many."""
    stack = made_up.reader()
    has_room = target.nbytes < hollow.LARGE or tracer.totals(tracer.CPU, tracer.CPU).live < _MOST_COPIED_BYTES
    if shadows.is_known(source) or source.numel() <= (made_up.MOST if stack and has_room else 1):
        with Unrecorded(quietly=True):
            target.detach().copy_(hand_over(shadows.read_or_make_up(source)))
        return
    if target.nbytes >= hollow.LARGE and hollow.is_whole(target):
        hollow.mark(target.untyped_storage(), hollow.origin_of(source) if source.is_cpu else hollow.Origin.CARD)
    if stack:
        made_up.note_read(stack)


def item(op: Overload, run: Callable[[], Any], named: dict[str, Any]) -> Any:
    with made_up.expecting_reads():
        run()
    with Unrecorded():
        return hand_over(shadows.read_or_make_up(named["self"])).item()


def equal(op: Overload, run: Callable[[], Any], named: dict[str, Any]) -> Any:
    with made_up.expecting_reads():
        run()
    with Unrecorded():
        one, other = (shadows.read_or_make_up(named[name]) for name in ("self", "other"))
        equal = torch.tensor(torch.equal(one.tensor, other.tensor), device="cpu")
        return hand_over(Value(equal, one.guessed or other.guessed)).item()


def copy(op: Overload, run: Callable[[], Any], named: dict[str, Any], for_real: Callable[[], Any] | None = None) -> Any:
    """`for_real` is given for a copy within the host, which `run` leaves undone."""
    target, source = named["self"], named["src"]
    if not isinstance(source, torch.Tensor) or source.is_meta:
        return compute(op, run, named)
    if hollow.is_hollow(target) and hollow.origin_of(target) == hollow.Origin.CARD and hollow.is_whole(target):
        # A buffer that held the card's values is used again.
        shadows.forget(target)
        hollow.unmark(target)
        if for_real is not None and not is_pretend(source):
            return for_real()
    is_unknown = hollow.is_hollow(source) and not shadows.is_known(source) and not is_pretend(target)
    if is_unknown and host_operators.can_become_hollow(target, hollow.origin_of(source)):
        hollow.mark(target.untyped_storage(), hollow.origin_of(source))
    if not is_pretend(target):
        with made_up.expecting_reads():
            result = run()
        _copy_to_host(target, source)
        return result
    kept = None
    if not is_pretend(source):
        kept = Value(source, False) if shadows.has_room(target) else None
    elif shadows.is_known(source) or (shadows.is_float(source) and not shadows.is_float(target)):
        with Unrecorded():
            kept = shadows.read_or_make_up(source)
    with contextlib.nullcontext() if target.is_cuda else made_up.expecting_reads():
        result = run()
    shadows.keep(target, kept and kept.tensor, kept is None or kept.guessed)
    return result


# The operators whose result is a Python value.
READS = {"_local_scalar_dense": item, "equal": equal}
