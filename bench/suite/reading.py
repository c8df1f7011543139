"""How fast `memtrace report` reads, and in how much memory. The traces are made from a real run of `gpt`."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.suite import tables
from bench.suite.process import Stopped, environment
from bench.suite.tools import ROOT, TOOLS

COMMAND = ROOT / "build/reporting/memtrace"
ALLOC, FREE, SAVED, PARAMETER, BACKWARD_BEGIN = 1, 2, 4, 7, 8
SLOT_FIELD = {ALLOC: 2, FREE: 2, SAVED: 1, PARAMETER: 1}
DEFINITIONS = range(20, 29)
# The steps that are repeated. By the first, the run has defined all that it will use.
FIRST_STEP, LAST_STEP = 20, 80

Row = list[Any]


def text_of(rows: list[Row]) -> str:
    return "".join(f"\n,{json.dumps(row, separators=(',', ':'))}" for row in rows)


def events_in(rows: list[Row]) -> int:
    return sum(row[0] in (ALLOC, FREE) for row in rows)


def as_cycle(rows: list[Row], first_free_slot: int) -> list[Row]:
    """Whole steps, with slots renamed so that those alive at their end are the ones alive at their start."""
    born: dict[int, int] = {}
    inherited = []
    for index, row in enumerate(rows):
        if row[0] == ALLOC:
            born[row[2]] = index
        elif row[0] == FREE and born.pop(row[2], None) is None:
            inherited.append(row[2])
    if len(born) != len(inherited):
        raise Stopped("the traced steps do not leave as many blocks alive as they found")
    heirs = dict(zip(sorted(born.values()), inherited))
    names: dict[int, int] = {}
    cycle = []
    for index, row in enumerate(rows):
        if row[0] == ALLOC:
            names[row[2]] = heirs.get(index, first_free_slot + row[2])
        if field := SLOT_FIELD.get(row[0]):
            row = [*row[:field], names.get(row[field], row[field]), *row[field + 1 :]]
        if row[0] not in DEFINITIONS:
            cycle.append(row)
    return cycle


class Recording:
    """A real trace, from which longer ones and other ranks' are made."""

    def __init__(self, folder: Path) -> None:
        command = TOOLS["memtrace"].command([str(ROOT / "bench/bench.py"), "gpt"], folder)
        if subprocess.run(command, env=environment(), stdout=subprocess.DEVNULL).returncode:
            raise Stopped("`gpt` failed under memtrace")
        (self.header,) = (json.loads(path.read_bytes()) for path in folder.glob("*/*.json"))
        rows = self.header.pop("rows")
        steps = [index for index, row in enumerate(rows) if row[0] == BACKWARD_BEGIN]
        start, end = steps[FIRST_STEP], steps[LAST_STEP]
        cycle = as_cycle(rows[start:end], 1 + max(row[2] for row in rows if row[0] == ALLOC))
        self.start, self.start_events = text_of(rows[:start]), events_in(rows[:start])
        self.cycle, self.cycle_events = text_of(cycle), events_in(cycle)

    def write(self, folder: Path, events: float, **process: object) -> int:
        """Writes a process's trace of about that many events, and gives their number."""
        cycles = max(1, round((events - self.start_events) / self.cycle_events))
        header = {**self.header, "process": {**self.header["process"], **process}}
        with (folder / f"{header['process']['id']}.0000.json").open("w") as file:
            file.write(f'{json.dumps(header)[:-1]}, "rows": [{self.start[2:]}')
            for _ in range(cycles):
                file.write(self.cycle)
            file.write("\n,[17,0,0,0]\n]}\n")
        return self.start_events + cycles * self.cycle_events

    def write_ranks(self, folder: Path, ranks: int, per_host: int, events: float) -> int:
        total = 0
        for rank in range(ranks):
            host, pid = f"node{rank // per_host}", 1000 + rank
            total += self.write(folder, events, id=f"{host}-{pid}", host=host, pid=pid, rank=rank, world_size=ranks)
        return total


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    rss_bytes: int


def report(folder: Path, cores: set[int], *flags: str) -> tuple[Cost, bytes]:
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as usage:
        # A child of this large process would start with its high-water mark, so GNU time stands between them.
        command = ["time", "-o", usage.name, "-f", "%U %S %M", str(COMMAND), "report", str(folder), *flags]
        start = time.perf_counter()
        if subprocess.run(command, stdout=output, preexec_fn=lambda: os.sched_setaffinity(0, cores)).returncode:
            raise Stopped("`memtrace report` failed")
        wall_seconds = time.perf_counter() - start
        user, system, kibibytes = map(float, usage.read().split())
        output.seek(0)
        return Cost(user + system, wall_seconds, int(kibibytes) << 10), output.read()


def measure(folder: Path, events: int, cores: set[int], rounds: int) -> list[str]:
    """A first run, which is not timed, proves that every event is read."""
    result = json.loads(report(folder, cores, "--json")[1])
    if not result["complete"] or sum(process["events"] for process in result["processes"]) != events:
        raise Stopped(f"the report does not have all {events} events: {result['problems']}")
    costs = [report(folder, cores)[0] for _ in range(rounds)]
    return [
        f"{events / 1e6:.1f}",
        str(len(cores)),
        tables.spread([cost.wall_seconds for cost in costs], 2),
        tables.spread([cost.cpu_seconds for cost in costs], 2),
        tables.spread([events / 1e6 / max(cost.cpu_seconds, 0.01) for cost in costs], 1),
        f"{max(cost.rss_bytes for cost in costs) / tables.MIB:.0f}",
    ]


def table(rounds: int, scale: float) -> str:
    every_core = os.sched_getaffinity(0)
    one_core = {max(every_core)}
    many = max(2, round(1024 * scale))
    # Ranks, ranks per host, events per rank, cores.
    runs = {
        "One process": (1, 1, 5e6 * scale, one_core),
        "One process, ten times as long": (1, 1, 50e6 * scale, one_core),
        "8 ranks on one host, one core": (8, 8, 2e6 * scale, one_core),
        "8 ranks on one host": (8, 8, 2e6 * scale, every_core),
        f"{many:,} ranks, 8 to a host": (many, 8, 0, every_core),
    }
    rows = {}
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        recording = Recording(Path(scratch))
    for name, (ranks, per_host, events, cores) in runs.items():
        with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
            folder = Path(scratch)
            rows[name] = measure(folder, recording.write_ranks(folder, ranks, per_host, events), cores, rounds)
    columns = ["Million events", "Cores", "Seconds", "CPU seconds", "Million events per CPU second", "Peak RSS, MiB"]
    return tables.table("`memtrace report`", columns, rows)
