"""A custom autograd Function keeps its own output as an attribute of ctx,
so the output and its graph node keep each other alive after the step."""

import gc
import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        gate = torch.sigmoid(x)  # allocates
        if FIXED:
            ctx.save_for_backward(gate)
        else:
            ctx.gate = gate
        return gate

    @staticmethod
    def backward(ctx, grad):
        gate = ctx.saved_tensors[0] if FIXED else ctx.gate
        return grad * gate * (1 - gate)


encoder, head = nn.Linear(64, 1024), nn.Linear(1024, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.001, momentum=0.9)
gc.collect()
for step in range(STEPS):
    x = torch.randn(256, 64)
    prediction = head(Squash.apply(encoder(x)))
    loss = nn.functional.mse_loss(prediction, x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
