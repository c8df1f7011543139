"""A variable holds the logits through backward and into the next forward, although nothing needs them
once the loss is made. They are a quarter of the peak."""

import sys

import torch
from torch import nn

STEPS = 12
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

model = nn.Sequential(nn.Embedding(8192, 16), nn.Linear(16, 8192))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    tokens = torch.randint(8192, (512,))
    logits = model(tokens)  # allocates  # holder
    loss = nn.functional.cross_entropy(logits, tokens)
    if FIXED:
        del logits
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
