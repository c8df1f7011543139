"""Every layer keeps its wide activations for backward. Fix: `checkpoint(layer, x, use_reentrant=False)`."""

import torch
from torch import nn

layers = [nn.Sequential(nn.Linear(32, 512), nn.SiLU(), nn.Linear(512, 32)) for _ in range(8)]
for step in range(5):
    x = torch.randn(1024, 32)
    for layer in layers:
        x = layer(x)  # reported
    x.mean().backward()
