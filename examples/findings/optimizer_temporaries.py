"""A foreach optimizer makes temporaries for all parameters at once. Fix: `fused=True` or `foreach=False`."""

import torch

model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(16)])
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
for step in range(5):
    model(torch.randn(4, 256)).mean().backward()
    optimizer.step()  # reported
    optimizer.zero_grad()
