"""A decoder is unrolled under autocast with its weight cache turned off, so each of the 32 turns casts
the weights again and saves that copy for backward."""

import sys

import torch
from torch import nn

STEPS = 8
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

cell = nn.Linear(512, 512)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.01)
for step in range(STEPS):
    state = torch.randn(4, 512)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=FIXED):  # holder
        for token in range(32):
            state = cell(state).tanh()  # allocates
    loss = state.float().square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
