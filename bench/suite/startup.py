"""What a tool costs before any training: `import torch`, and a process that never loads torch."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.suite.process import Stopped, environment, kill_session
from bench.suite.tools import BARE, Tool

TORCHLESS = {"true": [shutil.which("true") or "/bin/true"], "python -c pass": [sys.executable, "-c", "pass"]}


def import_ratios(tools: list[Tool]) -> dict[str, float]:
    """CPU time over a bare import's. All imports run at once on one core, so that noise hits them alike."""
    core = {max(os.sched_getaffinity(0))}
    seconds = []
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        processes = [
            subprocess.Popen(
                tool.command(["-c", "import torch"], Path(tempfile.mkdtemp(dir=scratch))),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment(),
                preexec_fn=lambda: os.sched_setaffinity(0, core),
                start_new_session=True,
            )
            for tool in (BARE, *tools)
        ]
        try:
            for tool, process in zip((BARE, *tools), processes):
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    raise Stopped(f"`import torch` failed under {tool.name}")
                seconds.append(usage.ru_utime + usage.ru_stime)
        finally:
            for process in processes:
                kill_session(process)
    return {tool.name: traced / seconds[0] for tool, traced in zip(tools, seconds[1:])}


def torchless_extra_milliseconds(tool: Tool, command: list[str], runs: int) -> float:
    """The median difference in wall time between alternating bare and preloaded runs."""

    def seconds(variables: dict[str, str]) -> float:
        start = time.perf_counter()
        subprocess.run(command, env=variables, check=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        bare = environment()
        traced = {**bare, **dict(variable.split("=", 1) for variable in tool.variables(Path(scratch)))}
        return statistics.median(seconds(traced) - seconds(bare) for _ in range(runs)) * 1e3
