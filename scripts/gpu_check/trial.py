"""What a check works with: a folder, a deadline, and ways to run a program bare or under memtrace."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

from gpu_check import snapshots
from gpu_check.outcomes import Failed, Figures, Skipped, expect
from gpu_check.processes import output_of
from gpu_check.programs import FIGURES_PREFIX

PACKAGE = Path(__file__).resolve().parent
# The user's own settings would change what the checks expect.
NOT_INHERITED = ("MEMTRACE_", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING")


@dataclasses.dataclass
class Installation:
    command: Path
    library: Path


def place_of(mark: str) -> tuple[str, int]:
    """The file name and line of the one line among the programs that ends in the comment `# mark`."""
    (place,) = [
        (path.name, number)
        for path in (PACKAGE / "programs").glob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith(f"  # {mark}")
    ]
    return place


def is_at(site: Figures, mark: str) -> bool:
    return (Path(site["file"] or "").name, site["line"]) == place_of(mark)


@dataclasses.dataclass
class Trial:
    memtrace: Installation
    machine: Figures  # what the program `machine` found
    folder: Path
    deadline: float
    runs: int = 0

    def needs(self, package: str) -> None:
        if not self.machine["packages"][package]:
            raise Skipped(f"it needs the package {package}")

    def _run(self, command: list[str], env: dict[str, str]) -> str:
        self.runs += 1
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
        # Compiling is part of what is checked, so it starts from empty caches, and leaves the user's alone.
        caches = {name: str(self.folder / "cache" / name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
        env = inherited | caches | {"HF_HUB_OFFLINE": "1"} | env
        return output_of(command, env, self.folder / str(self.runs), self.deadline)

    def bare(self, *arguments: str, env: dict[str, str] | None = None) -> Figures:
        """The figures of the program that `arguments` name, whatever else it printed."""
        printed = self._run([sys.executable, str(PACKAGE / "programs"), *arguments], env or {})
        _, found, rest = printed.rpartition(FIGURES_PREFIX)
        if not found:
            raise Failed(f"the program {arguments[0]} gave no figures, and printed: {printed[-600:]!r}")
        figures: Figures = json.JSONDecoder().raw_decode(rest)[0]
        return figures

    def preloaded(self, *arguments: str, env: dict[str, str] | None = None) -> tuple[Figures, Path]:
        """Runs a program under memtrace. Gives its figures and the folder of its trace."""
        trace = self.folder / f"trace-{self.runs + 1}"
        # LD_PRELOAD cannot hold a path with a space, so the library is named alone and found through the search path.
        tracing = {
            "LD_PRELOAD": _before(self.memtrace.library.name, "LD_PRELOAD"),
            "LD_LIBRARY_PATH": _before(str(self.memtrace.library.parent), "LD_LIBRARY_PATH"),
            "MEMTRACE_OUT": str(trace),
        }
        return self.bare(*arguments, env=tracing | (env or {})), trace

    def traced(self, *arguments: str, env: dict[str, str] | None = None) -> tuple[Figures, Any]:
        """Gives a program's figures and memtrace's report, which must agree with its statistics and snapshots."""
        figures, trace = self.preloaded(*arguments, env=env)
        report = json.loads(self._run([str(self.memtrace.command), "report", str(trace), "--json"], {}))
        expect("the trace is complete", report["complete"], True)
        (process,) = [process for process in report["processes"] if process["pid"] == figures["pid"]]
        for device, stats in enumerate(figures.get("stats", [])):
            usage = process["devices"].get(f"cuda:{device}", {})
            expect(f"memory_stats() of cuda:{device}", {key: usage.get(key) for key in stats}, stats)
        if "snapshots" in figures:
            snapshots.compare(trace, figures["pid"], figures["snapshots"])
        return figures, report


def _before(first: str, variable: str) -> str:
    return ":".join(filter(None, [first, os.environ.get(variable)]))
