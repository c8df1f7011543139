"""Generation runs in a thread that was started under no_grad. Grad mode is per thread, so the
thread records a graph, and its recurrent state holds all of it."""

import contextlib
import sys
import threading

import torch
from torch import nn

STEPS = 40
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def generate(chunks):
    with torch.no_grad() if FIXED else contextlib.nullcontext():
        state = torch.zeros(64, 256)
        for _ in range(STEPS):
            state = decoder(state)  # allocates  # holder
            chunks.append(state.mean().item())


decoder = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 256), nn.Tanh()).eval()
chunks = []
with torch.no_grad():
    thread = threading.Thread(target=generate, args=(chunks,))
    thread.start()
    thread.join()
print(f"generated {len(chunks)} chunks")
