"""Every image stays in a cache as a NumPy array. Fix: bound the cache. MEMTRACE_HEAP=1 names the line."""

import numpy as np
import torch

model = torch.nn.Conv2d(3, 4, 3)
cache = {}
for step in range(40):
    cache[step] = np.random.rand(3, 256, 256)  # reported
    model(torch.tensor(cache[step], dtype=torch.float32)).mean().backward()
