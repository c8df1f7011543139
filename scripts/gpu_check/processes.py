"""Runs a command so that nothing it does can hold the check up."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

from gpu_check.outcomes import Failed

# A process that is stuck inside the driver can outlive SIGKILL. It is left behind after this long.
KILL_SECONDS = 3
# On SIGUSR1 a program prints its stacks, which show where it hung. It gets this long for that.
STACK_SECONDS = 1


def _end(process: subprocess.Popen[bytes], how: int, seconds: float) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, how)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


def output_of(command: list[str], env: dict[str, str], log: Path, deadline: float) -> str:
    """The standard output of `command`, which must succeed before `deadline` on the monotonic clock.

    Output goes to files named after `log`, because a child that outlived the command would keep a pipe open.
    """
    stdout, stderr = log.with_suffix(".out"), log.with_suffix(".err")
    with stdout.open("wb") as out, stderr.open("wb") as err:
        process = subprocess.Popen(
            command, env=env, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
    try:
        status = process.wait(max(deadline - time.monotonic(), 0))
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    except subprocess.TimeoutExpired:
        status, ending = 1, "did not finish in time"
        _end(process, signal.SIGUSR1, STACK_SECONDS)
    finally:
        _end(process, signal.SIGKILL, KILL_SECONDS)
    if status != 0:
        raise Failed(f"{shlex.join(command)} {ending}:\n{stderr.read_text(errors='replace')[-2000:]}")
    return stdout.read_text(errors="replace")
