"""Repeats operators on the CPU, on the shadows of their arguments.

Each operator that has a CUDA kernel gets a Python kernel just above it, under the dispatch key BackendSelect. A
TorchDispatchMode would be simpler, but PyTorch allocates differently while one is active: it stops accumulating
gradients in place, for one. The operator still runs on the stand-in, so every allocation is PyTorch's own.
"""

from __future__ import annotations

import contextlib
import math
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import collectives, libraries, notes, shadows, steering
from .shadows import Tensor, Value

_Key = torch._C.DispatchKey
# Takes a function that runs the operator on the card, and the arguments by name.
_Handler = Callable[[Callable[[], Any], dict[str, Any]], Any]

# They change what a tensor is, not what it holds.
_LEFT_ALONE = re.compile(r"aten::(set_|resize_|record_stream|is_set_to|is_pinned|_assert_async|_pin_memory)\b")
# Too dear to repeat, or of use only to backward.
_NEVER_REPEATED = re.compile(
    r"backward|cudnn|attention|conv(?!ert)|mm_?$|mm_v\d$|mv_?$|_norm|pool|upsample|fft|linalg|dropout|_loss|_fused|thnn|dist"
)
# They write all of their first argument without reading it.
_OVERWRITING = re.compile(r"(copy|fill|zero|random|uniform|normal|bernoulli|exponential|_foreach_copy|_foreach_zero)_$")
# The size of their result depends on the values.
_SIZED_BY_VALUES = re.compile(r"nonzero$|_?unique")
_PICKING = ("argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median")


class _Thread(threading.local):
    expects_read = False


_thread = _Thread()


def _tensors(things: Any) -> Iterator[Tensor]:
    """The dense tensors on the card among nested arguments."""
    for thing in things:
        if isinstance(thing, torch.Tensor):
            if thing.is_cuda and thing.layout is torch.strided:
                yield thing
        elif isinstance(thing, (list, tuple)):
            yield from _tensors(thing)


