"""Finds and runs the ``memtrace`` command, which does all reading of traces."""

from __future__ import annotations

import functools
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, Popen  # Bound now, as a test may have replaced them when the plugin needs them.
from typing import NoReturn

from memtrace._errors import MemtraceError

# Symbolic links stay unresolved: some installers link each file to a cache that has another layout.
_PACKAGE = Path(os.path.abspath(__file__)).parent
_CHECKOUT = _PACKAGE.parent.parent


@functools.cache
def locate() -> Path:
    """The command that was installed or built with this package, or else the one on ``PATH``."""
    for prefix in _PACKAGE.parents:
        if (prefix / "lib/memtrace/libmemtrace.so").is_file() and (prefix / "bin/memtrace").is_file():
            return prefix / "bin/memtrace"
        if prefix == _CHECKOUT and (prefix / "build/reporting/memtrace").is_file():
            return prefix / "build/reporting/memtrace"
    on_path = shutil.which("memtrace")
    if on_path is None:
        raise MemtraceError(f"the memtrace command is neither installed with {_PACKAGE} nor on PATH; install it again")
    return Path(on_path)


def get_include() -> str:
    """The folder that holds ``memtrace.h``, for a compiler's ``-I``."""
    installed = _PACKAGE / "include"
    return str(installed if installed.is_dir() else _CHECKOUT / "include")


def run(arguments: Sequence[str], given: bytes = b"") -> bytes:
    """Returns the command's output. Raises its own message if it fails."""
    command = locate()
    try:
        with Popen([str(command), *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
            output, errors = process.communicate(given)
    except OSError as error:
        raise MemtraceError(f"cannot run {command}: {error.strerror}") from error
    if process.returncode != 0:
        message = errors.decode(errors="replace").strip().removeprefix("memtrace: ")
        raise MemtraceError(message or f"{command} {arguments[0]} ended with status {process.returncode}")
    return output


def preload() -> str:
    """What ``LD_PRELOAD`` must be for a traced process: the shim, and what it holds now."""
    return os.fsdecode(run(["lib", "--keep"]).removesuffix(b"\n"))


def replace_process(program: str, arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """``exec``, without handing on the signals that Python ignores for its own sake."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, list(arguments), environment)
