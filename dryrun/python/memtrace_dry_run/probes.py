"""The job's side of `memtrace fit`, which runs it several times. Each run is a probe.

Importing torch takes longer than a few dry steps do. So one interpreter imports what the script imports, and then
forks for each probe. It takes one line of JSON for each request, and answers with one.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import json
import os
import re
import socket
import sys
from typing import Any

import torch

from . import notes, own_code, replay, stand_in

# Libraries read such variables as they are imported, so a script that sets one must run from its very start.
_READ_AT_IMPORT = re.compile(r"(PYTORCH|TORCH|CUDA|TRITON|HF|TRANSFORMERS)_")
_environment_at_fork: dict[str, str] | None = None


def _settings() -> dict[str, str]:
    ours = os.environ.get("MEMTRACE_DRY_RUN_KEPT", "").split()
    return {name: value for name, value in os.environ.items() if _READ_AT_IMPORT.match(name) and name not in ours}


def _path(name: str) -> str:
    return os.path.join(os.environ["MEMTRACE_DRY_RUN_PROBE"], name)


def _ask_for_a_fresh_start() -> None:
    open(_path("fresh"), "w").close()
    notes.leave(2)


def start() -> None:
    """As CUDA starts in a probe."""
    if "MEMTRACE_DRY_RUN_PROBE" not in os.environ:
        return
    if _environment_at_fork is not None and _settings() != _environment_at_fork:
        _ask_for_a_fresh_start()
    with open(_path("python"), "wb") as file:
        file.write(os.fsencode(sys.executable))
    if os.environ.get("MEMTRACE_DRY_RUN_EXPANDABLE") == "1":
        settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
        replay.configure(replay.with_expandable_segments(settings))
    # Of several processes that use the card, none can speak for the job.
    with open(_path("processes"), "a") as file:
        file.write(".")
    recording = replay.Recording()
    notes.before_leaving.append(lambda: recording.save(_path("requests.json")))


def _import_what_the_script_imports() -> None:
    tree = own_code.parse(sys.argv[0])
    beside = os.path.dirname(os.path.abspath(sys.argv[0]))
    statements = [node for node in (tree.body if tree else []) if isinstance(node, (ast.Import, ast.ImportFrom))]
    for statement in statements:
        names = [statement.module or ""] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]
        for package in {name.partition(".")[0] for name in names}:
            spec = importlib.util.find_spec(package) if package else None
            shadowed = any(os.path.exists(os.path.join(beside, package + end)) for end in ("", ".py"))
            if spec is None or shadowed or own_code.is_own(spec.origin or "<built-in>"):
                break
        else:
            # The probe meets the same error, and shows it.
            with contextlib.suppress(Exception):
                exec(compile(ast.Module([statement], []), "<memtrace_dry_run.imports>", "exec"), {})
    if sys.argv[0] != "-c":
        importlib.import_module("torch._dynamo")  # Every optimizer imports it.


def _become_probe(request: dict[str, Any]) -> None:
    global _environment_at_fork
    os.environ.update(request["variables"])
    _environment_at_fork = _settings()
    log = os.open(_path("output"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if torch._C._cuda_isInBadFork():
        _ask_for_a_fresh_start()
    stand_in.resize(int(os.environ["FAKE_GPU_MEMORY"]))
    sys.argv[1:] = request["arguments"]


def serve(descriptor: int) -> None:
    """Returns only in a probe, where the interpreter then goes on to run the script."""
    _import_what_the_script_imports()
    with socket.socket(fileno=descriptor) as link, link.makefile("rb") as requests:
        for line in requests:
            request = json.loads(line)
            sys.stdout.flush()
            reader, writer = os.pipe()
            child = os.fork()
            if child == 0 and "replay" not in request:
                os.close(reader)
                os.close(writer)
                _become_probe(request)
                return
            if child == 0:
                try:
                    notes.set_unrecorded(True)
                    torch.cuda._queued_calls.clear()  # A replay needs no values.
                    os.write(writer, json.dumps(replay.smallest_card(**request["replay"])).encode())
                finally:
                    os._exit(0)
            os.close(writer)
            with open(reader, "rb") as pipe:
                answer = json.loads(pipe.read() or "{}")
            link.sendall(json.dumps({**answer, "status": os.waitpid(child, 0)[1]}).encode() + b"\n")
    os._exit(0)
