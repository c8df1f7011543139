"""Marks that a program leaves in its own trace."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from memtrace import _shim

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_tracing() -> bool:
    """Whether memtrace's library is loaded in this process."""
    return _shim.LIBRARY is not None


def _is_recorded() -> bool:
    """False while ``torch.compile`` reads the caller: a call into the library would split the graph there."""
    if _shim.LIBRARY is None:
        return False
    compiler: Any = sys.modules.get("torch.compiler")
    return not (hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling())


def step() -> None:
    """Marks the end of a step. Reports then count these marks and no longer infer steps."""
    if _is_recorded():
        _shim.mark_step()


class region:
    """Labels a span of the program, as ``with region("eval"):`` or ``@region("eval")``.

    Each name gets its own peak in reports and in the gate. Regions may nest, overlap and repeat. A region covers what
    every thread of the process allocates while it is open.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a region takes a name, as in region("eval"), and not {type(name).__name__}')
        self.name = name
        self._open: dict[int, list[int]] = {}  # By thread, since one object may be entered by several, or again.

    def __enter__(self) -> None:
        if _is_recorded():
            self._open.setdefault(threading.get_ident(), []).append(_shim.begin_span(self.name))

    def __exit__(self, *exception: object) -> None:
        if not _is_recorded():
            return
        # A generator can be resumed by another thread than the one that entered the region.
        for spans in (self._open.get(threading.get_ident()), *self._open.copy().values()):
            if spans:
                _shim.end_span(spans.pop())
                return

    def __call__(self, function: _Function) -> _Function:
        if _shim.LIBRARY is None:
            return function
        if inspect.isasyncgenfunction(function):
            warnings.warn(f"use `with region({self.name!r}):` inside an async generator", stacklevel=2)
            return function
        return cast("_Function", functools.wraps(function)(_wrap(function, self.name)))


def _wrap(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The span lasts until the function's work ends, which for a generator or coroutine is long after the call."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with region(name):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with region(name):
            return (yield from function(*args, **kwargs))

    def plain(*args: Any, **kwargs: Any) -> Any:
        with region(name):
            return function(*args, **kwargs)

    if inspect.iscoroutinefunction(function):
        return coroutine
    return generator if inspect.isgeneratorfunction(function) else plain