def _map(thing: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(thing, (list, tuple)):
        return [_map(each, function) for each in thing]
    return function(thing) if isinstance(thing, torch.Tensor) and thing.is_cuda else thing


def _flat(thing: Any) -> list[Any]:
    return [leaf for each in thing for leaf in _flat(each)] if isinstance(thing, (list, tuple)) else [thing]


class _Unrecorded:
    """Keeps the shadows out of the trace. With `quietly`, what the CPU cannot compute just stays unknown."""

    def __init__(self, quietly: bool = False) -> None:
        self._quietly = quietly

    def __enter__(self) -> None:
        self._before = notes.set_unrecorded(True)

    def __exit__(self, kind: Any, error: Any, trace: Any) -> bool:
        notes.set_unrecorded(self._before)
        return self._quietly and isinstance(error, (RuntimeError, IndexError, ValueError, TypeError))


@contextlib.contextmanager
def _expecting_reads() -> Iterator[None]:
    before, _thread.expects_read = _thread.expects_read, True
    try:
        yield
    finally:
        _thread.expects_read = before


def note_blind_read() -> None:
    """C++ code has copied from the card past every operator, and got zeros."""
    if not _thread.expects_read and not steering.is_only_output():
        notes.doubt("value")


class _Operator:
    """One overload. It is set up when it is first called, as a job uses few of them."""

    def __init__(self, qualified: str) -> None:
        self.space, _, rest = qualified.partition("::")
        self.name, _, overload = rest.partition(".")
        self.op = getattr(getattr(getattr(torch.ops, self.space), self.name), overload or "default")
        arguments = self.op._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.tensor_places = [place for place, argument in enumerate(arguments) if str(argument.type) == "Tensor"]
        self.written = [each.name for each in arguments if each.alias_info is not None and each.alias_info.is_write]
        self.unread = [each.name for each in arguments if each.kwarg_only and each.name in self.written]
        if _OVERWRITING.match(self.name):
            self.unread.append("self")
        self.repeated = self.space == "aten" and not _NEVER_REPEATED.search(self.name)
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        special: dict[str, _Handler] = {
            "_local_scalar_dense": self._item,
            "copy_": self._copy,
            "equal": self._equal,
            # No gradient overflows.
            "_amp_foreach_non_finite_check_and_unscale_": lambda run, named: run(),
        }
        usual: _Handler = self._sized if _SIZED_BY_VALUES.match(self.name) else self._compute
        self.handle: _Handler = special.get(self.name) or usual

    def __call__(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keys = keys.remove(_Key.BackendSelect)
        backend = keys.highestPriorityTypeId()
        if self.space == "c10d":
            return self._collective(lambda: self._pass_on(keys, backend, args, kwargs), args)
        if backend != _Key.CUDA:
            return self._pass_on(keys, backend, args, kwargs)

        def run() -> Any:
            before = shadows.launches()
            try:
                return self._pass_on(keys, backend, args, kwargs)
            except RuntimeError as error:
                if "pybind_utils.cpp" not in str(error) or "is_cpu()" not in str(error):
                    raise
                return self._result_only(args, kwargs)
            finally:
                shadows.excuse_launches(before)

        return self.handle(run, dict(zip(self.names, args), **kwargs))

    def _result_only(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For `2 ** x` and its like, whose kernels put the number on the card in a form that Python cannot be given."""
        named = dict(zip(self.names, args), **kwargs)
        if self.written:
            return named[self.written[0]]
        like = self.op(**{name: _map(thing, lambda tensor: tensor.to("meta")) for name, thing in named.items()})
        return torch.empty_like(like, device=next(_tensors(named.values())).device)

    def _pass_on(self, keys: Any, backend: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In `x + 1` the number reaches a Python kernel as a number, and has to become a tensor again."""
        places = [at for at in self.tensor_places if at < len(args) and isinstance(args[at], (int, float, complex))]
        if not places:
            return self.op._handle.redispatch_boxed(keys, *args, **kwargs)
        if self.takes_numbers and self.op.has_kernel_for_dispatch_key(backend):
            return self.op._op_dk(backend, *args, **kwargs)
        return self.op._handle.redispatch_boxed(keys, *self._with_tensors(args, places), **kwargs)

    def _with_tensors(self, args: Any, places: list[int]) -> list[Any]:
        changed = list(args)
        other = next((each for each in args if isinstance(each, torch.Tensor) and each.dtype != torch.bool), None)
        with _Unrecorded(), torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(False)
            for at in places:
                exact = {bool: torch.bool, int: torch.int64, float: torch.float64}.get(type(args[at]), torch.complex128)
                dtype = torch.result_type(args[at] if other is None else other, args[at])
                changed[at] = torch.scalar_tensor(args[at], dtype=exact, device="cpu").to(dtype)
        return changed

    def _on_cpu(
        self, named: dict[str, Any], value_of: Callable[[Tensor], Tensor], seed: int | None = None
    ) -> list[Any]:
        """Returns the results and then the written arguments, as `_outputs` does."""

        def blank(tensor: Tensor) -> Tensor:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")

        given = {name: _map(thing, blank if name in self.unread else value_of) for name, thing in named.items()}
        if seed is not None:
            given["generator"] = torch.Generator().manual_seed(seed)
        places = [at for at in self.tensor_places if isinstance(given.get(self.names[at]), (int, float, complex))]
        if places and not self.takes_numbers:
            given = dict(zip(given, self._with_tensors(list(given.values()), places)))
        return self._outputs(self.op(**given), given)

    def _outputs(self, result: Any, named: dict[str, Any]) -> list[Any]:
        written = _flat([named.get(name) for name in self.written])
        return [each for each in _flat(result) if not any(each is other for other in written)] + written

    def _seed(self, named: dict[str, Any]) -> int | None:
        """Follows the card's generator, so that restoring its state repeats the numbers, and the CPU's is not used."""
        if "generator" not in self.names:
            return None
        generator = named.get("generator") or torch.cuda.default_generators[torch._C._cuda_getDevice()]
        if generator.device.type != "cuda" or torch._C._cuda_isCurrentStreamCapturing():
            return 0
        return hash((generator.initial_seed(), generator.get_offset())) % (1 << 62)

    def _compute(self, run: Callable[[], Any], named: dict[str, Any]) -> Any:
        if not self.repeated:
            result = run()
            for tensor in _tensors([result, *(named.get(name) for name in self.written)]):
                shadows.forget(tensor)
            return result
        inputs = list(_tensors(thing for name, thing in named.items() if name not in self.unread))
        known = all(map(shadows.is_known, inputs))
        # The kernel may call other operators on what it writes, so that is read first.
        values: dict[int, Value] = {}
        for tensor in _tensors(named.get(name) for name in self.written if name not in self.unread):
            if known or not shadows.is_float(tensor):
                with _Unrecorded():
                    value = shadows.read_or_make_up(tensor)
                    if shadows.has_room(tensor):
                        values[id(tensor)] = Value(value.tensor.clone(), value.guessed)
        seed = self._seed(named)
        result = run()
        outputs = self._outputs(result, named)
        on_card = list(_tensors(outputs))
        computed: list[Any] = []
        guessed = True
        if any((known and shadows.has_room(tensor)) or not shadows.is_float(tensor) for tensor in on_card):
            with _Unrecorded(quietly=True):
                for tensor in inputs:
                    if id(tensor) not in values:
                        values[id(tensor)] = shadows.read_or_make_up(tensor)
                guessed = any(value.guessed for value in values.values()) and not self._tests_for_overflow(named)
                computed = self._repeat(named, inputs, outputs, values, seed)
        for tensor, value in zip(outputs, computed or [None] * len(outputs)):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda and tensor.layout is torch.strided:
                self._keep(tensor, value if known or not shadows.is_float(tensor) else None, guessed)
        return result

    @staticmethod
    def _keep(tensor: Tensor, value: Tensor | None, guessed: bool) -> None:
        if value is None:
            shadows.forget(tensor)
            return
        with _Unrecorded(quietly=True):
            shadows.write(tensor, value, guessed)

    def _repeat(
        self,
        named: dict[str, Any],
        inputs: list[Tensor],
        outputs: list[Any],
        values: dict[int, Value],
        seed: int | None,
    ) -> list[Any]:
        if self.name in ("fill_", "zero_"):
            fill = named.get("value", 0)
            fill = values[id(fill)].tensor if id(fill) in values else fill
            return [torch.empty((), dtype=outputs[0].dtype, device="cpu").fill_(fill)]
        if self.name == "isin" and any(value.guessed for value in values.values()):
            # A made-up token never ends a sequence, so generation runs to its full length.
            return [torch.tensor(named.get("invert", False), device="cpu")]
        too_large = any(tensor.numel() > shadows.MOST_MADE_UP and not shadows.is_known(tensor) for tensor in inputs)
        if torch.Tag.pointwise in self.op.tags and not self.written and seed is None:
            uniform = all(shadows.is_uniform(value.tensor) for value in values.values())
            if uniform:
                return self._on_cpu(named, lambda tensor: shadows.one_element(values[id(tensor)].tensor))
        if too_large and self.name in _PICKING:
            return [self._any_indices(named, tensor) for tensor in outputs]
        if too_large or not all(
            shadows.has_room(tensor) for tensor in _tensors(outputs) if not shadows.is_float(tensor)
        ):
            return []
        return self._on_cpu(named, lambda tensor: values[id(tensor)].tensor, seed)

    def _any_indices(self, named: dict[str, Any], tensor: Tensor) -> Tensor | None:
        """Indices that are spread evenly, and differ within a row."""
        if shadows.is_float(tensor) or not shadows.has_room(tensor):
            return None
        dim = named.get("dim", -1 if self.name in ("topk", "sort", "kthvalue") else None)
        choices = named["self"].numel() if dim is None else named["self"].shape[dim]
        return ((torch.arange(tensor.numel(), device="cpu") + choices // 2) % choices).view(tensor.shape)

    def _tests_for_overflow(self, named: dict[str, Any]) -> bool:
        """A dry run stands for a run that does not diverge, so "is it finite?" has an exact answer."""
        other = named.get("other")
        infinite = isinstance(other, float) and math.isinf(other)
        return self.name in ("isnan", "isinf", "isposinf", "isneginf") or (
            self.name in ("eq", "ne", "lt", "gt") and (infinite or other is named["self"])
        )

    def _sized(self, run: Callable[[], Any], named: dict[str, Any]) -> Any:
        """The kernel reads a count of zero, so its results are given their size afterwards."""
        source = named["self"]
        computed: list[Any]
        with _expecting_reads():
            result = run()
        with _Unrecorded():
            value = shadows.read_or_make_up(source)
            # Where nothing is known, all elements count, which is the most that the operator can need.
            blind = value.guessed and source.numel() > 1 and shadows.is_uniform(value.tensor)
            if self.name == "nonzero" and (blind or not shadows.has_room(source) and value.guessed):
                computed, shapes = [None], [(source.numel(), source.dim())]
            else:
                distinct = torch.arange(source.numel(), device="cpu").view(source.shape) if blind else None
                computed = self._on_cpu(named, lambda _: value.tensor if distinct is None else distinct)
                shapes = [each.shape for each in computed]
        for tensor, shape, each in zip(self._outputs(result, named), shapes, computed):
            self._keep(tensor.resize_(shape), each, value.guessed)
        if value.guessed and not steering.is_only_output():
            notes.doubt("size", self.name.strip("_2"))
        return result

    def _item(self, run: Callable[[], Any], named: dict[str, Any]) -> Any:
        with _expecting_reads():
            run()
        with _Unrecorded():
            return self._read(named["self"]).item()

    def _equal(self, run: Callable[[], Any], named: dict[str, Any]) -> Any:
        with _expecting_reads():
            run()
        with _Unrecorded():
            one, other = (shadows.read_or_make_up(named[name]) for name in ("self", "other"))
            if (one.guessed or other.guessed) and steering.could_steer(is_float=False):
                notes.doubt("value")
            return torch.equal(one.tensor, other.tensor)

    @staticmethod
    def _read(tensor: Tensor) -> Tensor:
        value = shadows.read_or_make_up(tensor)
        if value.guessed and not _thread.expects_read and steering.could_steer(shadows.is_float(tensor)):
            notes.doubt("value")
        return value.tensor

    def _copy(self, run: Callable[[], Any], named: dict[str, Any]) -> Any:
        target, source = named["self"], named["src"]
        if not isinstance(source, torch.Tensor) or source.is_meta:
            return self._compute(run, named)
        if not target.is_cuda:
            with _expecting_reads():
                result = run()
            with _Unrecorded(quietly=True):
                value = self._read(source)
                if shadows.is_known(source) or source.numel() <= shadows.MOST_MADE_UP:
                    target.detach().copy_(value)
            return result
        kept = None
        if not source.is_cuda:
            kept = Value(source, False) if shadows.has_room(target) else None
        elif shadows.is_known(source) or (shadows.is_float(source) and not shadows.is_float(target)):
            with _Unrecorded():
                kept = shadows.read_or_make_up(source)
        result = run()
        self._keep(target, kept and kept.tensor, kept is None or kept.guessed)
        return result

    def _collective(self, run: Callable[[], Any], args: tuple[Any, ...]) -> Any:
        with _Unrecorded():
            results = collectives.results(self.name, dict(zip(self.names, args)))
        result = run()
        for tensor, value in results:
            if tensor.is_cuda:
                self._keep(tensor, value and value.tensor, value is None or value.guessed)
            elif value is not None:
                tensor.detach().copy_(value.tensor)
        return result


def _kernel(name: str) -> Callable[..., Any]:
    operator: _Operator | None = None
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        # Between the graphs of a compiled function, Dynamo would compile these frames too.
        compiler = set_eval_frame(None)
        try:
            with torch._C.DisableTorchFunction():
                operator = operator or _Operator(name)
                return operator(keys, args, kwargs)
        finally:
            set_eval_frame(compiler)

    return kernel


libraries.never_compile(_kernel(""))
_libraries: dict[str, Any] = {}


def start(spaces: tuple[str, ...] = ("aten", "c10d")) -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    for name in {*registered("CUDA"), "aten::copy_"} - set(registered("BackendSelect")):
        space = name.partition("::")[0]
        if space not in spaces or _LEFT_ALONE.match(name) or _is_view(name):
            continue
        if space not in _libraries:
            _libraries[space] = torch._C._dispatch_library("IMPL", space, "")
        _libraries[space].impl(name, _Key.BackendSelect, _kernel(name), True)


def _is_view(name: str) -> bool:
    packet, _, overload = name.partition(".")
    results = torch._C._get_schema(packet, overload).returns
    return any(result.alias_info is not None and not result.alias_info.is_write for result in results)


def stop() -> None:
    """The dispatcher must not call into an interpreter that is shutting down."""
    while _libraries:
        _libraries.popitem()[1].reset()
