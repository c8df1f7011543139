"""Repeats operators on the CPU, on the shadows of their arguments.

Each operator that has a CUDA kernel gets a Python kernel just above it, under the dispatch key BackendSelect. A
TorchDispatchMode would be simpler, but PyTorch allocates differently while one is active: it stops accumulating
gradients in place, for one. The operator still runs on the stand-in, so every allocation is PyTorch's own.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from ..adapters import dynamo
from ..control import course
from ..world import collectives
from . import hollow, on_host, repeating, shadows, transfers
from .overload import Overload, pretend_tensors

_Key = torch._C.DispatchKey
_SELECT, _CPU, _CUDA, _PYTHON_DISPATCHER = _Key.BackendSelect, _Key.CPU, _Key.CUDA, _Key.PythonDispatcher
# Takes a function that runs the operator on the card, and the arguments by name.
_Handler = Callable[[Overload, Callable[[], Any], dict[str, Any]], Any]
# By an operator's name. Each is given its arguments before it runs on a card.
watchers: dict[str, Callable[[dict[str, Any]], None]] = {}

# They change what a tensor is, not what it holds.
_LEFT_ALONE = re.compile(r"aten::(set_|resize_|record_stream|is_set_to|is_pinned|_assert_async|_pin_memory)\b")
# The size of their result depends on the values.
_SIZED_BY_VALUES = re.compile(r"nonzero$|_?unique")
_SPECIAL: dict[str, _Handler] = {
    **transfers.READS,
    "copy_": transfers.copy,
    # No gradient overflows.
    "_amp_foreach_non_finite_check_and_unscale_": lambda op, run, named: run(),
}


class _Operator(Overload):
    """It is set up when it is first called, as a job uses few of them."""

    def __init__(self, qualified: str) -> None:
        super().__init__(qualified)
        self.handle = _SPECIAL.get(self.name) or (
            repeating.sized if _SIZED_BY_VALUES.match(self.name) else repeating.compute
        )
        self.written_places = [self.names.index(name) for name in self.written]
        self.first_read = int(self.name == "copy_")
        self.is_plain = (self.name == "copy_" or (self.handle is repeating.compute and not self.unread)) and not (
            self.statuses or self.by_architecture or "convolution" in self.name or "generator" in self.names
        )

    def __call__(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keys = keys.remove(_SELECT)
        backend = keys.highestPriorityTypeId()
        # Inductor folds constants on the card with Python's dispatcher on, whose key stays on top.
        if backend == _PYTHON_DISPATCHER and (below := keys.remove(backend)).highestPriorityTypeId() == _CUDA:
            keys, backend = below, _CUDA
        if self.space == "c10d":
            named = dict(zip(self.names, args))
            return collectives.carry_out(self.name, named, lambda: self.pass_on(keys, backend, args, kwargs))
        if backend != _CUDA or not self.on_card:
            if (self.fills or (hollow.storages and [*pretend_tensors([args, *kwargs.values()])])) and backend == _CPU:
                return on_host.run(self, lambda: self.pass_on(keys, backend, args, kwargs), args, kwargs)
            return self.pass_on(keys, backend, args, kwargs)
        course.operators += 1
        if self.name in watchers:
            watchers[self.name](dict(zip(self.names, args), **kwargs))
        written = self._floats_written_from_unknown(args) if self.is_plain else None
        if written is None:
            return self.handle(
                self, lambda: self.run_on_card(keys, args, kwargs), dict(zip(self.names, args), **kwargs)
            )
        # Nearly all operators of a model come this way, so it does no more than it must.
        result = self.run_on_card(keys, args, kwargs)
        results = result if isinstance(result, (list, tuple)) else (result,)
        if not shadows.forget_if_floats([*written, *results]):
            repeating.compute(self, lambda: result, dict(zip(self.names, args), **kwargs))
        return result

    def _floats_written_from_unknown(self, args: tuple[Any, ...]) -> list[Any] | None:
        """The arguments that it writes, if they are floats on the card and the first that it reads is unknown."""
        first = args[self.first_read] if args else None
        if isinstance(first, list) and first:
            first = first[0]
        if not (isinstance(first, torch.Tensor) and shadows.is_unknown_float(first)):
            return None
        written: list[Any] = []
        for place in self.written_places:
            thing = args[place] if place < len(args) else None
            written += thing if isinstance(thing, list) else [] if thing is None else [thing]
        return written if all(tensor.is_cuda and tensor.dtype.is_floating_point for tensor in written) else None


def _kernel(name: str) -> Callable[..., Any]:
    operator: _Operator | None = None

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        # Between the graphs of a compiled function, Dynamo would compile these frames too.
        compiler = dynamo.set_compiler(None)
        try:
            with torch._C.DisableTorchFunction():
                operator = operator or _Operator(name)
                return operator(keys, args, kwargs)
        finally:
            dynamo.set_compiler(compiler)

    return kernel


dynamo.never_compiled(_kernel(""))
_libraries: dict[str, Any] = {}


def start(spaces: tuple[str, ...] = ("aten", "c10d")) -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    # These two are for every device, and would call the CPU's kernels past the dispatcher.
    for name in {*registered("CUDA"), *registered("CPU"), "aten::copy_", "aten::convolution"} - set(
        registered("BackendSelect")
    ):
        space = name.partition("::")[0]
        if space not in spaces or _LEFT_ALONE.match(name) or _is_view(name):
            continue
        if space not in _libraries:
            _libraries[space] = torch._C._dispatch_library("IMPL", space, "")
        _libraries[space].impl(name, _SELECT, _kernel(name), True)


def _is_view(name: str) -> bool:
    packet, _, overload = name.partition(".")
    results = torch._C._get_schema(packet, overload).returns
    return any(result.alias_info is not None and not result.alias_info.is_write for result in results)


def stop() -> None:
    """The dispatcher must not call into an interpreter that is shutting down."""
    while _libraries:
        _libraries.popitem()[1].reset()
