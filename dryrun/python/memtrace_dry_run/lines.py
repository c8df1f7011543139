"""Finds the line that the job is at, and the statements around it.

Nothing here may keep a frame, not even in a cycle of garbage: a frame that outlives its call keeps that call's tensors.
"""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from . import stand_in


class Line(NamedTuple):
    file: str
    number: int
    function: str


@functools.cache
def is_own(file: str) -> bool:
    torch_folder = sys.modules["torch"].__path__[0] if "torch" in sys.modules else ""
    return stand_in.is_own_code(file, torch_folder, sys.prefix, sys.argv[:1] == ["-c"])


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The job's frames from `frame` outwards, without the dry run's own."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith("<memtrace_dry_run"):
            yield frame
        frame = frame.f_back


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def stack() -> list[Line]:
    """From the innermost line. An autograd thread has few, so the main thread's follow."""
    found = [line_of(frame) for frame in frames(sys._getframe(1))]
    if threading.current_thread() is not threading.main_thread():
        # The dictionary has this function's own frame, so no variable may hold it.
        found += map(line_of, frames(sys._current_frames().get(threading.main_thread().ident or 0)))
    return found


def innermost_own(lines: list[Line]) -> Line:
    """Or else the innermost of all."""
    return next((line for line in lines if is_own(line.file)), lines[0] if lines else Line("", 0, ""))


def current_line() -> Line:
    return innermost_own(stack())


@functools.cache
def parse(file: str) -> ast.Module | None:
    try:
        source = "".join(linecache.getlines(file))
        return ast.parse(source) if source else None
    except (SyntaxError, ValueError):
        return None


class Statement(NamedTuple):
    node: ast.stmt
    following: ast.stmt | None  # the next one in its block


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [getattr(node, name, []) for name in ("body", "orelse", "finalbody")] + [each.body for each in clauses]


@functools.cache
def statements_around(line: Line) -> list[Statement]:
    """The statements of the line's function that contain it, from the outermost."""
    around: list[Statement] = []
    node: ast.AST | None = parse(line.file)
    while node is not None:
        pairs = (Statement(*pair) for block in _blocks(node) for pair in zip(block, [*block[1:], None]))
        inner = next((each for each in pairs if each.node.lineno <= line.number <= (each.node.end_lineno or 0)), None)
        if inner is None:
            break
        node = inner.node
        around = [] if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) else [*around, inner]
    # A lambda or a comprehension has a frame of its own, and none of the statements.
    return [] if line.function.startswith("<") and line.function != "<module>" else around
