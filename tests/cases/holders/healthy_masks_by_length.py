"""Nothing is wrong: causal masks are memoised by length, and there are only 12 lengths.
They come in random order, so the rarest is first met late in the run."""

import functools
import random

import torch
from torch import nn

STEPS = 60
random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)


@functools.cache
def causal_mask(length):
    return torch.full((length, length), float("-inf")).triu(1)


attention = nn.MultiheadAttention(32, 2)
optimizer = torch.optim.Adam(attention.parameters())
for step in range(STEPS):
    length = 16 * random.randint(1, 12)
    x = torch.randn(length, 4, 32)
    loss = attention(x, x, x, attn_mask=causal_mask(length))[0].square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"masks {causal_mask.cache_info().currsize}, loss {loss.item():.4f}")
