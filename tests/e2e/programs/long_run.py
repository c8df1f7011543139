"""long_run.py EVENTS CHURNER makes the events in 100 rounds, and prints the trace's size and the RSS after each."""

import contextlib
import ctypes
import json
import sys
from pathlib import Path

import psutil
import torch

MIB, BYTE = 1 << 20, torch.uint8
per_round = int(sys.argv[1]) // 200
churn = ctypes.CDLL(sys.argv[2]).Churn
history, disk, rss = [], [], []
weights = torch.empty(2 * MIB, dtype=BYTE)  # weights
for index in range(100):
    churn(per_round)
    history.append(torch.empty(1000, dtype=BYTE))  # history
    if index == 20:
        with contextlib.suppress(RuntimeError):
            torch.empty(1 << 50, dtype=BYTE)  # fails
    if index == 36:
        torch.empty(7 * MIB, dtype=BYTE)  # spike
    disk.append(sum(path.stat().st_size for path in Path("memtrace-out").glob("*/*")))
    rss.append(psutil.Process().memory_info().rss)
for size in range(1, 101):
    torch.empty(size, dtype=BYTE)  # newest
print(json.dumps({"per_round": per_round, "disk": disk, "rss": rss}))
