"""The job's side of `memtrace fit`, which runs it several times. Each run is a trial.

Importing torch takes longer than a few dry steps do. So one interpreter imports the libraries that the script begins by
importing, and then forks for each trial. It takes one line of JSON for each request, and answers with one.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import itertools
import json
import linecache
import os
import socket
import sys
from typing import Any

from .. import imports, lines, plan, stand_in, tracer
from ..adapters import variables
from . import ending


def _is_library(package: str) -> bool:
    beside = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), package)
    spec = importlib.util.find_spec(package) if package else None
    is_hidden = os.path.exists(beside) or os.path.exists(beside + ".py")
    return (
        spec is not None
        and not is_hidden
        and not lines.is_own(spec.origin if spec.has_location and spec.origin else "")
    )


def _imports_only_libraries(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import):
        return all(_is_library(each.name.partition(".")[0]) for each in statement.names)
    if isinstance(statement, ast.ImportFrom):
        return statement.level == 0 and _is_library((statement.module or "").partition(".")[0])
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)  # A docstring.


def _import_ahead() -> None:
    """Any other statement could change what a later import finds, by sys.path or by a variable, so it stops there."""
    importlib.import_module("torch")
    tree = lines.parse(sys.argv[0])
    for statement in itertools.takewhile(_imports_only_libraries, tree.body if tree else []):
        try:
            exec(compile(ast.Module([statement], []), "<memtrace_dry_run.imports>", "exec"), {})
        except Exception:
            break  # The trial meets the same error, and shows it.
    imports.prepare_for_forks(runs_the_job=sys.argv[0] != "-c")


def _become_trial(request: dict[str, Any]) -> None:
    from .. import job

    os.environ.update(request["variables"])
    plan.read_again()
    # A remedy may have edited the script.
    lines.parse.cache_clear()
    linecache.clearcache()
    variables.restore()
    variables.note_early_import(has_counted_cards=bool(stand_in.reset()))
    log = os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if sys.modules["torch"]._C._cuda_isInBadFork():
        ending.ask_for_a_fresh_start()
    job.seed()
    ending.hurry_at_exit()
    tracer.set_unrecorded(False)
    sys.argv[1:] = request["arguments"]


def _replay(question: dict[str, Any]) -> dict[str, Any]:
    from . import replay

    sys.modules["torch"].cuda._queued_calls.clear()  # A replay needs no values.
    return replay.smallest_card(**question)


def serve(descriptor: int) -> None:
    """Returns only in a trial, where the interpreter then goes on to run the script."""
    os.environ["MEMTRACE_DRY_RUN_SERVER"] = str(os.getpid())
    # A library that makes a tensor as it is imported would otherwise begin a trace of this process.
    tracer.set_unrecorded(True)
    _import_ahead()
    with socket.socket(fileno=descriptor) as link, link.makefile("rb") as requests:
        for line in requests:
            request = json.loads(line)
            sys.stdout.flush()
            reader, writer = os.pipe()
            child = os.fork()
            if child == 0 and "replay" not in request:
                os.close(reader)
                os.close(writer)
                _become_trial(request)
                return
            if child == 0:
                try:
                    os.write(writer, json.dumps(_replay(request["replay"])).encode())
                finally:
                    os._exit(0)
            os.close(writer)
            with open(reader, "rb") as pipe:
                answer = json.loads(pipe.read() or "{}")
            _, status, usage = os.wait4(child, 0)
            answer.update(status=status, cpu_seconds=usage.ru_utime + usage.ru_stime)
            link.sendall(json.dumps(answer).encode() + b"\n")
    os._exit(0)
