"""Finds the user's own code from inside the job, by the rules of format/own_code.h."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_NOT_OWN = re.compile(
    r"^<(?!stdin>|ipython-input-)|/(site|dist)-packages/|/huggingface/modules/|/torch/hub/|/lib(64)?/python3[.\dtzip]*/"
    r"|/torchinductor_|/\.triton/|/memtrace_dry_run/|/sitecustomize\.py$"
)


class Line(NamedTuple):
    file: str
    number: int
    function: str


@functools.cache
def is_own(file: str) -> bool:
    if file == "<string>":
        return sys.argv[:1] == ["-c"]
    torch_folder = sys.modules["torch"].__path__[0] + "/"
    return not _NOT_OWN.search(file) and not file.startswith((torch_folder, sys.prefix + "/bin/"))


def frames() -> Iterator[FrameType]:
    """The job's frames, from the innermost. An autograd thread has few, so the main thread's follow."""
    main = threading.main_thread().ident
    tops = [sys._getframe()]
    if threading.get_ident() != main and main in (running := sys._current_frames()):
        tops.append(running[main])
    for top in tops:
        frame: FrameType | None = top
        while frame is not None:
            if not frame.f_code.co_filename.startswith("<memtrace_dry_run"):
                yield frame
            frame = frame.f_back


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def current_line() -> Line:
    """The innermost line of the user's own, or else the innermost of all."""
    lines = [line_of(frame) for frame in frames()]
    return next((line for line in lines if is_own(line.file)), lines[0] if lines else Line("", 0, ""))


@functools.cache
def parse(file: str) -> ast.Module | None:
    try:
        source = "".join(linecache.getlines(file))
        return ast.parse(source) if source else None
    except (SyntaxError, ValueError):
        return None


def files() -> list[str]:
    """The user's own files that the job has loaded."""
    modules = (
        object.__getattribute__(module, "__dict__") for module in list(sys.modules.values()) if _is_module(module)
    )
    found = {str(names.get("__file__")) for names in modules} | {frame.f_code.co_filename for frame in frames()}
    return sorted(file for file in found if file.endswith(".py") and is_own(file))


def _is_module(thing: object) -> bool:
    return issubclass(type(thing), type(sys))


def nodes() -> Iterator[tuple[Line, ast.AST]]:
    """Each syntax node of those files that has a line."""
    for file in files():
        pending: list[tuple[ast.AST | None, str]] = [(parse(file), "<module>")]
        while pending:
            node, function = pending.pop()
            if node is None:
                continue
            if hasattr(node, "lineno"):
                yield Line(file, node.lineno, function), node
            inside = node.name if isinstance(node, ast.FunctionDef) else function
            pending += [(child, inside) for child in reversed(list(ast.iter_child_nodes(node)))]


def name_of(node: ast.AST) -> str:
    """The last word of `a`, `b.a`, `a[i]` or `a()`."""
    while isinstance(node, (ast.Subscript, ast.Call)):
        node = node.value if isinstance(node, ast.Subscript) else node.func
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
