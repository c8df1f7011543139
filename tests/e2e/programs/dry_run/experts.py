"""An eager mixture of experts, on the device named in argv. Each expert takes the tokens that were routed to it."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, EXPERTS, CHOSEN = 128, 8, 2


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)) for _ in range(EXPERTS)
        )

    def forward(self, x):
        weights, choices = self.router(x).softmax(-1).topk(CHOSEN)
        result = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, places = torch.where(choices == number)
            if len(tokens):
                result.index_add_(0, tokens, expert(x[tokens]) * weights[tokens, places, None])
        return x + result


torch.manual_seed(0)
device = sys.argv[1]
first, rest = Mixture().to(device), nn.Sequential(*(Mixture() for _ in range(4))).to(device)
optimizer = torch.optim.SGD([*first.parameters(), *rest.parameters()], lr=1e-3)
for _ in range(2):
    x = checkpoint(first, torch.randn(8192, WIDTH, device=device), use_reentrant=False)
    rest(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
