#!/usr/bin/env python3
"""Measures a small overhead on a noisy machine.

Usage: paired.py PYTHON WORKLOAD [NAME=VALUE ...]    (the variables make the traced side, e.g. LD_PRELOAD=...)

Two processes take turns on one core, a step at a time, so that noise hits both alike. With no variables both sides are
bare, which shows the method's own error.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

BENCH = str(Path(__file__).with_name("bench.py"))
# Whether glibc trims its heap every step depends on chance layout, and alone moves `conv` by 10% or more.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


def step_seconds(process):
    print(file=process.stdin, flush=True)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("loop_seconds"))


def one_round(commands, steps):
    """Returns the second command's step time over the first's, as a median of blocks of four steps."""
    core = {max(os.sched_getaffinity(0))}
    pair = [
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | STEADY_HEAP,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )
        for command in commands
    ]
    for process in pair:
        step_seconds(process)
    ratios = []
    for _ in range(steps // 4):
        seconds = [0.0, 0.0]
        for side in (0, 1) * 4:
            seconds[side] += step_seconds(pair[side])
        ratios.append(seconds[1] / seconds[0])
    for process in pair:
        process.communicate()
    return statistics.median(ratios)


def compare(bare, other, rounds=7, steps=40):
    """Returns the median, lowest and highest ratio over fresh pairs of processes."""
    ratios = [one_round([bare, other], steps) for _ in range(rounds)]
    return statistics.median(ratios), min(ratios), max(ratios)


if __name__ == "__main__":
    python, workload, *variables = sys.argv[1:]
    bare = [python, BENCH, workload, "paced"]
    print("{:.3f}x ({:.3f}-{:.3f})".format(*compare(bare, ["env", *variables, *bare])))
