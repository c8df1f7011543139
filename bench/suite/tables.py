"""The results as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Callable

from bench.suite.loops import Loop, Pair
from bench.suite.tools import TOOLS

# By group of workloads and tool, with an entry per round.
Pairs = dict[tuple[str, ...], dict[str, list[Pair]]]
MIB = 1 << 20


def spread(samples: Sequence[float], digits: int) -> str:
    if not samples:
        return "-"
    middle = f"{statistics.median(samples):.{digits}f}"
    return middle if len(samples) == 1 else f"{middle} ({min(samples):.{digits}f} to {max(samples):.{digits}f})"


def table(title: str, columns: Sequence[str], rows: dict[str, list[str]]) -> str:
    if not columns or not rows:
        return ""
    lines = [["", *columns], ["---"] * (len(columns) + 1), *([name, *cells] for name, cells in rows.items())]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


def over_rounds(rounds: list[list[float]]) -> list[float]:
    """Each round's median; of a single round, its blocks, so that it has a spread too."""
    return rounds[0] if len(rounds) == 1 else [statistics.median(blocks) for blocks in rounds]


def loop_tables(pairs: Pairs, tools: list[str]) -> str:
    group_of = {workload: group for group in pairs for workload in group}

    def loops(tool: str, workload: str) -> list[Loop]:
        return [pair.loops[workload] for pair in pairs[group_of[workload]][tool] if workload in pair.loops]

    def costs(tool: str, workload: str) -> list[float]:
        return over_rounds([loop.nanoseconds_per_allocation() for loop in loops(tool, workload)])

    def two_over_one(tool: str) -> str:
        one, two = costs(tool, "threads1"), costs(tool, "threads2")
        if tool == "bare" or not one or not two or statistics.median(one) <= 0:
            return "-"
        return f"{statistics.median(two) / statistics.median(one):.2f}"

    ratios = {
        tool: [spread(over_rounds([loop.ratios() for loop in loops(tool, workload)]), 3) for workload in group_of]
        for tool in tools
    }
    counted = [name for name in group_of if any(loop.allocations for tool in tools for loop in loops(tool, name))]
    nanoseconds = {tool: [spread(costs(tool, workload), 0) for workload in counted] for tool in tools}
    if "threads1" in counted and "threads2" in counted:
        counted.append("two threads over one")
        for tool in tools:
            nanoseconds[tool].append(two_over_one(tool))
    return table("Loop time over bare", list(group_of), ratios) + table(
        "Extra nanoseconds per allocation and its free", counted, nanoseconds
    )


def process_tables(pairs: Pairs, tools: list[str]) -> str:
    def by_process(title: str, figure: Callable[[Pair], float | None], digits: int) -> str:
        rows = {}
        # A process that first had to fill its trace has done other work than the bare one.
        for tool in (name for name in tools if not TOOLS[name].packs):
            figures = [[figure(pair) for pair in by_tool[tool] if not pair.stopped] for by_tool in pairs.values()]
            cells = [spread([value for value in values if value is not None], digits) for values in figures]
            if set(cells) != {"-"}:
                rows[tool] = cells
        return table(title, [" + ".join(group) for group in pairs], rows)

    return (
        by_process("Whole-process time over bare", lambda pair: pair.process_ratio, 2)
        + by_process("Extra peak RSS, MiB", lambda pair: pair.extra_rss / MIB, 1)
        + by_process("Output on disk, MiB", lambda pair: pair.output_bytes / MIB or None, 1)
        + by_process("Trace bytes per event", lambda pair: pair.bytes_per_event, 1)
    )
