"""Ends the job, or sees it end."""

from __future__ import annotations

import ast
import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from .. import lines, result, tracer
from ..lines import Line

# Called when the job ends, whether by itself or by `stop`.
before_leaving: list[Callable[[], None]] = []
last_of_all: list[Callable[[], None]] = []
# Called before the processes that started this one are ended, and with them the rest of the job.
before_ending_launchers: list[Callable[[], None]] = []

_hurried_process = 0


def finish() -> None:
    if before_leaving and signal.getsignal(signal.SIGTERM) is _finish_and_die:
        with contextlib.suppress(ValueError):  # in another thread
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while before_leaving or last_of_all:
        (before_leaving or last_of_all).pop(0)()


def _finish_and_die(number: int, frame: Any) -> None:
    finish()
    leave(0)


def finish_in_a_worker() -> None:
    """A child of multiprocessing may end without atexit, and a pool ends its workers by a signal."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    importlib.import_module("multiprocessing.util").Finalize(None, finish, exitpriority=0)
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _finish_and_die)


def hurry_at_exit() -> None:
    """Taking torch apart lasts longer than a short run does. This process leaves that out, after its exit handlers.

    A file that the job has left open is then not flushed, so no later program may be there to read it.
    """
    global _hurried_process
    _hurried_process = os.getpid()


# Registered before the job's own handlers, so it runs after them.
@atexit.register
def _hurry() -> None:
    if _hurried_process == os.getpid():
        gc.freeze()
        ctypes.CDLL(None).memtrace_dry_run_exit_quickly()


def is_of_the_job(process: int) -> bool:
    """Only the job's own processes have the stand-in loaded."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/maps", "rb") as maps:
        return b"libcudart-fake" in maps.read()
    return False


def _end_launchers() -> None:
    """A pool, a queue or a notebook would wait for this process for ever, or take its end for a failure."""
    interpreter, process = os.readlink("/proc/self/exe"), os.getppid()
    launchers = []
    with contextlib.suppress(OSError):
        while os.readlink(f"/proc/{process}/exe") == interpreter and str(process) != os.getenv(
            "MEMTRACE_DRY_RUN_SERVER"
        ):
            if not is_of_the_job(process):
                break
            with open(f"/proc/{process}/stat", "rb") as status:
                launchers.append(process)
                process = int(status.read().rpartition(b")")[2].split()[1])
    for process in reversed(launchers):
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGKILL)


def leave(status: int, with_launchers: bool = False) -> NoReturn:
    """Ends this process at once. An exception could be caught, and would run the clauses that save and upload."""
    result.found["ended"] = True
    result.save()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            # A DataLoader's worker takes this signal from its parent as a request to go quietly.
            child.terminate()
    if with_launchers:
        for function in before_ending_launchers:
            function()
        _end_launchers()
    os._exit(status)


def _loops_around(line: Line) -> list[int]:
    return [at for at, each in enumerate(lines.statements_around(line)) if isinstance(each.node, (ast.For, ast.While))]


def lines_to_come() -> list[Line]:
    """In the user's functions from the innermost loop outwards, the first statement after the loops that each is in."""
    torch_folder = sys.modules["torch"].__path__[0] + "/"
    stack = [line for line in lines.stack() if not line.file.startswith(torch_folder)]
    innermost_loop = next((at for at, line in enumerate(stack) if _loops_around(line)), 0)
    found = []
    for line in filter(lambda line: lines.is_own(line.file), stack[innermost_loop:]):
        around, loops = lines.statements_around(line), _loops_around(line)
        outwards = reversed(around[: loops[0] + 1] if loops else around)
        if following := next((each.following for each in outwards if each.following), None):
            found.append(line._replace(number=following.lineno))
    return found


def stop(reason: str) -> NoReturn:
    """Ends the job before its own end. `reason` is one of kStopNames in reporting/model/dry_run.h."""
    not_reached = [] if reason in ("endless", "ready") else lines_to_come()
    result.found.update(stop=reason, not_reached=[result.place(line) for line in not_reached])
    if reason == "too_long":
        result.doubt("too_long")
    finish()
    leave(0, with_launchers=True)


def refuse(kind: str, detail: str) -> NoReturn:
    """Ends the job because no figure for it could be trusted."""
    result.found["refusal"] = {"kind": kind, "detail": detail, "place": result.place(lines.current_line())}
    tracer.begin_trace()
    leave(2, with_launchers=True)


def ask_for_a_fresh_start() -> NoReturn:
    """Ends a job that was forked from the waiting interpreter, and must not have been."""
    result.found["needs_fresh_start"] = True
    leave(2, with_launchers=True)


def ask_to_skip_nothing() -> NoReturn:
    """Ends a job that needs the graph of a call that was skipped."""
    result.found["needs_every_call"] = True
    stop("too_long")
