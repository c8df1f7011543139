"""The running loss is summed without detaching. Backward has already freed the saved
tensors, so what piles up is the graph nodes of every step."""

import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

cell, head = nn.GRUCell(8, 16), nn.Linear(16, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.05)
running_loss = torch.zeros(())
for step in range(STEPS):
    sequence = torch.randn(100, 4, 8)
    state = torch.zeros(4, 16)
    for frame in sequence:
        state = cell(frame, state)
    loss = nn.functional.mse_loss(head(state), sequence[-1, :, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    running_loss += loss.detach() if FIXED else loss
print(f"mean loss {running_loss.item() / STEPS:.4f}")
