"""Instructions per allocation, counted by callgrind: a figure that does not depend on the machine's load."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.suite.process import Limits, Stopped, Worker, kill_session
from bench.suite.tools import Tool


def per_allocation(tool: Tool) -> float:
    """Instructions in one step of `tiny`, PyTorch's and Python's included, over the step's allocations."""
    if not shutil.which("valgrind"):
        raise Stopped("valgrind is not installed")
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        counts = Path(scratch, "callgrind.out")
        output = Path(scratch, "output")
        command = [
            *("env", *tool.variables(output)),
            *("valgrind", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={counts}"),
            *(sys.executable, "-m", "bench.suite.worker"),
        ]
        worker = Worker(command, output, Path(scratch, "stderr"), Limits(wait_seconds=1800))

        def control(option: str) -> None:
            subprocess.run(["callgrind_control", option, str(worker.process.pid)], check=True, capture_output=True)

        try:
            worker.ask(None)
            allocations = worker.ask("begin tiny")["allocations"]
            control("--instr=on")
            worker.ask("step")
            control("--dump")
        finally:
            kill_session(worker.process)
        dump = Path(f"{counts}.1")
        total = re.search(r"^totals: (\d+)", dump.read_text(errors="replace"), re.MULTILINE) if dump.exists() else None
        if not total:
            raise Stopped("callgrind wrote no count")
        return int(total[1]) / allocations
