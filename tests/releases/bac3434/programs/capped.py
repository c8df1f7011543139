"""Writes several times more than a size cap of 1 MiB. It leaks, and has an OOM and its peak early in the run."""

import contextlib

import torch

MIB, BYTE = 1 << 20, torch.uint8

weights = torch.empty(2 * MIB, dtype=BYTE)
history = []
for step in range(100):
    history.append(torch.empty(1000, dtype=BYTE))
    for _ in range(1000):
        torch.empty(64, dtype=BYTE)
    if step == 20:
        with contextlib.suppress(RuntimeError):
            torch.empty(128 * MIB, dtype=BYTE)
    if step == 36:
        torch.empty(7 * MIB, dtype=BYTE)
