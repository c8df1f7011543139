"""Loops that train a small model. Each gives what its trace had written halfway through, and at its end."""

import functools
import os
import random
import signal
from pathlib import Path

import torch
from forked import run_each
from torch import nn

import memtrace

STEPS, SHAPES, LEAK = 1200, 36, 1024


def made(rows_of=lambda step: 8, device="cpu"):
    for step in range(STEPS):
        yield torch.ones(rows_of(step), 16, device=device)


def loaded():
    dataset = torch.utils.data.TensorDataset(torch.ones(8 * STEPS, 16))
    for (batch,) in torch.utils.data.DataLoader(dataset, batch_size=8, num_workers=1):
        yield batch


def written():
    """The number of this process's files so far, and the bytes in them."""
    paths = sorted(Path("memtrace-out").glob(f"*/*-{os.getpid()}-*.json"))
    return [int(paths[-1].suffixes[-2][1:]), sum(len(path.read_bytes()[:-3].rstrip()) for path in paths)]


def train(batches, leaks=False, device="cpu", killed=False):
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)
    kept = []
    for step, batch in enumerate(batches):
        with memtrace.region("update"):
            model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        if leaks:
            kept.append(torch.empty(LEAK, dtype=torch.uint8, device=device))  # leaks
        if step == STEPS // 2:
            halfway = written()
    if killed:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"halfway": halfway, "end": written()}


LOOPS = {
    "steady": (made(),),
    "cycling": (made(lambda step: 1 + step % SHAPES),),
    "shuffled": (made(lambda step: 1 + random.randrange(SHAPES)),),
    "never repeating": (made(lambda step: 1 + step),),
    "loaded": (loaded(),),
    "leaking": (made(), True),
    "leaking on a card": (made(device="cuda"), True, "cuda"),
    "leaking until killed": (made(), True, "cpu", True),
}
run_each({name: functools.partial(train, *arguments) for name, arguments in LOOPS.items()})
