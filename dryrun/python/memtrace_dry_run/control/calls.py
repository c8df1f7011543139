"""Stands in front of each call of an outermost module, and skips one that would only repeat an earlier call.

All of the job's other code still runs: its loader, its counters, its conditions, and so every evaluation and save.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from .. import plan, result, tracer
from ..adapters import dynamo
from ..values.made_up import ExactReads
from . import course, ending, graphs, signatures, stubs
from .repeats import Repeats
from .signatures import Peeking

# For each module. One whose state differs at every call would otherwise be remembered without end.
_MOST_KINDS = 32


@dataclasses.dataclass
class _Known:
    kinds: dict[Hashable, Repeats] = dataclasses.field(default_factory=dict)
    peeking: Peeking = Peeking.NOT


# Each is given the module, and before the call also the tensors among its arguments.
before_each: list[Callable[[Any, list[Any]], None]] = []
after_each: list[Callable[[Any], None]] = []

_modules: dict[int, _Known] = {}
_one_at_a_time = threading.Lock()
_calling_thread = 0
_needs_real_graphs = False


def may_skip() -> bool:
    return plan.current.skip_calls and course.steps() not in plan.current.full_steps


@dynamo.never_compiled
def is_inside() -> bool:
    """Whether this thread is in a call of a module, or in backward."""
    return _calling_thread == threading.get_ident() or bool(torch._C._current_graph_task_id() != -1)


def before_backward(needs_graph: bool, keeps_graph: bool) -> None:
    """`needs_graph` is for `autograd.grad` and `create_graph`, which a stub's one node cannot serve."""
    global _needs_real_graphs
    if needs_graph and graphs.any_missing():
        ending.ask_to_skip_nothing()
    _needs_real_graphs |= needs_graph
    graphs.before_backward(keeps_graph)


after_backward = graphs.after_backward


class _Call:
    """One call of an outermost module, from before it until it has returned."""

    def __init__(self, module: Any, arguments: Any) -> None:
        self.module, self.arguments = module, arguments
        self.before = tracer.totals()
        course.phase = (
            "training" if torch.is_grad_enabled() else "evaluation" if course.done["backwards"] else "inference"
        )
        self.inputs = signatures.Tree(arguments)
        self.state = signatures.State(module)
        self.flags = {name: value for name, value in vars(module).items() if type(value) is bool}
        self.repeats: Repeats | None = None
        self.is_covered = False
        is_dense = all(tensor.layout is torch.strided and not tensor.is_nested for tensor in self.inputs.tensors)
        self.size = sum(tensor.numel() for tensor in self.inputs.tensors)
        if plan.current.skip_calls and is_dense and not signatures.is_watched():
            self._look_up()

    def _look_up(self) -> None:
        if id(self.module) not in _modules:
            _modules[id(self.module)] = _Known()
            weakref.finalize(self.module, _modules.pop, id(self.module)).atexit = False
        self.known = _modules[id(self.module)]
        kinds, self.sizes = signatures.describe_inputs(self.inputs.tensors, self.known.peeking)
        key = (self.state.digest, signatures.modes(), self.inputs.form, kinds, self.known.peeking)
        self.repeats = self.known.kinds[key] = self.known.kinds.pop(key) if key in self.known.kinds else Repeats()
        if len(self.known.kinds) > _MOST_KINDS:
            del self.known.kinds[next(iter(self.known.kinds))]
        graphs.before_call(self.repeats)

    def skip(self) -> tuple[Any] | None:
        """A stub's results, if one can stand in."""
        if self.repeats is None:
            return None
        covering = self.repeats.covering(self.sizes, self.before.live + graphs.missing_bytes)
        self.is_covered = bool(covering)
        may = covering and may_skip() and not (_needs_real_graphs and torch.is_grad_enabled())
        results = self.repeats.results_for(self.sizes, self.before.reserved) if may else None
        if results is None:
            self._effects = self._side_effects()
            self._reads = ExactReads.truths, ExactReads.numbers
            self._versions = signatures.counter_versions(self.module)
            return None
        result.found["skipped_calls"] = True
        vars(self.module).update(self.repeats.flags_set)
        smallest = min(covering, key=lambda run: run.after.allocated - run.before.allocated)
        graph = graphs.Graph(self.module, self.state.parameters, self.repeats, smallest.graph_bytes)
        stub = stubs.make(results, self.inputs.tensors, graph)
        del graph
        graphs.after_skipped_call(self.repeats, self.sizes, covering, smallest)
        return (stub,)

    def _side_effects(self) -> Hashable:
        """What must be the same after a call as before it, or the job would miss something when one is skipped."""
        inputs = signatures.Tree(self.arguments)
        shapes = tuple(tensor.shape for tensor in inputs.tensors)
        return inputs.form, shapes, signatures.host_randomness(), course.done["backwards"], course.done["updates"]

    def learn(self, returned: Any) -> None:
        """After the call has run in full."""
        if self.repeats is None:
            return
        truths, numbers = ExactReads.truths > self._reads[0], ExactReads.numbers > self._reads[1]
        peeking = Peeking.FOR_NUMBERS if numbers else Peeking.FOR_TRUTHS if truths else Peeking.NOT
        self.known.peeking = max(self.known.peeking, peeking)
        tree = signatures.Tree(returned)
        results = stubs.describe(tree, self.inputs.tensors)
        counts_in_a_buffer = peeking and signatures.counter_versions(self.module) != self._versions
        is_first = not self.repeats.runs  # A first call may set things up.
        # A stub can set the module's own flags as the call does, which DistributedDataParallel needs.
        attributes = vars(self.module)
        flags_set = {
            name: attributes[name] for name, value in self.flags.items() if attributes.get(name) is (not value)
        }
        attributes.update({name: not value for name, value in flags_set.items()})
        changed = signatures.State(self.module).digest != self.state.digest
        attributes.update(flags_set)
        self.repeats.flags_set = flags_set
        if (
            results is None
            or counts_in_a_buffer
            or (changed and not is_first)
            or self._side_effects() != self._effects
            or not all(parameter.is_leaf for parameter in self.state.parameters)
        ):
            self.repeats.can_be_skipped = False
            return
        # A hook on the module itself may keep the results, and would not be given a stub's.
        run = self.repeats.add(self.sizes, self.before, results, [] if self.module._forward_hooks else tree.tensors)
        graphs.after_full_call(self.module, self.repeats, run, self.is_covered)

    def count(self, was_skipped: bool) -> None:
        if not was_skipped and tracer.totals().allocations == self.before.allocations:
            return  # It ran on the host.
        kind = type(self.module), self.module.training, torch.is_grad_enabled(), self.state.summary
        is_new = self.repeats is not None and self.repeats.can_be_skipped and not self.is_covered
        course.count_call(hash(kind), self.size, was_skipped, is_new)


