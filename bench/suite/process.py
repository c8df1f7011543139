"""A measured process, watched so that no tool fills the disk or the memory."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.paired import STEADY_HEAP
from bench.suite.tools import ROOT, Tool

ANSWER = "bench-answer"
GIB = 1 << 30


class Stopped(Exception):
    """The process failed or passed a limit. The message says which."""


@dataclass(frozen=True)
class Limits:
    output_bytes: int = 4 * GIB
    rss_bytes: int = 8 * GIB
    wait_seconds: float = 300


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MEMTRACE_")}
    return {**inherited, **STEADY_HEAP, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def session_rss(leader: int) -> int:
    """The resident bytes of a process that was started in a session of its own, and of its descendants."""
    pages = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            fields = stat.read_text().rsplit(")", 1)[1].split()
            pages += int(fields[21]) if int(fields[3]) == leader else 0
    return pages * os.sysconf("SC_PAGE_SIZE")


def kill_session(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Worker:
    """Drives bench.suite.worker. `busy_seconds` is the wall time of all it did but steps, less waits for its turn."""

    def __init__(self, command: list[str], output: Path, log: Path, limits: Limits) -> None:
        self.output = output
        self.busy_seconds = 0.0
        self._log = log
        self._limits = limits
        self._pending = b""
        with log.open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=ROOT,
                env=environment(),
                start_new_session=True,
            )

    def ask(self, command: str | None) -> dict[str, float]:
        """Sends a command, or nothing to wait for the greeting, and returns the answer."""
        assert self.process.stdin
        start = time.perf_counter()
        if command:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(f"{command}\n".encode())
        line = next((line for line in self._lines() if line.startswith(ANSWER)), None)
        if line is None:
            raise self._failure()
        if command != "step":
            self.busy_seconds += time.perf_counter() - start
        return dict(json.loads(line.removeprefix(ANSWER)))

    def finish(self) -> None:
        assert self.process.stdin
        start = time.perf_counter()
        self.process.stdin.close()
        for _ in self._lines():
            pass
        if self.process.wait():
            raise self._failure()
        self.busy_seconds += time.perf_counter() - start

    def check_limits(self) -> None:
        if folder_bytes(self.output) > self._limits.output_bytes:
            raise Stopped(f"wrote over {self._limits.output_bytes / GIB:g} GiB")
        if session_rss(self.process.pid) > self._limits.rss_bytes:
            raise Stopped(f"took over {self._limits.rss_bytes / GIB:g} GiB of memory")

    def _lines(self) -> Iterator[str]:
        assert self.process.stdout
        deadline = time.monotonic() + self._limits.wait_seconds
        while True:
            while b"\n" in self._pending:
                line, self._pending = self._pending.split(b"\n", 1)
                yield line.decode(errors="replace")
            while not select.select([self.process.stdout], [], [], 1)[0]:
                self.check_limits()
                if time.monotonic() > deadline:
                    raise Stopped(f"gave no answer for {self._limits.wait_seconds:g} s")
            data = self.process.stdout.read(65536)
            if not data:
                return
            self._pending += data

    def _failure(self) -> Stopped:
        status = self.process.wait()
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return Stopped(f"exited with status {status}" + (f": {lines[-1]}" if lines else ""))


@contextlib.contextmanager
def start(tool: Tool, prefix: list[str], limits: Limits) -> Iterator[Worker]:
    """Starts a worker under `tool`. Its processes and its files are gone when the block ends."""
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        output = Path(scratch, "output")
        output.mkdir()
        command = [*prefix, *tool.command(["-m", "bench.suite.worker"], output)]
        worker = Worker(command, output, Path(scratch, "stderr"), limits)
        try:
            worker.ask(None)
            yield worker
        finally:
            kill_session(worker.process)
