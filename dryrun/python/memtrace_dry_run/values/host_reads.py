"""Supplies values where a hollow tensor's memory is read past every operator, and tells other processes of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from .. import lines, result
from ..adapters import dynamo
from ..tracer import Unrecorded
from . import hollow, made_up, shadows, transfers
from .hollow import Origin, Tensor


@dynamo.outside_compiler
def _put_values_in(tensor: Tensor) -> None:
    origin = hollow.origin_of(tensor)
    if not shadows.is_known(tensor) and tensor.numel() > made_up.MOST:
        if stack := made_up.reader():
            made_up.note_read(stack)
            if origin == Origin.WEIGHTS:
                result.doubt("blind_read", "weights", lines.innermost_own(stack))
        return
    storage = tensor.untyped_storage()
    with torch._C.DisableTorchFunction(), torch.inference_mode(), Unrecorded(quietly=True):
        value = transfers.hand_over(shadows.read_or_make_up(tensor))
        # Another storage over the same memory is not hollow, and writing to it changes no tensor's version.
        memory = torch.empty(0, dtype=tensor.dtype, device="cpu")
        memory.set_(storage[:], tensor.storage_offset(), tensor.shape, tensor.stride()).copy_(value)
    # An array can now change it unseen.
    if hollow.is_whole(tensor):
        shadows.forget(tensor)
        hollow.unmark(tensor)


def _with_values(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read)
    @dynamo.never_compiled
    def read_values(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not dynamo.is_tracing():
            # These two copy from the card by themselves, and the copy may be hollow.
            if type(tensor) is torch.Tensor and tensor.is_cuda and (read.__name__ == "tolist" or kwargs.get("force")):
                tensor = tensor.cpu()
            if hollow.is_hollow(tensor):
                _put_values_in(tensor)
        return read(tensor, *args, **kwargs)

    return read_values


def rebuild_hollow(origin: Origin, rebuild: Callable[..., Any], *args: Any) -> Any:
    storage = rebuild(*args)
    hollow.mark(storage, origin)
    return storage


def _send(storage: Any) -> tuple[Any, ...]:
    rebuild, args = reductions.reduce_storage(storage)
    known = hollow.storages.get(storage._cdata)
    return (rebuild, args) if known is None else (rebuild_hollow, (known.origin, rebuild, *args))


def start() -> None:
    for name in ("numpy", "tolist", "__dlpack__"):
        setattr(torch.Tensor, name, _with_values(getattr(torch.Tensor, name)))
    ForkingPickler.register(torch.UntypedStorage, _send)
