"""A hand-written normalisation layer updates its running variance with autograd on,
so the buffer's graph grows by one batch of activations per step."""

import sys

import torch
from torch import nn

STEPS = 30
BATCHES_PER_EPOCH = 10
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class RunningScale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("variance", torch.ones(width))

    def forward(self, x):
        seen = x.detach() if FIXED else x
        self.variance = 0.9 * self.variance + 0.1 * seen.var(dim=0)  # allocates
        return x / self.variance.detach().sqrt()


stem, scale, head = nn.Linear(32, 768), RunningScale(768), nn.Linear(768, 4)
optimizer = torch.optim.AdamW([*stem.parameters(), *head.parameters()])
inputs = torch.randn(BATCHES_PER_EPOCH, 256, 32)
labels = torch.randint(4, (BATCHES_PER_EPOCH, 256))
for epoch in range(STEPS // BATCHES_PER_EPOCH):
    for x, y in zip(inputs, labels):
        hidden = stem(x)  # allocates
        loss = nn.functional.cross_entropy(head(scale(hidden).relu()), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
