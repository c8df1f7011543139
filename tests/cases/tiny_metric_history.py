"""A small per-class statistic is logged as a tensor on every step.
The growth is a few hundred bytes, next to tens of megabytes of activations."""

import sys

import torch
from torch import nn

STEPS = 40
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

model = nn.Sequential(nn.Linear(32, 2048), nn.GELU(), nn.Linear(2048, 80))
optimizer = torch.optim.Adam(model.parameters())
history = []
for step in range(STEPS):
    x, y = torch.randn(1024, 32), torch.randint(80, (1024,))
    logits = model(x)
    loss = nn.functional.cross_entropy(logits, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    probabilities = logits.detach().softmax(dim=1)
    class_share = probabilities.mean(dim=0)  # allocates
    history.append(class_share.max().item() if FIXED else class_share)
print(f"logged {len(history)} steps, loss {loss.item():.4f}")
