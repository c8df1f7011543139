"""Grows until it is killed, as a job is when the machine runs out of memory."""

import os
import signal

import torch

weights = torch.empty(2 << 20, dtype=torch.uint8)
results = []
for step in range(10):
    batch = torch.empty(1 << 20, dtype=torch.uint8)
    results.append(torch.empty(512 << 10, dtype=torch.uint8))
os.kill(os.getpid(), signal.SIGKILL)