@dynamo.never_compiled
def _call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    global _calling_thread
    compiler = dynamo.set_compiler(None)
    dynamo.set_compiler(compiler)
    # Under a compiled function Dynamo would compile the frames below this one.
    if compiler or not _one_at_a_time.acquire(blocking=False):
        return module._call_impl(*args, **kwargs)
    try:
        _calling_thread = threading.get_ident()
        call = _Call(module, (args, kwargs))
        for before in before_each:
            before(module, call.inputs.tensors)
        stub = call.skip()
        if stub is None:
            returned = module._call_impl(*args, **kwargs)
            call.learn(returned)
        for after in after_each:
            after(module)
    finally:
        _calling_thread = 0
        _one_at_a_time.release()
    call.count(was_skipped=stub is not None)
    return returned if stub is None else stub[0]


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """The calls that this thread makes meanwhile run in full, and are not counted as steps."""
    global _calling_thread
    before, _calling_thread = _calling_thread, threading.get_ident()
    try:
        yield
    finally:
        _calling_thread = before


class _OutermostCall:
    """Serves as Module._compiled_call_impl, which a module calls in place of its own code unless it is None."""

    @dynamo.never_compiled
    def __get__(self, module: Any, kind: Any = None) -> Any:
        if module is None or dynamo.is_tracing():
            return None
        course.progress += 1
        return None if is_inside() or not torch.cuda._initialized else types.MethodType(_call, module)


def _counting(replay: Callable[[Any], None]) -> Callable[[Any], None]:
    """A job that has captured its model in a CUDA graph calls no module, so a replay counts as the call."""

    @dynamo.never_compiled
    def replay_and_count(graph: Any) -> None:
        replay(graph)
        if not is_inside():
            course.progress += 1
            course.count_call("replay", 0)

    return replay_and_count


def start() -> None:
    torch.cuda.CUDAGraph.replay = _counting(torch.cuda.CUDAGraph.replay)
    ending.before_leaving += graphs.report_surprises, course.save
    # Without this function, which came with torch 2.3, backward cannot be followed.
    if hasattr(torch.autograd, "_engine_run_backward") and hasattr(torch, "get_autocast_dtype"):
        torch.nn.Module._compiled_call_impl = _OutermostCall()
