"""A slice keeps its whole storage alive. Fix: `.clone()` the slice."""

import torch

encoder = torch.nn.Linear(64, 256)
summaries = []
with torch.no_grad():
    for step in range(30):
        sequence = torch.randn(1024, 64)
        states = encoder(sequence)  # reported
        summaries.append(states[0])
