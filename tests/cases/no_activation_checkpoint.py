"""Every block of a deep residual network keeps its wide activations for backward.
Recomputing them block by block cuts the peak."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS = 20
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 512), nn.Linear(512, 32)

    def forward(self, x):
        wide = nn.functional.silu(self.up(x))  # allocates
        return x + self.down(wide)


blocks = nn.ModuleList(Block() for _ in range(12))
optimizer = torch.optim.SGD(blocks.parameters(), lr=0.01)
for step in range(STEPS):
    x = torch.randn(1024, 32)
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=False) if FIXED else block(x)
    loss = x.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
