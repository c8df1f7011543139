"""What an operator's schema says of its arguments, and how a call is passed on to its real kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..tracer import Unrecorded
from . import hollow, host_operators, shadows
from .shadows import Tensor

_NUMBERS = frozenset((bool, int, float, complex))
_CUDA = torch._C.DispatchKey.CUDA
# Too dear to repeat, or of use only to backward.
_NEVER_REPEATED = re.compile(
    r"backward|cudnn|attention|conv(?!ert)|mm_?$|mm_v\d$|mv_?$|_norm|pool|upsample|fft|linalg|_lu_with|dropout|_loss|_fused|thnn|dist"
)
# They write all of their first argument without reading it.
_OVERWRITING = re.compile(r"(copy|fill|zero|random|uniform|normal|bernoulli|exponential|_foreach_copy|_foreach_zero)_$")
# What a solver says of a matrix that gave it no trouble. Pivots count from 1.
_SOLVED = {"info": 0, "pivots": 1}
# The kernel of `2 ** x` puts the number on the card in a form that Python cannot be given, and that of `mode` checks
# what it has computed.
_NEEDS_A_REAL_CARD = re.compile(r"is_cpu\(\).*pybind_utils\.cpp|TensorModeKernel", re.DOTALL)
# Which kernel runs, and with what workspace, depends on the card's architecture.
_BY_ARCHITECTURE = re.compile(r"attention|cudnn|scaled_mm|grouped_mm")


def is_pretend(tensor: Tensor) -> bool:
    """Whether its values are in a shadow, if anywhere."""
    return bool(tensor.is_cuda or hollow.is_hollow(tensor))


def pretend_tensors(things: Any) -> Iterator[Tensor]:
    """The dense tensors among nested arguments that are on the card or hollow."""
    for thing in things:
        if isinstance(thing, torch.Tensor):
            if is_pretend(thing) and thing.layout is torch.strided:
                yield thing
        elif isinstance(thing, (list, tuple)):
            yield from pretend_tensors(thing)


def map_pretend(thing: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(thing, (list, tuple)):
        return [map_pretend(each, function) for each in thing]
    return function(thing) if isinstance(thing, torch.Tensor) and is_pretend(thing) else thing


def flat(thing: Any) -> list[Any]:
    return [leaf for each in thing for leaf in flat(each)] if isinstance(thing, (list, tuple)) else [thing]


class Overload:
    """One overload of an operator."""

    def __init__(self, qualified: str) -> None:
        self.space, _, rest = qualified.partition("::")
        self.name, _, overload = rest.partition(".")
        self.function = getattr(getattr(getattr(torch.ops, self.space), self.name), overload or "default")
        arguments = self.function._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.tensor_places = [place for place, argument in enumerate(arguments) if str(argument.type) == "Tensor"]
        self.written = [each.name for each in arguments if each.alias_info is not None and each.alias_info.is_write]
        self.unread = [each.name for each in arguments if each.kwarg_only and each.name in self.written]
        if _OVERWRITING.match(self.name):
            self.unread.append("self")
        self.repeated = self.space == "aten" and not _NEVER_REPEATED.search(self.name)
        results = [each.name for each in self.function._schema.returns]
        self.statuses = [(results.index(name), value) for name, value in _SOLVED.items() if name in results]
        self.by_architecture = bool(_BY_ARCHITECTURE.search(self.name))
        self.fills = self.name in host_operators.FILLS
        self.on_card = self.name == "copy_" or torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CUDA")
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)

    def outputs(self, result: Any, named: dict[str, Any]) -> list[Any]:
        written = flat([named.get(name) for name in self.written])
        return [each for each in flat(result) if not any(each is other for other in written)] + written

    def numbers_as_tensors(self, given: dict[str, Any]) -> dict[str, Any]:
        places = [at for at in self.tensor_places if isinstance(given.get(self.names[at]), (int, float, complex))]
        if places and not self.takes_numbers:
            return dict(zip(given, self._with_tensors(list(given.values()), places)))
        return given

    def pass_on(self, keys: Any, backend: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In `x + 1` the number reaches a Python kernel as a number, and has to become a tensor again."""
        has_numbers = not _NUMBERS.isdisjoint(map(type, args))
        places = has_numbers and [at for at in self.tensor_places if at < len(args) and type(args[at]) in _NUMBERS]
        if not places:
            return self.function._handle.redispatch_boxed(keys, *args, **kwargs)
        if self.takes_numbers and self.function.has_kernel_for_dispatch_key(backend):
            return self.function._op_dk(backend, *args, **kwargs)
        return self.function._handle.redispatch_boxed(keys, *self._with_tensors(args, places), **kwargs)

    def _with_tensors(self, args: Any, places: list[int]) -> list[Any]:
        changed = list(args)
        other = next((each for each in args if isinstance(each, torch.Tensor) and each.dtype != torch.bool), None)
        with Unrecorded(), torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(False)
            for at in places:
                exact = {bool: torch.bool, int: torch.int64, float: torch.float64}.get(type(args[at]), torch.complex128)
                dtype = torch.result_type(args[at] if other is None else other, args[at])
                changed[at] = torch.scalar_tensor(args[at], dtype=exact, device="cpu").to(dtype)
        return changed

    def run_on_card(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before = shadows.launches()
        try:
            return self.pass_on(keys, _CUDA, args, kwargs)
        except RuntimeError as error:
            if not _NEEDS_A_REAL_CARD.search(str(error)):
                raise
            return self._result_only(args, kwargs)
        finally:
            shadows.excuse_launches(before)

    def _result_only(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In place of a kernel that cannot run on the stand-in."""
        named = dict(zip(self.names, args), **kwargs)
        if self.written:
            return named[self.written[0]]
        like = self.function(
            **{name: map_pretend(thing, lambda tensor: tensor.to("meta")) for name, thing in named.items()}
        )
        card = next(pretend_tensors(named.values())).device
        results = tuple(torch.empty_like(each, device=card) for each in flat(like))
        return results if isinstance(like, tuple) else results[0]
