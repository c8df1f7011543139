"""Writes what the dry run learns into the trace, and ends the job. docs/trace-format.md lists the facts."""

from __future__ import annotations

import contextlib
import ctypes
import linecache
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from . import own_code
from .own_code import Line

# A trace repeats its facts in every file, and has room for a limited number of them.
_MOST_DOUBTS = 40
_MOST_OF_A_KIND = 12

_CARD = os.environ["MEMTRACE_DRY_RUN_CARD"]
_shim = ctypes.PyDLL(None)
_doubts: dict[tuple[str, Line], int] = {}

# Called when the job ends, whether by itself or by `leave`.
before_leaving: list[Callable[[], None]] = []

# With True, what the calling thread allocates is left out of the trace. Returns the setting that held before.
set_unrecorded = _shim.memtrace_mark_unrecorded


def fact(name: str, text: str, source: str = "") -> None:
    """The library appends `source`, without its secrets."""
    _shim.memtrace_mark_fact(*(part.encode(errors="backslashreplace") for part in (name, text, source)))


def begin() -> None:
    """For each process, as a forked one has a trace of its own."""
    _doubts.clear()
    fact("dry_run", _CARD)


def _describe(kind: str, detail: str, line: Line) -> tuple[str, str]:
    source = linecache.getline(line.file, line.number).strip()
    fields = (kind, detail, line.file, str(line.number), line.function)
    return "".join(field.replace("\t", " ") + "\t" for field in fields), source.replace("\t", " ")


def doubt(kind: str, detail: str = "", line: Line | None = None) -> None:
    """Lists a line as a reason why a real run could differ. Each is listed once, and the default is the current one."""
    line = line or own_code.current_line()
    if (kind, line) in _doubts:
        return
    if len(_doubts) >= _MOST_DOUBTS or sum(listed == kind for listed, _ in _doubts) >= _MOST_OF_A_KIND:
        fact("dry_run.more_doubts", "yes")
        return
    fact(f"dry_run.doubt.{_doubts.setdefault((kind, line), len(_doubts))}", *_describe(kind, detail, line))


def not_reached(kind: str, line: Line) -> None:
    fact(f"dry_run.not_reached.{kind}", *_describe(kind, "", line))


def finish() -> None:
    while before_leaving:
        before_leaving.pop(0)()


def leave(status: int) -> NoReturn:
    """Ends the job at once. An exception could be caught, and would run the clauses that save and upload."""
    fact("dry_run.ended", "yes")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            # A DataLoader's worker takes this signal from its parent as a request to go quietly.
            child.terminate()
    os._exit(status)


def refuse(kind: str, detail: str) -> NoReturn:
    """Ends the job because no figure for it could be trusted."""
    fact("dry_run.refusal", *_describe(kind, detail, own_code.current_line()))
    _shim.memtrace_mark_step()  # This begins the trace, if no tensor has.
    leave(2)
