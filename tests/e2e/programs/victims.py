"""Kills COUNT children at random moments, and prints how many allocations each had finished."""

import json
import mmap
import os
import random
import signal
import sys
import time

import torch


def allocate_for_ever(finished):
    """Allocation i has 1 + i % 997 bytes, and is freed after the next."""
    while True:
        _held = torch.empty(1 + finished[0] % 997, dtype=torch.uint8)
        finished[0] += 1


random.seed(0)
counts = {}
for _ in range(int(sys.argv[1])):
    finished = memoryview(mmap.mmap(-1, 8)).cast("q")
    if (child := os.fork()) == 0:
        allocate_for_ever(finished)
    # Some die while their trace is being created, some after it has gone on to later files, and some once it is packed.
    progress = random.choice(
        [0, 0, 1, random.randrange(1000), random.randrange(10_000), random.randrange(10_000, 20_000)]
    )
    while finished[0] < progress:
        time.sleep(0.0005)
    time.sleep(random.uniform(0, 0.006))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    counts[child] = finished[0]
print(json.dumps(counts))
