"""Evaluation records a graph that nothing uses. Fix: `with torch.no_grad():`."""

import torch

model = torch.nn.Sequential(*[torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh()) for _ in range(8)])
for step in range(10):
    model(torch.randn(32, 128)).mean().backward()
scores = model(torch.randn(4096, 128))  # reported
