"""One autocast block surrounds a whole loop that makes a new leaf tensor in each turn. Autocast
caches the cast of every leaf that requires grad until the outermost block ends."""

import contextlib
import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def half_precision(enabled):
    return torch.autocast("cpu", torch.bfloat16) if enabled else contextlib.nullcontext()


model = nn.Sequential(nn.Linear(1024, 16), nn.ReLU(), nn.Linear(16, 1)).requires_grad_(False)
with half_precision(not FIXED):  # holder
    for step in range(STEPS):
        x = torch.randn(256, 1024, requires_grad=True)  # allocates
        with half_precision(FIXED):
            score = model(x).float().sum()  # allocates
        (saliency,) = torch.autograd.grad(score, x)
print(f"saliency {saliency.abs().mean().item():.5f}")
