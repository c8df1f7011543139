"""Trains on a card of 256 MiB, and catches two OOMs: one for lack of memory, and one from fragmentation.

It multiplies no matrices, because the size of cuBLAS's workspace depends on the version of torch.
"""

import contextlib

import torch

MIB, BYTE = 1 << 20, torch.uint8

host = torch.empty(4 * MIB, dtype=BYTE)
pinned = torch.empty(MIB, dtype=BYTE, pin_memory=True)
weights = torch.nn.Parameter(torch.zeros(MIB, device="cuda"))
for step in range(6):
    batch = torch.ones(MIB, device="cuda")
    (weights * batch).sum().backward()
    weights.grad = None
with contextlib.suppress(torch.cuda.OutOfMemoryError):
    torch.empty(1024 * MIB, dtype=BYTE, device="cuda")

large = torch.empty(180 * MIB, dtype=BYTE, device="cuda")
del large
first = torch.empty(80 * MIB, dtype=BYTE, device="cuda")
pin = torch.empty(24 * MIB, dtype=BYTE, device="cuda")
del first
with contextlib.suppress(torch.cuda.OutOfMemoryError):
    torch.empty(120 * MIB, dtype=BYTE, device="cuda")
