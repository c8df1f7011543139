"""What a week of steps takes on disk, and to read. A real packed trace is made longer, as its writer would have."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path

from bench.suite import reading, tables
from bench.suite.process import Stopped, environment
from bench.suite.tools import ROOT, TOOLS

NEW_EVENT, NEW_REGION, REPEAT, PROGRESS, SAMPLE, LAST_PACKED = 81, 82, 83, 84, 86, 88
BACKWARD_BEGIN = 8
WEEK = 7 * 24 * 3600
# As in shim/trace/packer.cc.
SECONDS_PER_ROW, ROWS_PER_SAMPLE = 2, 15

KILLED_GPT = """
import os, signal
from bench import bench
step, _ = bench.gpt()
for _ in range(300):
    step()
os.kill(os.getpid(), signal.SIGKILL)
"""


def lengthen(path: Path, steps: int) -> int:
    """Lets the loop in a killed process's packed file go on for a week. Gives how many steps it added."""
    file = json.loads(path.read_bytes())
    rows = [row for row in file["rows"] if NEW_EVENT <= row[0] <= LAST_PACKED]
    types: list[int] = []
    back = 0
    for kind, run, _, *fields in rows:
        for _ in range(run):
            types.append(types[-back])
        if kind == REPEAT:
            back = fields[0]
        if kind <= REPEAT:
            types.append(types[-back] if kind == REPEAT else fields[0] if kind == NEW_EVENT else 0)
    steps_per_turn = types[-back:].count(BACKWARD_BEGIN)
    sample = next(row[3:] for row in reversed(rows) if row[0] == SAMPLE)
    turns, count = steps // steps_per_turn, WEEK // SECONDS_PER_ROW
    file["rows"].append([PROGRESS, file["head"][0] - len(types), 1_000_000])
    for index in range(count):
        run = back * (turns * (index + 1) // count - turns * index // count)
        kind, fields = (PROGRESS, []) if index % ROWS_PER_SAMPLE else (SAMPLE, sample)
        file["rows"].append([kind, run, SECONDS_PER_ROW * 10**9, *fields])
    file["head"] = [file["head"][0] + turns * back, file["head"][1] + WEEK * 10**6]
    text = reading.text_of(file.pop("rows"))
    path.write_text(f'{json.dumps(file)[:-1]}, "rows": [{text[2:]}\n]}}\n')
    return turns * steps_per_turn


def table(scale: float) -> str:
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        folder = Path(scratch)
        command = TOOLS["memtrace-packed"].command(["-c", KILLED_GPT], folder)
        subprocess.run(command, env=environment(), cwd=ROOT)
        path = max(folder.glob("*/*.json"))
        steps = 300 + lengthen(path, round(10_000_000 * scale))
        core = {max(os.sched_getaffinity(0))}
        cost, printed = reading.report(folder, core, "--json")
        (process,) = json.loads(printed)["processes"]
        if json.loads(printed)["steps"] != steps:
            raise Stopped(f"the report does not have all {steps} steps")
        moment, _ = reading.report(folder, core, "--at", f"step:{steps // 2}")
        cells = [steps / 1e6, process["events"] / 1e9, path.stat().st_size / tables.MIB]
    cells += [cost.wall_seconds, moment.wall_seconds, cost.rss_bytes / tables.MIB]
    columns = ["Million steps", "Billion events", "Packed file, MiB", "Seconds", "Seconds with --at", "Peak RSS, MiB"]
    return tables.table("`memtrace report` on a week", columns, {"gpt": [f"{cell:.1f}" for cell in cells]})
