"""Training loops by the paired method: a bare and a traced process take turns on one core, a step at a time."""

from __future__ import annotations

import json
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from bench.suite import process
from bench.suite.process import Limits, Stopped, Worker
from bench.suite.tools import BARE, ROOT, Tool

# Steps per round, and steps in a block. A block gives one ratio.
PLANS = {
    "tiny": (32, 4),
    "gpt": (48, 4),
    "conv": (16, 4),
    "threads1": (32, 4),
    "threads2": (32, 4),
    "bert": (96, 4),
    "cuda": (64, 4),
}
# Starting Python and torch takes longer than these loops, so they share a process.
LIGHT = ("tiny", "gpt", "conv", "threads1", "threads2")


@dataclass
class Loop:
    """One workload in one pair of processes. The lists have an entry per block: seconds per step."""

    allocations: int
    bare: list[float] = field(default_factory=list)
    traced: list[float] = field(default_factory=list)
    steps: int = 0

    def ratios(self) -> list[float]:
        return [traced / bare for bare, traced in zip(self.bare, self.traced)]

    def nanoseconds_per_allocation(self) -> list[float]:
        return [(traced - bare) * 1e9 / self.allocations for bare, traced in zip(self.bare, self.traced)]


@dataclass
class Pair:
    """One tool on one group of workloads in one round."""

    loops: dict[str, Loop] = field(default_factory=dict)
    stopped: str | None = None  # why the figures below are missing
    busy_seconds: float = 0
    process_ratio: float = 0
    extra_rss: float = 0
    output_bytes: int = 0
    bytes_per_event: float | None = None


def groups(workloads: list[str], separate: bool) -> list[tuple[str, ...]]:
    shared = () if separate else tuple(name for name in workloads if name in LIGHT)
    return ([shared] if shared else []) + [(name,) for name in workloads if name not in shared]


def fill_to_the_cap(traced: Worker) -> None:
    """Runs `tiny`, which writes the fastest, until the trace has a packed file."""
    traced.ask("begin tiny")
    while not any(b'"head"' in path.read_bytes() for path in sorted(traced.output.glob("*/*.json"))[-1:]):
        traced.ask("step")


def take_turns(bare: Worker, traced: Worker, workload: str, scale: float) -> Loop:
    steps, block = PLANS[workload]
    loop = Loop(int(traced.ask(f"begin {workload}")["allocations"]))
    for _ in range(max(1, round(steps * scale / block))):
        seconds = [(bare.ask("step")["seconds"], traced.ask("step")["seconds"]) for _ in range(block)]
        loop.bare.append(statistics.mean(pair[0] for pair in seconds))
        loop.traced.append(statistics.mean(pair[1] for pair in seconds))
        loop.steps += block
        traced.check_limits()
    return loop


def trace_bytes_per_event(output: Path) -> float:
    """Over the rows of allocations and frees, without the spaces that lie ahead of the writer."""
    size = events = 0
    for path in output.glob("*/*.json"):
        text = re.sub(rb" {64,}", b"", path.read_bytes())
        size += len(text)
        events += sum(row[0] in (1, 2, 5) for row in json.loads(text).get("rows", []))
    if not events:
        raise Stopped("recorded no allocation")
    return size / events


def prefix_for(group: tuple[str, ...]) -> list[str]:
    return [str(ROOT / "scripts/with-fake-gpu")] if group == ("cuda",) else []


def warm_up(group: tuple[str, ...], limits: Limits) -> None:
    """Downloads and reads the group's files once, or the first bare process would pay for that."""
    with process.start(BARE, prefix_for(group), limits) as worker:
        for workload in group:
            worker.ask(f"begin {workload}")


def one_round(group: tuple[str, ...], tools: list[Tool], scale: float, limits: Limits) -> dict[str, Pair]:
    """Pairs each tool in turn with one bare process. Raises Stopped if the bare one fails by itself."""
    prefix = prefix_for(group)
    pairs = {tool.name: Pair() for tool in tools}
    with process.start(BARE, prefix, limits) as bare:
        for workload in group:
            bare.ask(f"begin {workload}")
        setup_seconds = bare.busy_seconds
        bare_rss = 0.0
        for tool in tools:
            pair = pairs[tool.name]
            try:
                with process.start(tool, prefix, limits) as traced:
                    if tool.packs:
                        fill_to_the_cap(traced)
                    for workload in group:
                        bare.ask(f"begin {workload}")
                        pair.loops[workload] = take_turns(bare, traced, workload, scale)
                        traced_rss = traced.ask("end")["rss"]
                    # The bare process goes on to run more steps than any other, so its first figure is the fair one.
                    bare_rss = bare_rss or bare.ask("end")["rss"]
                    pair.extra_rss = traced_rss - bare_rss
                    traced.finish()
                    pair.busy_seconds = traced.busy_seconds
                    pair.output_bytes = process.folder_bytes(traced.output)
                    if tool.kind == "memtrace" and not tool.packs:
                        pair.bytes_per_event = trace_bytes_per_event(traced.output)
            except Stopped as reason:
                pair.stopped = str(reason)
        bare.busy_seconds = setup_seconds
        bare.finish()
    for pair in pairs.values():
        loops = pair.loops.values()
        traced_seconds = pair.busy_seconds + sum(statistics.mean(loop.traced) * loop.steps for loop in loops)
        bare_seconds = bare.busy_seconds + sum(statistics.mean(loop.bare) * loop.steps for loop in loops)
        pair.process_ratio = traced_seconds / bare_seconds
    return pairs
