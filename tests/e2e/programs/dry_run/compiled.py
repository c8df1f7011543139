"""Trains a compiled model that has a graph break, and prints how many Triton kernels were generated."""

import sys

import torch
from torch import nn
from torch._inductor import metrics


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(256, 256)

    def forward(self, x, mask):
        return nn.functional.gelu(self.layer(x[mask])).mean()


model = torch.compile(Model().cuda(), mode=sys.argv[1])
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(1000):
    model(torch.ones(64, 256, device="cuda"), torch.arange(64, device="cuda") < 48).backward()
    optimizer.step()
    optimizer.zero_grad()
    print("kernels", metrics.generated_kernel_count)
