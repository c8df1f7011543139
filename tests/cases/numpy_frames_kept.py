"""Every observation is kept as a NumPy array for a later replay.
NumPy owns that memory: the tensors made from it are only short-lived views."""

import sys

import numpy as np
import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)
rng = np.random.default_rng(0)

policy = nn.Sequential(nn.AvgPool2d(16), nn.Flatten(), nn.Linear(4 * 16 * 16, 6)).eval()
episode = []
with torch.no_grad():
    for step in range(STEPS):
        frames = rng.random((4, 4, 256, 256), dtype=np.float32)
        actions = policy(torch.from_numpy(frames)).argmax(dim=1).tolist()
        episode.append((None if FIXED else frames, actions))
print(f"{len(episode)} steps, last actions {episode[-1][1]}")
