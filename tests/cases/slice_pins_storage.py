"""Only the first token's embedding is wanted, but the slice that is kept
pins the hidden states of the whole sequence."""

import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)

embed = nn.Embedding(2000, 256)
encoder = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256)).eval()
index = []
with torch.no_grad():
    for step in range(STEPS):
        tokens = torch.randint(2000, (16, 128))
        states = embed(tokens)
        states = encoder(states)  # allocates
        first = states[:, 0]
        index.append(first.clone() if FIXED else first)
print(f"indexed {sum(len(rows) for rows in index)} documents")
