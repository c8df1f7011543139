"""Tells weights from data as a job builds its model on the host, and makes the weights hollow.

A tensor is a weight if a module has it as a parameter, or if it is filled by code that sets up a module or belongs to
an optimizer. All else is data and stays real, since lengths and token ids steer the job.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import checkpoints, lines, plan
from ..adapters import dynamo
from . import hollow, made_up
from .hollow import Tensor

# A parameter of fewer bytes stays real. Such ones are temperatures and scales, and together they take little.
_SMALL = 64 << 10
_INITIALISES = re.compile(r"_?(reset_parameters|init(ialize)?_(\w+_)?(weights?|parameters))$")
_FILES_FOR_WEIGHTS = re.compile(r"/(torch/(nn/init\.py|optim/|distributed/fsdp/)|deepspeed/(runtime|ops/(adam|lion)))")

# The sizes of the parameters so far, until they are known to be gone.
_parameters: dict[int, tuple[StorageWeakRef, int]] = {}


def _could_be_weights(tensor: Tensor) -> bool:
    """Quantised weights are packed into narrower integers than those of indices and masks."""
    return tensor.dtype not in (torch.int64, torch.bool) and not plan.current.real_weights


def _is_over_budget(more_bytes: int) -> bool:
    total, gone = more_bytes, []
    for address, (owner, size) in _parameters.items():
        if total > checkpoints.SMALL_MODEL:
            break
        if owner.expired():
            gone.append(address)
        else:
            total += size
    for address in gone:
        del _parameters[address]
    return total > checkpoints.SMALL_MODEL


def _adopt(tensor: Tensor) -> None:
    if not torch._C._has_storage(tensor) or torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        return
    if tensor.is_cuda or tensor.nbytes < _SMALL or not _could_be_weights(tensor) or not hollow.is_whole(tensor):
        return
    storage = tensor.untyped_storage()
    if storage._cdata in _parameters:
        return
    is_large_model = _is_over_budget(tensor.nbytes)
    _parameters[storage._cdata] = StorageWeakRef(storage), tensor.nbytes
    if is_large_model and tensor.is_meta:
        hollow.prepare()  # It may get memory and values later, where no hook sees it.
    elif is_large_model and not hollow.is_hollow(tensor):
        hollow.mark(storage)
        if tensor.nbytes >= hollow.LARGE and tensor.is_contiguous() and hollow.is_private(tensor):
            hollow.clear(tensor)


@dynamo.outside_compiler
def _on_parameter(module: Any, name: str, parameter: Tensor) -> None:
    with torch._C.DisableTorchFunction():
        _adopt(parameter)


@dynamo.outside_compiler
def _on_buffer(module: Any, name: str, buffer: Tensor | None) -> None:
    if buffer is not None and name.endswith(("weight", "weight_packed")):
        _on_parameter(module, name, buffer)


def _subclasses(kind: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(kind)
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)


@functools.cache
def _builds_a_module(code: CodeType) -> bool:
    for kind in _subclasses(torch.nn.Module):
        function = vars(kind).get("__init__")
        while function is not None:
            if getattr(function, "__code__", None) is code:
                return True
            function = getattr(function, "__wrapped__", None)
    return False


def _weights_are_being_made() -> bool:
    """The innermost constructor decides, since a module may build a data set. No frame's variables are looked at, as
    that would keep them alive."""
    for frame in lines.frames(sys._getframe(1)):
        code = frame.f_code
        if _FILES_FOR_WEIGHTS.search(code.co_filename) or _INITIALISES.match(code.co_name):
            return True
        if code.co_name == "__init__":
            return _builds_a_module(code)
        if lines.is_own(code.co_filename) and code.co_name in ("forward", "closure"):
            return False
    return False


def is_being_filled(tensor: Tensor, is_random: bool) -> bool:
    """Whether a large tensor that is about to be filled is a weight. A module's constants, such as masks, are not."""
    if not (_could_be_weights(tensor) and _is_over_budget(tensor.nbytes)):
        return False
    if isinstance(tensor, torch.nn.Parameter):
        return True
    if is_random:
        return _weights_are_being_made()
    caller = next(lines.frames(sys._getframe(1)), None)
    return caller is not None and bool(_FILES_FOR_WEIGHTS.search(caller.f_code.co_filename))


def start() -> None:
    torch.nn.modules.module.register_module_parameter_registration_hook(_on_parameter)
    torch.nn.modules.module.register_module_buffer_registration_hook(_on_buffer)
    # It draws again until all values are in range, which it would ask of made-up ones.
    draw = torch.nn.init._no_grad_trunc_normal_

    @functools.wraps(draw)
    def draw_unless_hollow(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with made_up.drawing_weights():
            return tensor if hollow.is_hollow(tensor) else draw(tensor, *args, **kwargs)

    torch.nn.init._no_grad_trunc_normal_ = draw_unless_hollow
