"""A running average that is not detached keeps every step's graph. Fix: `hidden.detach().std(0)`."""

import torch

stem, head = torch.nn.Linear(64, 512), torch.nn.Linear(512, 1)
spread = torch.ones(512)
for step in range(30):
    hidden = stem(torch.randn(256, 64))  # reported
    spread = 0.9 * spread + 0.1 * hidden.std(0)
    head(hidden).mean().backward()
