"""Runs programs with and without the shim, and reads what they leave.

    run = trace(tmp_path, '''
        import torch
        kept = torch.empty(1000)  # mark
    ''')
    assert run.report()["devices"]["cpu"]["peak_sites"][0]["site"]["line"] == run.line("mark")

E2E_PYTHON names the Python that runs the programs (default: pytest's own), and E2E_BUILD the build folder.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("E2E_BUILD", ROOT / "build")).absolute()
SHIM = BUILD / "shim" / "libmemtrace.so"
MEMTRACE = BUILD / "reporting" / "memtrace"
PYTHON = os.environ.get("E2E_PYTHON", sys.executable)
CASES = ROOT / "tests" / "cases"
PROGRAMS = ROOT / "tests" / "e2e" / "programs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memtrace"
TRUTH = json.loads((CASES / "truth.json").read_text())

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Only turns a hang into a failure, so it is far above what a busy machine needs.
TIMEOUT = 900

_NOT_INHERITED = re.compile(
    r"MEMTRACE_|SLURM_|TORCHELASTIC_|GITHUB_|PYTEST_|(LD_PRELOAD|NO_COLOR|RANK|LOCAL_RANK|WORLD_SIZE)$"
)


def environment(extra=None):
    """This process's environment without what would steer memtrace, plus `extra`, where None removes a variable."""
    env = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
    env.update({"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(extra or {})})
    return {name: str(value) for name, value in env.items() if value is not None}


@contextlib.contextmanager
def started(command, *, env=None, **options):
    """A running command with piped text output. Leaving the block kills it and all that it started."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment(env),
        encoding="utf-8",
        errors="backslashreplace",
        start_new_session=True,
        **{**pipes, **options},
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def execute(command, *, status=0, timeout=TIMEOUT, **options):
    """Runs a command to its end, and asserts its exit status unless `status` is None."""
    with started(command, **options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert status is None or process.returncode == status, (
        f"{process.args} ended with {process.returncode}, not {status}\n{stdout[-3000:]}\n{stderr[-6000:]}"
    )
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def memtrace(*arguments, **options):
    """Runs the memtrace command. Takes the options of `execute`."""
    return execute([MEMTRACE, *arguments], **options)


def report(*arguments):
    """What `memtrace report --json` says of the runs and flags in `arguments`."""
    return json.loads(memtrace("report", *arguments, "--json").stdout)


def marked_lines(script, mark="allocates"):
    """The numbers of the lines that end in the comment `# mark`."""
    lines = Path(script).read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]


@dataclasses.dataclass
class Run:
    """A finished program. It ran in `folder`, and a traced one left its trace in `out`."""

    folder: Path
    script: Path | None
    returncode: int
    stdout: str
    stderr: str

    @property
    def out(self):
        return self.folder / "memtrace-out"

    @property
    def printed(self):
        """The last line of stdout, read as JSON."""
        return json.loads(self.stdout.splitlines()[-1])

    def report(self, *flags):
        return report(self.out, *flags)

    def text(self, *flags):
        return memtrace("report", self.out, *flags).stdout

    def files(self):
        """The trace files."""
        return sorted(self.out.glob("*/*.[0-9][0-9][0-9][0-9]*.json"))

    def rows(self, *types):
        """The rows of all trace files, or those of the given types. raw_trace.py gives them a meaning."""
        rows = [row for path in self.files() for row in json.loads(path.read_bytes())["rows"]]
        return [row for row in rows if not types or row[0] in types]

    def line(self, mark):
        """The number of the script's one line that ends in `# mark`."""
        (number,) = marked_lines(self.script, mark)
        return number


def write_script(folder, source, name="train.py"):
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def bare(folder, program, *arguments, **options):
    """Runs `program` in `folder` without the shim. Takes the options of `execute`.

    `program` is Python source (a str, saved as train.py), a Python script (a Path), or a whole command (a list).
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(program, list):
        script, command = None, program
    else:
        script = write_script(folder, program) if isinstance(program, str) else program
        command = [PYTHON, script]
    result = execute([*command, *arguments], cwd=folder, **options)
    return Run(folder, script, result.returncode, result.stdout, result.stderr)


def trace(folder, program, *arguments, env=None, **options):
    """As `bare`, with the shim preloaded."""
    assert SHIM.exists(), f"{SHIM} is not built: run scripts/setup"
    return bare(folder, program, *arguments, env={"LD_PRELOAD": SHIM, **(env or {})}, **options)


@functools.cache
def versions():
    """The traced Python's and its torch's versions, as {"python": (3, 11), "torch": (2, 6), "gil": True}."""
    probe = (
        "import importlib.metadata as m, sys, sysconfig;"
        "print(*sys.version_info[:2], *m.version('torch').split('.')[:2], sysconfig.get_config_var('Py_GIL_DISABLED'))"
    )
    *numbers, free_threaded = execute([PYTHON, "-c", probe]).stdout.split()
    numbers = tuple(map(int, numbers))
    return {"python": numbers[:2], "torch": numbers[2:], "gil": free_threaded != "1"}
