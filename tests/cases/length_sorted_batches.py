"""Nothing is wrong: batches come shortest first, so each step needs more memory than
the one before, but nothing from an earlier step is kept."""

import torch
from torch import nn

STEPS = 30
torch.manual_seed(0)
torch.set_num_threads(1)

model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 500))
optimizer = torch.optim.AdamW(model.parameters())
lengths = torch.linspace(16, 256, STEPS).int().tolist()
for length in lengths:
    tokens = torch.randint(500, (8, length + 1))
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"longest {lengths[-1]}, loss {loss.item():.4f}")
