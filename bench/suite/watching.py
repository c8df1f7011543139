"""What `memtrace watch` costs on eight ranks. Their traces are a real run of `gpt`, written again at a chosen pace."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from bench.suite import tables
from bench.suite.process import Stopped
from bench.suite.reading import ALLOC, COMMAND, FREE, Recording

RANKS = 8
TICKS_PER_SECOND = 10


class Ranks:
    """The traces of ranks on another host, which are still being written."""

    def __init__(self, folder: Path, recording: Recording, events_so_far: float) -> None:
        self.paths = []
        for rank in range(RANKS):
            # A start in the future keeps them from being taken for processes that fell silent long ago.
            identity = {"id": f"rank{rank}", "boot": "elsewhere", "start_unix": [int(time.time()) + 3600, 0]}
            recording.write(folder, events_so_far, pid=1000 + rank, rank=rank, world_size=RANKS, **identity)
            self.paths.append(folder / f"rank{rank}.0000.json")
            with self.paths[-1].open("r+b") as file:
                start = file.seek(-64, 2)
                file.truncate(start + file.read().rindex(b"\n,[17,"))
        self.rows = re.findall(r"\n,.*", recording.cycle)
        self.rows_per_event = len(self.rows) / sum(
            row.startswith((f"\n,[{ALLOC},", f"\n,[{FREE},")) for row in self.rows
        )
        self.written = 0

    def add(self, events: float) -> None:
        count = round(events * self.rows_per_event)
        text = "".join(self.rows[(self.written + i) % len(self.rows)] for i in range(count))
        self.written += count
        for path in self.paths:
            with path.open("a") as file:
                file.write(text)


def measure(recording: Recording, events_so_far: float, events_per_second: float, seconds: float) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        folder, output = Path(scratch), Path(scratch, "refreshes")
        ranks = Ranks(folder, recording, events_so_far)
        with output.open("w") as lines, subprocess.Popen([COMMAND, "watch", folder, "--json"], stdout=lines) as watcher:
            try:
                while not output.stat().st_size and watcher.poll() is None:
                    time.sleep(0.1)
                process = psutil.Process(watcher.pid)
                first, start = sum(process.cpu_times()[:2]), time.monotonic()
                for tick in range(1, round(seconds * TICKS_PER_SECOND) + 1):
                    ranks.add(events_per_second / TICKS_PER_SECOND)
                    time.sleep(max(0, start + tick / TICKS_PER_SECOND - time.monotonic()))
                share = (sum(process.cpu_times()[:2]) - first) / (time.monotonic() - start)
                resident = process.memory_info().rss
            finally:
                watcher.terminate()
        last = json.loads(output.read_text().splitlines()[-1])
    if not last["running"] or len(last["processes"]) != RANKS:
        raise Stopped("`memtrace watch` did not follow all the ranks")
    keeps_up = not any(rank["behind_seconds"] for rank in last["processes"])
    return [f"{first:.1f}", f"{share:.1%}", "yes" if keeps_up else "no", f"{resident / tables.MIB:.0f}"]


def table(scale: float) -> str:
    # Events that each rank has written before the watcher starts, and that it then writes each second.
    runs = {
        "A new job, 10,000 events a second in each rank": (0, 1e4),
        "The same after 10 million events in each rank": (1e7 * scale, 1e4),
        "A new job, 200,000 events a second in each rank": (0, 2e5),
    }
    with tempfile.TemporaryDirectory(prefix="memtrace-bench-") as scratch:
        recording = Recording(Path(scratch))
    rows = {name: measure(recording, *run, seconds=max(3, 40 * scale)) for name, run in runs.items()}
    columns = ["CPU seconds to the first refresh", "Share of a core after that", "Reads every event", "RSS, MiB"]
    return tables.table("`memtrace watch` on eight ranks", columns, rows)
