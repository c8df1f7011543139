"""Adadelta's foreach path builds its temporaries for all parameters at once,
so the peak comes inside the optimizer step and not in forward or backward."""

import sys

import torch
from torch import nn

STEPS = 20
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

layers = [nn.Linear(384, 384) for _ in range(24)]
model = nn.Sequential(*layers)
optimizer = torch.optim.Adadelta(model.parameters(), weight_decay=0.01, foreach=not FIXED)
for step in range(STEPS):
    x = torch.randn(8, 384)
    loss = nn.functional.mse_loss(model(x), x)
    loss.backward()
    optimizer.step()  # allocates
    optimizer.zero_grad()
print(f"loss {loss.item():.4f}")
