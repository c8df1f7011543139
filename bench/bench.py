"""Timing workloads. Usage: bench.py tiny|gpt|conv [torch-profiler] [paced]

Prints the loop's seconds. With `paced`, runs one step per line of stdin and prints each step's seconds.
"""

import contextlib
import sys
import time

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def tiny():
    """Worst case: one 64-byte allocation per operator, 20 Python frames deep."""
    a = torch.ones(16)

    def descend(depth):
        if depth:
            return descend(depth - 1)
        for _ in range(5_000):
            b = a + a
            b = b * a

    return lambda: descend(18), 40


def trainer(model, inputs, targets, steps):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten()).backward()
        optimizer.step()

    return step, steps


def gpt():
    """Dispatch-bound training, as the host side of a GPU job is."""
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(100, 32), nn.TransformerEncoder(layer, 6), nn.Linear(32, 100))
    tokens = torch.randint(100, (2, 8))
    return trainer(model, tokens, tokens, 100)


def conv():
    """Compute-bound training."""
    blocks = [m for c in (3, 32, 32, 32) for m in (nn.Conv2d(c, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    return trainer(model, torch.randn(16, 3, 32, 32), torch.randint(10, (16,)), 20)


def timed(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    print(f"loop_seconds {time.perf_counter() - start:.6f}", flush=True)


if __name__ == "__main__":
    step, steps = globals()[sys.argv[1]]()
    step()
    profiler = contextlib.nullcontext()
    if "torch-profiler" in sys.argv:
        profiler = torch.profiler.profile(profile_memory=True, with_stack=True)
    with profiler:
        if "paced" in sys.argv:
            for _ in sys.stdin:
                timed(step, 1)
        else:
            timed(step, steps)
