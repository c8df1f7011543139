"""A pack hook returns the very tensor it was given. For an operator that saves its output, that ties
the tensor and its node in a cycle that only backward breaks, and the probe's branch gets no backward."""

import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def pack(tensor):
    return tensor.detach() if FIXED else tensor  # holder


model, probe = nn.Linear(64, 8), nn.Linear(64, 2048)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(STEPS):
    x = torch.randn(128, 64)  # allocates
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        activity = probe(x).relu().mean().item()  # allocates
        loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}, activity {activity:.4f}")
